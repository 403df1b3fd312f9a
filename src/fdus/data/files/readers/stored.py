"""Readers of the formats that store column types: Parquet, Arrow and NumPy archives."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.data.cells import TEXT_TYPE, as_cells, from_strings
from fdus.data.files.readers.base import (
    Chunk,
    InMemoryReader,
    Reader,
    compute_rows_per_block,
    wrap_read_errors,
)
from fdus.utils.names import format_name_list

MIN_BLOCKS_PER_PARTITION = 4  # A partition's last block may be short, so this keeps those few.
_INDEX_COLUMN_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")


class _RowGroupReader(Reader):
    """A file that consists of independently readable row groups."""

    format_name: str

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with wrap_read_errors(path, self.format_name), pa.OSFile(str(path)) as stream:
            schema, group_sizes = self._read_metadata(stream)
            self._has_pandas_types = any(map(_is_pandas_extension, schema))
            if self._has_pandas_types:
                _register_pandas_types()
                schema, _ = self._read_metadata(stream)
            index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
        self._stored_names = schema.names
        self._field_names = self._set_column_names(
            [name or f"column_{j + 1}" for j, name in enumerate(schema.names)]
        )
        self.dtypes = dict(zip(self._field_names, schema.types, strict=True))
        self.hidden_columns = [
            name
            for name in self._field_names
            if name in index_columns or _INDEX_COLUMN_PATTERN.fullmatch(name)
        ]
        self.columns = [name for name in self._field_names if name not in self.hidden_columns]
        if not self.columns:
            raise ValueError(f"{path} has no columns.")
        self.estimated_bytes = 8 * sum(group_sizes) * len(self.columns)
        self._rows_per_block = compute_rows_per_block(len(self.columns))
        self._partitions = list(
            _partition_row_groups(group_sizes, MIN_BLOCKS_PER_PARTITION * self._rows_per_block)
        )

    def _read_metadata(self, stream: pa.NativeFile) -> tuple[pa.Schema, list[int]]:
        """Return the schema, and the number of rows in each row group."""
        raise NotImplementedError

    def _iter_batches(
        self, stream: pa.NativeFile, group_indices: range, column_indices: list[int]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the row groups `group_indices`, with the columns at the sorted `column_indices`."""
        raise NotImplementedError

    def split_partitions(self) -> list[Reader]:
        readers: list[Reader] = []
        for partition in self._partitions:
            reader = copy.copy(self)
            reader._partitions = [partition]
            readers.append(reader)
        return readers

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        if self._has_pandas_types:  # The reader may have been unpickled in another process.
            _register_pandas_types()
        # Parquet selects columns by name, so it reads all columns that share a stored name.
        requested_names = set(columns)
        stored_names = {
            stored_name
            for stored_name, name in zip(self._stored_names, self._field_names, strict=True)
            if name in requested_names
        }
        column_indices = [j for j, name in enumerate(self._stored_names) if name in stored_names]
        names = [self._field_names[j] for j in column_indices]
        with wrap_read_errors(self.path, self.format_name), pa.OSFile(str(self.path)) as stream:
            for group_indices, row_number in self._partitions:
                batches = self._iter_batches(stream, group_indices, column_indices)
                for cells in _rechunk_batches(batches, self._rows_per_block):
                    cells.validate(full=True)  # Arrow may crash on unvalidated corrupt data.
                    row_numbers = np.arange(row_number, row_number + len(cells))
                    yield Chunk(cells.rename_columns(names), row_numbers)
                    row_number += len(cells)


def _is_pandas_extension(field: pa.Field) -> bool:
    unregistered_name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return getattr(field.type, "extension_name", unregistered_name).startswith("pandas.")


def _register_pandas_types() -> None:
    """Register the Arrow extension types of pandas, which it does on their first conversion.

    Until then, Arrow reads periods as integers and intervals as structs.
    """
    with suppress(ImportError):
        import pandas as pd

        pa.array(pd.PeriodIndex([], freq="D").array)


def _partition_row_groups(group_sizes: list[int], min_rows: int) -> Iterator[tuple[range, int]]:
    """Yield ranges of row group indices, each with the 1-based number of its first row.

    Every range but the last has at least `min_rows` rows.
    """
    start, first_row_number, n_rows = 0, 1, 0
    for stop, group_size in enumerate(group_sizes, start=1):
        n_rows += group_size
        if n_rows >= min_rows or stop == len(group_sizes):
            yield range(start, stop), first_row_number
            start, first_row_number, n_rows = stop, first_row_number + n_rows, 0


def _rechunk_batches(batches: Iterable[pa.RecordBatch], block_size: int) -> Iterator[pa.Table]:
    """Yield tables of `block_size` rows, and then the remainder.

    Arrow's batch boundaries depend on the selected columns, and chunk boundaries must not.
    """
    pending_batches: list[pa.RecordBatch] = []
    n_rows = 0
    for batch in batches:
        pending_batches.append(batch)
        n_rows += len(batch)
        while n_rows >= block_size:
            table = pa.Table.from_batches(pending_batches)
            yield table.slice(0, block_size)
            pending_batches, n_rows = table.slice(block_size).to_batches(), n_rows - block_size
    if n_rows:
        yield pa.Table.from_batches(pending_batches)


class ParquetReader(_RowGroupReader):
    """A Parquet file."""

    format_name = "Parquet"
    _has_int128 = False  # Arrow lacks this Polars type, so such columns are read as decimal text.

    def _open_parquet_file(self, stream: pa.NativeFile) -> Any:
        from pyarrow.parquet import ParquetFile, read_metadata

        metadata = None
        if self._has_int128:  # Hide the embedded Arrow schema, so that Parquet's types are used.
            footer_size = int.from_bytes(stream.read_at(4, stream.size() - 8), "little") + 8
            footer = stream.read_at(footer_size, stream.size() - footer_size)
            footer = footer.replace(b"ARROW:schema", b"ARROW:hidden")
            metadata = read_metadata(pa.BufferReader(footer))
        # Buffered reading avoids loading a large row group at once. Spark's INT96 timestamps,
        # such as 9999-12-31, overflow the default unit of nanoseconds.
        return ParquetFile(
            stream,
            metadata=metadata,
            buffer_size=1 << 18,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )

    def _read_metadata(self, stream: pa.NativeFile) -> tuple[pa.Schema, list[int]]:
        try:
            file = self._open_parquet_file(stream)
        except pa.ArrowNotImplementedError:
            self._has_int128 = True
            file = self._open_parquet_file(stream)
        schema = file.schema_arrow
        for j in self._find_int128_columns(schema):
            schema = schema.set(j, schema.field(j).with_type(TEXT_TYPE))
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        return schema, [row_group.num_rows for row_group in row_groups]

    def _find_int128_columns(self, schema: pa.Schema) -> list[int]:
        dtypes = schema.types if self._has_int128 else []
        return [j for j, dtype in enumerate(dtypes) if dtype == pa.binary(16)]

    def _iter_batches(
        self, stream: pa.NativeFile, group_indices: range, column_indices: list[int]
    ) -> Iterator[pa.RecordBatch]:
        names = list(dict.fromkeys(self._stored_names[j] for j in column_indices))
        for batch in self._open_parquet_file(stream).iter_batches(
            self._rows_per_block, list(group_indices), names
        ):
            for j in self._find_int128_columns(batch.schema):
                cells = batch[j].to_pylist()
                texts = [
                    cell and str(int.from_bytes(cell, "little", signed=True)) for cell in cells
                ]
                batch = batch.set_column(j, batch.schema.names[j], from_strings(texts))
            batch_indices = {name: iter(batch.schema.get_all_field_indices(name)) for name in names}
            yield batch.select([next(batch_indices[self._stored_names[j]]) for j in column_indices])


class FeatherReader(_RowGroupReader):
    """A Feather (Arrow IPC) file. Each record batch counts as a row group."""

    format_name = "Feather"

    def _read_metadata(self, stream: pa.NativeFile) -> tuple[pa.Schema, list[int]]:
        file = pa.ipc.open_file(stream)
        batches = self._iter_batches(stream, range(file.num_record_batches), [0])
        return file.schema, list(map(len, batches))

    def _iter_batches(
        self, stream: pa.NativeFile, group_indices: range, column_indices: list[int]
    ) -> Iterator[pa.RecordBatch]:
        file = pa.ipc.open_file(
            stream, options=pa.ipc.IpcReadOptions(included_fields=column_indices)
        )
        return map(file.get_batch, group_indices)


class ArrowStreamReader(_RowGroupReader):
    """A file in Arrow's streaming format. It has no index, so it is one row group."""

    format_name = "an Arrow stream"

    def _read_metadata(self, stream: pa.NativeFile) -> tuple[pa.Schema, list[int]]:
        row_count = sum(map(len, self._iter_batches(stream, range(1), [0])))
        stream.seek(0)
        return pa.ipc.open_stream(stream).schema, [row_count]

    def _iter_batches(
        self, stream: pa.NativeFile, group_indices: range, column_indices: list[int]
    ) -> Iterator[pa.RecordBatch]:
        stream.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=column_indices)
        return iter(pa.ipc.open_stream(stream, options=options))


class NumpyReader(InMemoryReader):
    """An .npz archive. Its array X gives the columns x0, x1, ..., and an optional y the target."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with (
            wrap_read_errors(path, "NumPy arrays"),
            path.open("rb") as stream,
            np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays,
        ):
            if "X" not in arrays or (X := arrays["X"]).ndim != 2:
                raise ValueError(
                    "it must contain a two-dimensional array 'X', and contains "
                    f"{format_name_list(arrays.files)}."
                )
            self._set_column_names([f"x{j}" for j in range(X.shape[1])])
            columns = list(map(as_cells, X.T))
            if "y" in arrays:
                if (y := arrays["y"]).size != len(X):
                    raise ValueError(f"X has {len(X)} rows, but y has {y.size} values.")
                self.target = "y"
                self.columns.append("y")
                columns.append(as_cells(y.ravel()))
        self.dtypes = {
            name: column.type for name, column in zip(self.columns, columns, strict=True)
        }
        self._set_table(pa.Table.from_arrays(columns, self.columns), np.arange(1, len(X) + 1))
