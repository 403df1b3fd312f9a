"""The definitions of the history features, and the plan that lists those of one model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdus.history.durations import DAY, HOUR, format_duration
from fdus.history.index import (
    EVENT_CHANNEL,
    FIRST_AMOUNT_CHANNEL,
    NEGATIVE_CHANNEL,
    POSITIVE_CHANNEL,
    Events,
    WindowQueries,
)
from fdus.utils.storage.records import Record

FIXED_POINT_SCALE = 2**16  # Log amounts are multiplied by this and stored as integers.
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0.

# The feature name for each kind. The windows of `LABEL_KINDS` end `label_delay` before the row.
# Model files store the feature names that these templates give, so they never change.
NAME_TEMPLATES = {
    "count": "{entity}: events in {window}",
    "idle": "{entity}: {unit} since last event",
    "rate": "{entity}: positive rate in {window}",
    "positives": "{entity}: positives in {window}",
    "since_positive": "{entity}: {unit} since last positive",
    "since_negative": "{entity}: {unit} since last negative",
    "ratio": "{entity}: {column} against usual",
    "shift": "{entity}: {column} in {window} against usual",
    "hour": "{time}: hour",
    "weekday": "{time}: weekday",
    "elapsed": "{time}: days since {column}",
}
LABEL_KINDS = ("rate", "positives", "since_positive", "since_negative")
AMOUNT_KINDS = ("ratio", "shift")
ROW_LOCAL_KINDS = ("hour", "weekday", "elapsed")  # These depend only on the row itself.


type _Edge = tuple[float, bool]  # The lag and `is_closed`, as in `WindowQueries`.
type _Query = tuple[int, *tuple[_Edge, ...]]  # A channel, and one or two edges.


@dataclass(frozen=True)
class FeatureSpec:
    """The definition of one history feature."""

    kind: str  # A key of `NAME_TEMPLATES`.
    # Into the plan's `entity_columns`. Their count means the global entity, which has all events.
    entity_index: int
    window: float = 0.0
    column_index: int = 0  # Into the plan's `amount_columns`, or `date_columns` for "elapsed".


@dataclass(frozen=True)
class HistoryPlan:
    """The history features of a model. It contains names, scales and durations, but no row data.

    Durations are in seconds if `is_date`, and otherwise in the unit of `time_column`.
    """

    time_column: str
    is_date: bool
    label_delay: float
    entity_columns: list[str]
    amount_columns: list[str]
    # The log amount is arcsinh(amount / scale): linear below the scale, and logarithmic above it.
    amount_scales: np.ndarray
    date_columns: list[str]  # Excluding `time_column`.
    baseline_window: float = 0.0  # An entity's baseline is its mean log amount in this window.
    time_span: float = 0.0  # Of the training log.
    max_interarrival_time: float = 0.0  # Between consecutive events of the training log.
    feature_specs: tuple[FeatureSpec, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        """The name of each feature."""
        entities = [*self.entity_columns, "all rows"]
        return [
            NAME_TEMPLATES[spec.kind].format(
                entity=entities[spec.entity_index],
                window=format_duration(spec.window, self.is_date),
                column=[
                    *(self.date_columns if spec.kind == "elapsed" else self.amount_columns),
                    "",
                ][spec.column_index],
                unit="days" if self.is_date else "time",
                time=self.time_column,
            )
            for spec in self.feature_specs
        ]

    @cached_property
    def source_columns(self) -> list[str]:
        """The input column that each feature is credited to: its entity, its date or the time."""
        entities = [*self.entity_columns, self.time_column]
        return [
            self.date_columns[spec.column_index]
            if spec.kind == "elapsed"
            else entities[-1 if spec.kind in ROW_LOCAL_KINDS else spec.entity_index]
            for spec in self.feature_specs
        ]

    def find_derived_features(self, column: str) -> dict[str, int]:
        """Return 1 or -1 by name, for the features that increase or decrease with `column`."""
        return {
            name: -1 if spec.kind == "elapsed" else 1
            for name, spec in zip(self.names, self.feature_specs, strict=True)
            if (spec.kind in AMOUNT_KINDS and self.amount_columns[spec.column_index] == column)
            or (spec.kind == "elapsed" and self.date_columns[spec.column_index] == column)
        }

    @cached_property
    def uses_labels(self) -> bool:
        return any(spec.kind in LABEL_KINDS for spec in self.feature_specs)

    @cached_property
    def reach(self) -> float:
        """The longest lookback of any feature, including the label delay."""
        lookbacks = [
            self.baseline_window
            if spec.kind in AMOUNT_KINDS
            else spec.window + self.label_delay * (spec.kind in LABEL_KINDS)
            for spec in self.feature_specs
        ]
        return max(lookbacks, default=0.0)

    @cached_property
    def gap_tolerance(self) -> float:
        """The longest gap in a history that is normal for the log, or negligible in all windows."""
        min_window = min(
            (spec.window for spec in self.feature_specs if spec.window),
            default=self.baseline_window,
        )
        return max(1.5 * self.max_interarrival_time, min(min_window / 4, self.baseline_window / 30))

    @cached_property
    def feature_groups(self) -> list[EntityFeatureGroup]:
        """The features that need an event index, grouped by entity."""
        entities = {
            spec.entity_index for spec in self.feature_specs if spec.kind not in ROW_LOCAL_KINDS
        }
        return [EntityFeatureGroup(self, entity) for entity in sorted(entities)]

    def encode_events(
        self,
        time: np.ndarray,
        keys: list[np.ndarray],
        amounts: list[np.ndarray],
        labels: np.ndarray | int,
        ids: np.ndarray | None = None,
    ) -> Events:
        """Return rows as events.

        `keys` and `amounts` have one array of shape (n_rows,) for each entity and amount column.
        `labels` is 1 for positive, 0 for negative and -1 for unknown. `ids` are hashes.
        """
        values = np.zeros((len(time), FIRST_AMOUNT_CHANNEL + 2 * len(amounts)), np.int32)
        values[:, EVENT_CHANNEL] = 1
        values[:, NEGATIVE_CHANNEL] = labels == 0
        values[:, POSITIVE_CHANNEL] = labels == 1
        for j, amount in enumerate(amounts):
            log_amount = np.arcsinh(amount.astype(np.float64) / self.amount_scales[j])
            is_present = np.isfinite(log_amount)
            values[:, FIRST_AMOUNT_CHANNEL + 2 * j] = is_present
            values[:, FIRST_AMOUNT_CHANNEL + 2 * j + 1] = np.where(
                is_present, log_amount * FIXED_POINT_SCALE, 0
            )
        ids = np.zeros(len(time), np.uint64) if ids is None else ids
        return Events(np.array(time, np.float64), np.column_stack(keys), values, ids)

    def write_row_local_features(
        self, time: np.ndarray, local_time: np.ndarray, dates: list[np.ndarray], out: np.ndarray
    ) -> None:
        """Write the features of `ROW_LOCAL_KINDS` into `out`, of shape (n_rows, n_features)."""
        for j, spec in enumerate(self.feature_specs):
            if spec.kind == "hour":
                out[:, j] = local_time % DAY / HOUR
            elif spec.kind == "weekday":
                out[:, j] = (local_time // DAY + _EPOCH_WEEKDAY) % 7
            elif spec.kind == "elapsed":
                out[:, j] = (time - dates[spec.column_index]) / DAY

    def drop_unused_amounts(self) -> HistoryPlan:
        """Return an equivalent plan without the amount columns that no feature uses."""
        used_indices = sorted(
            {spec.column_index for spec in self.feature_specs if spec.kind in AMOUNT_KINDS}
        )
        specs = tuple(
            replace(spec, column_index=used_indices.index(spec.column_index))
            if spec.kind in AMOUNT_KINDS
            else spec
            for spec in self.feature_specs
        )
        amount_columns = [self.amount_columns[j] for j in used_indices]
        return replace(
            self,
            amount_columns=amount_columns,
            amount_scales=self.amount_scales[used_indices],
            feature_specs=specs,
        )

    def store(self) -> dict[str, Any]:
        """Return the plan for a model file, without the fields that `Timeline` stores."""
        return {
            "entities": self.entity_columns,
            "amounts": self.amount_columns,
            "scales": self.amount_scales,
            "dates": self.date_columns,
            "usual": self.baseline_window,
            "span": self.time_span,
            "longest_pause": self.max_interarrival_time,
            "measures": [
                {
                    "kind": spec.kind,
                    "entity": spec.entity_index,
                    "window": spec.window,
                    "column": spec.column_index,
                }
                for spec in self.feature_specs
            ],
        }

    @staticmethod
    def load(record: Record, time_column: str, is_date: bool, label_delay: float) -> HistoryPlan:
        """Return the plan that `store` wrote to `record`, after validating it."""
        entities, amounts = record.get_list("entities", str), record.get_list("amounts", str)
        record.check_field(entities, "entities", "name a column")
        scales = record.array("scales", "float64", (len(amounts),), np.finfo(float).tiny)
        dates, specs = record.get_list("dates", str), []
        for spec_record in record.get_children("measures"):
            kind = spec_record.get_choice("kind", NAME_TEMPLATES)
            n_columns = (
                len(dates) if kind == "elapsed" else len(amounts) if kind in AMOUNT_KINDS else 1
            )
            column_index = spec_record.get_count("column", n_columns - 1)
            entity = spec_record.get_count("entity", len(entities))
            specs.append(
                FeatureSpec(kind, entity, _load_duration(spec_record, "window"), column_index)
            )
        baseline_window, time_span, max_interarrival_time = (
            _load_duration(record, key) for key in ("usual", "span", "longest_pause")
        )
        return HistoryPlan(
            time_column,
            is_date,
            label_delay,
            entities,
            amounts,
            scales,
            dates,
            baseline_window,
            time_span,
            max_interarrival_time,
            tuple(specs),
        )


def _load_duration(record: Record, key: str) -> float:
    record.check_field(record.get_number(key) >= 0, key, "not be negative")
    return record.get_number(key)


class EntityFeatureGroup:
    """The features of one entity: their index queries, and the formulas that use the results."""

    def __init__(self, plan: HistoryPlan, entity: int) -> None:
        self.plan, self.entity_index = plan, entity
        self.feature_indices = [
            j
            for j, spec in enumerate(plan.feature_specs)
            if spec.entity_index == entity and spec.kind not in ROW_LOCAL_KINDS
        ]
        # Evaluate the formulas on zero rows, to record the distinct queries that they make.
        recorded_queries: dict[_Query, None] = {}
        empty_events = plan.encode_events(
            np.empty(0), [np.empty(0)], [np.empty(0)] * len(plan.amount_columns), -1
        )
        for j in self.feature_indices:
            self._compute_feature(
                j, empty_events, lambda *query: recorded_queries.setdefault(query) or np.empty(0)
            )
        queries = sorted(recorded_queries, key=len, reverse=True)  # Sums first, as in the results.
        edges = sorted({edge for query in queries for edge in query[1:]})
        rows = [[query[0], *map(edges.index, query[1:])] for query in queries]
        self._result_indices = {query: index for index, query in enumerate(queries)}
        self.queries = WindowQueries(
            np.array([lag for lag, _ in edges], np.float64),
            np.array([is_closed for _, is_closed in edges]),
            np.array([row for row in rows if len(row) == 3], np.int64).reshape(-1, 3),
            np.array([row for row in rows if len(row) == 2], np.int64).reshape(-1, 2),
        )

    def compute_features(self, events: Events, results: np.ndarray) -> list[np.ndarray]:
        """Return one array for each of `feature_indices`, from the `results` of `queries`."""
        with np.errstate(invalid="ignore"):  # The mean of an empty window is NaN.
            return [
                self._compute_feature(
                    j, events, lambda *query: results[self._result_indices[query]]
                )
                for j in self.feature_indices
            ]

    def _compute_feature(
        self, feature_index: int, events: Events, get_result: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Return one feature of `events`.

        `get_result` takes a channel and either two edges, for the sum between them, or one edge,
        for the time of the last event before it.
        """
        plan, spec = self.plan, self.plan.feature_specs[feature_index]
        kind, window = spec.kind, spec.window
        lag = plan.label_delay if kind in LABEL_KINDS else 0.0
        # A label exactly `label_delay` old is included, but never an event at the row's timestamp.
        end_edge = (lag, lag > 0)

        def get_sum(channel: int, duration: float = window) -> np.ndarray:
            return get_result(channel, (lag + duration, False), end_edge)

        if kind == "count":
            return get_sum(EVENT_CHANNEL)
        if kind == "positives":
            return get_sum(POSITIVE_CHANNEL)
        if kind == "rate":
            positive_count = get_sum(POSITIVE_CHANNEL)
            return positive_count / (positive_count + get_sum(NEGATIVE_CHANNEL) + 1)
        if kind in AMOUNT_KINDS:
            count_channel = FIRST_AMOUNT_CHANNEL + 2 * spec.column_index
            sum_channel = count_channel + 1
            baseline_sum = get_sum(sum_channel, plan.baseline_window)
            baseline = baseline_sum / get_sum(count_channel, plan.baseline_window)
            if kind == "shift":
                log_amount = get_sum(sum_channel) / get_sum(count_channel)
            else:
                log_amount = events.values[:, sum_channel] / events.values[:, count_channel]
            return (log_amount - baseline) / FIXED_POINT_SCALE
        channel = {
            "idle": EVENT_CHANNEL,
            "since_positive": POSITIVE_CHANNEL,
            "since_negative": NEGATIVE_CHANNEL,
        }[kind]
        time_since_last = np.minimum(events.time - get_result(channel, end_edge), lag + window)
        return time_since_last / DAY if plan.is_date else time_since_last
