"""Repeated reads of a table's cells before type conversion, with a cache for small text files."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa

from fdus.data.cells import TEXT_TYPE, as_cells, as_text
from fdus.data.cluster import is_connected, map_on_workers
from fdus.data.files.readers import Reader
from fdus.data.formats import narrow_to_numbers, nullify_sentinels
from fdus.data.rows import ReadOptions, Rows, as_arrow_table, find_ordered_levels

MAX_CACHED_BYTES = 500_000_000  # Text files whose cells fit in this size are parsed only once.


class FilePartition(NamedTuple):
    """A file, or a contiguous range of its rows."""

    reader: Reader
    origin: str  # The path as the user gave it, for messages.
    file_index: int  # Among the table's files.
    is_first: bool = True  # Whether it starts at the beginning of the file.


@dataclass
class RawTable:
    """The cells of a table's files, before column types are inferred."""

    partitions: list[FilePartition]
    read_options: ReadOptions
    is_partition: bool = False  # A partition of a table may have no rows, and is never cached.
    # For each cached column, the blocks that contain it and its column index in them.
    _column_cache: dict[str, tuple[list[Rows], int]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        state = {name: value for name, value in vars(self).items() if name != "_subpartitions"}
        return state | {"_column_cache": {}}

    @cached_property
    def _subpartitions(self) -> list[FilePartition]:
        """`partitions` split further. It is cached because splitting scans each text file."""
        subpartitions = []
        for reader, origin, file_index, is_first in self.partitions:
            # Workers may have another working directory, so the path must be absolute.
            # The `deepcopy` memo replaces every reference to it.
            memo = {id(reader.path): reader.path.absolute()}
            subpartitions += [
                FilePartition(subreader, origin, file_index, is_first and not i)
                for i, subreader in enumerate(deepcopy(reader, memo).split_partitions())
            ]
        return subpartitions

    def split_partitions(self) -> list[RawTable]:
        """Return tables that can be read independently, and whose blocks in order are these."""
        return [
            RawTable([partition], self.read_options, is_partition=True)
            for partition in self._subpartitions
        ]

    def map_blocks[T](self, func: Callable[[Rows], T], names: list[str]) -> Iterator[T]:
        """Yield `func` of each block in order, computed on the cluster if one is connected."""
        if not is_connected() or self.is_partition:
            return map(func, self.iter_rows(names))
        read_functions = [partial(table.iter_rows, names) for table in self.split_partitions()]
        return self._require_rows(map_on_workers(func, read_functions))

    def keep_text(self, names: Collection[str]) -> None:
        """Make later reads return the columns `names` as text, even if their cells are numeric."""
        narrowed_names = set(self.read_options.narrowed_columns)
        changed_names = narrowed_names & set(names)
        self.read_options = replace(
            self.read_options, narrowed_columns=narrowed_names - changed_names
        )
        self._column_cache = {
            name: entry for name, entry in self._column_cache.items() if name not in changed_names
        }

    def cache_columns(self, names: Sequence[str]) -> bool:
        """Parse and cache the columns `names` of small text files. Return False for other files."""
        readers = [partition.reader for partition in self.partitions]
        has_stored_types = all(reader.dtypes for reader in readers)
        if (
            has_stored_types
            or self.is_partition
            or sum(reader.estimated_bytes for reader in readers) > MAX_CACHED_BYTES
        ):
            return False
        if uncached := [name for name in dict.fromkeys(names) if name not in self._column_cache]:
            blocks = list(self._require_rows(self._read_blocks(uncached)))
            self._column_cache = self._column_cache | {
                name: (blocks, j) for j, name in enumerate(uncached)
            }
        return True

    def iter_rows(self, names: list[str]) -> Iterator[Rows]:
        """Yield blocks of the columns `names`, with the user's missing-value sentinels as null.

        A text column of numeric literals may have a numeric type, unless `keep_text` named it.
        """
        if not self.cache_columns(names):
            yield from self._require_rows(self._read_blocks(names))
            return
        cache_entries = [self._column_cache[name] for name in names]
        for block_index, rows in enumerate(cache_entries[0][0]):
            columns = [blocks[block_index].get_cells(j) for blocks, j in cache_entries]
            yield replace(
                rows, values=as_arrow_table(columns), names=names, read_options=self.read_options
            )

    def scan_text[T](self, func: Callable[[Rows], T], names: list[str]) -> Iterator[T]:
        """Call `keep_text(names)`, and yield `func` of each block of those columns."""
        self.keep_text(names)
        return self.map_blocks(func, names)

    def iter_raw_columns(
        self, names: list[str], text_names: Collection[str]
    ) -> Iterator[list[pa.Array | pa.ChunkedArray]]:
        """Yield each block's columns `names` unmodified, but with `text_names` cast to text."""
        chunks = (
            chunk for partition in self.partitions for chunk in partition.reader.iter_chunks(names)
        )
        for cells, _ in self._require_rows(chunks):
            yield [
                as_text(as_cells(column)) if name in text_names else column
                for name, column in zip(names, cells.columns, strict=True)
            ]

    def _read_blocks(self, names: list[str]) -> Iterator[Rows]:
        read_options = self.read_options
        is_point_allowed = read_options.format_overrides.get("decimal") != ","
        for reader, origin, file_index, is_first in self.partitions:
            float_names = {
                name
                for name in reader.float_columns
                if name in read_options.narrowed_columns and is_point_allowed
            }
            has_decimal_point = reader.has_decimal_point and is_point_allowed
            for chunk_index, (cells, row_numbers) in enumerate(
                reader.iter_chunks(names, float_names)
            ):
                columns = [
                    self._preprocess_column(name, column, name in float_names or has_decimal_point)
                    for name, column in zip(names, cells.columns, strict=True)
                ]
                if levels := find_ordered_levels(names, cells.columns, columns):
                    read_options = replace(read_options, ordered_levels=levels)
                # With 0 in its first block's key, a small file is sampled as a frame would be.
                key = file_index, 0 if is_first and not chunk_index else int(row_numbers[0])
                yield Rows(as_arrow_table(columns), names, read_options, origin, row_numbers, key)

    def _preprocess_column(
        self, name: str, column: pa.ChunkedArray, has_decimal_point: bool
    ) -> pa.Array:
        cells = nullify_sentinels(as_cells(column), self.read_options.missing_sentinels)
        can_narrow = name in self.read_options.narrowed_columns and cells.type == TEXT_TYPE
        return narrow_to_numbers(cells, has_decimal_point) if can_narrow else cells

    def _require_rows[T](self, blocks: Iterable[T]) -> Iterator[T]:
        """Yield `blocks`. Raise ValueError if there are none, unless this is a partition."""
        block = None
        for block in blocks:
            yield block
        if block is None and not self.is_partition:
            raise ValueError(f"{self.read_options.path} has column names but no rows.")
