"""Warnings about the validity of an evaluation's scores, which become its `notes`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fdus.columns.schema import Schema
from fdus.data.sources import Block
from fdus.evaluation.intervals import Jackknife
from fdus.evaluation.memory_folds import MemoryFolds
from fdus.evaluation.methods import is_fitted
from fdus.evaluation.results import Evaluation
from fdus.evaluation.streamed_folds import StreamedFolds
from fdus.evaluation.threshold_tuning import UNREACHABLE_RULE_NAMES
from fdus.model.copies import describe_label_ids
from fdus.model.training import TrainingSet
from fdus.utils.messages import Message, Parameter

_MAX_NAMED_COLUMNS = 8
_TEMPORAL_TEST_FRACTION = 0.2  # So the temporal split trains on as many rows as one of 5 folds.
_MIN_MINORITY_ROWS_PER_SPLIT = 10  # In both the training and the test rows of that split.
# Relative to the score on shuffled folds. Two fits on different rows differ by less.
_MIN_RELATIVE_SCORE_DROP = 0.1


def get_refit_warnings(methods: dict[str, Any]) -> list[str]:
    """Return a warning for each of `methods` that is already fitted."""
    return [
        f"{name} was already fitted, but evaluate trains fresh copies with its settings. To "
        "measure a fitted model as it is, use fdus.check."
        for name, method in methods.items()
        if is_fitted(method)
    ]


def get_history_warnings(estimators: dict[str, Any], entities: Sequence[str] | None) -> list[str]:
    """Return a warning if only some `estimators` use history.

    Raise ValueError if `entities` is set and none does.
    """
    names_without_history = [
        name for name, estimator in estimators.items() if not getattr(estimator, "entities", None)
    ]
    if entities and len(names_without_history) == len(estimators):
        raise ValueError(
            Message(
                t"None of the methods supports {Parameter('entities')}. Add boundary, fdus or a "
                t"named peer to {Parameter('methods')}."
            )
        )
    if not names_without_history or len(names_without_history) == len(estimators):
        return []
    return [f"No history of the entities was given to {', '.join(names_without_history)}."]


def get_decision_warnings(result: Evaluation) -> Iterator[str]:
    """Yield a warning if the methods' decision rules differ, and one per method with no alerts."""
    rules = {name: predictions.rule for name, predictions in result.predictions.items()}
    texts = {name: rule.text if rule else "its own predict" for name, rule in rules.items()}
    if len(set(texts.values())) > 1 and any(rule and rule.name != "f1" for rule in rules.values()):
        listing = ", ".join(f"{name} by {text}" for name, text in texts.items())
        yield f"The methods decide differently ({listing}), so compare only their rankings."
    for name, rule in rules.items():
        recalls = result.scores.filter(method=name)["recall"]
        if rule and rule.name in UNREACHABLE_RULE_NAMES and (count := (recalls == 0).sum()):
            yield f"In {count} of {len(recalls)} folds, {name} catches no row under {rule.text}."


def get_tuning_warnings(name: str, fold_errors: list[str | None]) -> Iterator[str]:
    """Yield a warning if the inner fits of the method `name` raised any of `fold_errors`."""
    if errors := [error for error in fold_errors if error]:
        yield (
            f"In {len(errors)} of {len(fold_errors)} folds, {name} was not tuned, and so decides "
            f"by its own predict or probabilities. An inner fold raised {errors[0]}."
        )


def get_ignored_column_warnings(result: Evaluation) -> list[str]:
    """Return a warning that lists the ignored columns, if any model reads through a schema."""
    descriptions = [f"{name!r} ({reason})" for name, reason in result.left_out.items()]
    if not descriptions or not any(hasattr(model, "schema_") for model in result.models.values()):
        return []
    omitted_count = len(descriptions) - _MAX_NAMED_COLUMNS
    suffix = f" and {omitted_count:,} more" * (omitted_count > 0)
    return [f"Columns left out: {', '.join(descriptions[:_MAX_NAMED_COLUMNS])}{suffix}."]


def get_label_id_warnings(training_set: TrainingSet | None) -> list[str]:
    """Return a warning if an id fixes the label."""
    if training_set is None:
        return []
    schema, has_time = training_set.schema, training_set.splits.is_temporal
    message = describe_label_ids(schema, training_set.copy_finder, has_time)
    return [message] if message else []


def detect_temporal_leakage(
    result: Evaluation, folds: MemoryFolds | StreamedFolds, model: Any
) -> Iterator[Message]:
    """Yield a warning if a split by date scores significantly lower than the shuffled folds.

    `model` is an unfitted instance of the best method. If the table has a suitable date column, it
    is fitted on the earlier rows and tested on the later ones.
    """
    schema = result.schema
    column_indices = [] if schema is None else _find_date_column_indices(schema)
    if schema is None or not column_indices:
        return
    sample = result.sample
    dates = schema.encode_rows(sample.X).values[:, column_indices]
    is_majority = sample.y == result.class_counts.argmax()
    cutoffs = np.array([_compute_date_cutoff(column[is_majority]) for column in dates.T])
    # Of several dates, such as a birth and a sale, the latest is most likely the event's time.
    column_index, cutoff = column_indices[cutoffs.argmax()], cutoffs.max()
    is_test = dates[:, cutoffs.argmax()] >= cutoff
    minority_counts = np.sum(~is_majority & is_test), np.sum(~is_majority & ~is_test)
    if min(minority_counts) < _MIN_MINORITY_ROWS_PER_SPLIT:
        return
    if (is_majority & ~is_test).sum() < is_majority.sum() / 2:  # Most rows share one date.
        return
    compute_mask = partial(_compute_temporal_split_mask, schema, column_index, cutoff)
    train_filter, test_filter = partial(compute_mask, False), partial(compute_mask, True)
    if isinstance(folds, MemoryFolds):
        train = np.flatnonzero(train_filter(folds.block))
        test = np.flatnonzero(test_filter(folds.block))
        folds.fit(model, train)
        temporal = Jackknife(folds.predict(model, test))
        predictions = result.predictions[result.best]
        assert predictions.rows is not None
        shuffled = Jackknife(predictions.take(np.argsort(predictions.rows)[test]))
        shuffled_score = shuffled.estimates["average_precision"].value
        is_significant = temporal.estimate_differences(shuffled)["average_precision"].high < 0
    else:  # Streamed predictions are a sample without row indices, so the test cannot be paired.
        folds = replace(folds, needs_features=True)
        folds.fit(model, train_filter)
        temporal = Jackknife(folds.predict(model, test_filter))
        shuffled_score = result.mean()["average_precision"]
        is_significant = temporal.estimates["average_precision"].high < shuffled_score
    temporal_score = temporal.estimates["average_precision"].value
    if is_significant and temporal_score < (1 - _MIN_RELATIVE_SCORE_DROP) * shuffled_score:
        name = schema.names[schema.input_indices[column_index]]
        yield Message(
            t"These folds were shuffled, which flatters the model: trained on the earlier rows by "
            t"{name!r} and tested on the latest fifth, its average precision is "
            t"{temporal_score:.3f}, where shuffling gives {shuffled_score:.3f}. If it is to score "
            t"later rows, evaluate with {Parameter('time', name)}."
        )


def _find_date_column_indices(schema: Schema) -> list[int]:
    """Return the indices of the date columns in the encoded rows."""
    return [i for i, j in enumerate(schema.input_indices) if schema.columns[j].kind == "date"]


def _compute_date_cutoff(dates: np.ndarray) -> float:
    """Return the first test date, or -inf if `dates` is missing too often to be the event time."""
    if np.isnan(dates).mean() > 0.05:
        return -np.inf
    return float(np.nanquantile(dates, 1 - _TEMPORAL_TEST_FRACTION, method="lower"))


def _compute_temporal_split_mask(
    schema: Schema, column_index: int, cutoff: float, is_test: bool, block: Block
) -> np.ndarray:
    return (schema.encode_rows(block.X).values[:, column_index] >= cutoff) == is_test
