"""Parsing the `time` of each row, with the date and number columns that parse features."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import AmbiguityError, CellError
from fdus.columns.date import DateColumn
from fdus.columns.date_inference import has_serial_dates
from fdus.columns.date_zones import TimeZoneError
from fdus.columns.inference import fit_column, infer_columns, summarise_block
from fdus.columns.number import NumberColumn
from fdus.columns.summary import TableSummary
from fdus.data import cells as arrow
from fdus.data.formats import MAX_PYTHON_LOOP_VALUES, DateFormat, as_timestamps
from fdus.data.labels import as_numeric_times, read_times
from fdus.data.rows import ReadOptions, Rows, as_arrow_table
from fdus.data.time_zones import is_fixed_offset
from fdus.utils.messages import Message, Parameter

_TIME_COLUMN_NAME = "time"
_DATES_EXPECTED = "contained dates in training"
# Each call makes one pass over a whole column, in blocks.
type CellReader = Callable[[], Iterable[pa.Array]]


@dataclass(frozen=True)
class TimeParser:
    """The parser of a model's `time`.

    `date_column` is None if the times are numbers. Either numbers or dates are then accepted.
    """

    date_column: DateColumn | None = None

    @staticmethod
    def fit(
        read_cells: CellReader,
        declared_kind: str | None,
        hints: Mapping[str, str] | None = None,
        name: str = "",
    ) -> TimeParser:
        """Return the parser of the column `name`. `hints` is the format found in its file."""
        first_cells = next((cells for cells in read_cells() if len(cells)), None)
        if (
            declared_kind is None
            and first_cells is not None
            # The first cells rule out most columns without a pass.
            and _has_serial_dates([first_cells[:MAX_PYTHON_LOOP_VALUES]], name)
            and _has_serial_dates(read_cells(), name)
        ):
            declared_kind = "date"
        if first_cells is None or (arrow.is_numeric(first_cells) and declared_kind != "date"):
            return TimeParser()
        if arrow.is_timestamp(first_cells) and not is_fixed_offset(first_cells.type.tz or ""):
            # The type determines the zone, so no pass is needed.
            return TimeParser(_fit_date_column(lambda: [first_cells], "date", hints or {}))
        return TimeParser(_fit_date_column(read_cells, declared_kind, hints or {}))

    @staticmethod
    def from_date_order(date_order: str | None) -> TimeParser:
        """Return the parser of dates in any zone, as in a model file of format 2."""
        date_format = DateFormat(date_order or "dmy")
        return TimeParser(DateColumn(_TIME_COLUMN_NAME, "", date_format, date_order is not None))

    def parse_times(self, values: Any) -> np.ndarray:
        """Return the times as numbers, or instants as `datetime64[us]`, of shape (n_rows,)."""
        cells, column = arrow.decode_dictionary(arrow.as_cells(values)), self.date_column
        cell_error = None
        if column is not None and column.zone is not None:
            if arrow.is_timestamp(cells) and column.zone.is_naive == (cells.type.tz is None):
                return read_times(cells)
            try:
                return read_times(as_timestamps(column.parse_cells(cells)))
            except CellError as error:
                # Unless training determined the date order, these cells may do so themselves.
                is_order_open = arrow.is_text(cells) and not column.is_order_resolved
                if not is_order_open or isinstance(error, TimeZoneError):
                    raise _make_time_error(error, _DATES_EXPECTED) from None
                cell_error = error
        elif not arrow.is_text(cells):
            return read_times(cells)
        column = column or _DEFAULT_DATE_COLUMN
        with suppress(CellError):
            return read_times(as_timestamps(column.parse_cells(cells)))
        hints = {"dates": column.format.order} if column.is_order_resolved else {}
        fitted_column = _fit_date_column(lambda: [cells], None, hints, infers_zone=False)
        if fitted_column is None and cell_error:
            raise _make_time_error(cell_error, _DATES_EXPECTED)
        try:
            if fitted_column is None:  # A model file stores no number format for the time.
                numbers = NumberColumn(_TIME_COLUMN_NAME).parse_cells(cells)
                return read_times(arrow.from_numpy(numbers))
            column = replace(
                column,
                format=replace(column.format, order=fitted_column.format.order),
                is_order_resolved=fitted_column.is_order_resolved,
            )
            return _parse_dates(column, cells)
        except CellError as error:
            raise _make_time_error(error) from None

    def __call__(self, values: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `parse_times`, and the UTC offsets in seconds unless they are all zero."""
        cells, column = arrow.as_cells(values), self.date_column
        times = self.parse_times(cells)
        if column is None or not column.has_utc_offsets:
            return times, None
        try:
            return times, column.find_utc_offsets(as_numeric_times(times), lambda: cells)
        except CellError as error:
            raise _make_time_error(error) from None


_DEFAULT_DATE_COLUMN = DateColumn(_TIME_COLUMN_NAME, "", DateFormat())


def _has_serial_dates(blocks: Iterable[pa.Array], name: str) -> bool:
    """Return `has_serial_dates` of the column `name`, with its numbers counted as text."""
    summaries = (TableSummary(Rows(as_arrow_table([cells]), [name]), [name]) for cells in blocks)
    table_summary = reduce(TableSummary.merge_summary, summaries)
    return has_serial_dates(table_summary.build_column_summaries({})[name])


def _parse_dates(column: DateColumn, cells: pa.Array) -> np.ndarray:
    """Return `cells` as `datetime64[us]`. An `AmbiguityError` is left to the caller."""
    try:
        return read_times(as_timestamps(column.parse_cells(cells)))
    except AmbiguityError:
        raise
    except CellError as error:
        raise _make_time_error(error, _DATES_EXPECTED) from None


def _fit_date_column(
    read_cells: CellReader,
    declared_kind: str | None,
    hints: Mapping[str, str],
    infers_zone: bool = True,
) -> DateColumn | None:
    """Return a date column fitted to the cells, or None if they are not dates."""
    read_options = ReadOptions(
        format_overrides={key: value for key, value in hints.items() if key != "kind"},
    )
    types = {_TIME_COLUMN_NAME: "date"}

    def scan_cells[T](function: Callable[[Rows], T], names: list[str]) -> Iterable[T]:
        return (
            function(Rows(as_arrow_table([cells]), [_TIME_COLUMN_NAME], read_options))
            for cells in read_cells()
        )

    block_summaries = scan_cells(lambda rows: summarise_block({}, 0, rows), [_TIME_COLUMN_NAME])
    table_summary = reduce(TableSummary.merge_summary, block_summaries)
    summary = table_summary.build_column_summaries({})[_TIME_COLUMN_NAME]
    if declared_kind != "date" and not DateColumn.recognise(summary):
        return None
    try:
        inferred_column = infer_columns(table_summary, types, scan_cells)[_TIME_COLUMN_NAME]
        if not infers_zone:
            return DateColumn.fit_format(inferred_column.summary)
        column = fit_column(inferred_column)
    except CellError as error:
        raise _make_time_error(error) from None
    assert isinstance(column, DateColumn)
    return column


def _make_time_error(error: CellError, expected: str = "must hold numbers or dates") -> ValueError:
    time = Parameter("time")
    if isinstance(error, TimeZoneError):
        return ValueError(Message(t"{time} has {error.text!r}, {error.problem}"))
    if isinstance(error, AmbiguityError):
        return ValueError(
            Message(
                t"{time} has {error.text!r}, and no date in it shows whether the day, the month or "
                t"the year comes first. Convert it to dates."
            )
        )
    return ValueError(Message(t"{time} {expected}, but has {error.text!r}."))
