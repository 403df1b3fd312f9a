"""Parsing of numbers, dates and missing values from text.

A format's `parse_text` parses one string, and `parse_array` is its vectorised equivalent. Both
return NaN for text that they cannot parse.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.data.cells import (
    TEXT_TYPE,
    TIMESTAMP_TYPE,
    decode_dictionary,
    factorise_cells,
    filter_cells,
    from_numpy,
    from_strings,
    is_numeric,
    is_text,
    set_nulls,
    take_cells,
    to_floats,
    to_microseconds,
    to_numpy,
)
from fdus.data.date_spellings import rewrite_date_text, rewrite_date_texts
from fdus.data.epochs import AUTO_UNIT, MIN_EPOCH_NUMBER, convert_epoch_numbers
from fdus.data.time_zones import format_offset
from fdus.data.units import is_currency, normalise_number_text

# Compared in lower case. The words could also be class labels, but the symbols could not.
MISSING_SYMBOLS = frozenset(("", "?", "n/a", "#n/a", "<null>", "<na>", "\\n"))
MISSING_WORDS = frozenset(("na", "nan", "null"))
MISSING_TOKENS = MISSING_SYMBOLS | MISSING_WORDS
_SPREADSHEET_ERRORS = {
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
    "#name?",
    "#null!",
    "#spill!",
    "#calc!",
}
# Missing in a column of numbers or dates. In a categorical column the added tokens are levels.
EXTENDED_MISSING_TOKENS = (
    MISSING_TOKENS | _SPREADSHEET_ERRORS | {"none", "nat", "n.a.", "missing", "-", "--", "–", "."}
)
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
DEFAULT_FIRST_YEAR = 1969  # A two-digit year is this one or one of the next 99, as in strptime.
NUMBER_PATTERN = r"^\s*-?\d+(\.\d*)?([eE]\+?\d+)?\s*$"
TIME_ONLY_FORMAT = "%H:%M:%S"
MAX_PYTHON_LOOP_VALUES = 64  # Up to this many values, a Python loop is faster than calling Arrow.

_SECONDS_PER_DAY = 86_400
_UNIX_EPOCH_SERIAL_DAY = 25_569  # 1970-01-01 as a spreadsheet's serial day number.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, month in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (month, month[:3], month[:4])
}
_NUMERIC_LITERAL_PATTERN = re.compile(r"-?\d*\.?\d+([eE][-+]?\d+)?")
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
# Spaces beside a sign, and a plus after cents. After an integer it means "or more", as in 65+.
_SIGN_PADDING_PATTERN = re.compile(r"(?<=^[-+(]) +|(?<=\d) +(?=[-)]$)|(?<=[.,]\d\d) ?\+$")
_DURATION_PATTERN = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)"
)
_DATE_AND_TIME_PATTERN = re.compile(
    r"(?s)^(?P<date>.*?)(?:(?:[tT]|,? +)(?P<time>[0-9][0-9]?:.*))?$"
)
_TIME_OF_DAY_PATTERN = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)? ?"
    r"(?:z|utc|gmt|([-+])(\d\d)(?::?(\d\d))?)?"
)
_ZONED_TIME_PATTERN = re.compile(
    r"(?i):\d\d(?:\.\d+)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)\s*$"
)
_OFFSET_PATTERN = re.compile(r"([-+])(\d\d):?(\d\d)?\s*$")
_DATE_PATTERN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/]|\.? |\.)"
    r"(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/]|[.,]? |\.)(\d{4}|\d\d?)"
)
_YEAR_MONTH_PATTERN = re.compile(r"([a-z]{3,9})(?:[-/ ](\d{4})|-(\d\d))|((?:19|20)\d\d)-(\d\d)")
_QUARTER_PATTERN = re.compile(r"((?:19|20)\d\d)[- ]?q([1-4])")
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)")
_VERSION_PATTERN = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")  # As in 1.2.10.


def clean_text(text: str) -> str:
    """Return `text` in NFC form, without surrounding whitespace or invisible padding."""
    text = text.strip().strip("\0\ufeff\u200b ")
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def map_distinct_texts(func: Callable[[str], float], texts: pa.Array) -> np.ndarray:
    """Return `func` of each text as float64, or NaN for null. It runs once per distinct text."""
    values, indices = factorise_cells(texts)
    return np.array([*map(func, values.to_pylist()), nan])[indices]


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the texts that contain a match of the RE2 `pattern`. Null is False."""
    return to_numpy(pc.match_substring_regex(texts, pattern), False)


def match_tokens(texts: pa.Array, tokens: frozenset[str]) -> np.ndarray:
    """Return the mask of the texts that are null or, once cleaned and lower-cased, in `tokens`."""
    return map_distinct_texts(lambda text: clean_text(text).lower() in tokens, texts) != 0


def find_unparsed_texts(texts: pa.Array, values: np.ndarray) -> np.ndarray:
    """Return the mask of the texts whose parsed `values` are NaN but that do not mean missing."""
    is_unparsed = np.isnan(values)
    if is_unparsed.any():
        is_unparsed[is_unparsed] = ~match_tokens(
            filter_cells(texts, is_unparsed), EXTENDED_MISSING_TOKENS
        )
    return is_unparsed


def nullify_sentinels(cells: pa.Array, sentinels: Sequence[str]) -> pa.Array:
    """Return `cells` with null in place of `sentinels`. "-999" also matches -999.0."""
    if not sentinels or not (is_text(cells) or is_numeric(cells)):
        return cells
    tokens = {clean_text(sentinel).lower() for sentinel in sentinels}
    numbers = np.array([NumberFormat().parse_literal(token) for token in tokens])
    if is_numeric(cells):
        values = to_numpy(cells)
        is_float32 = values.dtype == np.float32
        return set_nulls(cells, np.isin(values, numbers.astype("f4") if is_float32 else numbers))
    numeric_sentinels = set(numbers[numbers == numbers].tolist())
    parse_literal = NumberFormat().parse_literal
    cells = decode_dictionary(cells)

    def is_sentinel(text: str) -> bool:
        text = clean_text(text)
        return text.lower() in tokens or parse_literal(text) in numeric_sentinels

    return set_nulls(cells, map_distinct_texts(is_sentinel, cells) == 1)


def narrow_to_numbers(texts: pa.Array, has_decimal_point: bool) -> pa.Array:
    """Return numeric literals as int64 or float64, which are smaller and faster than text.

    Return `texts` unchanged if any is not a number, has a leading zero like a code, or would be
    rounded. Floats need `has_decimal_point`: the dot in 1.234 is known to be a decimal point.
    """
    first_texts = set(texts[:MAX_PYTHON_LOOP_VALUES].to_pylist()) - {None}
    if not all(
        _NUMERIC_LITERAL_PATTERN.fullmatch(text) or text.lower() in MISSING_TOKENS
        for text in first_texts
    ):
        return texts
    arrow_types = [pa.int64(), pa.float64()] if has_decimal_point else [pa.int64()]
    numbers = _try_cast(texts, arrow_types)
    if numbers is None:
        missing_tokens = from_strings([*MISSING_TOKENS, *map(str.upper, MISSING_TOKENS), "NaN"])
        numbers = _try_cast(
            set_nulls(texts, to_numpy(pc.is_in(texts, missing_tokens))), arrow_types
        )
    if numbers is None or numbers.null_count == len(texts) or _has_leading_zero(texts):
        return texts
    is_rounded = numbers.type == pa.float64() and (abs(to_numpy(numbers)) >= 2.0**53).any()
    return texts if is_rounded else numbers


def _try_cast(texts: pa.Array, arrow_types: list[pa.DataType]) -> pa.Array | None:
    """Return `texts` cast to the first of `arrow_types` that fits all of them, or None."""
    for arrow_type in arrow_types:
        with suppress(pa.ArrowInvalid):
            texts[:1000].cast(arrow_type)  # A failing cast is slow, so try a prefix first.
            return texts.cast(arrow_type)
    return None


def _has_leading_zero(texts: pa.Array) -> bool:
    """Return whether any text has a leading zero, as 007 has and 0 and 0.7 do not."""
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    data, starts = np.frombuffer(texts.buffers()[2], np.uint8), offsets[:-1][np.diff(offsets) > 1]
    return bool((data[starts[data[starts] == ord("0")] + 1] != ord(".")).any())


@dataclass(frozen=True)
class NumberFormat:
    """A parser of numbers with one decimal separator and one unit. Percentages become fractions.

    It also parses booleans as 0 and 1, and durations and times of day as seconds.

    With `is_legacy`, as in model files of formats 1 and 2, the dash in "12.-" is a minus sign.
    Otherwise it stands for zero cents.
    """

    decimal: str = "."
    unit: str = ""
    is_legacy: bool = True

    @property
    def _thousands_separator(self) -> str:
        return "," if self.decimal == "." else "."

    @cached_property
    def _unsigned_regex(self) -> str:
        decimal, thousands = f"[{self.decimal}]", f"[{self._thousands_separator}]"
        western = rf"[1-9]\d{{0,2}}({thousands}\d{{3}})+"  # As in 1,234,567.
        indian = rf"[1-9]\d?({thousands}\d\d)+{thousands}\d{{3}}"  # As in 12,34,567.
        return rf"((\d+|{western}|{indian})({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?"

    @cached_property
    def _literal_pattern(self) -> re.Pattern[str]:
        return re.compile(f"[-+]?{self._unsigned_regex}", re.ASCII)

    @cached_property
    def _unit_pattern(self) -> re.Pattern[str]:
        unit = re.escape(self.unit)
        return re.compile(rf"^([-+( ]*){unit} *|(?<! ) *{unit}(?=[-) ]*$)")

    def parse_literal(self, text: str) -> float:
        """Return the value of a signed number without a unit or padding, or NaN."""
        if not self._literal_pattern.fullmatch(text):
            return nan
        return float(text.replace(self._thousands_separator, "").replace(",", "."))

    def parse_text(self, text: str) -> float:
        text = clean_text(normalise_number_text(text))
        if self.unit == "%" and "%" not in text:  # It could be a fraction or a percentage.
            return nan
        if self.unit:
            is_prefixed = text.startswith(self.unit)  # A unit of measure is never a prefix.
            text, unit_count = self._unit_pattern.subn(r"\1", text, count=1)
            is_dash = unit_count and self.unit != "%" and text.strip("() ") in ("-", "--")
            if is_dash and (is_prefixed or is_currency(self.unit)):
                return 0.0  # Accounting formats write zero as "$ -".
        value = self.parse_literal(text)
        if value != value:
            value = self._parse_special_forms(text.lower())
        return value / 100 if self.unit == "%" else value

    def _parse_special_forms(self, text: str) -> float:
        """Return the value of a boolean, infinity, a duration, or a form like (12) or 1'000."""
        if text in BOOLEAN_VALUES or text.lstrip("+-") in ("inf", "infinity"):
            return BOOLEAN_VALUES.get(text, -np.inf if text[0] == "-" else np.inf)
        if match := _DURATION_PATTERN.fullmatch(text):
            return float(match[1] or 0) * _SECONDS_PER_DAY + _parse_time_of_day(match[2])
        text = _SIGN_PADDING_PATTERN.sub("", text)
        if not self.is_legacy and text.endswith((f"{self.decimal}-", f"{self.decimal}--")):
            text = text.rstrip("-")
        if match := _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text):
            text = f"-{match[1] or match[2]}"
        return self.parse_literal(re.sub("[' ]", self._thousands_separator, text))

    def parse_array(self, texts: pa.Array) -> np.ndarray:
        if len(texts) <= MAX_PYTHON_LOOP_VALUES or self.unit in ("e", "E"):  # As in an exponent.
            return map_distinct_texts(self.parse_text, texts)
        unit, number = re.escape(self.unit), self._unsigned_regex
        patterns = [f" *{unit} *{number}", f"{number} ?{unit}"] if self.unit else []
        patterns += [] if self.unit == "%" else [number]
        is_literal = match_pattern(texts, f"^ *[-+]?({'|'.join(patterns)}) *$")
        literals = filter_cells(texts, is_literal)
        for substring in filter(None, (self.unit, " ", self._thousands_separator)):
            literals = pc.replace_substring(literals, substring, "")
        values = np.empty(len(texts))
        values[is_literal] = to_numpy(pc.replace_substring(literals, ",", ".").cast(pa.float64()))
        values[is_literal] /= 100 if self.unit == "%" else 1
        values[~is_literal] = map_distinct_texts(self.parse_text, filter_cells(texts, ~is_literal))
        return values


@dataclass(frozen=True)
class DateFormat:
    """A parser of dates and timestamps, which returns seconds since 1970 in UTC.

    `order` applies where the text is ambiguous. A two-digit year is `first_year` or one of the next
    99. With `accepts_numbers`, 20240131 and the spreadsheet serial number 45322 are dates too,
    and so are epoch numbers if there is an `epoch_unit`.
    """

    order: str = "dmy"
    first_year: int = DEFAULT_FIRST_YEAR
    accepts_numbers: bool = False
    pattern: str = ""  # For `strptime`, where a file declares one.
    epoch_unit: str = ""  # A key of `EPOCH_SCALES`, or `AUTO_UNIT`.

    def parse_text(self, text: str) -> float:
        if self.pattern:
            with suppress(ValueError, re.error):
                timestamp = datetime.strptime(clean_text(text), self.pattern)
                # A spreadsheet puts a time without a date one day before strptime's 1900-01-01.
                is_time_only = self.pattern == TIME_ONLY_FORMAT
                return to_microseconds(timestamp) / 1e6 - _SECONDS_PER_DAY * is_time_only
        if _ISO_DATE_PATTERN.match(text):
            with suppress(ValueError):
                return to_microseconds(datetime.fromisoformat(text)) / 1e6
        if self.is_epoch_text(text):
            return float(convert_epoch_numbers(np.array(float(text)), self.epoch_unit))
        match = _DATE_AND_TIME_PATTERN.match(clean_text(rewrite_date_text(text)))
        date_text, time_text = match.groups()  # type: ignore[union-attr]
        return self._parse_date(date_text) + _parse_time_of_day(time_text)

    def parse_array(self, texts: pa.Array) -> np.ndarray:
        if len(texts) <= MAX_PYTHON_LOOP_VALUES or self.pattern:
            return map_distinct_texts(self.parse_text, texts)
        if (seconds := parse_iso_timestamps(texts)) is not None:
            return seconds
        numbers = parse_plain_numbers(texts) if self.epoch_unit else np.empty(0)
        if (is_epoch := self.find_epoch_numbers(numbers)).any():
            seconds = convert_epoch_numbers(numbers, self.epoch_unit)
            seconds[~is_epoch] = self.parse_array(filter_cells(texts, ~is_epoch))
            return seconds
        date_texts, time_texts = _split_dates_and_times(texts)
        date_seconds = map_distinct_texts(self._parse_date, date_texts)
        return date_seconds + map_distinct_texts(_parse_time_of_day, time_texts)

    def find_epoch_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Return the mask of the `numbers` that are read as epoch numbers, valid or not."""
        if self.epoch_unit == AUTO_UNIT:
            return (numbers >= MIN_EPOCH_NUMBER) | (numbers == 0)
        return (numbers == numbers) & bool(self.epoch_unit)

    def is_epoch_text(self, text: str) -> bool:
        is_number = self.epoch_unit and re.match(NUMBER_PATTERN, text, re.ASCII)
        return bool(is_number and self.find_epoch_numbers(np.array(float(text))))

    def has_zone(self, text: str) -> bool:
        """Return whether `text` states an instant, as opposed to a local date or time."""
        return bool(_ZONED_TIME_PATTERN.search(rewrite_date_text(text))) or self.is_epoch_text(text)

    def parse_utc_offsets(self, texts: pa.Array) -> np.ndarray:
        """Return the UTC offset in seconds that each text states, or NaN. An epoch number has 0."""
        offsets = np.full(len(texts), nan)
        is_zoned = match_pattern(texts, _ZONED_TIME_PATTERN.pattern)
        if is_zoned.sum() + texts.null_count < len(texts):
            texts = rewrite_date_texts(texts)
            is_zoned = match_pattern(texts, _ZONED_TIME_PATTERN.pattern)
        zoned_texts = pc.utf8_rtrim_whitespace(filter_cells(texts, is_zoned))
        suffixes = pc.utf8_slice_codeunits(zoned_texts, -len("+00:00"))
        offsets[is_zoned] = map_distinct_texts(_parse_offset_suffix, suffixes)
        if self.epoch_unit and not is_zoned.all():
            offsets[self.find_epoch_numbers(parse_plain_numbers(texts))] = 0
        return offsets

    def find_two_digit_years(self, texts: pa.Array) -> list[int]:
        """Return the sorted, distinct years that are written with two digits, from 0 to 99."""
        texts = filter_cells(texts, ~match_pattern(texts, r"^\d{4}"))
        dates = map(self._split_date, _split_dates_and_times(texts)[0].unique().to_pylist())
        return sorted({int(year) for year, _, _ in dates if len(year) == 2 and year.isdecimal()})

    def parse_distinct_days(self, texts: pa.Array) -> np.ndarray:
        """Return the distinct valid dates of `texts`, without their times, as `datetime64[D]`."""
        seconds = map_distinct_texts(self._parse_date, _split_dates_and_times(texts)[0].unique())
        return (np.unique(seconds[~np.isnan(seconds)]) // _SECONDS_PER_DAY).astype("M8[D]")

    def _parse_date(self, text: str) -> float:
        if self.accepts_numbers and re.fullmatch(r"\d{5}(\.\d+)?", text):
            return (float(text) - _UNIX_EPOCH_SERIAL_DAY) * _SECONDS_PER_DAY
        year, month, day = self._split_date(text)
        try:
            full_year = int(year) if len(year) in (2, 4) else 0
            if len(year) == 2:
                full_year = self.first_year + (full_year - self.first_year) % 100
            parsed_date = date(full_year, int(_MONTH_NUMBERS.get(month, month)), int(day))
        except ValueError:
            return nan
        return float((parsed_date - date(1970, 1, 1)).days * _SECONDS_PER_DAY)

    def _split_date(self, text: str) -> tuple[str, str, str]:
        """Return the year, month and day, or three empty strings if `text` is not a date."""
        text = clean_text(text).lower()
        if (match := _DATE_PATTERN.fullmatch(text)) and not _VERSION_PATTERN.fullmatch(text):
            first, second, third = match.groups()
            order = "mdy" if first.isalpha() else "dmy" if second.isalpha() else self.order
            if order == "ymd" or (len(first) == 4 and first.isdecimal()):
                return first, second, third
            return (third, first, second) if order == "mdy" else (third, second, first)
        if match := _YEAR_MONTH_PATTERN.fullmatch(text):
            return match[2] or match[3] or match[4], match[1] or match[5], "1"
        if match := _QUARTER_PATTERN.fullmatch(text):
            return match[1], str(3 * int(match[2]) - 2), "1"
        if self.accepts_numbers and (match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\.0)?", text)):
            return match[1], match[2], match[3]
        return "", "", ""


def parse_iso_timestamps(texts: pa.Array, is_zoned: bool | None = None) -> np.ndarray | None:
    """Return seconds since 1970 if all texts are ISO 8601 and all or none have a time zone.

    `is_zoned` requires that all do, or that none does.
    """
    zones = {None: (None, "UTC"), False: (None,), True: ("UTC",)}[is_zoned]
    arrow_types = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in zones]
    timestamps = _try_cast(texts, arrow_types)
    return None if timestamps is None else to_floats(timestamps.cast(TIMESTAMP_TYPE, safe=False))


def format_iso_timestamps(seconds: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return instants as ISO 8601 text with their UTC `offsets`, or naive where those are NaN."""
    local_times = as_timestamps(seconds + np.nan_to_num(offsets)).cast(TEXT_TYPE)
    distinct_offsets, indices = np.unique(offsets, return_inverse=True)
    suffixes = from_strings([format_offset(o) if o == o else "" for o in distinct_offsets])
    separator = from_strings([""])[0]
    return pc.binary_join_element_wise(local_times, take_cells(suffixes, indices), separator)


def convert_serial_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return a spreadsheet's five-digit serial day numbers in seconds, and NaN for others."""
    serials = np.where((numbers >= 10_000) & (numbers < 100_000), numbers, nan)
    return (serials - _UNIX_EPOCH_SERIAL_DAY) * _SECONDS_PER_DAY


def parse_plain_numbers(texts: pa.Array) -> np.ndarray:
    """Return the value of each text that matches `NUMBER_PATTERN`, and NaN for the others."""
    numbers, is_number = np.full(len(texts), nan), match_pattern(texts, NUMBER_PATTERN)
    literals = pc.utf8_trim_whitespace(filter_cells(texts, is_number))
    numbers[is_number] = to_numpy(literals.cast(pa.float64()))
    return numbers


def _parse_offset_suffix(text: str) -> float:
    """Return the offset in seconds at the end of `text`, or 0 if it ends in a name such as "Z"."""
    if not (match := _OFFSET_PATTERN.search(text)):
        return 0.0
    return (int(match[2]) * 3600 + int(match[3] or 0) * 60) * (-1 if match[1] == "-" else 1)


def _split_dates_and_times(texts: pa.Array) -> list[pa.Array]:
    return pc.extract_regex(rewrite_date_texts(texts), _DATE_AND_TIME_PATTERN.pattern).flatten()


@lru_cache(4096)
def _parse_time_of_day(text: str | None) -> float:
    """Return seconds since midnight, in UTC if `text` has a time zone. Empty text gives 0."""
    match = _TIME_OF_DAY_PATTERN.fullmatch(clean_text(text or "0:00").lower())
    if not match or int(match[1]) > (12 if match[4] else 23):
        return nan
    hour, minute, second, meridiem, sign, zone_hours, zone_minutes = match.groups("0")
    hours = int(hour) % 12 + 12 * (meridiem == "pm") if match[4] else int(hour)
    offset_minutes = (int(zone_hours) * 60 + int(zone_minutes)) * (-1 if sign == "-" else 1)
    return (hours * 60 + int(minute) - offset_minutes) * 60 + float(second)


def as_timestamps(seconds: np.ndarray, zone: str | None = None) -> pa.Array:
    """Return seconds since 1970 as timestamps in `zone`, by default naive. NaN becomes null."""
    null_mask = np.isnan(seconds)
    microseconds = np.round(np.where(null_mask, 0, seconds) * 1e6).astype(np.int64)
    return from_numpy(microseconds, null_mask).view(pa.timestamp("us", zone))
