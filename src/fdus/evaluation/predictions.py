"""A model's predictions for test rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdus import metrics
from fdus.columns.schema import Schema
from fdus.data.labels import UNLABELLED, as_numeric_times
from fdus.data.rows import Rows
from fdus.data.sources import Block, Source
from fdus.data.splits.units import hash_names
from fdus.history.opened import History
from fdus.model.classifier import RareEventClassifier
from fdus.model.decision import DecisionRule, parse_decision
from fdus.model.estimator import TableEstimator
from fdus.model.fitted import FittedModel
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_suggestion

_PER_ROW_FIELDS = (
    "true",
    "predicted",
    "proba",
    "weight",
    "rows",
    "group",
    "time",
    "amount",
    "label_weight",
    "utc_offset",
)
_BUDGET_RULE_NAMES = ("top", "alerts")

type AmountReader = Callable[[Rows], NDArray]
# Takes the features in the container that the model accepts, and the block of the same rows.
type BlockPredictor = Callable[[Any, Block], Predictions]


@dataclass(frozen=True)
class Predictions:
    """Predictions for rows that the model was not trained on.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    positive_index : int or None
        The index of the positive class, or None if there are more than two classes.
    true, predicted : ndarray of shape (n_rows,)
        Indices into `classes`. An unlabelled row has `UNLABELLED` (255) in `true`.
    proba : ndarray of shape (n_rows, n_classes)
    weight : ndarray of shape (n_rows,)
        The row's weight, divided by its inclusion probability if the rows were subsampled.
    has_probabilities : bool
        False if the model has only `decision_function`, whose values `proba` then holds.
    rows : ndarray of shape (n_rows,) or None
        Row indices into the table, if it is in memory.
    group, time, amount : ndarray of shape (n_rows,) or None
        The hash of the row's group or set of copies, its local time, and its amount.
    rule : DecisionRule or None
        The rule that produced `predicted`, or None if the estimator's own `predict` did.
    label_weight : ndarray of shape (n_rows,) or None
        A factor of `weight` that makes the labelled rows representative of all rows.
    measurable_metrics : frozenset of str or None
        The only scores that the labels can measure, if they are a selective sample.
    utc_offset : ndarray of shape (n_rows,) or None
        The seconds by which `time` is ahead of UTC.
    """

    classes: NDArray
    positive_index: int | None
    true: NDArray
    predicted: NDArray
    proba: NDArray = field(repr=False)
    weight: NDArray = field(repr=False)
    has_probabilities: bool = True
    rows: NDArray | None = None
    group: NDArray | None = field(default=None, repr=False)
    time: NDArray | None = field(default=None, repr=False)
    amount: NDArray | None = field(default=None, repr=False)
    rule: DecisionRule | None = None
    label_weight: NDArray | None = field(default=None, repr=False)
    measurable_metrics: frozenset[str] | None = None
    utc_offset: NDArray | None = field(default=None, repr=False)

    def take(self, indices: NDArray) -> Predictions:
        """Return the rows that `indices`, an integer array or a mask, selects."""
        arrays = {name: getattr(self, name) for name in _PER_ROW_FIELDS}
        return replace(
            self, **{name: array[indices] for name, array in arrays.items() if array is not None}
        )

    def select_labelled(self) -> Predictions:
        """Return the labelled rows, with any `label_weight` applied to their `weight`."""
        is_labelled = self.true != UNLABELLED
        if self.label_weight is not None:
            weighted = replace(self, weight=self.weight * self.label_weight, label_weight=None)
            return weighted.take(is_labelled & (self.label_weight > 0))
        return self if is_labelled.all() else self.take(is_labelled)

    def drop_labels(self) -> Predictions:
        true = np.full_like(self.true, UNLABELLED)
        return replace(self, true=true, label_weight=None, measurable_metrics=None)

    def compute_scores(self) -> dict[str, float]:
        """Return the scores of `fdus.metrics`, and those that apply to a budget or to amounts."""
        scores = dict.fromkeys(metrics.TITLES, np.nan)
        if self.weight.any():
            scores = metrics.score_class_indices(
                self.true,
                self.predicted,
                self.proba,
                len(self.classes),
                self.positive_index,
                self.weight,
                self.get_curve,
            )
        if not self.has_probabilities:
            scores["brier"] = np.nan
        if self.has_budget:
            scores["precision_at_budget"] = scores["precision"]
        if self.amount is not None:
            costs = self.compute_miss_costs()
            avoided_cost = costs[self.predicted == self.positive_index].sum()
            scores["value_caught"] = float(metrics.safe_divide(avoided_cost, costs.sum()))
        return scores

    @property
    def has_budget(self) -> bool:
        return self.rule is not None and self.rule.name in _BUDGET_RULE_NAMES

    def compute_miss_costs(self) -> NDArray:
        """Return each row's cost as a false negative: its weighted amount if positive, else 0.

        A missing or negative amount counts as 0.
        """
        assert self.amount is not None
        return np.where(self.true == self.positive_index, self.weight * np.fmax(self.amount, 0), 0)

    def get_curve(self, class_index: int) -> metrics.Curve:
        """Return the one-vs-rest curve of a class, which is cached."""
        if class_index not in self._curve_cache:
            self._curve_cache[class_index] = metrics.curve(
                self.true == class_index, self.proba[:, class_index], self.weight
            )
        return self._curve_cache[class_index]

    @cached_property
    def _curve_cache(self) -> dict[int, metrics.Curve]:
        return {}

    def compute_confusion_matrix(self) -> NDArray:
        return metrics.confusion(self.true, self.predicted, len(self.classes), self.weight)

    def get_scored_classes(self) -> list[int]:
        """Return the index of the positive class or, if multiclass, of each class with weight."""
        if self.positive_index is not None:
            return [self.positive_index]
        return np.flatnonzero(np.bincount(self.true, self.weight)).tolist()

    def apply_rule(self, rule: DecisionRule | None) -> Predictions:
        """Return the predictions with `predicted` set by `rule` if it `needs_rows`, else unchanged.

        Such a rule must see all rows at once, since a budget ranks the rows of each period.
        """
        if rule is None or not rule.needs_rows or self.positive_index is None:
            return self
        amount = None if rule.amount_column is None else self.amount
        is_flagged = rule.flag_rows(
            self.proba[:, self.positive_index], as_numeric_times(self.time), amount, self.utc_offset
        )
        predicted = np.where(is_flagged, self.positive_index, 1 - self.positive_index)
        return replace(self, predicted=predicted, rule=rule)

    def subsample_rows(
        self, inclusion_probability: NDArray, class_prior: NDArray, rng: np.random.Generator
    ) -> Predictions:
        """Return an importance sample that favours misclassified rows, which determine precision.

        Each row's `inclusion_probability` is raised by a factor whose mean is at most 2 if the
        probabilities are calibrated.
        """
        true_class_proba = self.proba[np.arange(len(self.true)), self.true]
        factor = 1 + (1 - true_class_proba) / (1 - class_prior[self.true])
        return self.sample_rows(inclusion_probability * factor, rng)

    def sample_rows(self, inclusion_probability: NDArray, rng: np.random.Generator) -> Predictions:
        """Return a Poisson sample, with each `weight` divided by its `inclusion_probability`."""
        inclusion_probability = np.minimum(inclusion_probability, 1)
        indices = np.flatnonzero(rng.random(len(inclusion_probability)) < inclusion_probability)
        weight = self.weight[indices] / inclusion_probability[indices]
        return replace(self.take(indices), weight=weight)


@dataclass(frozen=True)
class FoldScorer:
    """The settings for scoring test folds, which all methods share.

    `rule` is set only if it `needs_rows`. `log` is the entire table, from which a model with
    `entities` computes its history features. See `OuterFolds.compute_alert_scale` for
    `alert_scale`.
    """

    positive_index: int | None
    rule: DecisionRule | None = None
    amount_reader: AmountReader | None = None
    log: Source | None = None
    alert_scale: float = 1.0

    def make_predictor(self, model: Any) -> BlockPredictor:
        """Return a function that predicts blocks with `model`, any fitted classifier."""
        history = None
        if isinstance(model, RareEventClassifier):
            model = model.get_model()
            history = model.open_history(self.log) if model.history_plan else None
        elif is_peer(model) and model.entities:
            history = History(model.timeline_, self.log)
        return partial(_predict_block, model, history, self.positive_index, self.amount_reader)


def is_peer(model: object) -> bool:
    """Return whether `model` is a fitted `EncodedClassifier`, without importing scikit-learn."""
    return isinstance(model, TableEstimator) and hasattr(model, "thresholds_")


def _predict_block(
    model: Any,
    history: History | None,
    positive_index: int | None,
    amount_reader: AmountReader | None,
    X: Any,
    block: Block,
) -> Predictions:
    if isinstance(model, FittedModel):  # `predict_proba` could warn of drift in a test fold.
        scores = model.score_rows(X if history is None else block, history)[0]
    elif hasattr(model, "predict_proba"):
        scores = model.predict_proba(X if history is None else history.append_features(block))
    elif hasattr(model, "decision_function"):
        scores = model.decision_function(X)
    else:
        raise ValueError(
            f"{model!r} has neither predict_proba nor decision_function, so it cannot rank rows."
        )
    predictions = build_predictions(model, np.asarray(scores), X, block, positive_index)
    if amount_reader is None:
        return predictions
    return replace(predictions, amount=amount_reader(block.X))


def make_amount_reader(schema: Schema | None, amount: str, n_classes: int) -> AmountReader:
    """Return a function that parses the numeric column named `amount` as `schema` does."""
    parameter = Parameter("amount", amount)
    if n_classes > 2:
        raise ValueError(Message(t"{parameter} needs two classes, but there are {n_classes}."))
    columns = schema.columns if schema else []
    numeric_names = [column.name for column in columns if column.kind == "number"]
    if schema is None or amount not in numeric_names:
        raise ValueError(
            Message(
                t"{parameter} must name a column of numbers that the model is trained on."
                t"{format_suggestion(amount, numeric_names)}"
            )
        )
    return partial(schema.parse_column, name=amount)


def add_history_features(model: FittedModel, block: Block, log: History | Source | None) -> Block:
    """Return `block` with the history features that `model` computes from `log`, if it has any."""
    if model.history_plan is None or not len(block):
        return block
    return replace(block, X=next(model.iter_blocks(block, log)))


def build_predictions(
    model: Any, scores: NDArray, X: Any, block: Block, positive_index: int | None
) -> Predictions:
    """Return the predictions for `block`, given the probabilities or decision values in `scores`.

    If the model's rule `needs_rows`, or the model is a peer, `predicted` is all 0 until an
    `apply_rule` sets it.
    A class that the model was not trained on gets probability 0.
    """
    classes, has_probabilities = block.classes, hasattr(model, "predict_proba")
    if isinstance(model, FittedModel):
        rule: DecisionRule | None = model.rule
        model_classes = model.classes
    else:
        rule = parse_decision(model.decision) if is_peer(model) else None
        model_classes = np.asarray(model.classes_)
    if rule is not None and (rule.needs_rows or not isinstance(model, FittedModel)):
        predicted = np.zeros(len(block), np.intp)
    else:
        labels = model.decide(scores) if hasattr(model, "decide") else model.predict(X)
        predicted = metrics.find_class_indices(np.ravel(labels), classes)
    proba = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    model_class_indices = metrics.find_class_indices(model_classes, classes)
    if model_class_indices.tolist() != list(range(len(classes))):
        proba, model_proba = np.zeros((len(block), len(classes))), proba
        proba[:, model_class_indices] = model_proba
    group = block.group
    if group is not None and group.dtype != np.uint64:
        group = hash_names(group)
    return Predictions(
        classes,
        positive_index,
        block.y,
        predicted,
        proba.astype(float, copy=False),
        np.ones(len(block)) if block.weight is None else block.weight,
        has_probabilities,
        group=group,
        time=block.local_time,
        rule=rule,
        utc_offset=block.utc_offset,
    )


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    parts = [part for part in parts if len(part.true)] or parts[:1]
    first_part = parts[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in _PER_ROW_FIELDS
        if getattr(first_part, name) is not None
    }
    return replace(first_part, **arrays)
