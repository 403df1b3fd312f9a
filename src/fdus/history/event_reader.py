"""The reader that converts input rows to events."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.keys import DEFAULT_KEY_RULE, DIFFERENCES, KeyRule
from fdus.columns.schema import Schema
from fdus.data.cells import as_cells
from fdus.data.formats import nullify_sentinels
from fdus.data.labels import UNLABELLED, as_numeric_times, match_labels
from fdus.data.rows import Rows
from fdus.data.sources import Block
from fdus.history.features import HistoryPlan
from fdus.history.hashing import hash_entity_column, hash_entity_values
from fdus.history.index import Events
from fdus.utils.storage.records import Record

MAX_EVENTS = 100_000_000  # Events are sorted in memory, which takes tens of bytes per row.
_ID_KEY_RULE = KeyRule(frozenset(DIFFERENCES))  # No spelling of an id equals another.


@dataclass(frozen=True)
class EventReader:
    """The converter of input rows to the `Events` of a plan."""

    plan: HistoryPlan
    schema: Schema  # The plan's amount columns, followed by its date columns.
    classes: np.ndarray
    is_positive: np.ndarray  # For each of `classes`.
    # The rule and `KeyMonitor` match rate of each entity column. A format 2 model has neither.
    key_rules: tuple[KeyRule, ...] = ()
    match_rates: tuple[float, ...] = ()
    id_column: str | None = None  # The column that identifies an event. A log may lack it.
    time_periods: tuple[float, ...] = ()  # From `measure_time_periods`.

    @property
    def is_format2(self) -> bool:
        """Whether timestamps are taken as exact and never as outliers, as in model format 2."""
        return not self.key_rules

    @property
    def optional_columns(self) -> list[str]:
        """The columns that are read if a log has them, other than its label column."""
        return [self.id_column] if self.id_column else []

    @property
    def required_columns(self) -> list[str]:
        """The columns that a log must have, other than its time and label columns."""
        return [*self.plan.entity_columns, *self.plan.amount_columns]

    @cached_property
    def _amount_and_date_schemas(self) -> tuple[Schema, Schema]:
        columns, amount_count = self.schema.columns, len(self.plan.amount_columns)
        sentinels = self.schema.missing_sentinels
        return (
            Schema.from_columns(columns[:amount_count], sentinels),
            Schema.from_columns(columns[amount_count:], sentinels),
        )

    def read_events(
        self,
        rows: Rows,
        time: np.ndarray,
        labels: np.ndarray | int = -1,
        group: np.ndarray | None = None,
        needs_ids: bool = True,
    ) -> Events:
        """Return `rows` as events. `labels` is from `encode_labels`, and `group` from a `Block`."""
        amounts = _parse_columns(self._amount_and_date_schemas[0], rows)
        names = self.plan.entity_columns
        rules = self.key_rules or (DEFAULT_KEY_RULE,) * len(names)
        if not (needs_ids and self.id_column and self.id_column in (rows.names or ())):
            keys = self._hash_columns(rows, group, names, rules)
            return self.plan.encode_events(time, keys, amounts, labels)
        *keys, ids = self._hash_columns(
            rows, group, [*names, self.id_column], (*rules, _ID_KEY_RULE)
        )
        return self.plan.encode_events(time, keys, amounts, labels, ids)

    def _hash_columns(
        self, rows: Rows, group: np.ndarray | None, names: list[str], rules: tuple[KeyRule, ...]
    ) -> list[np.ndarray]:
        """Return the hashed keys of each of the columns `names`, under its item of `rules`."""
        sentinels = self.schema.missing_sentinels
        if getattr(rows.values, "dtype", None) == np.dtype(object) and not sentinels:
            objects = rows.values[:, rows.get_column_indices(names)]
            return list(hash_entity_values(objects.ravel(), rules).reshape(objects.shape).T)
        return [
            hash_entity_column(nullify_sentinels(get_key_cells(rows, group, name), sentinels), rule)
            for name, rule in zip(names, rules, strict=True)
        ]

    def read_block_events(self, block: Block, needs_ids: bool = True) -> Events:
        """Return the rows of `block` as events, with its timestamps and labels."""
        label_by_code = np.full(UNLABELLED + 1, -1, np.int8)
        if len(block.classes):
            label_by_code[: len(block.classes)] = self.encode_labels(block.classes)
        return self.read_events(
            block.X, as_numeric_times(block.time), label_by_code[block.y], block.group, needs_ids
        )

    def read_dates(self, rows: Rows) -> list[np.ndarray]:
        """Return each of `plan.date_columns` in seconds since the epoch."""
        return _parse_columns(self._amount_and_date_schemas[1], rows)

    def encode_labels(self, y: Any) -> np.ndarray:
        """Return int8 labels: 1 for a positive class, 0 for another class, and -1 if missing."""
        label_by_code = np.full(UNLABELLED + 1, -1, np.int8)
        label_by_code[: len(self.classes)] = self.is_positive
        return label_by_code[match_labels(y, self.classes)]

    def drop_unused_amounts(self) -> EventReader:
        """Return an equivalent reader without the amount columns that no feature uses."""
        plan = self.plan.drop_unused_amounts()
        names = (*plan.amount_columns, *plan.date_columns)
        columns = [column for column in self.schema.columns if column.name in names]
        return replace(
            self, plan=plan, schema=Schema.from_columns(columns, self.schema.missing_sentinels)
        )

    def store(self) -> dict[str, Any]:
        """Return the reader for a model file."""
        key_fields = {
            "key_rules": [rule.store() for rule in self.key_rules],
            "match_rates": np.array(self.match_rates),
            "time_periods": np.array(self.time_periods, float),
        }
        return self.plan.store() | {
            **(key_fields if self.key_rules else {}),
            **({"event_id": self.id_column} if self.id_column else {}),
            "positive": self.is_positive.astype(np.uint8),
            "missing": list(self.schema.missing_sentinels),
            **({"schema": self.schema.store()} if self.schema.columns else {}),
        }

    @staticmethod
    def load(
        record: Record, time_column: str, is_date: bool, label_delay: float, classes: np.ndarray
    ) -> EventReader:
        """Return the reader that `store` wrote to `record`, after validating it."""
        plan = HistoryPlan.load(record, time_column, is_date, label_delay)
        columns = (
            Schema.load(record.get_child("schema")).columns if record.has_value("schema") else []
        )
        schema = Schema.from_columns(columns, record.get_list("missing", str))
        record.check_field(
            schema.names == plan.amount_columns + plan.date_columns,
            "schema",
            "contain the amount and date columns",
        )
        is_positive = record.array("positive", "uint8", classes.shape, 0, 1) > 0
        rules, rates, entity_count = [], [], len(plan.entity_columns)
        if record.has_value("key_rules"):
            rules = list(map(KeyRule.load, record.get_children("key_rules", entity_count)))
            rates = record.array("match_rates", "float64", (entity_count,), 0, 1).tolist()
        id_column = record.get_value("event_id", str) if record.has_value("event_id") else None
        periods = []
        if record.has_value("time_periods"):
            periods = record.array("time_periods", "float64", (None,), 0).tolist()
        return EventReader(
            plan,
            schema,
            classes,
            is_positive,
            tuple(rules),
            tuple(rates),
            id_column,
            tuple(periods),
        )


def get_key_cells(rows: Rows, group: np.ndarray | None, name: str) -> pa.Array:
    """Return the column `name`. The group column is in `group`, and not in `rows`."""
    is_group = group is not None and name == rows.read_options.column_by_role.get("group")
    return as_cells(group) if is_group else rows.get_column(name)


def _parse_columns(schema: Schema, rows: Rows) -> list[np.ndarray]:
    if not schema.columns:
        return []
    return list(schema.encode_rows(rows.select_columns(schema.names)).values.T)


def collect_events(blocks: Iterable[Events]) -> Events:
    """Return `blocks` concatenated. Raise ValueError as soon as they exceed `MAX_EVENTS`."""
    chunks, n_events = [], 0
    for events in blocks:
        chunks.append(events)
        check_event_count(n_events := n_events + len(events))
    return Events.from_chunks(chunks)


def check_event_count(n_events: int) -> None:
    """Raise ValueError if `n_events` exceeds `MAX_EVENTS`."""
    if n_events > MAX_EVENTS:
        raise ValueError(
            f"The log has over {MAX_EVENTS:,} rows, which is the limit for history features. Use "
            "only its latest rows, or partition it by entity."
        )
