"""The resolution of a log's timestamps.

An event whose timestamp was truncated may have happened at any time in the following period. A row
with a finer timestamp must not see it within that period, since it may be the row's own event.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdus.data.epochs import detect_epoch_scales
from fdus.history.durations import DAY, HOUR, MINUTE
from fdus.utils.jit import compile_kernel

MIN_GRID_EVENTS = 20  # Fewer timestamps may lie on a grid by chance.
_MIN_GRID_FRACTION = 0.95  # A few precise events do not make a truncated log precise.
_SAMPLE_SIZE = 200
_MINORITY_SAMPLE_SIZE = 10_000  # It shows a grid that has 0.2% of a log.
# A grid that has only part of a log has this many times the events of any other offset. Peak hours
# and busy weekdays exceed the next busiest by far less.
_MIN_PEAK_RATIO = 5
_MONTH = 31 * DAY
_MIN_UTC_OFFSET, _MAX_UTC_OFFSET = -12 * HOUR, 14 * HOUR
_ZONE_OFFSET_STEP = 15 * MINUTE  # The UTC offset of every time zone is a multiple of this.
_DATE_PERIODS = (
    *(0.001, 0.01, 0.1, 1, 5, 10, 15, 30),
    *(minutes * MINUTE for minutes in (1, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24, 7 * 24)),
)
# A time column of numbers that are not epoch numbers may count any unit.
_NUMBER_PERIODS = {
    *(10.0**exponent for exponent in range(-6, 10)),
    *(7, 24),
    *(period * scale for period in _DATE_PERIODS for scale in (1, 1000)),
}


@dataclass(frozen=True)
class TimeGrid:
    """The timestamps that equal one of `offsets` modulo `period`.

    Local midnights have two offsets, an hour apart, if they span a change of daylight saving time.
    """

    period: float
    offsets: tuple[float, ...] = (0.0,)
    zone_margin: float = 0.0  # How much later a period ends in the westernmost time zone.

    @property
    def max_interval(self) -> float:
        """The longest time from a point until an event that was truncated to it."""
        shift = abs(self.offsets[0] - self.offsets[-1])
        return self.period + min(shift, self.period - shift) + self.zone_margin

    def contains(self, time: np.ndarray) -> np.ndarray:
        """Return the mask of `time` that is on the grid, up to floating-point error."""
        return _is_on_grid(time, self.period, self.offsets[0], self.offsets[-1])


def compute_cutoffs(grid: TimeGrid | None, time: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Return, for each row's `time`, the time before which events on `grid` are surely earlier.

    A row whose time is an integer may have been rounded up by `margin`.
    """
    if grid is None:
        return _subtract_margins(time, np.ones(len(time), bool), 0.0, margin)
    return _subtract_margins(time, grid.contains(time), float(grid.max_interval), margin)


def measure_time_periods(time: np.ndarray, is_date: bool) -> tuple[float, ...]:
    """Return the periods of the grids that have part of a training log, and then of all, or 0.

    Events on the former are taken as scheduled, and so as exact, in every later history.
    """
    scale = _get_time_scale(time, is_date)
    grid = _infer_majority_grid(time, scale)
    periods = [minority.period for minority in _infer_minority_grids(time, scale, grid)]
    month = [_MONTH * scale] if _measure_monthly_fraction(time, scale) else []
    return (*month, *periods, grid.period if grid else 0.0)


def check_time_resolution(
    time: np.ndarray, is_date: bool, training_periods: Sequence[float]
) -> None:
    """Raise ValueError if `time` is truncated to months, quarters or years, unlike in training."""
    scale = _get_time_scale(time, is_date)
    if _MONTH * scale not in training_periods and _measure_monthly_fraction(time, scale) > 0.5:
        raise ValueError(
            "Most timestamps in the history are the first day of a month, unlike in training, so "
            "a row cannot be ordered against the events of its own month. Pass a history with the "
            "timestamps that training had."
        )


def partition_by_time_grid(
    time: np.ndarray,
    is_date: bool,
    training_periods: Sequence[float],
    known_grids: Sequence[TimeGrid] = (),
) -> dict[TimeGrid | None, np.ndarray]:
    """Return the indices of `time` by the grid that they were truncated to, or None if exact.

    `training_periods` is from `measure_time_periods`. `known_grids` are those of the same log.
    """
    grids, default_grid = list(known_grids), None
    if len(time) >= MIN_GRID_EVENTS:
        scale = _get_time_scale(time, is_date)
        default_grid = _infer_majority_grid(time, scale)
        for grid in _infer_minority_grids(time, scale, default_grid):
            if grid.period not in training_periods[:-1]:
                grids.append(_add_zone_margin(grid, scale, training_periods))
        if len(grids) > len(known_grids):
            is_truncated = np.any([grid.contains(time) for grid in grids], axis=0)
            default_grid = _infer_majority_grid(time[~is_truncated], scale) or default_grid
        default_grid = default_grid and _add_zone_margin(default_grid, scale, training_periods)
    parts: dict[TimeGrid | None, np.ndarray] = {}
    indices = np.arange(len(time))
    for grid in sorted(grids, key=lambda grid: -grid.period):
        if grid.period > (default_grid.period if default_grid else 0):
            is_on_grid = grid.contains(time[indices])
            if is_on_grid.any():
                parts[grid], indices = indices[is_on_grid], indices[~is_on_grid]
    return parts | {default_grid: indices} if len(indices) or not parts else parts


def _get_time_scale(time: np.ndarray, is_date: bool) -> float:
    """Return the units of `time` per second, or 0 unless it holds dates or epoch numbers."""
    if is_date or not len(time):
        return 1.0
    return float(np.nan_to_num(detect_epoch_scales(np.median(_sample_times(time, _SAMPLE_SIZE)))))


def _list_periods(scale: float) -> list[float]:
    """Return the periods that times in the unit `scale` may be truncated to, longest first."""
    periods = {period * scale for period in _DATE_PERIODS} if scale else _NUMBER_PERIODS
    return sorted(map(float, periods), reverse=True)


def _sample_times(time: np.ndarray, size: int) -> np.ndarray:
    return time[np.linspace(0, len(time) - 1, min(len(time), size)).astype(int)]


def _infer_majority_grid(time: np.ndarray, scale: float) -> TimeGrid | None:
    """Return the coarsest grid that has nearly all of `time`, or None if there is none."""
    if len(time) < MIN_GRID_EVENTS:
        return None
    sample = _sample_times(time, _SAMPLE_SIZE)
    time_span = np.ptp(sample)
    for period in _list_periods(scale):
        # Timestamps within a few periods show no grid, unless they are dates without a time.
        if time_span < 3 * period and period != DAY * scale:
            continue
        grid = TimeGrid(period)
        if period >= HOUR * scale > 0:
            grid = _find_peak(sample % period, None, period, scale, 0) or grid
        if grid.contains(sample).mean() >= _MIN_GRID_FRACTION:
            return grid
    return None


def _infer_minority_grids(
    time: np.ndarray, scale: float, majority_grid: TimeGrid | None
) -> list[TimeGrid]:
    """Return the grids coarser than `majority_grid` that have far more of `time` than by chance."""
    if len(time) < MIN_GRID_EVENTS:
        return []
    times, counts = np.unique(_sample_times(time, _MINORITY_SAMPLE_SIZE), return_counts=True)
    grids, step = [], 8 * np.spacing(abs(times[len(times) // 2]) or 1.0)  # Above rounding error.
    for period in _list_periods(scale):
        if period <= (majority_grid.period if majority_grid else 0) or not len(times):
            break
        remainders = np.round((times - np.floor((times + step) / period) * period) / step) * step
        grid = _find_peak(remainders, _limit_bursts(counts), period, scale)
        if grid is None and period == DAY * scale:  # A single date is no burst.
            grid = _find_peak(remainders, counts, period, 0)
        if grid:
            grids.append(grid)
            is_off_grid = ~grid.contains(times)
            times, counts = times[is_off_grid], counts[is_off_grid]
    return grids


def _measure_monthly_fraction(time: np.ndarray, scale: float) -> float:
    """Return the fraction of `time` at the start of a month, or 0 if those are not a peak."""
    if not scale or len(time) < MIN_GRID_EVENTS:
        return 0.0
    sample = _sample_times(time, _MINORITY_SAMPLE_SIZE) / scale
    times, counts = np.unique(sample, return_counts=True)
    months = (times + _MAX_UTC_OFFSET).astype(np.int64).astype("M8[s]").astype("M8[M]")
    remainders = times - months.astype("M8[s]").astype(np.int64)
    grid = _find_peak(remainders, _limit_bursts(counts), _MONTH, 1.0)
    if grid is None or grid.offsets[0] > -_MIN_UTC_OFFSET:
        return 0.0
    return float(counts[np.isin(remainders, grid.offsets)].sum() / len(sample))


def _limit_bursts(counts: np.ndarray) -> np.ndarray:
    """Return the event `counts` of distinct times, limited so that one time shows no grid."""
    return np.minimum(counts, MIN_GRID_EVENTS // 2)


def _find_peak(
    remainders: np.ndarray,
    counts: np.ndarray | None,
    period: float,
    scale: float,
    min_ratio: float = _MIN_PEAK_RATIO,
) -> TimeGrid | None:
    """Return the grid at the most frequent of `remainders`, if truncation explains its count.

    The offset must be 0, or that of a time zone if `scale` is not 0.
    """
    hour = HOUR * scale
    multiples = remainders / (_ZONE_OFFSET_STEP * scale if period >= hour > 0 else period)
    is_valid = multiples == np.floor(multiples)
    if (is_valid if counts is None else counts[is_valid]).sum() < MIN_GRID_EVENTS:
        return None  # This spares exact logs the sort.
    offsets, indices = np.unique(remainders, return_inverse=True)
    totals = np.append(np.bincount(indices, counts), [0, 0])
    order = np.argpartition(-totals, [0, 1, 2])[:3]
    first, second = np.append(offsets, [np.nan, np.nan])[order[:2]].tolist()
    if not is_valid[remainders == first].all():
        return None
    is_daylight_saving = period >= 24 * hour > 0 and abs(second - first) in (hour, period - hour)
    size = 2 if is_daylight_saving else 1
    if totals[order[:size]].sum() < MIN_GRID_EVENTS:
        return None
    is_peak = totals[order[0]] >= min_ratio * totals[order[size]]
    return TimeGrid(period, (first, second)[:size]) if is_peak else None


def _add_zone_margin(grid: TimeGrid, scale: float, training_periods: Sequence[float]) -> TimeGrid:
    """Return `grid` with a `zone_margin` if it holds dates, unlike training: they state no zone."""
    if not grid.period >= DAY * scale > max(training_periods[-1:], default=0):
        return grid
    # A midnight fits two UTC offsets that are a day apart. The larger gives the safe margin.
    utc_offset = _MAX_UTC_OFFSET - (_MAX_UTC_OFFSET + grid.offsets[0] / scale) % DAY
    return replace(grid, zone_margin=(utc_offset - _MIN_UTC_OFFSET) * scale)


@compile_kernel
def _is_on_grid(time: np.ndarray, period: float, first: float, second: float) -> np.ndarray:
    """Return the mask of `time` that equals the offset `first` or `second` modulo `period`."""
    mask = np.zeros(len(time), np.bool_)
    for row in range(len(time)):
        tolerance = 2 * (np.nextafter(abs(time[row]), np.inf) - abs(time[row]))
        for offset in (first, second):
            remainder = (time[row] - offset) % period
            mask[row] |= min(remainder, period - remainder) <= tolerance
    return mask


@compile_kernel
def _subtract_margins(
    time: np.ndarray, is_on_grid: np.ndarray, interval: float, margin: float
) -> np.ndarray:
    """Return `time` less `interval` if it is off the grid, and at least `margin` if an integer."""
    cutoffs = np.empty(len(time))
    for row in range(len(time)):
        is_integer = time[row] == np.floor(time[row])
        cutoffs[row] = time[row] - max(0.0 if is_on_grid[row] else interval, margin * is_integer)
    return cutoffs
