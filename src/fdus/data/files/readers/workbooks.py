"""The reader of Excel and OpenDocument workbooks. Cells are read as text, as in a CSV export."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_strings
from fdus.data.files.readers.base import InMemoryReader, LayoutOptions, wrap_read_errors
from fdus.data.files.readers.footer import (
    MAX_FOOTER_SEARCH_ROWS,
    count_footer_rows,
    warn_of_skipped_majority,
)
from fdus.data.files.readers.header import MAX_HEADER_SEARCH_ROWS, find_header
from fdus.data.files.readers.text_rows import has_adjacent_rows
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.names import format_name_list, format_suggestion


class WorkbookReader(InMemoryReader):
    """One sheet of a workbook."""

    def __init__(self, path: Path, layout: LayoutOptions) -> None:
        super().__init__(path)
        sheet = _select_sheet(path, layout.sheet)
        with wrap_read_errors(path, "a workbook"):
            row_by_number = _read_non_empty_rows(sheet)
        search_row_count = min(
            max(row_by_number, default=0), MAX_HEADER_SEARCH_ROWS + (layout.header_row or 0)
        )
        blank_row = [""] * len(next(iter(row_by_number.values()), []))
        first_rows = [
            row_by_number.get(number, blank_row) for number in range(1, search_row_count + 1)
        ]
        header = find_header(first_rows, layout.header_row, path)
        row_numbers = [
            number
            for number, row in row_by_number.items()
            if number > header.n_rows and "".join(row).strip()
        ]
        is_single_column = sum(map(bool, header.names)) == 1
        if is_single_column and row_numbers and has_adjacent_rows(list(row_by_number)):
            row_numbers = list(range(header.n_rows + 1, row_numbers[-1] + 1))
        rows = [row_by_number.get(number, blank_row) for number in row_numbers]
        field_count, n_rows = len(header.names), len(rows)
        if not is_single_column:
            tail = slice(-MAX_FOOTER_SEARCH_ROWS, None)
            n_rows -= count_footer_rows(
                rows[tail],
                row_numbers[tail],
                field_count,
                path,
                (lambda j: (row[j] for row in rows)) if n_rows > MAX_FOOTER_SEARCH_ROWS else None,
            )
        warn_of_skipped_majority(header.title_row_count + len(rows) - n_rows, n_rows, path)
        columns = list(zip(*rows[:n_rows], strict=True)) or [()] * field_count
        names = self._set_column_names(
            [
                name or (f"column_{j + 1}" if any(map(str.strip, columns[j])) else "")
                for j, name in enumerate(header.names)
            ]
        )
        self.aliases = header.build_aliases(names)
        arrays = [
            from_strings([cell or None for cell in column])
            for name, column in zip(names, columns, strict=True)
            if name
        ]
        self._set_table(
            pa.Table.from_arrays(arrays, self.columns), np.array(row_numbers[:n_rows], np.int64)
        )


def _read_non_empty_rows(sheet: Any) -> dict[int, list[str]]:
    """Return the non-empty rows by 1-based row number. An error cell counts as empty."""
    row_offset, column_offset = sheet.start
    return {
        number: [""] * column_offset + list(map(_format_cell, row))
        for number, row in enumerate(sheet.to_python(), start=row_offset + 1)
        if row.count("") < len(row)
    }


def _format_cell(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _select_sheet(path: Path, name: str | None) -> Any:
    """Return the sheet `name`, or by default the only visible sheet that contains a table."""
    try:
        from python_calamine import CalamineWorkbook
    except ImportError as error:
        raise ImportError("Reading Excel needs an extra: pip install 'fdus[excel]'") from error

    with wrap_read_errors(path, "a workbook"), path.open("rb") as stream:
        workbook = CalamineWorkbook.from_filelike(stream)
    if name is not None and name not in workbook.sheet_names:
        raise ValueError(
            f"{path} has no sheet {name!r}.{format_suggestion(name, workbook.sheet_names)} "
            f"It has {format_name_list(workbook.sheet_names)}."
        )
    sheets = [
        _load_sheet(workbook, sheet_name, path)
        for sheet_name in ([name] if name else _list_visible_sheets(workbook))
    ]
    non_empty_sheets = [sheet for sheet in sheets if sheet.height]
    # If any sheet has several columns, sheets with a single column are assumed to be notes.
    candidates = [sheet for sheet in non_empty_sheets if sheet.width > 1] or non_empty_sheets
    if len(candidates) > 1:
        names = format_name_list([sheet.name for sheet in candidates])
        raise ValueError(
            Message(
                t"{path} has the sheets {names}. Select one with "
                t"{Parameter('sheet', Placeholder('NAME'), 'open_table')}."
            )
        )
    if not candidates:
        raise ValueError(f"{path} is empty.")
    return candidates[0]


def _load_sheet(workbook: Any, name: str, path: Path) -> Any:
    with wrap_read_errors(path, "a workbook"):
        try:
            return workbook.get_sheet_by_name(name, load_merged_cells=False)
        except Exception as error:
            if "Cell limit" not in str(error):
                raise
            raise ValueError(
                f"sheet {name!r} spans too many cells. {error}. Clear any cell far outside the "
                "table (Ctrl+End selects the last one), or save the sheet as CSV."
            ) from error


def _list_visible_sheets(workbook: Any) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    expected = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [
        sheet.name for sheet in workbook.sheets_metadata if (sheet.typ, sheet.visible) == expected
    ]
