"""Loading the table that `evaluate` cross-validates on, and configuring how folds are scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdus.columns.option_parsing import parse_column_options
from fdus.columns.schema import Schema
from fdus.data.inputs import open_source
from fdus.data.labels import UNLABELLED
from fdus.data.rows import is_sparse
from fdus.data.sampling import ClassCounts, count_classes
from fdus.data.sources import Block, MemorySource, Source
from fdus.evaluation.methods import SharedParameters, get_common_parameter, is_table_estimator
from fdus.evaluation.predictions import FoldScorer, make_amount_reader
from fdus.history.durations import parse_label_delay
from fdus.model.decision import parse_decision
from fdus.model.preparation import UniformSampling, prepare_training_set
from fdus.model.training import TrainingSet
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.seeds import make_rng

_LEAK_SAMPLE_ROWS_PER_CLASS = 20_000  # The sample that is searched for leaking columns.
_TIME_PARAMETER = Parameter("time", Placeholder("COLUMN"))


class _ExpandingSampling(UniformSampling):
    expands_frequency_weights = True


@dataclass(frozen=True)
class RoleArguments:
    """The arguments of `evaluate` that are each a column name, one value per row, or None."""

    y: Any
    sample_weight: Any
    groups: Any
    time: Any

    @property
    def column_names(self) -> list[str]:
        arguments = self.y, self.sample_weight, self.groups, self.time
        return [argument for argument in arguments if isinstance(argument, str)]


@dataclass(frozen=True)
class EvaluationData:
    """An opened table, with its class counts and inferred schema.

    `full_source` has every row, and `labelled_source` those that can be trained and tested on.
    `training_set` is None if only other libraries' estimators can read the table. `label_delay`
    is in the units of `as_numeric_times`. If `is_expanded`, the rows are the cases of an
    aggregated table.
    """

    full_source: Source
    labelled_source: Source
    class_counts: ClassCounts
    training_set: TrainingSet | None
    label_delay: float
    is_expanded: bool = False

    @property
    def schema(self) -> Schema | None:
        return self.training_set.schema if self.training_set else None

    @cached_property
    def n_rows(self) -> int:
        """The number of rows, labelled or not."""
        if self.labelled_source is self.full_source:
            return self.class_counts.n_rows
        return sum(self.full_source.map_blocks(len, needs_features=False))

    def count_cells(self) -> float:
        """Return the number of cells in the labelled rows; if sparse, an estimate of the stored."""
        assert self.training_set is not None
        X = self.training_set.sample.block.X
        cells_per_row = X.values.nnz / X.shape[0] if is_sparse(X.values) else X.shape[1]
        return self.class_counts.n_rows * cells_per_row


def load_evaluation_data(
    X: Any,
    roles: RoleArguments,
    estimators: list[Any],
    parameters: SharedParameters,
    seed: int,
    n_jobs: int | None,
    can_expand: bool,
) -> EvaluationData:
    """Open `X`, count its classes and infer its schema, as a fit on the entire table would.

    With `can_expand`, aggregated rows are replaced by their cases, which folds can divide.
    """
    is_event_log = parameters.label_delay is not None or any(
        getattr(estimator, "entities", None) for estimator in estimators
    )
    if is_event_log and roles.time is None:
        raise ValueError(
            Message(
                t"{Parameter('entities')} and {Parameter('label_delay')} need each row's time. "
                t"Pass {_TIME_PARAMETER}."
            )
        )
    table_estimators = list(filter(is_table_estimator, estimators))
    options = parse_column_options(
        types=parameters.types or _find_first_parameter(table_estimators, "types"),
        entities=_find_first_parameter(table_estimators, "entities"),
        event_id=_find_first_parameter(table_estimators, "event_id"),
        encoders=_find_first_parameter(table_estimators, "encoders"),
        image_folder=get_common_parameter(table_estimators, "image_folder"),
        n_jobs=n_jobs,
    )
    full_source = open_source(
        X, roles.y, roles.sample_weight, roles.groups, roles.time, is_event_log, options.types
    )
    labelled_source = full_source.filter_labelled_rows() if is_event_log else full_source
    class_counts = count_classes(labelled_source, n_jobs)
    can_expand &= not is_event_log and class_counts.counts.max() <= _LEAK_SAMPLE_ROWS_PER_CLASS
    sampling_type = _ExpandingSampling if can_expand else UniformSampling
    training_set, sampling = None, sampling_type(_LEAK_SAMPLE_ROWS_PER_CLASS, seed=seed)
    try:
        training_set = prepare_training_set(
            labelled_source, class_counts, options, sampling, make_rng(seed)
        )
    except ValueError:
        if table_estimators or parameters.types:  # Other libraries may still accept the table.
            raise
    if training_set and len(training_set.y) > class_counts.effective_counts.sum():
        sample = training_set.sample
        weight = None if np.allclose(sample.weight, 1) else sample.weight
        cases = MemorySource(replace(sample.block, weight=weight))
        return EvaluationData(cases, cases, count_classes(cases), training_set, 0.0, True)
    label_delay = 0.0
    if is_event_log:
        time_range = next(full_source.map_blocks(get_time_range, needs_features=False))
        label_delay = parse_label_delay(parameters.label_delay, time_range.dtype.kind == "M")
    return EvaluationData(full_source, labelled_source, class_counts, training_set, label_delay)


def build_fold_scorer(
    data: EvaluationData, positive_index: int, estimators: list[Any], amount: str | None
) -> FoldScorer:
    """Return the scorer that all `estimators` share.

    If one of them has a decision rule that `needs_rows`, such as a budget, it applies to all.
    """
    decisions = {
        estimator.decision
        for estimator in estimators
        if is_table_estimator(estimator) and hasattr(estimator, "decision")
    }
    rules = [rule for rule in map(parse_decision, sorted(decisions, key=str)) if rule.needs_rows]
    if len(rules) > 1:
        raise ValueError(
            Message(
                t"The methods differ in {Parameter('decision')}: {[rule.text for rule in rules]}. "
                t"Compare them under one budget or cost."
            )
        )
    rule, n_classes = rules[0] if rules else None, len(data.class_counts.classes)
    if (
        rule
        and rule.needs_times
        and next(data.full_source.map_blocks(_is_time_missing, needs_features=False))
    ):
        raise ValueError(
            Message(t"{rule.parameter} needs each row's time. Pass {_TIME_PARAMETER}.")
        )
    if rule and rule.amount_column and amount not in (None, rule.amount_column):
        raise ValueError(
            Message(
                t"{rule.parameter} already names an amount column. "
                t"Omit {Parameter('amount', amount)}."
            )
        )
    amount = (rule and rule.amount_column) or amount
    return FoldScorer(
        positive_index if n_classes == 2 else None,
        rule,
        None if amount is None else make_amount_reader(data.schema, amount, n_classes),
        data.full_source,
    )


def get_time_range(block: Block) -> np.ndarray:
    """Return the earliest and latest local time of the labelled rows, or an empty array."""
    assert block.local_time is not None
    time = block.local_time[block.y != UNLABELLED]
    return time[[time.argmin(), time.argmax()]] if len(time) else time


def _find_first_parameter(estimators: list[Any], name: str) -> Any:
    """Return the first non-empty value of the parameter `name` among `estimators`, or None."""
    return next(filter(None, (getattr(estimator, name, None) for estimator in estimators)), None)


def _is_time_missing(block: Block) -> bool:
    return block.time is None
