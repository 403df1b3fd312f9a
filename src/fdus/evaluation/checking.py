"""Measuring a fitted model on new rows, without refitting it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fdus.data.labels import UNLABELLED
from fdus.data.rows import Rows
from fdus.data.sources import Block
from fdus.evaluation.check_input import CheckInput, SegmentColumns, open_check_input
from fdus.evaluation.check_result import Check
from fdus.evaluation.label_coverage import LabelCoverage, assess_label_coverage
from fdus.evaluation.predictions import (
    AmountReader,
    Predictions,
    add_history_features,
    build_predictions,
    concatenate_predictions,
    make_amount_reader,
)
from fdus.evaluation.row_selection import RowSelection, detect_row_selection
from fdus.history.opened import History
from fdus.model.classifier import RareEventClassifier
from fdus.model.fitted import FittedModel
from fdus.model.monitoring.histograms import Histograms
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.parallel import map_in_threads

_REPORT_SAMPLE_SIZE = 1500  # Rows of the first block, for a report's explanations and effects.


def check(
    model: RareEventClassifier,
    X: Any,
    y: Any = None,
    *,
    against: RareEventClassifier | None = None,
    by: str | Sequence[str] = (),
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    amount: str | None = None,
    history: Any = None,
) -> Check:
    """Measure a fitted model's scores and drift on new rows. Drift needs no labels.

    Parameters
    ----------
    model : fitted BoundaryClassifier or FDUSClassifier
    X : array, sparse matrix, frame, path or Dask collection
    y, sample_weight, groups, time : one value per row, or the name of a column of `X`
        Each defaults to the column that had that role in training, if `X` has it. Labels may be
        missing: the result has only the scores that the other labels can measure. Confidence
        intervals resample entire groups.
    against : fitted model, optional
        Another model with the same classes, which is scored on the same rows.
    by : str or list of str, optional
        Columns to segment the results by, or periods: hour, day, week, month, quarter or year.
    amount : str, optional
        The column that weights recall in the score `value_caught`; by default the one in the
        decision rule.
    history : frame, path or open history, optional
        Earlier rows, for a model that was trained with `entities`.

    Returns
    -------
    Check
    """
    estimators = {"model": model} | ({} if against is None else {"other model": against})
    models = {name: _require_fitted_model(estimator) for name, estimator in estimators.items()}
    checked_model = models["model"]
    for fitted_model in models.values():
        _require_comparable_models(fitted_model, checked_model)
    if history is not None and not any(fitted.history_plan for fitted in models.values()):
        checked_model.open_history(history)  # Raises, since the model has no entities.
    role_arguments = {"target": y, "weight": sample_weight, "groups": groups, "time": time}
    check_input = open_check_input(
        X, list(models.values()), role_arguments, [by] if isinstance(by, str) else list(by)
    )
    scorers = [
        _BlockScorer.from_model(fitted, check_input, amount, history) for fitted in models.values()
    ]

    predictions_by_block: list[list[Predictions]] = []
    report_samples: dict[str, Block] = {}
    histograms, columns_by_block = Histograms(), []
    block_results = map_in_threads(
        partial(_parse_and_score_block, check_input, scorers),
        check_input.iter_blocks(),
        checked_model.n_jobs,
    )
    for block, segment_columns, block_predictions, block_histograms in block_results:
        predictions_by_block.append(block_predictions)
        columns_by_block.append(segment_columns)
        histograms += block_histograms
        if len(block) and not report_samples:
            report_samples["model"] = add_history_features(
                checked_model, _select_report_rows(block, block_predictions[0]), scorers[0].history
            )
    if not sum(len(block_predictions[0].true) for block_predictions in predictions_by_block):
        raise ValueError(Message(t"{Parameter('X')} has no rows, so there is nothing to check."))
    parts_by_model = zip(*predictions_by_block, strict=True)
    predictions_by_model = {
        name: concatenate_predictions(parts).apply_rule(fitted.rule)
        for (name, fitted), parts in zip(models.items(), parts_by_model, strict=True)
    }
    predictions = predictions_by_model["model"]
    n_rows, n_classes, rule = len(predictions.true), len(checked_model.classes), checked_model.rule
    check_input.check_length(n_rows)
    check_input.check_target_is_not_feature()
    if not predictions.weight.any():
        raise ValueError(
            Message(t"Every {Parameter('sample_weight')} is zero, so there is nothing to check.")
        )
    class_counts = np.bincount(predictions.true, minlength=n_classes)[:n_classes]
    coverage, predictions_by_model = _apply_label_coverage(
        checked_model, predictions_by_model, histograms
    )
    notes = list(_generate_notes(checked_model, check_input, n_rows, class_counts))
    return Check(
        classes=checked_model.classes,
        class_counts=class_counts,
        predictions=predictions_by_model,
        models=estimators,
        schema=checked_model.schema,
        notes=[*notes, *filter(None, [coverage.description])],
        label_coverage=coverage.description,
        unseen=report_samples,
        n_rows=n_rows,
        drift=checked_model.profile.measure_drift(histograms) if checked_model.profile else None,
        in_training={}
        if rule.needs_rows
        else checked_model.thresholds.compute_validation_metrics(rule),
        segments=check_input.build_segmentations(columns_by_block, predictions.time),
    )


@dataclass(frozen=True)
class _BlockScorer:
    """Scores blocks with one model. `history` also holds the checked rows, without their labels."""

    model: FittedModel
    amount_reader: AmountReader | None
    history: History | None

    @staticmethod
    def from_model(
        model: FittedModel, check_input: CheckInput, amount: str | None, log: Any
    ) -> _BlockScorer:
        rule, history = model.rule, None
        if model.history_plan:
            history = model.open_history(log).with_later_rows(check_input.X)
        if (history is not None or rule.needs_times) and "time" not in check_input.roles:
            column = f"in {model.provenance.time!r} or " if model.provenance.time else ""
            raise ValueError(
                Message(t"The model needs each row's time, {column}as {Parameter('time')}.")
            )
        amount = rule.amount_column or amount
        amount_reader = (
            make_amount_reader(model.schema, amount, len(model.classes)) if amount else None
        )
        return _BlockScorer(model, amount_reader, history)

    def score_block(self, block: Block) -> tuple[Predictions, Histograms]:
        proba, histograms = self.model.score_rows(
            block.X if self.history is None else block, self.history
        )
        predictions = build_predictions(
            self.model, proba, block.X, block, _get_positive_index(self.model)
        )
        if self.amount_reader is not None:
            predictions = replace(predictions, amount=self.amount_reader(block.X))
        return predictions, histograms


def _parse_and_score_block(
    check_input: CheckInput, scorers: list[_BlockScorer], start_and_rows: tuple[int, Rows]
) -> tuple[Block, SegmentColumns, list[Predictions], Histograms]:
    """Return the block, its segment columns, each model's predictions, the first's histograms."""
    block, segment_columns = check_input.parse_block(*start_and_rows)
    predictions, histograms = zip(*(scorer.score_block(block) for scorer in scorers), strict=True)
    return block, segment_columns, list(predictions), histograms[0]


def _apply_label_coverage(
    model: FittedModel, predictions_by_model: dict[str, Predictions], histograms: Histograms
) -> tuple[LabelCoverage, dict[str, Predictions]]:
    """Return the label coverage of the checked `model`, and each model's predictions under it."""
    negative_index = (
        1 - model.positive_index if model.is_binary else int(model.class_prior.argmax())
    )
    predictions = predictions_by_model["model"]
    selection = detect_row_selection(model, predictions, histograms, negative_index)
    coverage = assess_label_coverage(predictions, negative_index, selection)
    has_labels = (predictions.true != UNLABELLED).any()
    if selection is RowSelection.POSSIBLE and has_labels and not coverage.description:
        coverage = LabelCoverage(
            description="Far more rows are flagged than in training. If the rows were selected, as "
            "by another model's alerts, the scores hold only for such rows, and recall is too high."
        )
    restricted = {name: coverage.apply_to(rows) for name, rows in predictions_by_model.items()}
    if coverage.metrics and (other := predictions_by_model.get("other model")):
        # Labels on one model's alerts need not cover those of the other.
        if selection is RowSelection.MODEL_ALERTS and not np.array_equal(
            other.predicted, predictions.predicted
        ):
            selection = RowSelection.OTHER_ALERTS
        other_metrics = assess_label_coverage(other, negative_index, selection).metrics
        metrics = coverage.metrics if other_metrics is None else coverage.metrics & other_metrics
        restricted["other model"] = replace(coverage, metrics=metrics).apply_to(other)
    return coverage, restricted


def _select_report_rows(block: Block, predictions: Predictions) -> Block:
    """Return evenly spaced rows, plus the 5 most likely positive or, if multiclass, least sure."""
    risk = (
        1 - predictions.proba.max(axis=1)
        if predictions.positive_index is None
        else predictions.proba[:, predictions.positive_index]
    )
    spaced_indices = np.arange(0, len(block), len(block) // _REPORT_SAMPLE_SIZE + 1)
    return block.take(np.union1d(spaced_indices, np.argsort(-risk)[:5]))


def _get_positive_index(model: FittedModel) -> int | None:
    return model.positive_index if model.is_binary else None


def _require_fitted_model(estimator: object) -> FittedModel:
    if not isinstance(estimator, RareEventClassifier):
        raise ValueError(
            "check needs a fitted BoundaryClassifier or FDUSClassifier, not a "
            f"{type(estimator).__name__}. Load a model file with fdus.load, and score the "
            "predictions of other classifiers with fdus.metrics.score."
        )
    return estimator.get_model()


def _require_comparable_models(other: FittedModel, model: FittedModel) -> None:
    if other.classes.tolist() != model.classes.tolist():
        raise ValueError(
            f"The models have different classes, {model.classes.tolist()} and "
            f"{other.classes.tolist()}, so they cannot be compared."
        )
    if _get_positive_index(other) != _get_positive_index(model):
        raise ValueError(
            Message(
                t"The models have different positive classes, {model.positive_class!r} and "
                t"{other.positive_class!r}. Train both with the same {Parameter('positive')}."
            )
        )


def _generate_notes(
    model: FittedModel, check_input: CheckInput, n_rows: int, class_counts: np.ndarray
) -> Iterator[str]:
    target, n_labelled = model.provenance.target, class_counts.sum()
    training_counts = model.provenance.class_counts
    if training_counts is not None and np.array_equal(class_counts, training_counts):
        yield (
            "Each class has exactly as many rows as in training. If these are the training rows, "
            "the scores are too good: check other rows, or use evaluate."
        )
    if "target" not in check_input.roles and target in model.schema.names:
        yield Message(
            t"The training labels were named {target!r}, as is one of the model's input columns, "
            t"which is not read as the label. Give labels with {Parameter('y')}."
        )
    elif "target" not in check_input.roles and target:
        yield Message(
            t"There is no column {target!r}. If another holds the labels, name it with "
            t"{Parameter('y', Placeholder('COLUMN'))}."
        )
    elif "target" not in check_input.roles:
        yield Message(
            t"The model does not record its label column. Give labels with {Parameter('y')}."
        )
    elif 0 < n_labelled < n_rows:
        yield f"Rows without a label are left out of the scores: {n_rows - n_labelled:,}."
    if not model.profile:
        yield (
            "The model's file is of format 1, which holds no summary of the training columns, so "
            "drift cannot be measured. Train the model again for that."
        )
