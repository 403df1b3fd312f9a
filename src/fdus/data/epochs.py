"""Epoch numbers: times since 1970 in seconds, milliseconds, microseconds or nanoseconds."""

import numpy as np

EPOCH_SCALES = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # Units per second.
AUTO_UNIT = "auto"  # Each number's magnitude determines its unit.
MIN_EPOCH_NUMBER = 1e8  # A smaller number may be a date such as 20240131.
# From 1979 to 2286. The range spans less than a factor of 1000, so at most one unit fits a number.
_MIN_RECOGNISED_SECONDS, _MAX_RECOGNISED_SECONDS = 3e8, 1e10
_MAX_SECONDS = 253_402_300_800  # The end of the year 9999.
_SCALES = np.array(list(EPOCH_SCALES.values()))
_RANGE_EDGES = np.outer(_SCALES, [_MIN_RECOGNISED_SECONDS, _MAX_RECOGNISED_SECONDS]).ravel()
_SCALE_BY_RANGE = np.append(np.column_stack([np.full(4, np.nan), _SCALES]), np.nan)


def detect_epoch_scales(numbers: np.ndarray | float) -> np.ndarray:
    """Return the units per second that make each number a date from 1979 to 2286, or NaN."""
    return _SCALE_BY_RANGE[_RANGE_EDGES.searchsorted(numbers, "right")]


def convert_epoch_numbers(numbers: np.ndarray, unit: str) -> np.ndarray:
    """Return `numbers` in seconds, or NaN for those that are not dates in `unit`."""
    if unit == AUTO_UNIT:
        scales = np.where(numbers == 0, 1.0, detect_epoch_scales(numbers))
    else:
        scales = np.array(EPOCH_SCALES[unit])
    # Rounding to microseconds gives one instant the same value in every unit.
    seconds = np.round(numbers * (1e6 / scales)) / 1e6
    return np.where(abs(seconds) < _MAX_SECONDS, seconds, np.nan)


def infer_epoch_unit(numbers: np.ndarray) -> str:
    """Return the unit of a column of `numbers`, which are finite.

    It is `AUTO_UNIT` unless some are before 1979, as birth dates are. Magnitudes are then
    ambiguous, so that all numbers must have the unit that fits the column.
    """
    magnitudes = abs(numbers[numbers != 0])
    is_recognised = ~np.isnan(detect_epoch_scales(numbers[numbers != 0]))
    if is_recognised.all() or np.median(magnitudes) < MIN_EPOCH_NUMBER:
        return AUTO_UNIT
    median = np.median(magnitudes)
    units = (
        unit for unit, scale in EPOCH_SCALES.items() if median / scale < _MAX_RECOGNISED_SECONDS
    )
    return next(units, "ns")
