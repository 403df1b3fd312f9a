"""Checks that a history covers the rows to score: their times, their labels and their keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fdus.history.durations import format_duration
from fdus.history.features import HistoryPlan
from fdus.history.hashing import MISSING_KEY
from fdus.history.index import EVENT_CHANNEL, NEGATIVE_CHANNEL, POSITIVE_CHANNEL, Events
from fdus.utils.jit import compile_kernel
from fdus.utils.warning import emit_warning

MAX_OUTLIERS = 1000  # At each end of a log. Fewer in a log of under 100,000 events.
# Match rates are measured on this fraction of the training log, against the events before it.
MATCH_RATE_FRACTION = 0.25
_MIN_MATCH_RATE_RATIO = 0.7  # Of the training rate. Entities' turnover varies by less than this.
_MIN_MATCH_Z_SCORE = 4.0
_MIN_MATCH_ROWS = 30  # Smaller calls are pooled until they have this many rows.
_MIN_UNMATCHED_KEYS = 10  # A few new entities may have many rows.


class HistoryWarning(UserWarning):
    """A history is too short or too stale for a model's features, or lacks the rows' entities."""


def count_possible_outliers(event_count: int) -> int:
    """Return how many timestamps at each end of a log may be outliers: 1%, or 3 in a short log."""
    return max(min(max(event_count // 100, 3), MAX_OUTLIERS, (event_count - 1) // 2), 0)


def find_end_time(sorted_times: np.ndarray, event_count: int, max_gap: float) -> float:
    """Return the last of `sorted_times`, ignoring a few that follow a gap of over `max_gap`.

    `sorted_times` are the latest timestamps of a log of `event_count` events.
    """
    return _skip_outliers(
        sorted_times[::-1], count_possible_outliers(event_count), max_gap, -np.inf
    )


def find_start_time(sorted_times: np.ndarray, event_count: int, max_gap: float) -> float:
    """Return the first of `sorted_times`, ignoring a few that precede a gap of over `max_gap`."""
    return _skip_outliers(sorted_times, count_possible_outliers(event_count), max_gap, np.inf)


@compile_kernel
def _skip_outliers(time: np.ndarray, max_count: int, max_gap: float, default: float) -> float:
    """Return the timestamp after the last gap within `max_count`. Empty `time` gives `default`."""
    for index in range(min(max_count, len(time) - 1), 0, -1):
        if abs(time[index] - time[index - 1]) > max_gap:
            return float(time[index])
    return float(time[0]) if len(time) else default


@dataclass(frozen=True)
class TimeExtent:
    """The earliest and latest timestamps of a log, sorted, which tell its ends from outliers."""

    event_count: int = 0
    earliest_times: np.ndarray = field(default_factory=lambda: np.empty(0))
    latest_times: np.ndarray = field(default_factory=lambda: np.empty(0))
    latest_label_times: np.ndarray = field(default_factory=lambda: np.empty(0))

    def with_events(self, events: Events) -> TimeExtent:
        """Return the extent of the log that also has `events`."""
        values = events.values
        time = events.time[values[:, EVENT_CHANNEL] > 0]  # Other rows only add a label.
        label_time = events.time[(values[:, NEGATIVE_CHANNEL] | values[:, POSITIVE_CHANNEL]) > 0]
        return TimeExtent(
            self.event_count + len(time),
            -_merge_latest(-self.earliest_times[::-1], -time)[::-1],
            _merge_latest(self.latest_times, time),
            _merge_latest(self.latest_label_times, label_time),
        )


def _merge_latest(sorted_times: np.ndarray, time: np.ndarray) -> np.ndarray:
    size = MAX_OUTLIERS + 1
    if not len(time) or (len(sorted_times) == size and time.max() <= sorted_times[0]):
        return sorted_times
    if len(time) > size:
        time = np.partition(time, -size)[-size:]
    return np.sort(np.concatenate([sorted_times, time]), kind="stable")[-size:]


def check_time_coverage(
    plan: HistoryPlan, extent: TimeExtent, time: np.ndarray, tolerance: float
) -> bool:
    """Warn if a history is too short or too stale for rows with the timestamps `time`.

    Return whether its events cover them. `tolerance` is the longest normal gap between events.
    The messages contain no timestamps, so that Python's warning filter shows each only once.
    """
    time, event_count = np.sort(time), extent.event_count
    start_time = find_start_time(extent.earliest_times, event_count, tolerance)
    end_time = find_end_time(extent.latest_times, event_count, tolerance)
    first_time = last_time = time[0]
    if len(time) > 1:
        first_time = find_start_time(time, len(time), tolerance)
        last_time = find_end_time(time, len(time), tolerance)
    is_short = first_time - start_time < min(plan.reach, plan.time_span) - tolerance
    if is_short:
        emit_warning(
            "The history is too short: the model's features look back "
            f"{_format_rounded_duration(plan.reach, plan.is_date)}, and some rows have less "
            "history than that. Their entities will appear newer than they are. Pass more of the "
            "log.",
            HistoryWarning,
        )
    if not event_count:
        return False
    if end_time < first_time:  # Events that precede the rows are no outliers, as after an outage.
        earlier_count = extent.latest_times.searchsorted(first_time)
        end_time = extent.latest_times[earlier_count - 1]
    later_times = time[(time > end_time) & (time <= last_time)]
    if len(later_times) and (
        find_start_time(later_times, len(later_times), tolerance) > later_times[0]
        or later_times[0] - end_time > tolerance
    ):
        emit_warning(
            "The history is stale: it ends over "
            f"{_format_rounded_duration(tolerance, plan.is_date)} before the rows to score, whose "
            "entities will appear inactive. Add the events in between.",
            HistoryWarning,
        )
        return False
    label_times = extent.latest_label_times
    label_count = label_times.searchsorted(max(end_time, last_time), "right")
    last_label_time = label_times[label_count - 1] if label_count else -np.inf
    # The last rows of a batch are later than the history, so they lack a few labels.
    label_tolerance = tolerance + min(plan.label_delay, plan.baseline_window / 20)
    if plan.uses_labels and last_time - plan.label_delay - last_label_time > label_tolerance:
        emit_warning(
            "The history's labels are stale: the model expects labels after "
            f"{_format_rounded_duration(plan.label_delay, plan.is_date)}, but for some rows the "
            f"latest label is over {_format_rounded_duration(label_tolerance, plan.is_date)} older "
            "than that. Add the labels that have arrived.",
            HistoryWarning,
        )
    return not is_short


def _format_rounded_duration(duration: float, is_date: bool) -> str:
    unit = next((size for size in (86_400, 3600, 60) if is_date and duration >= 2 * size), None)
    return format_duration(duration // unit * unit if unit else float(f"{duration:.3g}"), is_date)


class KeyMonitor:
    """Warns if far fewer rows have an entity that the history knows than did in training.

    `match_rates` has that fraction in training, for each of `entity_columns`.
    """

    def __init__(self, entity_columns: Sequence[str], match_rates: Sequence[float]) -> None:
        self._entity_columns, self._match_rates = entity_columns, match_rates
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._pending_count = 0

    def check_keys(
        self, keys: np.ndarray, is_matched: np.ndarray, count_keys: Callable[[int], int]
    ) -> None:
        """Check rows' `keys` and whether the history has them, both of shape (n_rows, n_entities).

        `count_keys` returns the number of distinct keys in the history, by entity index.
        """
        pending = self._pending
        pending.append((keys, is_matched))
        self._pending_count += len(keys)
        if self._pending_count < _MIN_MATCH_ROWS:
            return
        self._pending, self._pending_count = [], 0
        keys, is_matched = map(np.concatenate, zip(*pending.copy(), strict=True))
        for j, expected_rate in enumerate(self._match_rates):
            rate = is_matched[:, j].mean()
            if rate >= _MIN_MATCH_RATE_RATIO * expected_rate:
                continue
            # Rows of one entity match together, so the sample size is the number of entities.
            variance = expected_rate * (1 - expected_rate) / _count_entities(keys[:, j])
            min_count = min(_MIN_UNMATCHED_KEYS, max(count_keys(j) / 2, 2))
            if (
                _count_entities(keys[~is_matched[:, j], j]) >= min_count
                and expected_rate - rate > _MIN_MATCH_Z_SCORE * variance**0.5
            ):
                emit_warning(
                    f"Far fewer rows have a {self._entity_columns[j]!r} that is in the history "
                    f"than in training, where {expected_rate:.0%} did. The others are scored as "
                    "new entities. Check that the rows and the history spell that column alike.",
                    HistoryWarning,
                )


def _count_entities(keys: np.ndarray) -> int:
    """Return the number of distinct `keys`, counting each missing key separately."""
    is_missing = keys == MISSING_KEY
    return len(np.unique(keys[~is_missing])) + int(is_missing.sum())
