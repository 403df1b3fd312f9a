"""Date columns, whose values are seconds since 1970-01-01: in UTC, or as written if naive."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from math import nan
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from fdus.columns.base import AmbiguityError, CellError, Column
from fdus.columns.date_inference import find_candidate_orders, has_serial_dates
from fdus.columns.date_zones import (
    TimeZoneError,
    align_to_zone,
    has_numeric_offsets,
    prepare_zone_inference,
    resolve_utc_offsets,
)
from fdus.columns.options import ColumnOptions
from fdus.columns.parse_result import ParseResult
from fdus.columns.summary import NUMERIC_STORAGE_TYPES, Summary
from fdus.data import cells as arrow
from fdus.data.epochs import AUTO_UNIT, EPOCH_SCALES, convert_epoch_numbers, infer_epoch_unit
from fdus.data.formats import (
    DEFAULT_FIRST_YEAR,
    EXTENDED_MISSING_TOKENS,
    MAX_PYTHON_LOOP_VALUES,
    DateFormat,
    as_timestamps,
    clean_text,
    convert_serial_numbers,
    find_unparsed_texts,
    format_iso_timestamps,
    match_pattern,
    parse_iso_timestamps,
    parse_plain_numbers,
)
from fdus.data.time_zones import (
    TimeZone,
)
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

_SECONDS_PER_DAY = 86_400.0
_DEFAULT_FORMAT = DateFormat(accepts_numbers=True)
BIRTH_NAME_PATTERN = re.compile(r"birth|born|(^|[\W_])dob($|[\W_])", re.IGNORECASE)
_YEAR_FIRST_PATTERN = r"^\s*\d\d-\d\d-\d\d(\D|$)"  # It may be ISO 8601 without the century.
_COMPACT_TIMESTAMP_PATTERN = r"^(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})$"  # As in 202401311200.


@dataclass(frozen=True, eq=False)
class DateColumn(Column):
    """A column of dates or timestamps.

    `is_order_resolved` is whether the data or an option determined the order of day and month.
    If not, a new cell whose value depends on that order is rejected.

    `zone` is the zone of the training cells. Naive and zoned timestamps are never mixed, except for
    plain dates; see `align_to_zone`. With None, as in model files of formats 1 and 2, every cell is
    accepted and naive ones are in UTC.
    """

    format: DateFormat = _DEFAULT_FORMAT
    is_order_resolved: bool = False
    zone: TimeZone | None = None

    kind = "date"
    inference_order = 30
    # The timestamp itself, and the time within the local day, week and year.
    periods = (0.0, _SECONDS_PER_DAY, 7 * _SECONDS_PER_DAY, 365.2425 * _SECONDS_PER_DAY)

    @classmethod
    def has_uniform_format(cls, texts: pa.Array) -> bool:
        if parse_iso_timestamps(texts, is_zoned=False) is not None:
            return True
        # The cells on either side of a change of offset identify the zone, so all are needed.
        is_iso = parse_iso_timestamps(texts, is_zoned=True) is not None
        return is_iso and np.ptp(np.nan_to_num(DateFormat().parse_utc_offsets(texts))) == 0

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        if "text" not in summary.storage_types:
            return summary.storage_types == {"date"} or has_serial_dates(summary)
        parse_result = _get_parse_result(summary)
        return parse_result is not None and parse_result.is_format_match

    @classmethod
    def is_text_pass_required(cls, summary: Summary) -> bool:
        has_numbers = summary.storage_types & NUMERIC_STORAGE_TYPES or has_serial_dates(summary)
        return bool(has_numbers) and not summary.has_all_texts

    @classmethod
    def infer_hints(cls, summary: Summary) -> dict[str, str]:
        parse_result = _get_parse_result(summary) if "text" in summary.storage_types else None
        if parse_result and parse_result.is_conclusive:
            return {"dates": parse_result.formats[0].order}
        return {}

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        column = cls.fit_format(summary)
        column = replace(column, zone=prepare_zone_inference(summary, column.format)())
        if column.zone != TimeZone() and summary.storage_types != {"date"}:
            try:
                column.parse_cells(summary.texts)
            except TimeZoneError as error:
                problem = (
                    "which has no time zone, unlike other cells. Give all of them a zone or a UTC "
                    "offset, or none of them."
                )
                raise TimeZoneError(summary.name, error.text, "holds dates", problem) from None
        return column

    @classmethod
    def fit_format(cls, summary: Summary) -> Self:
        """Return the column fitted to `summary`, without a `zone`."""
        name, order = summary.name, summary.hints.get("dates")
        parse_result = None if summary.storage_types <= {"date"} else _get_parse_result(summary)
        if parse_result is None:
            first_year = summary.hints.get("first_year") or DEFAULT_FIRST_YEAR
            date_format = DateFormat(order or "dmy", int(first_year), True, epoch_unit=AUTO_UNIT)
            return cls(name, "", date_format, order is not None)
        parse_result.reject_invalid_values("date")
        orders = [candidate.order for candidate in parse_result.formats]
        order = order if order in orders else None  # Another column's order may not fit this one.
        if order is None:
            other_field = "year" if orders[-1] == "ymd" else "month"
            ambiguity = f"the {'day' if orders[0] == 'dmy' else 'month'} or the {other_field}"
            parse_result.reject_ambiguous_format(
                "date", f"{ambiguity} comes first", "dates", (orders[0], orders[-1])
            )
        date_format = replace(
            parse_result.formats[0],
            order=order or "dmy",
            accepts_numbers=True,
            epoch_unit=parse_result.formats[0].epoch_unit or AUTO_UNIT,
        )
        first_year = summary.hints.get("first_year") or _infer_first_year(
            name, date_format.find_two_digit_years(summary.texts)
        )
        note = "" if name in summary.read_options.untyped_columns else "from text"
        note = "from serial numbers" if has_serial_dates(summary) else note
        return cls(name, note, replace(date_format, first_year=int(first_year)), order is not None)

    def get_exclusion_reason(self, summary: Summary) -> str:
        parse_result = _get_parse_result(summary) if "text" in summary.storage_types else None
        return parse_result.exclusion_reason if parse_result else ""

    @property
    def hints(self) -> dict[str, str]:
        hints = {"first_year": str(self.format.first_year)}
        if self.format.epoch_unit in EPOCH_SCALES:
            hints["epoch_unit"] = self.format.epoch_unit
        if self.is_order_resolved:
            return hints | {"dates": self.format.order}
        return hints if self.zone is None else hints | {"year_first": "infer"}

    def value(self, cell: Any) -> float:
        if not isinstance(cell, str):
            if arrow.is_missing(cell):
                return nan
            cell = cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell  # pandas.Period
            if isinstance(cell, date | np.datetime64):
                is_zoned = getattr(cell, "tzinfo", None) is not None
                return self._align_value(arrow.to_microseconds(cell) / 1e6, is_zoned, cell)
            cell = arrow.format_cell(cell)
        value = self.format.parse_text(cell)
        if value != value and clean_text(cell).lower() not in EXTENDED_MISSING_TOKENS:
            raise self.make_cell_error(cell)
        can_be_ambiguous = not self.is_order_resolved and not cell[:4].isdecimal()
        if can_be_ambiguous and abs(self._month_first_format.parse_text(cell) - value) > 0:
            raise self._make_ambiguity_error(cell)
        if can_be_ambiguous and re.match(_YEAR_FIRST_PATTERN, cell):
            self._reject_year_first(arrow.from_strings([cell]))
        return self._align_value(value, self.format.has_zone(cell), cell)

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        if arrow.is_timestamp(cells):
            return self._align_values(arrow.to_floats(cells), bool(cells.type.tz), cells)
        if (values := self._parse_epoch_cells(cells)) is not None:
            return self._align_values(values, True, cells)
        if (values := self._parse_serial_cells(cells)) is not None:
            return self._align_values(values, False, cells)
        texts = arrow.as_text(cells)
        if self.zone is None:
            return self._parse_texts(texts)
        if len(texts) <= MAX_PYTHON_LOOP_VALUES:
            return np.array([*map(self.value, texts.to_pylist())], float)
        values = (
            None if self.format.pattern else parse_iso_timestamps(texts, not self.zone.is_naive)
        )
        if values is not None:
            return values
        is_zoned = ~np.isnan(self.format.parse_utc_offsets(texts))
        return self._align_values(self._parse_texts(texts), is_zoned, texts)

    def normalise_cells(self, cells: pa.Array) -> pa.Array:
        """Return `cells` in a form that every date column parses alike, without losing a zone.

        That is timestamps, or ISO 8601 text if the cells have UTC offsets.
        """
        if arrow.is_timestamp(cells):
            return cells
        if (values := self._parse_epoch_cells(cells)) is not None:
            return as_timestamps(values, "UTC")
        if (values := self._parse_serial_cells(cells)) is not None:
            return as_timestamps(values)
        texts = arrow.as_text(cells)
        if not self.format.pattern:
            if (values := parse_iso_timestamps(texts, is_zoned=False)) is not None:
                return as_timestamps(values)
            if parse_iso_timestamps(texts, is_zoned=True) is not None:
                return texts
        values, offsets = self._parse_texts(texts), self.format.parse_utc_offsets(texts)
        if np.isnan(offsets).all():
            return as_timestamps(values)
        is_all_zoned = not (np.isnan(offsets) & ~np.isnan(values)).any()
        if is_all_zoned and not has_numeric_offsets(texts):
            return as_timestamps(values, "UTC")
        return format_iso_timestamps(values, offsets)

    @property
    def has_utc_offsets(self) -> bool:
        return self.zone is not None and self.zone.has_offsets

    def find_utc_offsets(self, values: np.ndarray, get_cells: Callable[[], pa.Array]) -> np.ndarray:
        assert self.zone is not None
        if not self.zone.is_ambiguous:
            return self.zone.find_offsets(values)
        cells = arrow.decode_dictionary(get_cells())
        return resolve_utc_offsets(self.name, self.zone, self.format, values, cells)

    @property
    def utc_offset_input(self) -> str | None:
        """The name of the graph's input for UTC offsets, which only an ambiguous zone needs."""
        return f"{self.name}:utc_offset" if self.zone and self.zone.is_ambiguous else None

    def export_utc_offsets(self, graph: Graph, values: str) -> str:
        assert self.zone is not None
        if self.utc_offset_input is None:
            return self.zone.export_offsets(graph, values)
        default = np.zeros(1) if self.zone.names[0] == "UTC" else None
        return graph.add_input(self.utc_offset_input, float, default=default)

    def _parse_epoch_cells(self, cells: pa.Array) -> np.ndarray | None:
        """Return the values of `cells` if all are stored as valid epoch numbers, and else None."""
        if not arrow.is_numeric(cells) or not self.format.epoch_unit:
            return None
        numbers = arrow.to_numpy(cells).astype(np.float64)
        values = convert_epoch_numbers(numbers, self.format.epoch_unit)
        return values if (np.isnan(values) == np.isnan(numbers)).all() else None

    def _parse_serial_cells(self, cells: pa.Array) -> np.ndarray | None:
        """Return the values of `cells` if all are stored as serial day numbers, and else None."""
        accepts_serials = self.format.accepts_numbers and self.format.epoch_unit in ("", AUTO_UNIT)
        if not arrow.is_numeric(cells) or not accepts_serials or self.format.pattern:
            return None
        numbers = arrow.to_numpy(cells).astype(np.float64)
        values = convert_serial_numbers(numbers)
        is_exact = cells.type != pa.float32() or not (numbers > np.floor(numbers)).any()
        return values if is_exact and (np.isnan(values) == np.isnan(numbers)).all() else None

    def _align_value(self, value: float, is_zoned: bool, cell: Any) -> float:
        """Return `_align_values` of one cell."""
        if self.zone is None or is_zoned != self.zone.is_naive or value != value:
            return value
        cells = arrow.from_strings([arrow.format_with_offset(cell)])
        return float(self._align_values(np.array([value]), is_zoned, cells)[0])

    def _align_values(
        self, values: np.ndarray, is_zoned: np.ndarray | bool, cells: pa.Array
    ) -> np.ndarray:
        if self.zone is None:
            return values
        return align_to_zone(self.name, self.zone, values, is_zoned, cells)

    def _parse_texts(self, texts: pa.Array) -> np.ndarray:
        values = self.format.parse_array(texts)
        if (is_invalid := find_unparsed_texts(texts, values)).any():
            raise self.make_cell_error(texts[int(is_invalid.argmax())].as_py())
        if not self.is_order_resolved:
            is_ambiguous = abs(self._month_first_format.parse_array(texts) - values) > 0
            if is_ambiguous.any():
                raise self._make_ambiguity_error(texts[int(is_ambiguous.argmax())].as_py())
            self._reject_year_first(texts)
        return values

    def _reject_year_first(self, texts: pa.Array) -> None:
        """Raise for a text such as 24-01-15, unless the model is of format 1 or 2."""
        if self.zone is None:
            return
        texts = arrow.filter_cells(texts, match_pattern(texts, _YEAR_FIRST_PATTERN))
        values = replace(self.format, order="ymd").parse_array(texts)
        if (is_ambiguous := abs(values - self.format.parse_array(texts)) > 0).any():
            raise self._make_ambiguity_error(texts[int(is_ambiguous.argmax())].as_py(), "year")

    @cached_property
    def _month_first_format(self) -> DateFormat:
        return replace(self.format, order="mdy", accepts_numbers=True)

    def _make_ambiguity_error(self, text: str, field: str = "month") -> CellError:
        problem = (
            f"and training did not show whether the day or the {field} comes first. "
            "Write it in ISO format, as in 2024-01-31."
        )
        return AmbiguityError(self.name, text, "holds dates", problem)

    def store(self) -> dict[str, Any]:
        state = {
            "order": self.format.order,
            "first_year": self.format.first_year,
            "pattern": self.format.pattern,
            "settled": self.is_order_resolved,
        }
        if self.zone is None:
            return state
        return state | {"zones": list(self.zone.names), "epoch_unit": self.format.epoch_unit}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        order = record.get_choice("order", ("dmy", "mdy", "ymd"))
        first_year = record.get_count("first_year", 9900)
        zone, epoch_unit = None, ""
        if record.has_value("zones"):
            zone = TimeZone.load(record, "zones")
            epoch_unit = record.get_choice("epoch_unit", (AUTO_UNIT, *EPOCH_SCALES))
        pattern = record.get_value("pattern", str)
        date_format = DateFormat(order, first_year, True, pattern, epoch_unit)
        return cls(name, note, date_format, record.get_value("settled", bool), zone)


def _get_parse_result(summary: Summary) -> ParseResult[DateFormat] | None:
    """Return the result of parsing the texts in each candidate date order, cached on `summary`."""
    if DateColumn not in summary.parse_results:
        declared_order = summary.read_options.format_overrides.get("dates")
        saved_hints = summary.read_options.saved_hints.get(summary.name, {})
        is_declared = summary.declared_kind == "date"
        epoch_unit = _choose_epoch_unit(summary.texts, saved_hints) if is_declared else ""
        accepts_numbers = is_declared or has_serial_dates(summary)
        orders = [declared_order] if declared_order else _list_orders(summary.texts, saved_hints)
        pattern = saved_hints.get("pattern", "")
        formats = [
            DateFormat(order, DEFAULT_FIRST_YEAR, accepts_numbers, pattern, epoch_unit)
            for order in orders
        ]
        summary.parse_results[DateColumn] = ParseResult.from_summary(summary, formats)
    return cast("ParseResult[DateFormat] | None", summary.parse_results[DateColumn])


def _list_orders(texts: pa.Array, saved_hints: Mapping[str, str]) -> list[str]:
    """Return the candidate orders. For a model of format 1 or 2, "ymd" is never inferred."""
    is_legacy = "kind" in saved_hints and "year_first" not in saved_hints
    return find_candidate_orders(texts, saved_hints.get("dates", "dmy" if is_legacy else None))


def _choose_epoch_unit(texts: pa.Array, saved_hints: Mapping[str, str]) -> str:
    """Return the unit of the epoch numbers among `texts`, or "" if the digits spell dates."""
    if saved_hints.get("epoch_unit") in EPOCH_SCALES:
        return saved_hints["epoch_unit"]
    numbers = parse_plain_numbers(texts)
    is_number = np.isfinite(numbers)
    if is_number.any() and match_pattern(texts, _COMPACT_TIMESTAMP_PATTERN)[is_number].all():
        return ""
    return infer_epoch_unit(numbers[is_number])


def _infer_first_year(name: str, years: list[int]) -> int:
    """Return the first year of the 100-year window to which the sorted two-digit `years` map.

    The window keeps `years` contiguous. If `name` suggests birth dates, it ends this year.
    """
    if BIRTH_NAME_PATTERN.search(name):
        return date.today().year - 99
    if not years:
        return DEFAULT_FIRST_YEAR
    differences = np.diff(years, prepend=years[-1] - 100)
    earliest_year, max_difference = years[differences.argmax()], int(differences.max())
    is_split_by_default = (earliest_year - DEFAULT_FIRST_YEAR) % 100 + 100 - max_difference > 99
    # Records begin in the 1940s far more often than in the 2040s.
    if is_split_by_default or 40 <= earliest_year < DEFAULT_FIRST_YEAR % 100:
        return 1900 + earliest_year - min(max_difference // 4, 10)
    return DEFAULT_FIRST_YEAR
