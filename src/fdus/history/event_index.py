"""An appendable index of an event log, from which history features are computed."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fdus.history.coverage import TimeExtent
from fdus.history.features import HistoryPlan
from fdus.history.identities import IdentityTable, resolve_repeats
from fdus.history.index import EVENT_CHANNEL, EntityIndex, Events, WindowQueries
from fdus.history.time_grid import TimeGrid, compute_cutoffs, partition_by_time_grid
from fdus.utils.parallel import map_in_threads

# Appended events are merged into the previous chunk, unless it is at least this many times larger.
_CHUNK_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class _IndexedChunk:
    """Events that were indexed together. `events` is None if the chunk is never to be merged."""

    entity_indexes: dict[int, EntityIndex]
    events: Events | None
    identity_table: IdentityTable | None
    time_grid: TimeGrid | None

    @staticmethod
    def from_events(
        events: Events, entities: list[int], time_grid: TimeGrid | None, n_jobs: int | None = 1
    ) -> _IndexedChunk:
        time_order = np.argsort(events.time, kind="stable")
        indexes = map_in_threads(
            lambda entity: EntityIndex.from_events(
                events, _get_entity_keys(events, entity), time_order
            ),
            entities,
            n_jobs,
        )
        identity_table = None if events.identities is None else IdentityTable(events)
        entity_indexes = dict(zip(entities, indexes, strict=True))
        return _IndexedChunk(entity_indexes, events, identity_table, time_grid)


@dataclass(frozen=True)
class EventIndex:
    """An immutable index of an event log. `with_events` returns a new one that shares its chunks.

    Chunk sizes decrease geometrically, so there are O(log n) chunks to query, and an event is
    indexed again O(log n) times. An entity is identified by its `FeatureSpec.entity_index`.
    """

    indexed_entities: list[int]
    # Whether timestamps are dates, or None to take them as exact, as format 2 models do.
    is_date: bool | None = None
    training_periods: tuple[float, ...] = ()  # From `measure_time_periods`.
    chunks: tuple[_IndexedChunk, ...] = ()
    extent: TimeExtent = field(default_factory=TimeExtent)
    replaced_labels: EventIndex | None = None  # Queries subtract these from `chunks`.

    @staticmethod
    def from_events(
        events: Events,
        entities: list[int],
        n_jobs: int | None = 1,
        is_date: bool | None = None,
        training_periods: tuple[float, ...] = (),
    ) -> EventIndex:
        """Return an index of `events` for each of `entities`.

        Only if `events` have `identities` does `with_events` recognise their repeats.
        """
        index = EventIndex(entities, is_date, training_periods)
        chunks = (replace(chunk, events=None) for chunk in index._build_chunks(events, [], n_jobs))
        return replace(index, chunks=tuple(chunks), extent=TimeExtent().with_events(events))

    @property
    def log_grids(self) -> list[TimeGrid]:
        """The grids of the events that were given to `from_events`."""
        return [
            chunk.time_grid for chunk in self.chunks if chunk.events is None and chunk.time_grid
        ]

    def with_events(self, events: Events) -> EventIndex:
        """Return an index that also contains `events`, as `resolve_repeats` counts them."""
        added, replaced = resolve_repeats(events, self.count_identities)
        log_grids = self.log_grids
        index = self._with_chunk(added, log_grids)
        if replaced is None:
            return index
        replaced_labels = self.replaced_labels or replace(self, chunks=(), extent=TimeExtent())
        return replace(index, replaced_labels=replaced_labels._with_chunk(replaced, log_grids))

    def _build_chunks(
        self, events: Events, log_grids: list[TimeGrid], n_jobs: int | None = 1
    ) -> list[_IndexedChunk]:
        """Return a chunk for each grid that `events` were truncated to, largest first."""
        parts: dict[TimeGrid | None, Events] = {None: events}
        if self.is_date is not None:
            indices_by_grid = partition_by_time_grid(
                events.time, self.is_date, self.training_periods, log_grids
            )
            parts = {
                grid: events if len(indices) == len(events) else events.take(indices)
                for grid, indices in indices_by_grid.items()
            }
        return [
            _IndexedChunk.from_events(parts[grid], self.indexed_entities, grid, n_jobs)
            for grid in sorted(parts, key=lambda grid: -len(parts[grid]))
        ]

    def _with_chunk(self, events: Events, log_grids: list[TimeGrid]) -> EventIndex:
        if not len(events):
            return self
        chunks, events_to_merge = list(self.chunks), [events]
        while (
            chunks
            and (previous_events := chunks[-1].events)
            and len(previous_events) < _CHUNK_GROWTH_FACTOR * sum(map(len, events_to_merge))
        ):
            events_to_merge.append(previous_events)
            chunks.pop()
        chunks += self._build_chunks(Events.from_chunks(events_to_merge[::-1]), log_grids)
        return replace(self, chunks=tuple(chunks), extent=self.extent.with_events(events))

    def count_identities(self, identities: np.ndarray) -> np.ndarray:
        """Return the event, negative and positive counts, of shape (n_identities, 3)."""
        totals = np.zeros((len(identities), 3), np.int64)
        for chunk in self.chunks:
            if chunk.identity_table:
                chunk.identity_table.accumulate_counts(identities, totals)
        if self.replaced_labels:
            totals -= self.replaced_labels.count_identities(identities)
        return totals

    def match_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the mask of `keys`, of shape (n_rows, n_entities), that some event has."""
        is_matched = np.zeros(keys.shape, bool)
        for entity in range(keys.shape[1]):
            entity_keys, entity_mask = keys[:, entity], is_matched[:, entity]
            for chunk in self.chunks:
                if chunk.entity_indexes[entity].match_keys(entity_keys, entity_mask):
                    break
        return is_matched

    def count_keys(self, entity: int) -> int:
        """Return a lower bound on the number of distinct keys of `entity`."""
        return max(len(chunk.entity_indexes[entity].keys) for chunk in self.chunks)

    def drop_unused_entities(self, plan: HistoryPlan) -> EventIndex:
        """Return an index of only the entities that the features of `plan` query."""
        entities = [group.entity_index for group in plan.feature_groups]
        chunks = (
            replace(
                chunk, entity_indexes={entity: chunk.entity_indexes[entity] for entity in entities}
            )
            for chunk in self.chunks
        )
        return replace(self, indexed_entities=entities, chunks=tuple(chunks))

    def get_entity_index(self, entity: int) -> EntityIndex:
        """Return the index of `entity` in the first chunk, which has all of a training log."""
        return self.chunks[0].entity_indexes[entity]

    def compute_features(
        self,
        plan: HistoryPlan,
        events: Events,
        dates: list[np.ndarray],
        local_time: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the features of `events`, as float32 of shape (n_events, n_features).

        The labels in `events` are not read. `dates` has an array for each of `plan.date_columns`.
        """
        features = np.empty((len(events), len(plan.feature_specs)), np.float32, order="F")
        local_time = events.time if local_time is None else local_time
        plan.write_row_local_features(events.time, local_time, dates, features)
        cutoffs = self._compute_cutoffs(events.time)
        for group in plan.feature_groups:
            keys = _get_entity_keys(events, group.entity_index)
            order: np.ndarray | slice = slice(None)
            sorted_events, sorted_cutoffs = events, cutoffs
            if len(events) > 1:  # Querying in the index's own order improves cache locality.
                is_global = group.entity_index == len(plan.entity_columns)
                order = np.argsort(events.time if is_global else keys)
                sorted_events, keys = events.take(order), keys[order]
                sorted_cutoffs = {grid: values[order] for grid, values in cutoffs.items()}
            results = self._run_queries(
                group.entity_index, group.queries, keys, sorted_events.time, sorted_cutoffs
            )
            if self.replaced_labels:
                self._skip_replaced_labels(group.entity_index, group.queries, keys, results)
            for j, values in zip(
                group.feature_indices, group.compute_features(sorted_events, results), strict=True
            ):
                features[order, j] = values
        return features

    @cached_property
    def _time_grids(self) -> set[TimeGrid | None]:
        grids = {chunk.time_grid for chunk in self.chunks}
        return grids | self.replaced_labels._time_grids if self.replaced_labels else grids

    def _compute_cutoffs(self, time: np.ndarray) -> dict[TimeGrid | None, np.ndarray]:
        """Return, by a chunk's grid, the time before which its events are earlier than each row."""
        # Databases round dates to whole seconds, which may put a row after its own event.
        margin = 0.5 if self.is_date else 0.0
        return {grid: compute_cutoffs(grid, time, margin) for grid in self._time_grids}

    def _run_queries(
        self,
        entity: int,
        queries: WindowQueries,
        keys: np.ndarray,
        time: np.ndarray,
        cutoffs: dict[TimeGrid | None, np.ndarray],
    ) -> np.ndarray:
        """Return the results of `queries`. Only the sums exclude `replaced_labels`."""
        results = queries.allocate_results(len(keys))
        for chunk in self.chunks:
            chunk.entity_indexes[entity].accumulate_results(
                queries, keys, time, cutoffs[chunk.time_grid], results
            )
        if self.replaced_labels:
            replaced = self.replaced_labels._run_queries(entity, queries, keys, time, cutoffs)
            results[: len(queries.sum_queries)] -= replaced[: len(queries.sum_queries)]
        return results

    def _skip_replaced_labels(
        self, entity: int, queries: WindowQueries, keys: np.ndarray, results: np.ndarray
    ) -> None:
        """Move each last label's time in `results` back, until a label at that time remains."""
        last_times = results[len(queries.sum_queries) :]
        for channel, time in zip(queries.last_time_queries[:, 0], last_times, strict=True):
            step = WindowQueries.at_timestamp(channel)
            rows = np.flatnonzero(np.isfinite(time) & (channel != EVENT_CHANNEL))
            while len(rows):
                cutoffs = dict.fromkeys(self._time_grids, np.full(len(rows), np.inf))
                count, previous = self._run_queries(entity, step, keys[rows], time[rows], cutoffs)
                rows, previous = rows[count <= 0], previous[count <= 0]
                time[rows] = previous
                rows = rows[np.isfinite(previous)]


def _get_entity_keys(events: Events, entity: int) -> np.ndarray:
    if entity == events.keys.shape[1]:  # The global entity: all events have the same key.
        return np.ones(len(events), np.uint64)
    return np.ascontiguousarray(events.keys[:, entity])
