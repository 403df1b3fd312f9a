"""The number of rows per unit of time, which turns a budget into a fraction of rows."""

import numpy as np

from fdus.data.epochs import detect_epoch_scales
from fdus.history.durations import DAY
from fdus.history.event_counts import EventCounts

_WINDOW_COUNT = 8  # A window holds about an eighth of the rows, and so many cycles of activity.
# A window with under a fifth of the typical count holds mistyped times or the edge of an outage,
# unless such windows hold over a tenth of all rows: the typical window is then a burst.
_SPARSE_WINDOW_RATIO, _MAX_DISCARDED_FRACTION = 0.2, 0.1
_OUTAGE_RATIO = 2  # To the longest interval that recurs. A public holiday adds less to a weekend.
_MAX_SINGLE_WEEKEND_DAYS = 12  # From a Monday to the next week's Friday, inclusive.
_WEEKEND_MIDPOINT_DAYS = 2.75  # Saturday evening, in a week that starts as 1970 did, on Thursday.


def estimate_event_rate(event_counts: EventCounts, start_time: float) -> float:
    """Return the events per unit of time from `start_time` on, or 0 if that is unknown.

    The entire log is used if that part has only one distinct time.
    """
    times, counts = event_counts.times, event_counts.count_events()
    if counts is None:
        return 0.0
    is_recent = times >= start_time
    max_interval = _find_max_regular_interval(times, counts)
    recent_rate = _compute_rate(times[is_recent], counts[is_recent], max_interval)
    return recent_rate or _compute_rate(times, counts, max_interval)


def compute_event_rate(times: np.ndarray, n_rows: float) -> float:
    """Return `n_rows` per unit of `times`, or 0 if there are fewer than two distinct times."""
    counts = np.full(len(times), n_rows / max(len(times), 1))
    return _compute_rate(times, counts, _find_max_regular_interval(times, counts))


def _find_max_regular_interval(times: np.ndarray, counts: np.ndarray) -> float:
    """Return the length above which an interval between `times` is an outage.

    Nights, weekends and the intervals between monthly dates recur: at least twice, and at least
    once in two windows on average.
    """
    times, _, window = _select_times(times, counts)
    intervals = np.diff(times)
    indices = np.flatnonzero(intervals <= window)
    if not len(indices):
        return window
    indices = indices[np.argsort(-intervals[indices])]
    span, day = intervals[indices].sum(), _get_day_length(times[indices[0]])
    rank = min(max(int(span / (2 * window)), 2), len(indices))
    max_interval = _OUTAGE_RATIO * intervals[indices[rank - 1]]
    if span <= _MAX_SINGLE_WEEKEND_DAYS * day:  # A short log's weekend cannot recur.
        midpoint = times[indices[0] : indices[0] + 2].mean()
        if abs(midpoint / day % 7 - _WEEKEND_MIDPOINT_DAYS) < 1:
            max_interval = max(max_interval, 3 * day)
    return float(max_interval)


def _select_times(times: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the distinct `times` without outliers, their counts, and the window's length."""
    times, indices = np.unique(np.asarray(times, np.float64), return_inverse=True)
    if len(times) < 2 or not counts.any():
        return times[:0], counts[:0], 0.0
    counts = np.bincount(indices, counts)
    window = _choose_window(times, counts, _compute_lower_median(np.diff(times)))
    is_kept = ~_find_sparse_windows((times - np.median(times)) // window, counts)
    return times[is_kept], counts[is_kept], window


def _compute_rate(times: np.ndarray, counts: np.ndarray, max_interval: float) -> float:
    """Return the sum of `counts` per unit of `times`, without outlying times and outages.

    An interval without rows is an outage if it is longer than a window or than `max_interval`.
    """
    kept_times, counts, window = _select_times(times, counts)
    if not window:
        return 0.0
    intervals = np.diff(kept_times)
    regular_intervals = intervals[intervals <= min(window, max_interval)]
    span, run_count = regular_intervals.sum(), len(intervals) - len(regular_intervals) + 1
    # Each run of times also covers the interval in which it ends, so that the last day counts. A
    # long interval, such as a night, is proportionally more likely to be that one.
    if span:
        last_interval = (regular_intervals**2).sum() / span
    else:
        last_interval = _compute_lower_median(np.diff(np.unique(times)))
    return float(counts.sum() / (span + run_count * last_interval))


def _get_day_length(time: float) -> float:
    """Return a day in the unit of `time`, or 0 unless that is a date or an epoch number."""
    return float(np.nan_to_num(DAY * detect_epoch_scales(time)))


def _choose_window(times: np.ndarray, counts: np.ndarray, resolution: float) -> float:
    """Return a duration that is longer than the regular intervals between sorted `times`."""
    levels = np.linspace(0, 1, _WINDOW_COUNT + 1)
    quantiles = np.quantile(times, levels, weights=counts, method="inverted_cdf")
    week = 7 * _get_day_length(quantiles[_WINDOW_COUNT // 2])
    return float(max(_compute_lower_median(np.diff(quantiles)), 4 * resolution, week))


def _find_sparse_windows(window_indices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mask of the points whose window has far fewer events than a typical event's."""
    window_indices = np.unique(window_indices, return_inverse=True)[1]
    totals = np.bincount(window_indices, counts)
    typical_total = np.quantile(totals, 0.5, weights=totals, method="inverted_cdf")
    is_sparse = totals < _SPARSE_WINDOW_RATIO * typical_total
    is_sparse &= totals[is_sparse].sum() <= _MAX_DISCARDED_FRACTION * totals.sum()
    return is_sparse[window_indices]


def _compute_lower_median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
