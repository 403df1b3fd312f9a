"""`History`: an indexed event log, against which new rows are scored without re-reading it."""

import threading
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fdus.data.labels import as_numeric_times
from fdus.data.rows import Rows
from fdus.data.sources import Block, Source
from fdus.history.coverage import (
    MATCH_RATE_FRACTION,
    HistoryWarning,
    KeyMonitor,
    check_time_coverage,
    find_end_time,
)
from fdus.history.event_index import EventIndex
from fdus.history.event_reader import check_event_count, collect_events
from fdus.history.identities import compute_identities, drop_repeated_events
from fdus.history.index import EVENT_CHANNEL, Events
from fdus.history.time_grid import MIN_GRID_EVENTS, check_time_resolution, compute_cutoffs
from fdus.history.timeline import Timeline

__all__ = ["History", "HistoryWarning"]

# Only writers lock. Scoring reads a single `EventIndex`, which is immutable.
_append_lock = threading.Lock()


class History:
    """An event log that is indexed for one model. Create it with `model.open_history`.

    Threads may score against it while other threads append to it. It can be pickled.
    """

    def __init__(self, timeline: Timeline, log: Any, y: Any = None, n_jobs: int | None = 1) -> None:
        assert timeline.event_reader is not None
        self._timeline = timeline
        self._event_reader = timeline.event_reader
        self._plan = timeline.event_reader.plan
        self._target_column = y if isinstance(y, str) else timeline.target_column
        if isinstance(log, Source):
            events = collect_events(log.map_blocks(self._event_reader.read_block_events, n_jobs))
        else:
            events = collect_events(self._iter_events(log, y, needs_labels=self._plan.uses_labels))
        events = drop_repeated_events(events)
        is_format2, periods = self._event_reader.is_format2, self._event_reader.time_periods
        if not is_format2:
            check_time_resolution(events.time, self._plan.is_date, periods)
        self._event_index = EventIndex.from_events(
            replace(events, identities=compute_identities(events)),
            [group.entity_index for group in self._plan.feature_groups],
            n_jobs,
            None if is_format2 else self._plan.is_date,
            periods,
        )
        last_times = self._event_index.extent.latest_times[-MIN_GRID_EVENTS:]
        grids = [grid for grid in self._event_index.log_grids if grid.contains(last_times).any()]
        # Truncated timestamps leave a gap of one period, and a row may be late in the next.
        self._gap_tolerance = max(
            [self._plan.gap_tolerance, *(2 * grid.max_interval for grid in grids)]
        )
        self._key_monitor = KeyMonitor(self._plan.entity_columns, self._event_reader.match_rates)

    def __len__(self) -> int:
        return self._event_index.extent.event_count

    def __repr__(self) -> str:
        extent = self._event_index.extent
        times = [*extent.earliest_times[:1].tolist(), *extent.latest_times[-1:].tolist()]
        texts = [str(np.datetime64(int(t), "s") if self._plan.is_date else t) for t in times]
        return f"History({len(self):,} events" + (f", {' to '.join(texts)})" if texts else ")")

    def append(self, rows: Any, y: Any = None) -> None:
        """Add events to the history, with their labels if those are already known.

        An event with the id, time and entities of an earlier one counts once.

        Parameters
        ----------
        rows : record, records, frame or path
            The events, in any order.
        y : one label per row, or the name of a column, optional
            By default the label column of the log.
        """
        self._add_events(collect_events(self._iter_events(rows, y, needs_labels=False)))

    def add_labels(self, rows: Any, y: Any = None) -> None:
        """Add the labels `y` of the events `rows`. Each replaces any earlier label of its event."""
        events = collect_events(self._iter_events(rows, y, needs_labels=True))
        events.values[:, EVENT_CHANNEL] = 0  # The events are already counted.
        self._add_events(events)

    def with_later_rows(self, X: Any) -> History:
        """Return a copy that also has the rows of `X` after the history's end, without labels.

        Against the copy, `X` gets the same scores however it is split into blocks. It warns if the
        history does not cover `X`.

        Parameters
        ----------
        X : anything that `predict_proba` takes
        """
        history, reader = copy(self), self._event_reader
        blocks = self._timeline.iter_blocks(X, reader.required_columns, reader.optional_columns)
        events = collect_events(
            reader.read_events(rows, self._timeline.read_timestamps(rows)) for rows in blocks
        )
        history._check_coverage(events)
        history._add_events(history._select_later_events(events))
        return history

    def append_features(self, rows: Rows | Block, check_coverage: bool = False) -> Rows:
        """Return `rows` with their history features as additional columns.

        Set `check_coverage` for a single row, which skips `with_later_rows` and its check.
        """
        if isinstance(rows, Block):
            events = self._event_reader.read_block_events(rows, needs_ids=False)
            local_time, rows = as_numeric_times(rows.local_time), rows.X
        else:
            time, local_time = self._timeline.read_local_timestamps(rows)
            events = self._event_reader.read_events(rows, time, needs_ids=False)
        if check_coverage:
            self._check_coverage(events)
        features = self._event_index.compute_features(
            self._plan, events, self._event_reader.read_dates(rows), local_time
        )
        return rows.with_numeric_columns(self._plan.names, features)

    def check_timeline(self, timeline: Timeline) -> None:
        """Raise ValueError unless the history was opened with a timeline equal to `timeline`."""
        if timeline is self._timeline:
            return
        if repr(timeline.store()) != repr(self._timeline.store()):
            raise ValueError(
                "This history was opened by another model, whose features differ. Open the log "
                "with this model's open_history."
            )

    def _add_events(self, events: Events) -> None:
        with _append_lock:
            check_event_count(len(self) + len(events))
            self._event_index = self._event_index.with_events(events)

    def _iter_events(self, X: Any, y: Any, needs_labels: bool) -> Iterator[Events]:
        """Yield each block of `X` as events. `y` is as in `append`."""
        timeline, reader, n_rows = self._timeline, self._event_reader, 0
        target = y if isinstance(y, str) else self._target_column if y is None else None
        all_labels = None if y is None or target else reader.encode_labels(y)
        optional_columns = [*reader.optional_columns, *([target] if target else [])]
        for rows in timeline.iter_blocks(X, reader.required_columns, optional_columns):
            labels: np.ndarray | int = -1
            if all_labels is not None:
                labels = all_labels[n_rows : n_rows + rows.shape[0]]
                n_rows += rows.shape[0]
                if n_rows > len(all_labels):
                    break
            elif target and target in (rows.names or ()):
                labels = reader.encode_labels(rows.get_column(target))
            elif needs_labels or y is not None:
                raise _build_missing_labels_error(target)
            yield reader.read_events(rows, timeline.read_timestamps(rows), labels)
        if all_labels is not None and n_rows != len(all_labels):
            raise ValueError(
                f"y has {len(all_labels)} labels, but needs one for each row of the log."
            )

    def _select_later_events(self, events: Events) -> Events:
        """Return the `events` after the history's end, which a few later outliers do not move."""
        index, extent = self._event_index, self._event_index.extent
        max_gap = np.inf if self._event_reader.is_format2 else self._gap_tolerance
        end_time = find_end_time(extent.latest_times, extent.event_count, max_gap)
        events = events.take(np.flatnonzero(events.time > end_time))
        # The history may still have a row: as an outlier, or with its timestamp truncated.
        candidate_times, is_known = [events.time], np.zeros(len(events), bool)
        for grid in index.log_grids:
            points = np.append(-np.inf, extent.latest_times[grid.contains(extent.latest_times)])
            previous = points[points.searchsorted(events.time, "right") - 1]
            is_in_period = compute_cutoffs(grid, events.time) < previous
            candidate_times.append(np.where(is_in_period, previous, np.inf))
        for time in candidate_times:
            if len(rows := np.flatnonzero(time <= extent.latest_times.max(initial=-np.inf))):
                identities = compute_identities(replace(events, time=time).take(rows))
                is_known[rows] |= index.count_identities(identities[:, 0])[:, EVENT_CHANNEL] > 0
        return events.take(np.flatnonzero(~is_known)) if is_known.any() else events

    def _check_coverage(self, events: Events) -> None:
        """Warn if the history is too short or too stale for `events`, or lacks their keys."""
        plan, index, time, keys = self._plan, self._event_index, events.time, events.keys
        is_covered = len(time) and check_time_coverage(
            plan, index.extent, time, self._gap_tolerance
        )
        if not is_covered or not self._event_reader.match_rates:
            return
        if len(time) > 1:  # New entities accumulate, so use no longer a period than training did.
            keys = keys[time <= np.quantile(time, 0.05) + MATCH_RATE_FRACTION * plan.time_span]
        self._key_monitor.check_keys(keys, index.match_keys(keys), index.count_keys)


def _build_missing_labels_error(target: str | None) -> ValueError:
    if target is None:
        return ValueError(
            "The model needs the history's labels, but its training labels had no column name. "
            "Pass the labels or their column name, as in model.open_history(log, y='label')."
        )
    return ValueError(
        f"The history has no column {target!r}, which must contain the labels. Leave a label "
        "empty if it is not known yet."
    )
