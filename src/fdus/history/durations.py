"""Parsing and formatting durations: in seconds for dates, otherwise in the time column's unit."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from fdus.utils.messages import Message, Parameter

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
_UNIT_ALIASES = {
    1.0: "s sec secs second seconds",
    MINUTE: "min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w week weeks",
}
SECONDS_PER_UNIT = {
    name: seconds for seconds, names in _UNIT_ALIASES.items() for name in names.split()
}
_DURATION_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)?\s*([a-z]+)")


def parse_duration(text: str) -> float | None:
    """Return the seconds in a duration such as "7d", "36 hours" or "day", or None if invalid."""
    match = _DURATION_PATTERN.fullmatch(text.strip().lower())
    if not match or match[2] not in SECONDS_PER_UNIT:
        return None
    return float(match[1] or 1) * SECONDS_PER_UNIT[match[2]]


def format_duration(duration: float, is_date: bool = True) -> str:
    """Return `duration` in the largest unit that divides it, or with no unit unless `is_date`."""
    if not is_date:
        return f"{duration:.15g}"
    units = (("d", DAY), ("h", HOUR), ("min", MINUTE))
    symbol, seconds = next((unit for unit in units if not duration % unit[1]), ("s", 1.0))
    return f"{duration / seconds:.15g}{symbol}"


def serialise_label_delay(label_delay: Any) -> Any:
    """Return a timedelta as a string such as "7d", and any other `label_delay` unchanged."""
    if isinstance(label_delay, np.timedelta64):
        label_delay = label_delay.astype("m8[us]").item()
    if isinstance(label_delay, timedelta):
        return format_duration(label_delay.total_seconds())
    return label_delay


def parse_label_delay(label_delay: Any, is_date: bool) -> float:
    """Return `label_delay` in the time column's unit, which is seconds if `is_date`.

    Raise ValueError unless a non-zero delay has a unit if and only if `is_date` is true.
    """
    if label_delay is None:
        return 0.0
    duration, has_unit = _parse_delay_value(serialise_label_delay(label_delay))
    parameter, time = Parameter("label_delay", label_delay), Parameter("time")
    if not 0 <= duration < math.inf:
        raise ValueError(
            Message(
                t"{parameter} is not a valid duration. Pass a non-negative one such as '7d', '36h' "
                t"or '15min', a timedelta, or a number if {time} is numeric."
            )
        )
    if duration and is_date and not has_unit:
        in_days = Parameter("label_delay", f"{duration:g}d")
        raise ValueError(Message(t"{parameter} has no unit. Pass {in_days} for days."))
    if duration and has_unit and not is_date:
        raise ValueError(
            Message(
                t"{parameter} has a unit, but {time} is numeric. Pass the delay as a number on the "
                t"same scale, or convert the time column to dates."
            )
        )
    return duration


def _parse_delay_value(label_delay: Any) -> tuple[float, bool]:
    """Return the duration, which is NaN if it is invalid, and whether it has a unit."""
    if isinstance(label_delay, bool) or not isinstance(label_delay, str | Real):
        return math.nan, False
    try:
        return float(label_delay), False
    except ValueError:
        seconds = parse_duration(str(label_delay))
        return math.nan if seconds is None else seconds, True
