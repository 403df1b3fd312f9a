"""Finding the row boundaries of a text file, so that it can be parsed in chunks.

Arrow's parser splits rows into cells. It accepts an unclosed quote and does not report a row's
position in the file, so row boundaries are found here.
"""

import codecs
import io
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fdus.data.files.readers.streams import TEXT_SAMPLE_BYTES, TextFile

MAX_ROW_BYTES = 32 << 20
MAX_BLANK_ROWS = 2_000_000  # A spreadsheet may export all of its 1,048,576 rows.
_LF, _CR, _SPACE, _QUOTE = b'\n\r "'


def _match_bytes(byte_values: np.ndarray, characters: bytes) -> np.ndarray:
    """Return a mask of the `byte_values` that are among `characters`."""
    return np.logical_or.reduce([byte_values == character for character in characters])


class Lines:
    """Rows of text as bytes. A quoted line break does not end a row, unless `separator` is None."""

    def __init__(self, text: bytes, separator: str | None) -> None:
        self.text, self.separator = text, separator
        self._byte_values = np.frombuffer(text, np.uint8)
        self._delimiter_bytes = (separator or "").encode() + b"\r\n"
        self._padding_bytes = b"" if separator == " " else b" " if separator == "\t" else b" \t"

    def __len__(self) -> int:
        return len(self.row_stops)

    @cached_property
    def row_stops(self) -> np.ndarray:
        """The byte offset after each row, including its line break."""
        cr_offsets = self._find_byte(_CR)
        lone_cr_offsets = cr_offsets[self._get_bytes(cr_offsets + 1) != _LF]
        break_offsets = self._find_byte(_LF)
        if len(lone_cr_offsets):
            break_offsets = np.union1d(break_offsets, lone_cr_offsets)
        stops = self._filter_unquoted(break_offsets) + 1
        is_terminated = len(self.text) == (stops[-1] if len(stops) else 0)
        return stops if is_terminated else np.append(stops, len(self.text))

    @cached_property
    def row_starts(self) -> np.ndarray:
        """The byte offset of each row."""
        return np.append(0, self.row_stops)[:-1]

    def take_first_rows(self, n_rows: int) -> Lines:
        """Return the first `n_rows` rows, reusing the offsets that are already computed."""
        if n_rows >= len(self):
            return self
        lines = Lines(self.text[: self.row_starts[n_rows]], self.separator)
        lines.row_stops = self.row_stops[:n_rows]
        quote_count = np.searchsorted(self._quote_offsets, len(lines.text))
        lines._quote_offsets = self._quote_offsets[:quote_count]
        return lines

    def take_rows(self, indices: np.ndarray) -> Lines:
        """Return the rows at the strictly increasing `indices`."""
        if len(indices) == len(self):
            return self
        range_ends = np.flatnonzero(np.diff(indices) > 1)  # Copy consecutive rows in one slice.
        starts = self.row_starts[np.append(indices[:1], indices[range_ends + 1])]
        stops = self.row_stops[np.append(indices[range_ends], indices[-1:])]
        spans = zip(starts.tolist(), stops.tolist(), strict=True)
        return Lines(b"".join(self.text[start:stop] for start, stop in spans), self.separator)

    def get_row(self, index: int) -> bytes:
        """Return the row at `index` without its line break."""
        return self.text[self.row_starts[index] : self.row_stops[index]].rstrip(b"\r\n")

    def count_fields(self) -> np.ndarray:
        """Return the number of fields in each row."""
        separator_offsets = self._filter_unquoted(self._find_byte(self._delimiter_bytes[0]))
        return np.diff(np.searchsorted(separator_offsets, self.row_stops), prepend=0) + 1

    @cached_property
    def non_blank_indices(self) -> np.ndarray:
        """The indices of the rows that have more than separators, whitespace and empty quotes."""
        is_non_blank = ~_match_bytes(self._byte_values[self.row_starts], b"\r\n")
        undecided = np.flatnonzero(is_non_blank)
        for offset in range(8):  # The first bytes decide nearly every row, without the regex.
            byte_values = self._byte_values[
                np.minimum(self.row_starts[undecided] + offset, self.row_stops[undecided] - 1)
            ]
            undecided = undecided[_match_bytes(byte_values, self._delimiter_bytes + b' \t"')]
        separator = re.escape(self._delimiter_bytes[:1])
        blank_pattern = re.compile(rb'(?:[\s%b]|"\s*"(?!"))*+' % separator)
        is_non_blank[undecided] = [
            not blank_pattern.fullmatch(self.get_row(index)) for index in undecided.tolist()
        ]
        return np.flatnonzero(is_non_blank)

    def strip_quote_padding(self) -> Lines:
        """Return the rows without the spaces and tabs around quoted cells."""
        if not len(self._quote_offsets) or not any(
            map(self.text.__contains__, self._padding_bytes)
        ):
            return self
        padding_offsets = []
        for offsets, step in [(self._quote_offsets[::2], -1), (self._quote_offsets[1::2], 1)]:
            while len(offsets):
                offsets = offsets + step
                offsets = offsets[_match_bytes(self._get_bytes(offsets), self._padding_bytes)]
                # Deleting the space in "a" "b" would turn a quoting error into an escaped quote.
                padding_offsets.append(offsets[self._get_bytes(offsets + step) != _QUOTE])
        deleted_offsets = np.concatenate(padding_offsets)
        return self._delete_bytes(deleted_offsets) if len(deleted_offsets) else self

    def collapse_whitespace(self) -> Lines:
        """Return whitespace-aligned rows with exactly one space between cells."""
        lines = Lines(self.text.replace(b"\t", b" "), " ")
        for step, neighbours in [(-1, b" \r\n"), (1, b"\r\n")]:
            space_offsets = lines._filter_unquoted(lines._find_byte(_SPACE))
            lines = lines._delete_bytes(
                space_offsets[_match_bytes(lines._get_bytes(space_offsets + step), neighbours)]
            )
        return lines

    def find_quoted_rows(self) -> np.ndarray:
        """Return the index of the row of each opening quote."""
        return np.searchsorted(self.row_stops, self._quote_offsets[::2], side="right")

    def find_misquoted_row(self) -> int | None:
        """Return the index of the first row with a quote that does not close at the cell's end."""
        closing_offsets = self._quote_offsets[1::2]
        next_bytes = self._get_bytes(closing_offsets + 1)
        invalid_offsets = closing_offsets[~_match_bytes(next_bytes, self._delimiter_bytes + b'"')]
        if len(invalid_offsets):
            return int(np.searchsorted(self.row_stops, invalid_offsets[0], side="right"))
        return len(self) - 1 if self.has_unclosed_quote else None

    @property
    def has_unclosed_quote(self) -> bool:
        return len(self._quote_offsets) % 2 == 1

    @cached_property
    def _quote_offsets(self) -> np.ndarray:
        """The byte offsets of the opening and closing quotes, alternating."""
        if self.separator is None:
            return np.empty(0, np.intp)
        all_offsets = self._find_byte(_QUOTE)
        if _match_bytes(self._get_bytes(all_offsets[::2] - 1), self._delimiter_bytes + b'"').all():
            return all_offsets
        # Only a quote at the start of a cell is an opening quote. The one in 5" pipe is literal.
        cell_start = rb"(?<![^%b])" % re.escape(self._delimiter_bytes) + (
            b"[%b]*+" % self._padding_bytes if self._padding_bytes else b""
        )
        pattern = re.compile(cell_start + rb'(")(?:[^"]++|"")*+(")?')
        offsets = [match.start(group) for match in pattern.finditer(self.text) for group in (1, 2)]
        return np.array([offset for offset in offsets if offset >= 0], np.intp)

    def _find_byte(self, byte: int) -> np.ndarray:
        return (
            np.flatnonzero(self._byte_values == byte) if byte in self.text else np.empty(0, np.intp)
        )

    def _get_bytes(self, offsets: np.ndarray) -> np.ndarray:
        """Return the bytes at increasing `offsets`, with a line feed before and after the text."""
        byte_values = self._byte_values.take(offsets, mode="clip")
        byte_values[:1][offsets[:1] < 0] = _LF
        byte_values[-1:][offsets[-1:] >= len(self.text)] = _LF
        return byte_values

    def _filter_unquoted(self, offsets: np.ndarray) -> np.ndarray:
        if not len(self._quote_offsets):
            return offsets
        return offsets[np.searchsorted(self._quote_offsets, offsets) % 2 == 0]

    def _delete_bytes(self, offsets: np.ndarray) -> Lines:
        return Lines(np.delete(self._byte_values, offsets).tobytes(), self.separator)


class LineChunk(NamedTuple):
    """Consecutive rows of a file."""

    lines: Lines
    byte_offset: int
    first_row_number: int  # 1-based.
    is_last: bool


def iter_line_chunks(
    file: TextFile, chunk_bytes: int, separator: str | None
) -> Iterator[LineChunk]:
    """Yield `file` in chunks of about `chunk_bytes` bytes that end at row boundaries.

    The last chunk is never a short remainder, so that it contains any footer.
    """
    blank_count = non_blank_count = 0
    for chunk in _split_file(file, chunk_bytes, separator):
        non_blank_count += len(chunk.lines.non_blank_indices)
        blank_count += len(chunk.lines) - len(chunk.lines.non_blank_indices)
        if blank_count > max(MAX_BLANK_ROWS, 9 * non_blank_count):
            raise ValueError(
                f"{file.path} is mostly blank rows, more than the limit of {MAX_BLANK_ROWS:,}. "
                "Remove them."
            )
        yield chunk


def _split_file(file: TextFile, chunk_bytes: int, separator: str | None) -> Iterator[LineChunk]:
    with file.open_stream() as read:
        first_bytes = read(len(codecs.BOM_UTF8))
        buffer = first_bytes.removeprefix(codecs.BOM_UTF8)
        byte_offset, first_row_number = len(first_bytes) - len(buffer), 1
        # Reading ahead of `chunk_bytes` keeps the last chunk from being short.
        capacity = default_capacity = chunk_bytes + min(chunk_bytes, TEXT_SAMPLE_BYTES)
        while True:
            while len(buffer) <= capacity and (data := read(capacity + 1 - len(buffer))):
                buffer += data
            lines = Lines(buffer, separator)
            _check_row_lengths(lines, first_row_number, file)
            if len(buffer) <= capacity:
                yield LineChunk(lines, byte_offset, first_row_number, is_last=True)
                return
            if len(lines) == 1:  # The row may continue beyond the buffer.
                capacity *= 2
                continue
            lines = lines.take_first_rows(
                max(1, int(np.searchsorted(lines.row_stops, chunk_bytes, side="right")))
            )
            yield LineChunk(lines, byte_offset, first_row_number, is_last=False)
            buffer, capacity = buffer[len(lines.text) :], default_capacity
            byte_offset += len(lines.text)
            first_row_number += len(lines)


def _check_row_lengths(lines: Lines, first_row_number: int, file: TextFile) -> None:
    if len(lines.text) <= MAX_ROW_BYTES:
        return
    for index in np.flatnonzero(lines.row_stops - lines.row_starts > MAX_ROW_BYTES).tolist():
        hint = " It may contain an unclosed quote." if b'"' in lines.get_row(index) else ""
        raise ValueError(
            f"{file.path}, row {first_row_number + index} is longer than the limit of "
            f"{MAX_ROW_BYTES >> 20} MiB.{hint}"
        )


def convert_to_utf8(lines: Lines, first_row_number: int, file: TextFile) -> Lines:
    """Return `lines` of the stream of `file` in UTF-8. Raise ValueError for an invalid byte."""
    if lines.text.isascii():
        return lines
    try:
        text = lines.text.decode(file.stream_encoding)
    except UnicodeDecodeError as error:
        row_index = int(np.searchsorted(lines.row_stops, error.start, side="right"))
        raise file.build_decode_error(first_row_number + row_index) from error
    return lines if file.stream_encoding == "utf-8" else Lines(text.encode(), lines.separator)


def iter_text_lines(file: TextFile) -> Iterator[str]:
    """Yield the decoded lines of `file`. Quotes have no special meaning."""
    for lines, _, first_row_number, _ in iter_line_chunks(file, TEXT_SAMPLE_BYTES, separator=None):
        text = convert_to_utf8(lines, first_row_number, file).text.decode()
        yield from io.StringIO(text, newline="")
