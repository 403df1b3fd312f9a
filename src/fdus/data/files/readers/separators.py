"""Detecting the field separator of a delimited text file from its first lines."""

import re

import numpy as np

from fdus.data.files.readers.lines import Lines
from fdus.data.files.readers.text_rows import get_cells_in_numeric_columns, is_number_or_date

NO_SEPARATOR = "\x1f"  # A control character that splits no row of a one-column table.

# A comma that is neither a decimal mark nor a thousands separator.
_NON_NUMERIC_COMMA_PATTERN = re.compile(rb"\D,|,\D|[.,]\d\d?,")


def detect_separator(text: bytes) -> str:
    """Return the separator that gives the most rows the same field count.

    For a table of one column, return one that splits no row.
    """
    # The comma is last so that it loses ties, because it also occurs within numbers.
    candidates = {separator: Lines(text, separator) for separator in "\t;|,"}
    scores = {separator: _score_separator(lines) for separator, lines in candidates.items()}
    best_visible = max(";|,", key=scores.__getitem__)
    if 0 < 0.8 * scores["\t"] < scores[best_visible] and _are_tabs_padding(text, best_visible):
        return best_visible
    best_separator = max(scores, key=scores.__getitem__)
    space_lines = Lines(text, " ")
    n_rows = len(space_lines.non_blank_indices)
    is_plausible = scores[best_separator] > n_rows / 20
    if scores[best_separator] < n_rows and _is_numeric_table(space_lines):
        # Spaces also occur within cells, so they must fit every row or be the only candidate.
        space_score = max(
            _count_consistent_rows(space_lines),
            _count_consistent_rows(space_lines.collapse_whitespace()),
        )
        is_best_in_header = best_separator.encode() in _get_first_row(space_lines)
        if (space_score == n_rows and not is_best_in_header) or (
            not is_plausible and space_score > 0.8 * n_rows
        ):
            return " "
    if is_plausible or (best_separator == "," and scores[","]):
        return best_separator
    unused = (name for name in ",;|\t" if (candidates[name].count_fields() == 1).all())
    return next(unused, NO_SEPARATOR)


def is_space_aligned(lines: Lines) -> bool:
    """Return whether consecutive spaces in the space-separated `lines` are one separator."""
    header = _get_first_row(lines)
    collapsed_score = _count_consistent_rows(lines.collapse_whitespace())
    return collapsed_score > _count_consistent_rows(lines) or b"  " in header or b"\t" in header


def _score_separator(lines: Lines) -> int:
    """Return `_count_consistent_rows`, or 0 if the separator only occurs within values."""
    indices = lines.non_blank_indices
    field_counts = lines.count_fields()[indices]
    score = _count_consistent_rows(lines)
    if not score or field_counts[0] > 1:
        return score
    if lines.separator == "," and not _NON_NUMERIC_COMMA_PATTERN.search(lines.text):
        return 0
    # The first rows are a title only if a table follows: most rows up to any detached footer.
    split_indices = np.flatnonzero(field_counts > 1)
    stop = split_indices[-1] + 1
    if stop < len(indices) and indices[stop] == indices[stop - 1] + 1:
        stop = len(indices)
    modal_count = np.bincount(field_counts[split_indices]).argmax()
    starts = np.flatnonzero((field_counts[:-1] > 1) & (field_counts[1:] == modal_count))
    if not len(starts):
        return 0
    header, first_row = (
        lines.get_row(index).decode(errors="replace").split(lines.separator)
        for index in indices[starts[0] :][:2]
    )
    # A table that is shorter than the other rows needs more evidence: names above numbers, or
    # separators that are not followed by a space, as punctuation is.
    has_names_above_numbers = not any(map(_is_number, header)) and any(map(_is_number, first_row))
    is_punctuation = all(cell.startswith(" ") for cell in header[1:])
    is_split = field_counts > 1
    rows = is_split if is_punctuation else is_split[starts[0] : stop]
    return score if has_names_above_numbers or rows.mean() > 0.5 else 0


def _is_number(cell: str) -> bool:
    return is_number_or_date(cell.strip(' "')) and any(map(str.isdigit, cell))


def _are_tabs_padding(text: bytes, separator: str) -> bool:
    """Return whether, in nearly all rows, the tabs are next to `separator` or to a line break."""
    boundary = rb"[%b\r\n]" % separator.encode()
    stripped = re.sub(rb"(?<=%b)[ \t]+|(?<![ \t])[ \t]++(?=%b)" % (boundary, boundary), b"", text)
    # Rows are counted, not tabs, because the empty last cells of a TSV file also match.
    return (
        _count_consistent_rows(Lines(stripped, "\t"))
        < _count_consistent_rows(Lines(text, "\t")) / 5
    )


def _count_consistent_rows(lines: Lines) -> int:
    """Return the number of rows that have the most frequent field count above 1."""
    histogram = np.unique_counts(lines.count_fields()[lines.non_blank_indices])
    return int(histogram.counts[histogram.values > 1].max(initial=0))


def _get_first_row(lines: Lines) -> bytes:
    return lines.get_row(lines.non_blank_indices[0]) if len(lines.non_blank_indices) else b""


def _is_numeric_table(lines: Lines) -> bool:
    """Return whether `lines` are space-separated numbers, not one column of names or datetimes."""
    first_rows, rows = (
        [lines.get_row(index).decode(errors="replace").split() for index in indices]
        for indices in (lines.non_blank_indices[:2], lines.non_blank_indices[-20:])
    )
    if (
        len(first_rows[0]) == 1
        and any(map(is_number_or_date, first_rows[-1]))
        and all(map(is_number_or_date, get_cells_in_numeric_columns(first_rows[-1], rows)))
    ):
        return False  # One name directly above the data, as in "amount" above "12 EUR".
    numbers = [cell for row in rows for cell in row if is_number_or_date(cell) and ":" not in cell]
    is_wide = sum(len(row) > 2 for row in rows) > len(rows) / 2
    has_time = any(":" in cell for row in rows for cell in row)
    return len(numbers) >= len(rows) / 2 if is_wide or not has_time else False
