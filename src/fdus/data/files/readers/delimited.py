"""The reader of delimited text files such as CSV and TSV."""

import codecs
import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fdus.data.cells import TEXT_TYPE
from fdus.data.files.csv_text import unescape_formulas
from fdus.data.files.readers.base import (
    Chunk,
    LayoutOptions,
    Reader,
    check_column_count,
    compute_rows_per_block,
)
from fdus.data.files.readers.footer import (
    MAX_FOOTER_SEARCH_ROWS,
    count_footer_rows,
    warn_of_skipped_majority,
)
from fdus.data.files.readers.header import MAX_HEADER_SEARCH_ROWS, find_header
from fdus.data.files.readers.lines import LineChunk, Lines, convert_to_utf8, iter_line_chunks
from fdus.data.files.readers.separators import NO_SEPARATOR, detect_separator, is_space_aligned
from fdus.data.files.readers.streams import TEXT_SAMPLE_BYTES, TextFile
from fdus.data.files.readers.text_rows import has_adjacent_rows
from fdus.utils.warning import emit_warning

MAX_CHUNK_BYTES = 16 << 20  # A larger buffer is memory-mapped on each allocation, which is slow.
_MAX_SAMPLE_CELLS = 50_000  # Fewer rows of a wide table are sampled, so that it opens quickly.
_MIN_ARROW_BLOCK_BYTES = 1 << 20  # Arrow's default block size per thread.
_NUMERIC_LITERAL_PATTERN = re.compile(
    r"-?(0|[1-9]\d{0,14}|(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?)", re.A
)


class DelimitedReader(Reader):
    """A text file of delimited rows, with optional title, header and footer rows."""

    _is_csv_syntax = True  # Whether quotes may span lines, and apostrophes escape formulas.
    _is_space_aligned = False  # Whether consecutive spaces count as one separator.
    _has_empty_cell_rows = False  # Whether a blank line is a row, as in a table of one column.
    _title_row_count = 0

    def __init__(self, file: TextFile, layout: LayoutOptions) -> None:
        super().__init__(file.path)
        self._file = file
        # The byte offset, byte count, first row number and `is_last`, or None for the entire file.
        self._partition: tuple[int, int, int, bool] | None = None
        self._header_row_count, self._field_names, sample_rows = self._read_header(layout)
        self.has_decimal_point = self.separator == ","
        # In a table of one column, rows after the sample may contain the detected separator.
        is_unsplit = len(self._field_names) == 1 and not layout.separator
        self._chunk_separator = NO_SEPARATOR if is_unsplit else self.separator
        sample_columns = zip_longest(*sample_rows, fillvalue="")
        self.float_columns = [
            name
            for name, cells in zip(self._field_names, sample_columns, strict=False)
            if name and self._is_float_column(set(cells) - {""})
        ]
        row_bytes = sum(len(",".join(row)) for row in sample_rows) // max(len(sample_rows), 1) + 1
        row_bytes = max(row_bytes, len(self._field_names))
        self._chunk_bytes = min(
            MAX_CHUNK_BYTES, row_bytes * compute_rows_per_block(len(self.columns))
        )
        text_bytes = self.path.stat().st_size * (1 if file.is_seekable else 4)
        self.estimated_bytes = text_bytes + 4 * len(self.columns) * (text_bytes // row_bytes)

    def _read_header(self, layout: LayoutOptions) -> tuple[int, list[str], list[list[str]]]:
        """Return the number of rows above the data, the field names, and the first data rows.

        There is one name for each field of a row. An empty column has the name "".
        """
        row_offset = layout.header_row or 0
        text = self._read_first_lines(
            MAX_HEADER_SEARCH_ROWS + row_offset, min_lines=30 + row_offset
        )
        self.separator = layout.separator or detect_separator(text)
        lines = convert_to_utf8(Lines(text, self.separator), 1, self._file)
        self._is_space_aligned = self.separator == " " and is_space_aligned(lines)
        lines = self._normalise_lines(lines)
        if lines.has_unclosed_quote:
            if len(lines) == 1:
                raise self._build_quote_error(1)
            lines = lines.take_first_rows(len(lines) - 1)
        rows = self._parse_ragged_rows(lines)
        header = find_header(rows, layout.header_row, self.path)
        names = self._set_column_names(header.names)
        self._title_row_count = header.title_row_count
        self.aliases = header.build_aliases(names)
        self._has_empty_cell_rows = len(self.columns) == 1 and has_adjacent_rows(
            lines.non_blank_indices.tolist()
        )
        sample_rows = [row for row in rows[header.n_rows :] if any(row)]
        # Data rows may have more or fewer trailing empty fields than the header.
        field_count = (
            Counter(map(len, sample_rows)).most_common(1)[0][0] if sample_rows else len(names)
        )
        is_surplus_empty = not any(
            cell.strip() for row in sample_rows for cell in row[len(names) :]
        )
        if is_surplus_empty and not any(names[field_count:]):
            names = (names + [""] * field_count)[:field_count]
        return header.n_rows, names, sample_rows

    def _read_first_lines(self, max_lines: int, min_lines: int) -> bytes:
        """Return up to `max_lines` lines of the file's stream.

        Reading stops after `min_lines` if the lines are long, or after 3 if they are very long.
        """
        texts, n_lines, n_bytes = [], 0, 0
        for lines, *_ in iter_line_chunks(self._file, TEXT_SAMPLE_BYTES, separator=None):
            texts.append(lines.take_first_rows(max_lines - n_lines).text)
            n_lines += len(lines)
            n_bytes += len(lines.text)
            is_wide = n_lines >= min_lines and n_bytes > 8 * _MAX_SAMPLE_CELLS
            if n_lines >= max_lines or is_wide or (n_lines > 2 and n_bytes > MAX_CHUNK_BYTES):
                break
        return b"".join(texts)

    def _is_float_column(self, cells: set[str]) -> bool:
        if not all(map(_NUMERIC_LITERAL_PATTERN.fullmatch, cells)):
            return False
        digit_counts = {len(cell.partition(".")[2]) for cell in cells if "." in cell}
        # A "." before exactly three digits may be a thousands separator.
        return bool(digit_counts if self.has_decimal_point else digit_counts - {3})

    def split_partitions(self) -> list[Reader]:
        if self._partition or not self._file.is_seekable:
            return [self]
        readers: list[Reader] = []
        for lines, byte_offset, first_row_number, is_last in self._iter_line_chunks():
            reader = copy.copy(self)
            reader._partition = (byte_offset, len(lines.text), first_row_number, is_last)
            readers.append(reader)
        return readers

    def _iter_line_chunks(self) -> Iterator[LineChunk]:
        separator = self._chunk_separator if self._is_csv_syntax else None
        if self._partition is None:
            yield from iter_line_chunks(self._file, self._chunk_bytes, separator)
            return
        byte_offset, n_bytes, first_row_number, is_last = self._partition
        with self.path.open("rb") as stream:
            stream.seek(byte_offset)
            lines = Lines(stream.read(n_bytes), separator)
            yield LineChunk(lines, byte_offset, first_row_number, is_last)

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        remaining_float_names = set(float_names) & set(columns)
        for chunk in self._iter_line_chunks():
            lines, row_numbers = self._extract_data_rows(chunk)
            if len(row_numbers):
                yield Chunk(
                    self._parse_data_rows(lines, row_numbers, columns, remaining_float_names),
                    row_numbers,
                )

    def _extract_data_rows(self, chunk: LineChunk) -> tuple[Lines, np.ndarray]:
        """Return `chunk` without header, blank and footer rows, and the remaining row numbers."""
        lines, first_row_number = self._prepare_lines(chunk)
        indices = self._find_data_rows(lines, first_row_number, chunk.is_last)
        return lines.take_rows(indices), first_row_number + indices

    def _prepare_lines(self, chunk: LineChunk) -> tuple[Lines, int]:
        """Return the normalised rows of `chunk` below the header, and the first row number."""
        lines = chunk.lines
        header_count = min(max(self._header_row_count + 1 - chunk.first_row_number, 0), len(lines))
        first_row_number = chunk.first_row_number + header_count
        lines = lines.take_rows(np.arange(header_count, len(lines))) if header_count else lines
        lines = convert_to_utf8(lines, first_row_number, self._file)
        lines = self._normalise_lines(lines, first_row_number)
        if (misquoted_index := lines.find_misquoted_row()) is not None:
            raise self._build_quote_error(first_row_number + misquoted_index)
        return lines, first_row_number

    def _iter_field_cells(self, field_index: int) -> Iterator[str]:
        """Yield field `field_index` of each non-blank row below the header, in the entire file."""
        for chunk in iter_line_chunks(self._file, self._chunk_bytes, self.separator):
            lines, _ = self._prepare_lines(chunk)
            for row in self._parse_ragged_rows(lines.take_rows(lines.non_blank_indices)):
                yield "".join(row[field_index:][:1])

    def _find_data_rows(self, lines: Lines, first_row_number: int, is_last: bool) -> np.ndarray:
        """Return the indices of `lines` that are neither blank rows nor the footer."""
        indices = lines.non_blank_indices
        if is_last and len(self.columns) > 1:
            field_count = len(self._field_names)
            tail_size = min(MAX_FOOTER_SEARCH_ROWS, 5 + _MAX_SAMPLE_CELLS // field_count)
            tail_indices = indices[-tail_size:]
            tail_rows = self._parse_ragged_rows(lines.take_rows(tail_indices))
            tail_row_numbers = (first_row_number + tail_indices).tolist()
            is_first = first_row_number == self._header_row_count + 1
            read_column = None if is_first and len(indices) <= tail_size else self._iter_field_cells
            footer_count = count_footer_rows(
                tail_rows, tail_row_numbers, field_count, self.path, read_column
            )
            indices = indices[: len(indices) - footer_count]
            if is_first:
                warn_of_skipped_majority(
                    self._title_row_count + footer_count, len(indices), self.path
                )
        if len(lines.non_blank_indices) < len(lines):  # A row of only "" cells is a record.
            quoted_counts = np.bincount(lines.find_quoted_rows(), minlength=len(lines))
            quoted_counts[lines.non_blank_indices] = 0
            indices = np.union1d(indices, np.flatnonzero(quoted_counts >= len(self.columns)))
        if self._has_empty_cell_rows:
            return np.arange(indices.max(initial=-1) + 1 if is_last else len(lines))
        if self._is_csv_syntax and len(indices) and indices[-1] >= len(indices):
            self._warn_of_empty_records(lines, indices, first_row_number)
        return indices

    def _warn_of_empty_records(
        self, lines: Lines, indices: np.ndarray, first_row_number: int
    ) -> None:
        """Warn of skipped rows before the last of `indices` that may be records without values."""
        skipped = np.setdiff1d(np.arange(indices[-1]), np.union1d(indices, lines.non_blank_indices))
        skipped = skipped[lines.count_fields()[skipped] >= max(len(self._field_names), 2)]
        if len(skipped):
            emit_warning(
                f"{self.path}, row {first_row_number + skipped[0]} has only empty cells. Such rows "
                "are skipped, so match results to rows by an id column, and not by position."
            )

    def _normalise_lines(self, lines: Lines, first_row_number: int = 1) -> Lines:
        """Return the same rows in the syntax that Arrow's CSV parser expects."""
        return (
            lines.collapse_whitespace() if self._is_space_aligned else lines.strip_quote_padding()
        )

    def _parse_data_rows(
        self, lines: Lines, row_numbers: np.ndarray, columns: list[str], float_names: set[str]
    ) -> pa.Table:
        """Return `columns` of `lines`. Remove from `float_names` those that are not numeric."""
        # No column name starts with a space, so these placeholders cannot collide with one.
        fields = [name or f" {i + 1}" for i, name in enumerate(self._field_names)]
        unnamed = [field for field, name in zip(fields, self._field_names, strict=True) if not name]
        try:
            table = self._parse_csv(lines, fields, columns + unnamed, float_names)
        except pa.ArrowInvalid:
            table = self._parse_csv(
                self._normalise_field_counts(lines, row_numbers), fields, columns + unnamed
            )
            float_names -= {name for name in float_names if not _can_cast_to_float(table[name])}
        for field in unnamed:
            if table[field].null_count < len(row_numbers):
                self._check_unnamed_column(table[field].to_pylist(), row_numbers, field.strip())
        return table

    def _parse_csv(
        self, lines: Lines, fields: list[str], columns: list[str], float_names: Collection[str] = ()
    ) -> pa.Table:
        """Return `columns`, a subset of `fields`: `float_names` as float64, the others as text."""
        text = lines.text if lines.text.endswith((b"\n", b"\r")) else lines.text + b"\n"
        if text.startswith(codecs.BOM_UTF8):  # Arrow removes one, but this one is part of a cell.
            text = codecs.BOM_UTF8 + text
        max_row_bytes = int((lines.row_stops - lines.row_starts).max())
        # Arrow's threads may release their input after `read_csv` returns. Python's bytes would
        # need the GIL for that, and deadlock a process that is already exiting.
        stream = pa.BufferOutputStream()
        stream.write(text)
        table = csv.read_csv(
            pa.BufferReader(stream.getvalue()),
            csv.ReadOptions(
                column_names=fields, block_size=max(_MIN_ARROW_BLOCK_BYTES, 2 * max_row_bytes)
            ),
            csv.ParseOptions(
                delimiter=lines.separator or self.separator,
                newlines_in_values=b'"' in text,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types={
                    name: pa.float64() if name in float_names else TEXT_TYPE for name in columns
                },
                include_columns=columns,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        if self._is_csv_syntax and b"'" in text:
            return pa.Table.from_arrays(list(map(unescape_formulas, table.columns)), columns)
        return table

    def _parse_ragged_rows(self, lines: Lines) -> list[list[str]]:
        """Return a few rows as lists of cells. Field counts may differ, and a blank row is []."""
        rows: list[list[str]] = [[] for _ in range(len(lines))]
        non_blank_indices = lines.non_blank_indices
        field_counts = lines.count_fields()[non_blank_indices]
        for field_count in set(field_counts.tolist()):
            check_column_count(field_count, self.path)
            indices = non_blank_indices[field_counts == field_count]
            fields = list(map(str, range(field_count)))
            columns = self._parse_csv(lines.take_rows(indices), fields, fields).to_pydict()
            for index, *row in zip(indices, *columns.values(), strict=True):
                rows[index] = [cell or "" for cell in row]
        return rows

    def _normalise_field_counts(self, lines: Lines, row_numbers: np.ndarray) -> Lines:
        """Return `lines` with trailing empty fields added or removed to match the header.

        Raise ValueError if a row lacks a named field or has a non-empty surplus field.
        """
        field_counts, expected_count = lines.count_fields(), len(self._field_names)
        if (field_counts == expected_count).all():
            return lines
        min_count = max(i for i, name in enumerate(self._field_names) if name) + 1
        separator = self.separator.encode()
        rows = []
        for index, count in enumerate(field_counts.tolist()):
            text, *surplus = lines.get_row(index).rsplit(separator, max(count - expected_count, 0))
            if count < min_count or any(cell.strip() not in (b"", b'""') for cell in surplus):
                excerpt = lines.get_row(index).decode()[:60]
                raise ValueError(
                    f"{self.path}, row {row_numbers[index]} does not have the header's "
                    f"{expected_count} values, but {count}: {excerpt!r}. Complete or remove the "
                    f"row, and quote values that contain {self.separator!r}."
                )
            rows.append(text + separator * (expected_count - count) + b"\n")
        return Lines(b"".join(rows), self.separator)

    def _check_unnamed_column(
        self, cells: Sequence[str | None], row_numbers: np.ndarray, column_number: str
    ) -> None:
        for cell, row_number in zip(cells, row_numbers, strict=True):
            if cell and cell.strip():
                raise ValueError(
                    f"{self.path}, row {row_number} has {cell[:60]!r} in column {column_number}, "
                    "which has no name. Name the column or clear the cell."
                )

    def _build_quote_error(self, row_number: int) -> ValueError:
        return ValueError(
            f"{self.path}, row {row_number} has a quote that is not closed properly. Enclose the "
            'value in quotes, and escape a quote within it as "".'
        )


def _can_cast_to_float(cells: pa.ChunkedArray) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True
