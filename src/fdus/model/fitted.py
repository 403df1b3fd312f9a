"""`FittedModel`: everything that a fit learns, and how it scores new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fdus.columns.schema import Schema
from fdus.data.cluster import is_dask
from fdus.data.inputs import SCORING_BLOCK_CELLS, Input, TableInput, open_input
from fdus.data.rows import Rows
from fdus.data.sources import Block, Source
from fdus.history.features import HistoryPlan
from fdus.history.opened import History
from fdus.history.timeline import Timeline
from fdus.model.decision import DecisionRule, parse_decision
from fdus.model.head import Head, convert_log_odds_to_proba
from fdus.model.monitoring.histograms import Histograms
from fdus.model.monitoring.profile import TrainingProfile
from fdus.model.provenance import Provenance
from fdus.model.thresholds import DecisionThresholds
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.parallel import map_in_threads


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel:
    """An immutable trained classifier. Saving, explaining, exporting and checking all take it.

    Attributes
    ----------
    classes, class_prior : ndarray of shape (n_classes,)
        The sorted labels, and their fractions of the training weight.
    positive_index : int
        The index of the positive one of two classes. With more classes it is 1, and unused.
    schema : Schema
        Parses raw rows.
    heads : tuple of Head
        One for two classes, and otherwise one per class (one-vs-rest).
    thresholds : DecisionThresholds
        Gives the threshold for any decision rule, from the validation rows.
    feature_importances : ndarray of shape (n_columns,)
    timeline : Timeline or None
        How times and history are read, if training had `time`.
    profile : TrainingProfile or None
        A summary of the training rows, to detect drift. A format 1 file has none.
    provenance : Provenance
    estimator_name, decision, n_jobs
        The estimator's class name for error messages, and its parameters that scoring uses.
    """

    classes: np.ndarray
    class_prior: np.ndarray
    positive_index: int
    schema: Schema
    heads: tuple[Head, ...]
    thresholds: DecisionThresholds
    feature_importances: np.ndarray
    timeline: Timeline | None
    profile: TrainingProfile | None
    provenance: Provenance
    estimator_name: str
    decision: str
    n_jobs: int | None

    @cached_property
    def rule(self) -> DecisionRule:
        return parse_decision(self.decision)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def positive_class(self) -> Any:
        """The label of the positive one of two classes."""
        return self.classes.tolist()[self.positive_index]

    @property
    def threshold(self) -> float | np.ndarray:
        """The probability at which `rule` flags a row, or one per class for more than two."""
        thresholds = self.thresholds.get_thresholds(self.rule)
        return float(thresholds[0]) if self.is_binary else thresholds

    @property
    def history_plan(self) -> HistoryPlan | None:
        """The history features, or None if the model has none."""
        timeline = self.timeline
        return timeline.event_reader.plan if timeline and timeline.event_reader else None

    @property
    def input_columns(self) -> list[str]:
        """The columns that rows must have to be scored."""
        if (plan := self.history_plan) is None:
            return self.schema.used_names
        event_columns = [*plan.entity_columns, *plan.amount_columns, *plan.date_columns]
        feature_columns = [name for name in self.schema.used_names if name not in plan.names]
        return list(dict.fromkeys([plan.time_column, *event_columns, *feature_columns]))

    def with_decision(self, decision: str) -> Self:
        """Return the model with another rule. Raise ValueError if the model cannot apply it."""
        model = replace(self, decision=decision)
        model.rule.check_inputs(self.schema, self.timeline, len(self.classes))
        if not model.rule.needs_rows:
            self.thresholds.get_thresholds(model.rule)
        return model

    def predict_proba(self, X: Any, history: Any = None) -> Any:
        """Return probabilities of shape (n_rows, n_classes), lazily for a Dask collection."""
        if is_dask(X):
            return self._predict_proba_lazily(X, history)
        proba, histograms = self.score_rows(X, history)
        if self.profile:
            self.profile.warn_if_drifted(histograms)
        return proba

    def score_rows(self, X: Any, history: Any = None) -> tuple[np.ndarray, Histograms]:
        """Return the probabilities and the rows' histograms, without a drift warning."""
        block_probas, total_histograms = [], Histograms()
        blocks = self.iter_blocks(X, history)
        for proba, histograms in map_in_threads(self._score_block, blocks, self.n_jobs):
            block_probas.append(proba)
            total_histograms += histograms
        proba = block_probas[0] if len(block_probas) == 1 else np.concatenate(block_probas)
        return proba, total_histograms

    def decide(self, proba: Any, X: Any = None) -> Any:
        """Return the label of each row of `proba`. A rule that `needs_rows` reads them in `X`."""
        rule, positive_index = self.rule, self.positive_index
        if not rule.needs_rows and is_dask(proba):
            from fdus.data.dask_source import map_partitions_to_array

            return map_partitions_to_array(self.decide, proba)
        if not rule.needs_rows:
            return self.classes[self.thresholds.predict_class_indices(proba, rule, positive_index)]
        is_flagged = self._flag_rows(np.asarray(proba)[:, positive_index], X)
        labels = self.classes[np.where(is_flagged, positive_index, 1 - positive_index)]
        if not is_dask(proba):
            return labels
        import dask.array as da

        return da.from_array(labels, chunks=-1)

    def open_input(self, X: Any) -> Input:
        """Return the rows to score, with a file read as in training."""
        return open_input(
            X, self.schema, self.timeline.file_read_options if self.timeline else None
        )

    def find_input_columns(self, table: TableInput) -> list[str]:
        """Return the columns of `table` that scoring reads."""
        return self.input_columns if self.history_plan else table.find_feature_columns(self.schema)

    def iter_blocks(self, X: Any, history: Any = None) -> Iterator[Rows]:
        """Yield the blocks that `schema.encode_rows` takes, with any history features appended."""
        if history is None and self.history_plan is None:
            return self.open_input(X).iter_feature_blocks(self.schema)
        history = self.open_history(history)
        if isinstance(X, Block):
            return iter([history.append_features(X)])
        rows = self.open_input(X).convert_to_rows()
        if not isinstance(rows.data, Rows):
            blocks = rows.iter_blocks(self.input_columns)
        elif rows.data.shape[0] == 1:
            return iter([history.append_features(rows.data, check_coverage=True)])
        else:
            blocks = rows.iter_blocks(cell_count=SCORING_BLOCK_CELLS)
        return map_in_threads(history.with_later_rows(rows).append_features, blocks, self.n_jobs)

    def open_history(self, log: Any, y: Any = None) -> History:
        """Return `log` indexed for this model. Raise ValueError if it takes no history."""
        if self.timeline is None or self.history_plan is None:
            raise ValueError(
                Message(
                    t"This model has no use for a history, as it was trained without entities. "
                    t"Omit {Parameter('history')}, or train with "
                    t"{Parameter('entities', [Placeholder('COLUMN')])}."
                )
            )
        if log is None:
            entities = " and ".join(self.history_plan.entity_columns)
            raise ValueError(
                Message(
                    t"This model needs the past of each {entities}. Pass the earlier rows of the "
                    t"log, with their labels, as "
                    t"{Parameter('history', Placeholder('LOG'))}."
                )
            )
        if isinstance(log, History):
            log.check_timeline(self.timeline)
            return log
        if isinstance(log, Source):
            return History(self.timeline, log, y, self.n_jobs)
        log = self.open_input(log)
        if y is None and self.timeline.target_column is None:
            unused_columns = set(log.column_names) - {*self.schema.names, *self.input_columns}
            y = unused_columns.pop() if len(unused_columns) == 1 else None
        return History(self.timeline, log, y, self.n_jobs)

    def compute_history_features(self, X: Any, history: Any) -> dict[str, np.ndarray]:
        """Return each history feature of `X` by name, of shape (n_rows,)."""
        blocks = self.iter_blocks(X, self.open_history(history))
        names = self.history_plan.names if self.history_plan else []
        block_values = [
            np.array([self.schema.parse_column(rows, name) for name in names]) for rows in blocks
        ]
        return dict(zip(names, np.concatenate(block_values, axis=1), strict=True))

    def _score_block(self, rows: Rows) -> tuple[np.ndarray, Histograms]:
        encoded = self.schema.encode_rows(rows, self.estimator_name)
        log_odds = np.empty((len(encoded), len(self.heads)))
        for index, head in enumerate(self.heads):
            log_odds[:, index] = head.score(encoded)
        proba = convert_log_odds_to_proba(log_odds, self.positive_index)
        profile = self.profile
        return proba, profile.compute_histograms(encoded, proba) if profile else Histograms()

    def _predict_proba_lazily(self, X: Any, history: Any) -> Any:
        """Return `predict_proba` of each partition of `X`, as a lazy Dask array."""
        from fdus.data.dask_source import map_partitions_to_array

        if self.history_plan or history is not None:
            history = self.open_history(history).with_later_rows(X)
        single_threaded = replace(self, n_jobs=1)  # Dask runs the partitions in parallel.
        return map_partitions_to_array(partial(single_threaded.predict_proba, history=history), X)

    def _flag_rows(self, proba: np.ndarray, X: Any) -> np.ndarray:
        """Return the mask of flagged rows, for the positive class's `proba` of shape (n_rows,)."""
        rule = self.rule
        if X is None:
            raise ValueError(Message(t"{rule.parameter} needs the rows. Call decide(proba, X)."))
        timeline = self.timeline if rule.needs_times else None
        names = [name for name in (timeline and timeline.time_column, rule.amount_column) if name]
        times, amounts, row_count = [], [], 0
        for rows in self.open_input(X).iter_blocks(names if self.schema.has_names else None):
            row_count += rows.shape[0]
            if timeline:
                times.append(timeline.read_local_timestamps(rows))
            if rule.amount_column:
                amounts.append(self.schema.parse_column(rows, rule.amount_column))
        if row_count != len(proba):
            raise ValueError(f"X has {row_count} rows, but proba has {len(proba)}.")
        local_times = utc_offsets = None
        if times:
            instants, local_times = map(np.concatenate, zip(*times, strict=True))
            utc_offsets = np.round(local_times - instants)
            rule.check_period_coverage(local_times, self.thresholds.event_rate)
        amount = np.concatenate(amounts) if amounts else None
        return rule.flag_rows(proba, local_times, amount, utc_offsets)
