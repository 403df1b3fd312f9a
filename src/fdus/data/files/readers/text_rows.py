"""Rows of text cells, and which of their columns hold numbers or dates."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from fdus.data.formats import EXTENDED_MISSING_TOKENS

MAX_TYPE_SAMPLE_ROWS = 30  # Enough to distinguish a numeric column from a text column.
_CURRENCY_SYMBOLS = r"$\xa2-\xa5\u20a0-\u20cf"  # Those of Latin-1, and Unicode's currency block.
NUMBER_OR_DATE_PATTERN = re.compile(
    rf"[-+]?([{_CURRENCY_SYMBOLS}] ?-?)?[.,]?\d[\d.,:/\s+年月日-]*"
    rf"([eE][-+]?\d+|T\d[\d.:+Z-]+|[{_CURRENCY_SYMBOLS}])?"
)
TextRow = Sequence[str]


def has_adjacent_rows(row_numbers: Sequence[int]) -> bool:
    """Return whether two of `row_numbers` are consecutive, unlike in a double-spaced file."""
    return any(number == previous + 1 for previous, number in pairwise(row_numbers))


def is_number_or_date(cell: str) -> bool:
    """Return whether `cell` is valid in a column of numbers or dates, including missing values."""
    return (
        bool(NUMBER_OR_DATE_PATTERN.fullmatch(cell))
        or cell.lower() in EXTENDED_MISSING_TOKENS
        or cell in ("inf", "-inf")
    )


def strip_cells(rows: Sequence[TextRow]) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in rows]


def find_numeric_columns(rows: Sequence[TextRow]) -> set[int]:
    """Return the indices of the columns that mostly contain numbers or dates."""
    indices = set()
    for j, column in enumerate(zip_longest(*rows[:MAX_TYPE_SAMPLE_ROWS], fillvalue="")):
        numeric_count = sum(map(bool, map(NUMBER_OR_DATE_PATTERN.fullmatch, column)))
        if numeric_count > len(column) / 2 or numeric_count > sum(
            not is_number_or_date(cell) for cell in column
        ):
            indices.add(j)
    return indices


def get_cells_in_numeric_columns(row: TextRow, rows_below: Sequence[TextRow]) -> list[str]:
    """Return the non-empty cells of `row` whose columns are numeric in `rows_below`."""
    numeric_columns = find_numeric_columns(rows_below)
    return [cell for j, cell in enumerate(row) if cell and j in numeric_columns]
