"""Detecting the title and header rows of a sheet or a text file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from fdus.data.files.readers.text_rows import (
    MAX_TYPE_SAMPLE_ROWS,
    NUMBER_OR_DATE_PATTERN,
    TextRow,
    get_cells_in_numeric_columns,
    is_number_or_date,
    strip_cells,
)
from fdus.utils.messages import Message, Parameter

MAX_HEADER_SEARCH_ROWS = 200

_PLACEHOLDER_NAME_PATTERN = re.compile(r"[A-Za-z]{1,6}[_ ]?\d+")
# The symbols that distinguish amounts, dates and ranges from plain numbers.
_FORMAT_SYMBOL_PATTERN = re.compile(r"[^\d\s.,+eE-]|(?<=\d)-")


class Header(NamedTuple):
    """The column names of a file, and the position of its data."""

    n_rows: int  # The number of rows above the data, including titles.
    names: list[str]  # An empty column has the name "".
    secondary_names: TextRow  # The other header row, if there are two.
    title_row_count: int  # The non-blank rows above an inferred header.

    def build_aliases(self, columns: Sequence[str]) -> dict[str, str]:
        """Return a mapping from each unambiguous secondary name to its name in `columns`."""
        counts = Counter([*self.secondary_names, *columns])
        pairs = zip(self.secondary_names, columns, strict=False)
        return {alias: name for alias, name in pairs if alias and name and counts[alias] == 1}


def find_header(first_rows: Sequence[TextRow], header_row: int | None, path: Path) -> Header:
    """Return the header among `first_rows`. `header_row` is 1-based, 0 for none, None to infer."""
    rows = strip_cells(first_rows)
    if not any(map(any, rows)):
        raise ValueError(f"{path} is empty.")
    n_rows = _infer_header_index(rows, path) + 1 if header_row is None else header_row
    if n_rows > len(rows):
        raise ValueError(
            Message(
                t"{Parameter('header_row', n_rows, 'open_table')} is invalid for {path}: the value "
                t"must be at most {len(rows)}."
            )
        )
    title_row_count = sum(map(any, rows[: n_rows - 1])) if header_row is None else 0
    primary_names: TextRow = rows[n_rows - 1] if n_rows else [""] * len(next(filter(any, rows)))
    secondary_names: TextRow = []
    if 0 < n_rows < len(rows) and _is_second_header(rows[n_rows], rows[n_rows + 1 :]):
        secondary_names, n_rows = rows[n_rows], n_rows + 1
        if header_row is None and _is_lower_header_preferred(secondary_names, primary_names):
            primary_names, secondary_names = secondary_names, primary_names
    non_empty_columns = _find_non_empty_columns(rows[n_rows:])
    names = [
        unicodedata.normalize("NFC", name) or (f"column_{j + 1}" if j in non_empty_columns else "")
        for j, name in enumerate(primary_names)
    ]
    if not any(names):
        raise ValueError(f"{path} has no column names in row {n_rows}, and no data below it.")
    return Header(n_rows, names, secondary_names, title_row_count)


def _find_non_empty_columns(rows: Sequence[TextRow]) -> set[int]:
    return {j for row in rows for j, cell in enumerate(row) if cell}


def _count_recurring_cells(row: TextRow, rows_below: Sequence[TextRow]) -> int:
    """Return how many non-empty cells of `row` occur again in their column of `rows_below`."""
    columns = zip_longest(*rows_below, fillvalue="")
    return sum(cell in column for cell, column in zip(row, columns, strict=False) if cell)


def _infer_header_index(rows: Sequence[TextRow], path: Path) -> int:
    """Return the index of the header row, skipping titles and export metadata."""
    columns_by_row = [_find_non_empty_columns([row]) for row in rows]
    used_columns = sorted(set().union(*columns_by_row))
    max_cell_count = max(map(len, columns_by_row))
    # A data frame's index is saved as an unnamed first column.
    required_columns = set(used_columns[1:] if len(used_columns) > 2 else used_columns)
    complete_index = next(
        (i for i, columns in enumerate(columns_by_row) if columns >= required_columns), None
    )
    if complete_index is not None and not _has_data_rows(rows[:complete_index]):
        cells = get_cells_in_numeric_columns(rows[complete_index], rows[complete_index + 1 :])
        if cells and not any(map(is_number_or_date, cells)):
            return complete_index
    index = next(
        i
        for i, columns in enumerate(columns_by_row)
        if _is_mostly_populated(rows[i], len(columns), max_cell_count)
    )
    if _is_data_row(rows[index], rows[index + 1 :]):
        excerpt = ", ".join(rows[index][:5])[:80]
        raise ValueError(
            Message(
                t"{path}, row {index + 1} ({excerpt}) looks like data, not column names. Use "
                t"{Parameter('header_row', 0, 'open_table')} if the file has no header, or "
                t"{Parameter('header_row', index + 1, 'open_table')} if this row is the header."
            )
        )
    return index


def _has_data_rows(rows: Sequence[TextRow]) -> bool:
    """Return whether `rows` contain data, and not only metadata such as "Exported,2024-01-31"."""
    compacted_rows = [[cell for cell in row if cell] for row in rows]
    numeric_rows = [
        cells for cells in compacted_rows if len(cells) > 1 and any(map(is_number_or_date, cells))
    ]
    return len(numeric_rows) > 5 or any(len(cells) > 2 for cells in numeric_rows)


def _is_mostly_populated(row: TextRow, non_empty_count: int, max_cell_count: int) -> bool:
    has_unnamed_index = non_empty_count > 0 and not row[0]
    return non_empty_count + has_unnamed_index > max_cell_count / 2


def _is_data_row(row: TextRow, rows_below: Sequence[TextRow]) -> bool:
    cells = get_cells_in_numeric_columns(row, rows_below)
    if not cells:
        return _count_recurring_cells(row, rows_below) > len(row) / 2
    if not all(map(is_number_or_date, cells)):
        return False
    # Consecutive integers are column names: a data frame's default 0, 1, 2, or years.
    is_consecutive = len(cells) > 2 and all(
        left.isdecimal() and right.isdecimal() and int(right) == int(left) + 1
        for left, right in pairwise(cells)
    )
    # So are months or ranges, such as "$0-10", above numbers without these symbols.
    symbols_below = set().union(
        *map(_find_format_symbols, chain(*rows_below[:MAX_TYPE_SAMPLE_ROWS]))
    )
    has_other_format = all(_find_format_symbols(cell) - symbols_below for cell in cells)
    return not is_consecutive and not has_other_format


def _find_format_symbols(cell: str) -> set[str]:
    is_numeric = NUMBER_OR_DATE_PATTERN.fullmatch(cell)
    return set(_FORMAT_SYMBOL_PATTERN.findall(cell)) if is_numeric else set()


def _is_second_header(row: TextRow, rows_below: Sequence[TextRow]) -> bool:
    """Return whether `row` has names or units, and is not a data row with an invalid value."""
    if any(map(NUMBER_OR_DATE_PATTERN.fullmatch, row)):
        return False
    # A dash means no unit, or no amount.
    row = ["" if is_number_or_date(cell) or cell == "\N{EM DASH}" else cell for cell in row]
    words = get_cells_in_numeric_columns(row, rows_below)
    has_only_units = len(words) == sum(map(bool, row)) < len(row)
    if len(words) < (1 if has_only_units else 2):
        return False
    has_leading_digit = any(word[0].isdigit() for word in words)
    return not has_leading_digit and not _count_recurring_cells(row, rows_below)


def _is_lower_header_preferred(lower: TextRow, upper: TextRow) -> bool:
    """Return whether `lower` has the names, and `upper` group names or placeholders such as X1."""
    if len(lower) < len(upper) or not all(lower[1:]) or len(set(lower)) < len(lower):
        return False
    placeholder_count = sum(map(bool, map(_PLACEHOLDER_NAME_PATTERN.fullmatch, upper)))
    return placeholder_count >= len(upper) / 2 or len(set(upper)) < len(upper)
