"""Number columns, which also hold booleans, and durations and times of day in seconds."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import time, timedelta
from decimal import Decimal
from math import nan
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from fdus.columns.base import IDENTIFIER_REASON, Column
from fdus.columns.date_inference import has_serial_dates
from fdus.columns.options import ColumnOptions
from fdus.columns.parse_result import (
    MAX_LOW_CARDINALITY,
    UNAMBIGUOUS_CODE_PATTERN,
    ParseResult,
    subsample_texts,
)
from fdus.columns.summary import (
    ID_NAME_PATTERN,
    MAX_ID_SPAN_PER_ROW,
    NUMERIC_STORAGE_TYPES,
    Summary,
)
from fdus.data import cells as arrow
from fdus.data.formats import (
    EXTENDED_MISSING_TOKENS,
    NumberFormat,
    clean_text,
    find_unparsed_texts,
    match_pattern,
)
from fdus.data.units import Quantity, are_amounts, is_currency, split_quantity
from fdus.utils.messages import Message, Parameter
from fdus.utils.storage.records import Record
from fdus.utils.warning import emit_warning

_DEFAULT_FORMAT = NumberFormat()
_INTEGER_PATTERN = r"^\s*[-+]?\d+\s*$"
# Integers may be codes, and an unseen code may contain letters. That is likelier if they were
# stored as strings, so any letter is then accepted. Model files store these keys.
_UNSEEN_CODE_PATTERNS = {"whole": UNAMBIGUOUS_CODE_PATTERN, "strings": r"\pL"}
# International phone numbers and IPv4 addresses, whose separators could group thousands.
_ADDRESS_PATTERN = r"^\s*(\+( ?\d){10,}|([12]\d\d\.){3}[012]\d\d)\s*$"
_MIN_ID_ROWS = 30  # With fewer rows, a measurement often has no repeated value either.


@dataclass(frozen=True, eq=False)
class NumberColumn(Column):
    """A numeric column.

    `is_decimal_resolved` is whether the data or an option determined the decimal mark, which then
    applies to other tables. `unseen_code_rule` is "" or a key of `_UNSEEN_CODE_PATTERNS`: new cells
    that match its pattern count as missing, and are not rejected.
    """

    format: NumberFormat = _DEFAULT_FORMAT
    is_integer_valued: bool = False
    is_decimal_resolved: bool = False
    unseen_code_rule: str = ""

    kind = "number"
    inference_order = 20
    periods = (0.0,)

    @classmethod
    def has_uniform_format(cls, texts: pa.Array) -> bool:
        for decimal in ".,":
            # Exactly three digits could also follow a thousands separator.
            fraction_pattern = rf"^-?[1-9]\d*[{decimal}](\d\d?|\d{{4,}})$"
            if (
                match_pattern(subsample_texts(texts), fraction_pattern).mean() > 0.1
                and match_pattern(texts, rf"^-?\d+([{decimal}]\d+)?([eE][-+]?\d+)?$").all()
            ):
                return True
        return False

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        if has_serial_dates(summary):
            return False
        if summary.storage_types <= NUMERIC_STORAGE_TYPES:
            return summary.n_large_integers <= summary.n_present / 2
        parse_result = _get_parse_result(summary)
        return (
            parse_result is not None
            and parse_result.is_format_match
            and not _is_code_column(parse_result)
        )

    @classmethod
    def is_text_pass_required(cls, summary: Summary) -> bool:
        return False

    @classmethod
    def infer_hints(cls, summary: Summary) -> dict[str, str]:
        if summary.storage_types <= NUMERIC_STORAGE_TYPES:
            return {} if summary.is_integer_valued else {"decimal": "."}
        parse_result = _get_parse_result(summary)
        if parse_result and parse_result.is_conclusive:
            return {"decimal": parse_result.formats[0].decimal}
        return {}

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        name, decimal = summary.name, summary.hints.get("decimal")
        if summary.storage_types == {"date"}:
            raise ValueError(f"Column {name!r} holds dates, so its kind cannot be 'number'.")
        code_rule = summary.hints.get("codes", "")
        is_untyped = name in summary.read_options.untyped_columns
        is_numeric = summary.storage_types <= NUMERIC_STORAGE_TYPES
        parse_result = None if is_numeric else _get_parse_result(summary)
        if parse_result is None:
            decimal = decimal if is_untyped else None  # Stored numbers have no decimal mark.
            code_rule = code_rule or (
                "whole" if summary.is_integer_valued and not summary.declared_kind else ""
            )
            number_format = NumberFormat(decimal or ".", is_legacy=_is_legacy(summary))
            return cls(
                name, "", number_format, summary.is_integer_valued, decimal is not None, code_rule
            )
        is_invalid = parse_result.failed_mask & ~_match_unseen_codes(summary.texts, code_rule)
        replace(parse_result, failed_mask=is_invalid).reject_invalid_values("number")
        ambiguous_text = parse_result.ambiguous_text or ""
        is_point_implied = summary.read_options.has_decimal_point and "." in ambiguous_text
        if decimal != "," and "." in ambiguous_text and _may_group_with_dots(parse_result):
            decimal, is_point_implied = None, False
        if decimal is None and not is_point_implied:
            parse_result.reject_ambiguous_format(
                "number", "that mark starts decimals or groups thousands", "decimal", (".", ",")
            )
        formats = parse_result.formats
        number_format = next(
            (candidate for candidate in formats if candidate.decimal == decimal), formats[0]
        )
        values = (
            parse_result.values
            if number_format is formats[0]
            else number_format.parse_array(summary.texts)
        )
        is_integer_valued = not (values > np.floor(values)).any()
        if (
            not summary.declared_kind
            and match_pattern(summary.texts, _INTEGER_PATTERN)[parse_result.parsed_mask].all()
        ):
            code_rule = "whole" if is_untyped else "strings"
        note = "" if is_untyped else "from text"
        note = f"in {number_format.unit}" if number_format.unit else note
        return cls(name, note, number_format, is_integer_valued, decimal is not None, code_rule)

    def get_exclusion_reason(self, summary: Summary) -> str:
        is_numeric = summary.storage_types <= NUMERIC_STORAGE_TYPES
        parse_result = None if is_numeric else _get_parse_result(summary)
        if parse_result and parse_result.exclusion_reason:
            return parse_result.exclusion_reason
        if not self.is_integer_valued or not summary.has_all_texts or self.format.unit:
            return ""
        if parse_result:
            if match_pattern(subsample_texts(summary.texts), ":").any():  # Times or durations.
                return ""
            values = parse_result.values[parse_result.parsed_mask]
            n_present = summary.counts[parse_result.parsed_mask].sum()
            n_repeats = n_present - summary.n_distinct + np.isnan(parse_result.values).sum()
        else:
            values = np.array([summary.minimum, summary.maximum])
            n_present = summary.n_present
            n_repeats = n_present - summary.n_distinct
        has_enough_values = n_present >= max(_MIN_ID_ROWS, 0.95 * summary.n_rows)
        is_identifier = has_enough_values and _is_row_identifier(
            self.name, n_present, n_repeats, np.ptp(values) + 1
        )
        return IDENTIFIER_REASON if is_identifier else ""

    @property
    def hints(self) -> dict[str, str]:
        hints = {"decimal": self.format.decimal} if self.is_decimal_resolved else {}
        hints |= {} if self.format.is_legacy else {"unit": self.format.unit}
        return hints | {"codes": self.unseen_code_rule} if self.unseen_code_rule else hints

    def value(self, cell: Any) -> float:
        if isinstance(cell, (float, int)):
            return cell
        if isinstance(cell, str):
            value = self.format.parse_text(cell)
            if value == value or clean_text(cell).lower() in EXTENDED_MISSING_TOKENS:
                return value
            self._validate_unseen_codes(arrow.from_strings([cell]))
            return nan
        if arrow.is_missing(cell):
            return nan
        if isinstance(cell, time | timedelta | np.timedelta64):
            return arrow.to_microseconds(cell) / 1e6
        if isinstance(cell, Real | Decimal | np.bool_):
            return float(cell)
        raise self.make_cell_error(arrow.format_cell(cell))

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        if cells.type not in (arrow.TEXT_TYPE, pa.large_binary()) and not arrow.is_timestamp(cells):
            return arrow.to_floats(cells)
        texts = arrow.as_text(cells)
        values = self.format.parse_array(texts)
        if (is_invalid := find_unparsed_texts(texts, values)).any():
            self._validate_unseen_codes(arrow.filter_cells(texts, is_invalid))
        return values

    def _validate_unseen_codes(self, texts: pa.Array) -> None:
        """Warn if all the unparsed `texts` match `unseen_code_rule`, and raise otherwise."""
        if not (is_code := _match_unseen_codes(texts, self.unseen_code_rule)).all():
            raise self.make_cell_error(texts[int(is_code.argmin())].as_py())
        emit_warning(
            Message(
                t"Column {self.name!r} held whole numbers in training, and now has codes such as "
                t"{texts[0].as_py()[:100]!r}, which count as missing. If it is categorical, train "
                t"with {Parameter('types', {self.name: 'category'})}."
            )
        )

    def store(self) -> dict[str, Any]:
        state: dict[str, Any] = {"decimal": self.format.decimal, "unit": self.format.unit}
        state |= {"codes": self.unseen_code_rule} if self.unseen_code_rule else {}
        state |= {} if self.format.is_legacy else {"amounts": True}
        return {**state, "whole": bool(self.is_integer_valued), "settled": self.is_decimal_resolved}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        number_format = NumberFormat(
            record.get_choice("decimal", (".", ",")),
            record.get_value("unit", str),
            not (record.has_value("amounts") and record.get_value("amounts", bool)),
        )
        code_rule = (
            record.get_choice("codes", _UNSEEN_CODE_PATTERNS) if record.has_value("codes") else ""
        )
        return cls(
            name,
            note,
            number_format,
            record.get_value("whole", bool),
            record.get_value("settled", bool),
            code_rule,
        )


def _match_unseen_codes(texts: pa.Array, code_rule: str) -> np.ndarray:
    """Return a mask of the `texts` that `code_rule` accepts as codes, of shape (n_texts,)."""
    return (
        match_pattern(texts, _UNSEEN_CODE_PATTERNS[code_rule])
        if code_rule in _UNSEEN_CODE_PATTERNS
        else np.zeros(len(texts), bool)
    )


def _get_parse_result(summary: Summary) -> ParseResult[NumberFormat] | None:
    """Return the result of parsing the texts with each decimal mark, cached on `summary`."""
    if NumberColumn not in summary.parse_results:
        unit, is_legacy = _infer_unit(summary), _is_legacy(summary)
        decimals = summary.read_options.format_overrides.get("decimal", ".,")
        summary.parse_results[NumberColumn] = ParseResult.from_summary(
            summary, [NumberFormat(decimal, unit, is_legacy) for decimal in decimals]
        )
    return cast("ParseResult[NumberFormat] | None", summary.parse_results[NumberColumn])


def _is_legacy(summary: Summary) -> bool:
    """Return whether the column is read for a model of format 1 or 2, whose hints have no unit."""
    saved_hints = summary.read_options.saved_hints.get(summary.name, {})
    return "kind" in saved_hints and "unit" not in saved_hints


def group_quantities(texts: pa.Array) -> tuple[dict[str, list[Quantity]], int]:
    """Return a subsample's numbers by unit, and the count of its other texts that have a digit."""
    quantities_by_unit, unitless_count = defaultdict(list), 0
    for text in subsample_texts(texts).to_pylist():
        if quantity := split_quantity(text):
            quantities_by_unit[quantity.unit].append(quantity)
        else:
            unitless_count += any(map(str.isdecimal, text))
    return quantities_by_unit, unitless_count


def _infer_unit(summary: Summary) -> str:
    """Return the most common unit if more texts have it than have none, and otherwise "".

    The unit of the training data replaces it, so that cells in another unit are rejected.
    """
    quantities_by_unit, unitless_count = group_quantities(summary.texts)
    quantities = max(quantities_by_unit.values(), key=len, default=[])
    saved_hints = summary.read_options.saved_hints.get(summary.name, {})
    if quantities and saved_hints.get("unit"):
        return saved_hints["unit"]
    if len(quantities) <= unitless_count:
        return ""
    unit = quantities[0].unit
    if _is_legacy(summary) and "codes" in saved_hints:  # Other units were codes, and are missing.
        is_measure = unit.isalpha() and not quantities[0].may_be_code
        return unit if is_measure or not any(map(str.isalpha, unit)) else ""
    if summary.declared_kind and not saved_hints:
        return unit
    if ID_NAME_PATTERN.search(summary.name) and all(q.may_be_code for q in quantities):
        return ""
    return unit if are_amounts(quantities, len(summary.texts), summary.counts.sum()) else ""


def _may_group_with_dots(parse_result: ParseResult[NumberFormat]) -> bool:
    """Return whether the cells are amounts such as Rp 25.000, and no option sets the decimal mark.

    A currency is written in its own locale, whatever the container and the other columns use.
    """
    summary, unit = parse_result.summary, parse_result.formats[0].unit
    saved_hints = summary.read_options.saved_hints.get(summary.name, {})
    if unit in ("", "$", "£") or "decimal" in saved_hints or _is_legacy(summary):
        return False
    quantity = split_quantity(parse_result.ambiguous_text or "")
    return is_currency(unit) or bool(quantity and quantity.may_be_code)


def _is_code_column(parse_result: ParseResult[NumberFormat]) -> bool:
    """Return whether texts that parse as numbers should be treated as categories."""
    summary = parse_result.summary
    texts = arrow.filter_cells(summary.texts, parse_result.parsed_mask)
    counts = summary.counts[parse_result.parsed_mask]
    if len(texts) <= MAX_LOW_CARDINALITY and match_pattern(texts, r"(?i)yes|no").any():
        return True
    if match_pattern(subsample_texts(texts), _ADDRESS_PATTERN).all():
        return True
    if not match_pattern(texts, _INTEGER_PATTERN).all():
        return False
    magnitudes = abs(parse_result.values[parse_result.parsed_mask])
    if counts[magnitudes >= arrow.MAX_EXACT_INTEGER].sum() > counts.sum() / 2:
        return True
    lengths = {len(text.strip()) for text in texts.to_pylist()}
    n_zero_padded = counts[match_pattern(texts, r"^\s*0\d")].sum()
    if n_zero_padded and (len(lengths) == 1 or n_zero_padded > counts.sum() / 20):
        return True
    # If the container could have stored numbers, text implies codes. The exceptions are columns
    # with a missing-value token or a typo, and amounts of varying length that seldom repeat.
    is_measurement = len(lengths) > 1 and len(texts) > max(MAX_LOW_CARDINALITY, counts.sum() / 2)
    n_blank = match_pattern(summary.texts, r"^\s*$").sum()
    n_non_numeric = len(parse_result.values) - len(texts) - n_blank
    is_untyped = summary.name in summary.read_options.untyped_columns
    return not (is_untyped or n_non_numeric or is_measurement)


def _is_row_identifier(name: str, n_rows: int, n_repeats: int, span: float) -> bool:
    """Return whether `n_rows` integers from a range of size `span` identify the rows.

    `n_repeats` is `n_rows` minus the number of distinct values. It must be small if `name` suggests
    an identifier, and otherwise far below what uniform sampling from the range would give.
    """
    if ID_NAME_PATTERN.search(name):
        return n_repeats <= max(1, n_rows / 10)
    expected_repeats = n_rows**2 / (2 * max(span, n_rows))
    return (
        span <= MAX_ID_SPAN_PER_ROW * n_rows
        and expected_repeats >= 10
        and n_repeats <= expected_repeats / 5
    )
