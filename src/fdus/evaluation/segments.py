"""Partitioning rows into segments: by category level, by range of a number, or by period."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fdus.utils.messages import Message, Parameter

PERIODS = ("hour", "day", "week", "month", "quarter", "year")
MAX_SEGMENT_LEVELS = 50  # The less frequent levels of a column share one segment.
MAX_PERIODS = 1000
_MAX_UNBINNED_FRACTIONAL_VALUES = 12  # A non-integer column with more distinct values is binned.
_QUANTILE_BIN_COUNT = 10
_MAX_DEFAULT_PERIODS = 31
_MISSING_SEGMENT_NAME = "(missing)"


@dataclass(frozen=True)
class Segments:
    """A partition of rows, in which row `i` belongs to the segment `names[index[i]]`."""

    title: str
    names: list[str]
    index: NDArray
    is_temporal: bool = False

    def split_row_indices(self) -> list[NDArray]:
        """Return the row indices of each segment, in the order of `names`."""
        order = np.argsort(self.index.astype(np.int16), kind="stable")
        return np.split(order, np.bincount(self.index, minlength=len(self.names)).cumsum()[:-1])


def segment_by_level(title: str, levels: list[str], level_indices: NDArray) -> Segments:
    """Return a segment per level, the most frequent first. The empty level means missing."""
    counts = np.bincount(level_indices, minlength=len(levels))
    n_segments = min(int(np.count_nonzero(counts)), MAX_SEGMENT_LEVELS)
    top_levels = np.argsort(-counts, kind="stable")[:n_segments]
    segment_indices = np.full(len(levels), n_segments)
    segment_indices[top_levels] = np.arange(n_segments)
    names = [levels[level] or _MISSING_SEGMENT_NAME for level in top_levels]
    if n_others := np.count_nonzero(counts) - n_segments:
        names.append(f"({n_others:,} others)")
    return Segments(title, names, segment_indices[level_indices])


def segment_by_number(title: str, values: NDArray, is_temporal: bool = False) -> Segments:
    """Return a segment per distinct value if there are few, and otherwise per decile."""
    is_missing = np.isnan(values)
    sorted_values = np.sort(values[~is_missing])
    starts = ends = np.unique(sorted_values)
    max_values = _MAX_UNBINNED_FRACTIONAL_VALUES if (starts % 1).any() else MAX_SEGMENT_LEVELS
    if len(starts) > max_values:
        start_indices = len(sorted_values) * np.arange(_QUANTILE_BIN_COUNT) // _QUANTILE_BIN_COUNT
        starts = np.unique(sorted_values[start_indices])
        ends = sorted_values[np.append(np.searchsorted(sorted_values, starts[1:]), 0) - 1]
    digits = _count_distinguishing_digits(np.union1d(starts, ends))
    names = [
        _format_bin_edge(start, digits)
        + f" to {_format_bin_edge(end, digits)}" * bool(start != end)
        for start, end in zip(starts, ends, strict=True)
    ]
    index = np.where(is_missing, len(names), np.searchsorted(starts, values, "right") - 1)
    names += [_MISSING_SEGMENT_NAME] * bool(is_missing.any())
    return Segments(title, names, index, is_temporal)


def segment_by_period(
    time: NDArray, period: str | None = None, column_name: str | None = None
) -> Segments:
    """Return a segment per calendar `period` that has rows. Numeric times are binned instead.

    The default `period` is the shortest of which `time` spans at most `_MAX_DEFAULT_PERIODS`.
    """
    if time.dtype.kind != "M":
        if period is not None:
            raise ValueError(
                Message(
                    t"{Parameter('by', period)} needs dates, but {Parameter('time')} holds numbers."
                )
            )
        return segment_by_number(column_name or "time", time.astype(float), is_temporal=True)
    is_missing = np.isnat(time)
    timestamps = time[~is_missing]
    if period is None:
        period = _choose_default_period(timestamps)
    ordinals = _compute_period_ordinals(timestamps, period)
    unique_ordinals = np.unique(ordinals)
    if len(unique_ordinals) > MAX_PERIODS:
        raise ValueError(
            Message(
                t"The rows span {len(unique_ordinals):,} {period}s, but the limit is "
                t"{MAX_PERIODS:,} periods. Pass a longer period as {Parameter('by')}."
            )
        )
    index = np.full(len(time), len(unique_ordinals))
    index[~is_missing] = np.searchsorted(unique_ordinals, ordinals)
    names = [_format_period(int(ordinal), period) for ordinal in unique_ordinals]
    names += [_MISSING_SEGMENT_NAME] * bool(is_missing.any())
    title = f"{period} of {column_name}" if column_name else period
    return Segments(title, names, index, is_temporal=True)


def format_timestamp(time: np.generic) -> str:
    """Return a numeric time or a date as text. A date is given to the minute, unless midnight."""
    if isinstance(time, np.datetime64):
        return str(time.astype("M8[m]")).replace("T", " ").removesuffix(" 00:00")
    return f"{time:.15g}"


def _choose_default_period(timestamps: NDArray) -> str:
    if not len(timestamps):
        return PERIODS[0]
    time_range = np.array([timestamps.min(), timestamps.max()])
    for period in PERIODS:
        if np.ptp(_compute_period_ordinals(time_range, period)) < _MAX_DEFAULT_PERIODS:
            return period
    return "year"


def _compute_period_ordinals(time: NDArray, period: str) -> NDArray:
    """Return the index of each time's period, where 0 is the period that contains 1970-01-01."""
    unit = {"hour": "h", "day": "D", "week": "D", "year": "Y"}.get(period, "M")
    ordinals = time.astype(f"M8[{unit}]").astype(np.int64)
    if period == "week":  # Weeks start on Monday, and 1970-01-01 is a Thursday.
        return (ordinals + 3) // 7
    return ordinals // 3 if period == "quarter" else ordinals


def _format_period(ordinal: int, period: str) -> str:
    formatters = {
        "hour": lambda: str(np.datetime64(60 * ordinal, "m")).replace("T", " "),
        "day": lambda: str(np.datetime64(ordinal, "D")),
        "week": lambda: str(np.datetime64(7 * ordinal - 3, "D")),
        "month": lambda: str(np.datetime64(ordinal, "M")),
        "quarter": lambda: f"{1970 + ordinal // 4} Q{ordinal % 4 + 1}",
        "year": lambda: str(1970 + ordinal),
    }
    return formatters[period]()


def _count_distinguishing_digits(edges: NDArray) -> int:
    """Return the fewest significant digits, from 3, at which all `edges` print differently."""
    for digits in range(3, 17):
        if len({_format_bin_edge(edge, digits) for edge in edges}) == len(edges):
            return digits
    return 17


def _format_bin_edge(value: float, digits: int) -> str:
    return f"{value:.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"
