"""Integers that may be card, phone or account numbers, which a model must not store exactly."""

import numpy as np

MIN_LONG_INTEGER = 10**6  # Shorter numbers can be enumerated in a second, whatever is stored.
_RELATIVE_PRECISION = 1 / 64  # Of a location, in units of the spread. Scaling needs no more.
_MIN_COMMON_VALUE_ROWS = 20  # Sampling with replacement can repeat a rarer value's rows.


def is_long_integer(values: np.ndarray) -> np.ndarray:
    return (abs(values) >= MIN_LONG_INTEGER) & (values == np.floor(values)) & np.isfinite(values)


def round_to_precision(values: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return `values` rounded to multiples of the largest power of two up to `precision` (> 0)."""
    step = np.ldexp(0.5, np.frexp(precision)[1])
    return np.round(values / step) * step


def compute_thresholds(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the midpoints of `low < high`. Beside a long integer they are rounded.

    If one end is a known value such as 0, an exact midpoint would disclose the other.
    """
    midpoints = low / 2 + high / 2
    is_long = is_long_integer(low) | is_long_integer(high)
    return np.where(is_long, round_to_precision(midpoints, high / 8 - low / 8), midpoints)


def round_location_and_spread(
    center: np.ndarray, deviation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return medians and median absolute deviations, rounded where they disclose long integers.

    A median is one row's value, and adding or subtracting the deviation gives another's.
    """
    is_long = is_long_integer(abs(center) + deviation) & (deviation > 0)
    precision = np.where(is_long, _RELATIVE_PRECISION * deviation, 1)
    rounded = round_to_precision(np.array([center, deviation]), precision)
    return np.where(is_long, rounded[0], center), np.where(is_long, rounded[1], deviation)


def may_identify_row(value: np.ndarray, count: int) -> bool:
    """Return whether `value`, which `count` sampled rows have, is a rare and irregular number."""
    if count >= _MIN_COMMON_VALUE_ROWS or not is_long_integer(value):
        return False
    return len(set(f"{abs(value):.0f}")) > 2  # 99999999 and 10000000 are sentinels.
