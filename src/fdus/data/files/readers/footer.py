"""Detecting the notes and totals below the data of a sheet or a text file."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from fdus.data.files.readers.text_rows import (
    NUMBER_OR_DATE_PATTERN,
    TextRow,
    find_numeric_columns,
    is_number_or_date,
    strip_cells,
)
from fdus.utils.messages import Message, Parameter
from fdus.utils.warning import emit_warning

MAX_FOOTER_SEARCH_ROWS = 100
_MAX_WEAK_ADDENDS = 4  # A value may equal the sum of this many by coincidence.
_MAX_TOTAL_COLUMNS = 6  # Enough to recognise a row of totals, at a fixed cost in a wide table.
_FOOTER_PATTERN = re.compile(
    r"#+ |\*+ |```|[-=_*]{5}|\(\d+ rows?\b|(notes?|sources?) ?:|\w{1,4}\uff1a", re.IGNORECASE
)
_TOTALS_LABEL_PATTERN = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt", re.IGNORECASE)


def count_footer_rows(
    last_rows: Sequence[TextRow],
    row_numbers: Sequence[int],
    field_count: int,
    path: Path,
    read_column: Callable[[int], Iterable[str]] | None,
) -> int:
    """Return how many of `last_rows` are a footer. Raise ValueError if the data ends in totals.

    `last_rows` excludes blank rows, and `field_count` is that of a data row. `read_column`
    returns a column's cells in all rows below the header, and is None if `last_rows` are the
    entire table.
    """
    rows = strip_cells(last_rows)
    footer_start = _find_footer_start(rows, row_numbers, field_count, path)
    if footer_start > 2:
        column_index, label = _find_first_non_empty_cell(rows[footer_start - 1])
        is_new_label = not any(label in row[column_index:][:1] for row in rows[: footer_start - 1])
        addend_count = (
            _count_addends(rows[:footer_start], read_column, len(rows) - footer_start)
            if is_new_label
            else 0
        )
        message = (
            f"{path}, row {row_numbers[footer_start - 1]} starts with {label!r} and looks like "
            "a row of totals"
        )
        if addend_count > _MAX_WEAK_ADDENDS or (
            is_new_label and _TOTALS_LABEL_PATTERN.fullmatch(label)
        ):
            raise ValueError(f"{message}, which would be read as data. Remove it.")
        if addend_count > 2:  # Ordinary data such as 1, 2, 3 has two addends.
            emit_warning(f"{message}, but is read as data. Remove it if it is one.")
    return len(rows) - footer_start


def warn_of_skipped_majority(skipped_count: int, data_row_count: int, path: Path) -> None:
    """Warn if the `skipped_count` title and footer rows outnumber the data rows."""
    if skipped_count > data_row_count:
        emit_warning(
            Message(
                t"{path} has {skipped_count} rows that are skipped as a title or notes, and only "
                t"{data_row_count} of data. If they are data, check the separator and pass "
                t"{Parameter('header_row', 1, 'open_table')}; otherwise remove them."
            )
        )


def _find_first_non_empty_cell(row: TextRow) -> tuple[int, str]:
    return next(((j, cell) for j, cell in enumerate(row) if cell), (0, ""))


def _count_addends(
    rows: Sequence[TextRow], read_column: Callable[[int], Iterable[str]] | None, footer_count: int
) -> int:
    """Return how many non-zero values add up to the last of `rows`, or 0 if it is not a total.

    At least half of its numbers must be the sums of their columns.
    """
    *rows_above, last_row = rows
    indices = [j for j, cell in enumerate(last_row) if NUMBER_OR_DATE_PATTERN.fullmatch(cell)]
    indices = indices[-_MAX_TOTAL_COLUMNS:]
    addend_counts = {}
    for decimal_mark in ".,":
        totals = {j: total for j in indices if (total := _parse_amount(last_row[j], decimal_mark))}
        columns: dict[int, Iterable[str]] = {
            j: [row[j] for row in rows_above if j < len(row)] for j in totals
        }
        if read_column:  # Only values far above the last ones justify reading entire columns.
            columns = {
                j: read_column(j)
                for j, cells in columns.items()
                if all(
                    abs(totals[j]) > 2 * abs(_parse_amount(cell, decimal_mark)) for cell in cells
                )
            }
        if len(columns) < len(totals) / 2:
            continue
        for j, cells in columns.items():
            amounts = [_parse_amount(cell, decimal_mark) for cell in cells]
            # The result of `read_column` ends with the total and the footer.
            values = list(filter(None, amounts[: -1 - footer_count] if read_column else amounts))
            is_sum = math.isclose(sum(values), totals[j], rel_tol=1e-6) and totals[j] not in values
            is_outlier = abs(totals[j]) > 2 * max(map(abs, values), default=0)
            if is_sum and is_outlier:
                addend_counts[j] = len(values)
            elif is_sum or (is_outlier and math.isclose(sum(values), totals[j], rel_tol=0.1)):
                # Weak evidence: values of both signs can cancel, and a total can be outdated.
                addend_counts[j] = min(len(values), _MAX_WEAK_ADDENDS)
        if addend_counts and len(addend_counts) >= len(totals) / 2:
            # A zero below non-zero values is no sum, so the other columns may agree by chance.
            has_false_zero = any(
                _parse_amount(row[j], decimal_mark)
                for j in set(indices) - set(totals)
                for row in rows_above
                if j < len(row)
            )
            count = max(addend_counts.values())
            return min(count, _MAX_WEAK_ADDENDS) if has_false_zero else count
    return 0


def _parse_amount(cell: str, decimal_mark: str) -> float:
    """Return the value of `cell` without currency and group separators, or 0 if it has none."""
    try:
        return float(re.sub(rf"[^\d:/{decimal_mark}-]", "", cell).replace(",", "."))
    except ValueError:
        return 0.0


def _find_footer_start(
    rows: Sequence[TextRow], row_numbers: Sequence[int], field_count: int, path: Path
) -> int:
    """Return the index of the first footer row, or `len(rows)` if there is no footer."""
    complete_rows = [row for row in rows if len(row) >= field_count]
    numeric_columns = find_numeric_columns(complete_rows or rows)
    follows_blank = [False, *(number > previous + 1 for previous, number in pairwise(row_numbers))]
    start = len(rows)
    while start > 1 and _can_be_footer_row(rows[start - 1], field_count, numeric_columns):
        start -= 1
    for i in range(start, len(rows)):
        # A blank row, or a row with one cell, is no evidence if the data also has such rows.
        is_detached = follows_blank[i] and sum(follows_blank[:i]) < i / 3
        resembles_data = len(rows[i]) >= field_count and any(
            sum(map(bool, row)) == 1 for row in rows[:i]
        )
        is_footer = not resembles_data and _is_footer_start(
            rows[i], rows[:i], field_count, numeric_columns, is_detached
        )
        column_index, text = _find_first_non_empty_cell(rows[i])
        has_marker = bool(_FOOTER_PATTERN.match(text))
        fits_columns = len(rows[i]) >= field_count and column_index not in numeric_columns
        is_certain = is_detached and (has_marker or _count_words(text) > 3)
        if (fits_columns and not is_certain) if is_footer else has_marker:
            outcome = "starts the notes, which are skipped" if is_footer else "is read as data"
            emit_warning(
                f"{path}, row {row_numbers[i]} ({text[:60]!r}) may be a note or data, and "
                f"{outcome}. Remove it if it is a note, or fill in its cells if it is data."
            )
        if is_footer:
            return i
    return len(rows)


def _can_be_footer_row(row: TextRow, field_count: int, numeric_columns: set[int]) -> bool:
    column_index, text = _find_first_non_empty_cell(row)
    non_empty_count = sum(map(bool, row))
    if is_number_or_date(text):
        return False
    has_data = any(
        cell and j in numeric_columns and is_number_or_date(cell) for j, cell in enumerate(row)
    )
    is_invalid_value = column_index in numeric_columns
    is_label = text.endswith((":", "\N{FULLWIDTH COLON}"))
    if _FOOTER_PATTERN.match(text) or is_label:
        is_complete = has_data or non_empty_count == field_count
        return len(row) != field_count or (
            non_empty_count <= 2 and (is_label or is_invalid_value or not is_complete)
        )
    return non_empty_count == 1 or (len(row) < field_count and (is_invalid_value or not has_data))


def _is_footer_start(
    row: TextRow,
    rows_above: Sequence[TextRow],
    field_count: int,
    numeric_columns: set[int],
    is_detached: bool,
) -> bool:
    """Return whether `row` starts a footer. `is_detached` means that a blank row precedes it."""
    column_index, text = _find_first_non_empty_cell(row)
    is_short, is_in_numeric_column = len(row) < field_count, column_index in numeric_columns
    if _FOOTER_PATTERN.match(text):
        # "Note: ..." is a valid value in a column of free text, or beside one missing value.
        cells_above = (cell for above in rows_above for cell in above[column_index:][:1])
        is_valid_value = field_count == 2 or any(_count_words(cell) >= 3 for cell in cells_above)
        is_typical_note = text.lower().startswith("source") or text.endswith("\u3002")
        is_lone_note = sum(map(bool, row)) == 1 and (is_typical_note or not is_valid_value)
        return is_short or is_detached or is_in_numeric_column or is_lone_note
    is_prose = _count_words(text) >= (2 if is_short else 3)
    # A truncated data row may meet one of these conditions, but rarely two.
    return is_detached + is_prose + is_in_numeric_column >= 2


def _count_words(text: str) -> int:
    """Return the approximate word count. Scripts without spaces have no case (category Lo)."""
    caseless_count = sum(unicodedata.category(character) == "Lo" for character in text[:100])
    return max(len(text.split()), caseless_count // 2)  # A Chinese word has about two characters.
