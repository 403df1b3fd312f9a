"""The `Reader` interface that every file format implements: column names and chunks of cells."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_strings
from fdus.utils.messages import Message, Parameter

MAX_BLOCK_CELLS = 4_000_000  # 32 MB of float64, which makes the per-block overhead negligible.
MAX_FILE_COLUMNS = 200_000  # More than any real table has. Such a file still opens in seconds.


def compute_rows_per_block(n_columns: int) -> int:
    """Return the number of rows in a block of at most `MAX_BLOCK_CELLS` cells, and at least 1."""
    return max(1, MAX_BLOCK_CELLS // max(n_columns, 4))


def check_column_count(n_columns: int, path: Path) -> None:
    """Raise ValueError if `n_columns` exceeds `MAX_FILE_COLUMNS`."""
    if n_columns > MAX_FILE_COLUMNS:
        raise ValueError(
            f"{path} has {n_columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}."
        )


@contextmanager
def wrap_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Re-raise errors as a ValueError that names `path`. A corrupt file can raise any type."""
    try:
        yield
    except FileNotFoundError, PermissionError, KeyboardInterrupt, SystemExit, GeneratorExit:
        raise
    except BaseException as error:  # A Rust panic does not derive from Exception.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(f"{path} cannot be read as {format_name}: {cause}") from error


@dataclass(frozen=True)
class LayoutOptions:
    """The arguments of `open_table` that control how a file is split into cells."""

    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
            raise ValueError(
                Message(
                    t"{Parameter('separator', separator, 'open_table')} is invalid: the value must "
                    t"be one ASCII character, such as ';', and not a quote, line break or NUL."
                )
            )
        if self.header_row is not None and self.header_row < 0:
            raise ValueError(
                Message(
                    t"{Parameter('header_row', self.header_row, 'open_table')} is invalid: the "
                    t"value must be at least 0."
                )
            )
        try:
            "a".encode(self.encoding or "utf-8", "replace")
        except LookupError, UnicodeError:  # "idna" is a codec for host names, not for files.
            raise ValueError(
                Message(
                    t"{Parameter('encoding', self.encoding, 'open_table')} is not a known text "
                    t"encoding. Try utf-8 or cp1252."
                )
            ) from None


class Chunk(NamedTuple):
    """Consecutive data rows: their raw cells, and their 1-based row numbers in the file."""

    cells: pa.Table
    row_numbers: np.ndarray


class Reader:
    """A picklable reader of one file, or of a contiguous range of its rows.

    Attributes
    ----------
    columns : list of str
        The column names, made unique.
    hidden_columns : list of str
        Columns outside `columns` that are read on request: a data frame's index, or row weights.
    partition_values : dict
        The value of each of `columns` that comes from a directory name such as ``year=2024``.
    aliases : dict
        With two header rows, the column that each name in the secondary row refers to.
    original_name_by_duplicate : dict
        For each renamed duplicate column, such as "score.1", its name in the file.
    dtypes : dict
        The Arrow type of each column, if the format stores types. Otherwise cells are text.
    float_columns : list of str
        The text columns whose first rows are numeric literals, some with a decimal point.
    kinds, levels, date_formats : dict
        The column declarations of a text format. Date formats use `strptime` directives.
    target, weight : str or None
        The label and row weight columns, if the format declares them.
    separator : str
        The field separator of a text file, otherwise a comma.
    has_decimal_point : bool
        Whether the format implies that the "." in 1.234 is a decimal point.
    estimated_bytes : int
        The approximate size of the cells in memory.
    """

    separator = ","
    has_decimal_point = True
    estimated_bytes = 0
    target: str | None = None
    weight: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: list[str] = []
        self.hidden_columns: list[str] = []
        self.partition_values: dict[str, str | None] = {}
        self.aliases: dict[str, str] = {}
        self.original_name_by_duplicate: dict[str, str] = {}
        self.dtypes: dict[str, pa.DataType] = {}
        self.float_columns: list[str] = []
        self.kinds: dict[str, str] = {}
        self.levels: dict[str, list[str]] = {}
        self.date_formats: dict[str, str] = {}

    def iter_chunks(
        self, columns: Sequence[str], float_names: Collection[str] = ()
    ) -> Iterator[Chunk]:
        """Yield non-empty chunks of `columns`. Their boundaries do not depend on the arguments.

        Text is verbatim, and null only for an empty cell. A text column in `float_names` may be
        float64 in a chunk where all of its cells are numeric literals.
        """
        file_columns = [
            name for name in dict.fromkeys(columns) if name not in self.partition_values
        ]
        for cells, row_numbers in self._read_chunks(file_columns or self.columns[:1], float_names):
            if len(row_numbers):
                for name, value in self.partition_values.items():
                    scalar = from_strings([value or None])[0]
                    cells = cells.append_column(name, pa.repeat(scalar, len(row_numbers)))
                yield Chunk(cells.select(list(columns)), row_numbers)

    def with_expected_columns(self, names: Collection[str]) -> Reader:
        """Return the reader with those of the training data's `names` that the format may omit."""
        return self

    def split_partitions(self) -> list[Reader]:
        """Return independent readers whose chunks, in order, are this reader's chunks."""
        return [self]

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        """Yield chunks that contain at least `columns`."""
        raise NotImplementedError

    def _set_column_names(self, names: Sequence[str]) -> list[str]:
        """Return `names` with duplicates numbered as in pandas, and set `columns` to them.

        An empty name stays in the result, but not in `columns`.
        """
        check_column_count(len(names), self.path)
        used_names, unique_names = set(names), []
        last_suffix_by_name: dict[str, int] = {}
        for original_name in names:
            name = original_name
            if original_name and original_name in last_suffix_by_name:
                while name in used_names:
                    last_suffix_by_name[original_name] += 1
                    name = f"{original_name}.{last_suffix_by_name[original_name]}"
                used_names.add(name)
                self.original_name_by_duplicate[name] = original_name
            last_suffix_by_name.setdefault(original_name, 0)
            unique_names.append(name)
        self.columns = [name for name in unique_names if name]
        return unique_names


class InMemoryReader(Reader):
    """A reader of a format that cannot be streamed, and is loaded completely when opened."""

    def _set_table(self, cells: pa.Table, row_numbers: np.ndarray) -> None:
        self._full_chunk = Chunk(cells, row_numbers)
        self.estimated_bytes = cells.nbytes

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        cells, row_numbers = self._full_chunk
        block_size = compute_rows_per_block(cells.num_columns)
        for start in range(0, len(row_numbers), block_size):
            yield Chunk(cells.slice(start, block_size), row_numbers[start : start + block_size])
