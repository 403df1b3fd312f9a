"""The reader of ARFF and KEEL files: attribute declarations, then comma-separated rows."""

import io
import re
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from fdus.data.files.readers.base import Chunk, LayoutOptions
from fdus.data.files.readers.delimited import DelimitedReader
from fdus.data.files.readers.header import MAX_HEADER_SEARCH_ROWS
from fdus.data.files.readers.lines import Lines, iter_line_chunks, iter_text_lines
from fdus.data.files.readers.streams import TEXT_SAMPLE_BYTES, TextFile
from fdus.utils.names import format_name_list

WEIGHT_COLUMN_NAME = "{weight}"
_QUOTED_PATTERN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE_PATTERN = re.compile(
    rf"@attribute\s+({_QUOTED_PATTERN}|[^\s{{]+)\s*(\{{.*|[a-z]+)(.*)", re.IGNORECASE
)
_VALUE_PATTERN = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED_PATTERN})(?=\s*(?:,|$))|[^,]*)")
_TOKEN_PATTERN = re.compile(rf"{_QUOTED_PATTERN}|[^\s,]+")
# A percent sign within quotes, or within a value such as 5%, does not start a comment.
_COMMENT_PATTERN = re.compile(rf"{_QUOTED_PATTERN}|(?P<start>(?<![^\s'\"}}])%)")
_WEIGHT_PATTERN = re.compile(r"(?<=\S)[\s,]\s*\{\s*([\d.eE+-]+)\s*\}$")
_KIND_BY_ARFF_TYPE = {
    "numeric": "number",
    "real": "number",
    "integer": "number",
    "string": "category",
    "date": "date",
}
# ARFF uses Java's date patterns. A repeated letter maps to the longest key that is its prefix.
_STRPTIME_DIRECTIVES = {
    **{"y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d"},
    **{"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "D": "%j"},
    **{"E": "%a", "EEEE": "%A", "Z": "%z", "X": "%z", "z": "%Z"},
}


def is_arff(file: TextFile) -> bool:
    """Return whether the first line of `file` that is no comment is an ARFF declaration."""
    chunks = iter_line_chunks(file, TEXT_SAMPLE_BYTES, separator=None)
    lines = (line.strip().lower() for chunk in chunks for line in chunk.lines.text.splitlines())
    first_line = next((line for line in islice(lines, 10_000) if line[:1] not in b"%"), b"")
    return first_line.startswith((b"@relation", b"@attribute"))


def _unquote_value(value: str) -> str:
    value = value.strip()
    is_quoted = re.fullmatch(_QUOTED_PATTERN, value)
    return re.sub(r"\\([\\'\"%])", r"\1", value[1:-1]) if is_quoted else value


def _strip_comment(line: str) -> str:
    comments = (match for match in _COMMENT_PATTERN.finditer(line) if match["start"])
    comment = next(comments, None) if "%" in line else None
    return line[: comment.start() if comment else None].strip()


def _convert_date_pattern(pattern: str) -> str:
    """Return the `strptime` format that is equivalent to the Java date `pattern`."""

    def convert_token(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("'"):
            return token[1:-1] or "'"
        keys = (token[:n] for n in range(len(token), 0, -1) if token[:n] in _STRPTIME_DIRECTIVES)
        return _STRPTIME_DIRECTIVES.get(next(keys, ""), token)

    return re.sub(r"'[^']*'|([A-Za-z])\1*", convert_token, pattern.replace("%", "%%"))


class ArffReader(DelimitedReader):
    """An ARFF or KEEL file. The target is KEEL's @output, or else a nominal last attribute."""

    _is_csv_syntax = False

    def _read_header(self, layout: LayoutOptions) -> tuple[int, list[str], list[list[str]]]:
        attributes: list[tuple[str, str, str]] = []
        output_name = None
        lines = map(_strip_comment, iter_text_lines(self._file))
        for row_number, line in enumerate(lines, start=1):
            if line.lower().startswith("@data") and attributes:
                break
            if line.lower().startswith("@output"):
                output_name = _unquote_value(line.partition(" ")[2])
            elif line.lower().startswith("@attribute"):
                attributes.append(self._parse_attribute(line, row_number))
        else:
            raise ValueError(f"{self.path} must have @attribute lines followed by a @data line.")
        names = self._set_column_names([name for name, _, _ in attributes])
        for name, (_, arff_type, type_argument) in zip(names, attributes, strict=True):
            self._register_attribute(name, arff_type, type_argument)
        self.target = names[-1] if names[-1] in self.levels else None
        if output_name is not None:
            self.target = output_name if output_name in names else None
        # A value that a sparse row omits is 0, or the first level of a nominal attribute.
        self._sparse_defaults = [self.levels.get(name, ["0"])[0] for name in names]
        first_lines = list(islice(lines, MAX_HEADER_SEARCH_ROWS))
        if any(map(_WEIGHT_PATTERN.search, first_lines)) or any(map(_WEIGHT_PATTERN.search, lines)):
            self.weight, self.hidden_columns = WEIGHT_COLUMN_NAME, [WEIGHT_COLUMN_NAME]
            self.kinds[WEIGHT_COLUMN_NAME] = "number"
        sample_rows = [
            self._parse_row(line, row_number + 1 + i) for i, line in enumerate(first_lines) if line
        ]
        return row_number, names + self.hidden_columns, sample_rows

    def _parse_attribute(self, line: str, row_number: int) -> tuple[str, str, str]:
        """Return the name, the type and the text after the type, such as a date pattern."""
        match = _ATTRIBUTE_PATTERN.match(line)
        if not match or not (match[2].startswith("{") or match[2].lower() in _KIND_BY_ARFF_TYPE):
            raise ValueError(
                f"{self.path}, row {row_number} has the invalid declaration {line[:80]!r}. The "
                f"type must be a list in braces or one of {', '.join(_KIND_BY_ARFF_TYPE)}."
            )
        if (name := _unquote_value(match[1])) in ("", WEIGHT_COLUMN_NAME):
            raise ValueError(f"{self.path}, row {row_number} has the invalid name {name!r}.")
        return name, match[2], _unquote_value(match[3])

    def _register_attribute(self, name: str, arff_type: str, type_argument: str) -> None:
        self.kinds[name] = _KIND_BY_ARFF_TYPE.get(arff_type.lower(), "category")
        if arff_type.startswith("{"):
            self.levels[name] = list(
                map(_unquote_value, _VALUE_PATTERN.findall(arff_type.strip("{} \t")))
            )
        elif self.kinds[name] == "date" and type_argument:
            self.date_formats[name] = _convert_date_pattern(type_argument)

    def _find_data_rows(self, lines: Lines, first_row_number: int, is_last: bool) -> np.ndarray:
        # ARFF has no footer, and a row of empty strings is data.
        return np.union1d(lines.non_blank_indices, lines.find_quoted_rows())

    def _normalise_lines(self, lines: Lines, first_row_number: int = 1) -> Lines:
        is_csv_compatible = not any(byte in lines.text for byte in b"'\"%{\t") and not self.weight
        if is_csv_compatible and b"," in lines.text:
            return Lines(re.sub(rb", +", b",", lines.text), ",")
        rows = []
        stream = io.StringIO(lines.text.decode(), newline="")
        for row_number, line in enumerate(map(_strip_comment, stream), start=first_row_number):
            values = self._parse_row(line, row_number) if line else []
            rows.append(",".join('"' + value.replace('"', '""') + '"' for value in values) + "\n")
        return Lines("".join(rows).encode(), ",")

    def _parse_row(self, line: str, row_number: int) -> list[str]:
        """Return the values of a dense or sparse row, then its weight if the file has weights."""
        weight_match = _WEIGHT_PATTERN.search(line) if self.weight else None
        line = line[: weight_match.start()].rstrip(", \t") if weight_match else line
        if line.startswith("{"):
            values = self._expand_sparse_row(line, row_number)
        else:
            values = _VALUE_PATTERN.findall(line)
            if len(values) < len(self._sparse_defaults):  # Tabs and spaces also separate values.
                values = max(values, _TOKEN_PATTERN.findall(line), key=len)
            values = list(map(_unquote_value, values))
        return [*values, weight_match[1] if weight_match else "1"] if self.weight else values

    def _expand_sparse_row(self, line: str, row_number: int) -> list[str]:
        row = list(self._sparse_defaults)
        for entry in filter(None, _VALUE_PATTERN.findall(line.strip("{} \t"))):
            index, *value = entry.split(maxsplit=1)
            if not (value and index.isdecimal() and int(index) < len(row)):
                raise ValueError(
                    f"{self.path}, row {row_number} has the invalid sparse entry {entry[:60]!r}. "
                    f"An entry must be a column index below {len(row)}, followed by a value."
                )
            row[int(index)] = _unquote_value(value[0])
        return row

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        for chunk in super()._read_chunks(columns, set(float_names) - {self.target}):
            if self.target in columns and self.target in self.levels:
                self._check_labels(chunk, self.target)
            yield chunk

    def _check_labels(self, chunk: Chunk, name: str) -> None:
        """Raise ValueError if the column `name` has a label that is not a declared level."""
        valid_labels = {*(level.strip() for level in self.levels[name]), "", "?", "<null>"}
        for label in chunk.cells[name].unique().drop_null().to_pylist():
            if label.strip() not in valid_labels:
                row_number = chunk.row_numbers[chunk.cells[name].to_pylist().index(label)]
                raise ValueError(
                    f"{self.path}, row {row_number} has the label {label!r}, but {name!r} is "
                    f"declared with the levels {format_name_list(self.levels[name])}. Correct the "
                    "row or the declaration."
                )
