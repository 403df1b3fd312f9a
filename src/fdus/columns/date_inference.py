"""Evidence for dates that single cells do not give: serial numbers, and a two-digit year first."""

import re

import numpy as np
import pyarrow as pa

from fdus.columns.summary import NUMERIC_STORAGE_TYPES, Summary
from fdus.data.formats import DateFormat, match_pattern, parse_plain_numbers

# A name whose head noun is a date, unlike date_rank, update and sales_to_date.
_DATE_NAME_PATTERN = re.compile(
    r"(?<!\bto )(?<!up)(?<!i)(?<!man)dates?( ?time)?$|(timestamp|datum|\bdob| dt|ed (at|on))$"
    r"|^date (of |d[eu]? |\w+ed$|(paid|due|sold|sent|start|end|from|to)$)|^(fecha|дата)\b"
    r"|^data d[aeio] |(日期|日付|日時|年月日|날짜|일자)$"
)
# A quantity at some date, such as balance_at_due_date, valued_at or price_listed_at.
_QUANTITY_NAME_PATTERN = re.compile(
    r"\w (at|on|by|since|until|as of) .*date$|todate$|\b(valu|pric|estimat|capp|rat)ed at$"
    r"|^(price|amount|balance|cost|total|value|salary) .*ed (at|on)$"
)
# From 1927 to 2064. Smaller numbers are more often years, ranks or counts of days.
_MIN_SERIAL, _MAX_SERIAL = 10_000, 60_000
# Unlike a version such as 10.12.6, or a part number such as 12-3-4.
_SHORT_DATE_PATTERN = r"^\s*\d\d(-\d\d-\d\d|/\d\d?/\d\d?|\.\d\d\.\d\d|\. \d\d?\. \d\d?)(\D|$)"
_MIN_PARSED_FRACTION = 0.9  # Of the best order's count, so that a typo does not decide the order.
# The days of one year, read in the wrong order, are a monthly series of 31 years, which is about
# as dense. This factor prefers the daily series.
_MONTHLY_GRID_PENALTY = 1.3
# The year comes first if that makes the grid this much smaller, and the dates this much likelier.
_MIN_GRID_RATIO, _MIN_LIKELIHOOD_RATIO = 1.15, 1000
_MIN_DISTINCT_DAYS = 15  # Few tables span so many years, and most have so many days of the month.
# With slashes or dots the year is nearly always last, so a series needs a much smaller grid.
_MIN_AMBIGUOUS_GRID_RATIO = 2
_MAX_DAY_FIRST_RATIO = 0.3  # With dashes, the day comes first if its grid is this much smaller.


def is_date_name(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|\(.*\)$", " ", name))
    text = " ".join(words).lower()
    return bool(_DATE_NAME_PATTERN.search(text)) and not _QUANTITY_NAME_PATTERN.search(text)


def has_serial_dates(summary: Summary) -> bool:
    """Return whether the column has a date's name, and its numbers are a spreadsheet's dates."""
    is_numeric = summary.storage_types <= NUMERIC_STORAGE_TYPES
    if is_numeric and not _MIN_SERIAL <= summary.minimum <= summary.maximum < _MAX_SERIAL:
        return False
    if "time" in summary.storage_types or not is_date_name(summary.name):
        return False
    numbers = parse_plain_numbers(summary.texts)
    numbers = numbers[~np.isnan(numbers)]
    is_in_range = ((numbers >= _MIN_SERIAL) & (numbers < _MAX_SERIAL)).all()
    return bool(is_in_range and (is_numeric or len(numbers)))


def find_candidate_orders(texts: pa.Array, saved_order: str | None) -> list[str]:
    """Return the orders of day, month and year that the distinct `texts` may be in.

    Most dates such as 24-01-31 are valid with the year first or last. In the wrong order, the days
    of the month become 31 years, so the right order is the one in which the dates are densest.
    """
    orders = ["dmy", "mdy"]
    if saved_order in orders or not match_pattern(texts, _SHORT_DATE_PATTERN).any():
        return orders
    days = {order: DateFormat(order).parse_distinct_days(texts) for order in [*orders, "ymd"]}
    min_count = max(_MIN_PARSED_FRACTION * max(map(len, days.values())), 1)
    grid_sizes = {
        order: _compute_grid_size(values)
        for order, values in days.items()
        if len(values) >= min_count
    }
    year_first_size = grid_sizes.pop("ymd", None)
    if year_first_size is None:
        return orders
    if not grid_sizes or saved_order == "ymd":
        return ["ymd"]
    ratio = min(grid_sizes.values()) / year_first_size
    log_likelihood_ratio = (len(days["ymd"]) - 1) * np.log(ratio)
    # A monthly series in the wrong order can be dense too, but has few days of the month.
    year_first_days = days["ymd"]
    months = year_first_days.astype("M8[M]")
    has_many_days = len(np.unique(year_first_days - months)) >= _MIN_DISTINCT_DAYS
    if (
        ratio >= _MIN_GRID_RATIO
        and log_likelihood_ratio >= np.log(_MIN_LIKELIHOOD_RATIO)
        and months[0] < months[-1]
        and (has_many_days or _is_monthly(year_first_days))
    ):
        return ["ymd"]
    # With dashes both orders are common, unless the first field has too many values for years.
    has_few_years = len(np.unique(year_first_days.astype("M8[Y]"))) < _MIN_DISTINCT_DAYS
    has_dashes = match_pattern(texts, r"^\s*\d\d-").any()
    is_like_iso = (
        has_few_years
        and has_dashes
        and ratio > _MAX_DAY_FIRST_RATIO
        and not _is_full_series(days["dmy"])
    )
    # Year-ends such as 05-12-31 are otherwise the days of December 2031.
    is_like_year_ends = match_pattern(texts, r"^\s*\d\d\D12\D31").all()
    is_series = not has_many_days and len(year_first_days) >= _MIN_DISTINCT_DAYS
    # Months differ in length, so equally dense orders have a ratio of up to 1.01.
    is_dense = ratio >= (_MIN_AMBIGUOUS_GRID_RATIO if is_series else 1.01)
    return [*orders, "ymd"] if is_like_iso or is_like_year_ends or is_dense else orders


def _compute_grid_size(days: np.ndarray) -> float:
    """Return the number of days that the distinct `days` span, or of months if they are monthly."""
    low, high = np.quantile(days.astype(np.int64), [0.02, 0.98], method="nearest")  # No sentinels.
    return float((high - low) * (_MONTHLY_GRID_PENALTY / 30.44 if _is_monthly(days) else 1) + 1)


def _is_monthly(days: np.ndarray) -> bool:
    """Return whether all `days` are the same day of their months, or the last."""
    next_days = days + np.timedelta64(1, "D")
    return any(len(np.unique(d - d.astype("M8[M]"))) == 1 for d in (days, next_days))


def _is_full_series(days: np.ndarray) -> bool:
    """Return whether `days` are twelve or more monthly or quarterly dates, without gaps."""
    steps = np.diff(days.astype("M8[M]").astype(np.int64))
    return len(days) >= 12 and _is_monthly(days) and bool(steps.max() <= 3)
