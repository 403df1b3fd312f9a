"""Target leakage detection: columns that alone nearly determine the label."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.columns.base import Column
from fdus.model.monitoring.bins import find_binnable_columns
from fdus.model.monitoring.histograms import sample_spaced_indices
from fdus.model.training import TrainingSet
from fdus.utils.messages import Message, Parameter
from fdus.utils.storage.records import Record

# Matthews correlation (MCC). A copy of a 10% label with 1 row in 40 wrong still reaches it.
MIN_LEAK_MCC = 0.85
MIN_SCREENING_MCC = 0.7  # On a subsample. Only columns that reach it are tested on all rows.
SCREENING_ROWS_PER_CLASS = 400  # Of the class, and as many of the other classes together.
MIN_CLASS_ROWS = 10  # Fewer rows can be adjacent in some column at random.
MAX_DISCRETE_VALUES = 32  # A numeric column with at most this many values may be unordered codes.
MAX_CLASS_COLUMN_PAIRS = 32  # Only the most important columns are tested: a leak is among them.
MIN_TESTED_COLUMNS = 4


@dataclass(frozen=True)
class Leak:
    """A possible leak: a rule on `column` alone predicts `label` with this precision and recall."""

    column: str
    label: str
    precision: float
    recall: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "column": self.column,
            "label": self.label,
            "precision": self.precision,
            "recall": self.recall,
        }

    def __str__(self) -> str:
        return Message(
            t"Column {self.column!r} alone nearly decides the label: it finds {self.recall:.0%} of "
            t"class {self.label!r} with {self.precision:.0%} precision. The task may be that easy. "
            t"But if the column is filled in after the outcome, it is a leak: leave it out, as "
            t"with {Parameter('drop', [self.column], 'open_table')}."
        )

    @staticmethod
    def load(record: Record) -> Leak:
        precision, recall = record.get_number("precision"), record.get_number("recall")
        record.check_field(0 <= precision <= 1, "precision", "be from 0 to 1")
        record.check_field(0 <= recall <= 1, "recall", "be from 0 to 1")
        return Leak(
            record.get_value("column", str), record.get_value("label", str), precision, recall
        )


def find_leaks(training_set: TrainingSet, ranked_indices: np.ndarray | None = None) -> list[Leak]:
    """Return the columns whose single-column rule reaches `MIN_LEAK_MCC` for some class.

    If `ranked_indices` has column indices in decreasing order of importance, only the first few
    are tested. Of two classes, only the minority class is tested.
    """
    schema, sample, fold = training_set.schema, training_set.sample, training_set.splits.fold
    class_order = np.argsort(sample.class_counts.weight_totals, kind="stable")
    class_indices = class_order[:1] if len(class_order) == 2 else class_order
    if ranked_indices is None:
        column_indices = find_binnable_columns(schema)
    else:
        tested_count = max(MAX_CLASS_COLUMN_PAIRS // len(class_indices), MIN_TESTED_COLUMNS)
        column_indices = ranked_indices[:tested_count]
    leaks: dict[int, Leak] = {}
    for class_index in class_indices:
        y = sample.block.y == class_index
        if min(y.sum(), (~y).sum()) < MIN_CLASS_ROWS:
            continue
        rows, screening_weight = _sample_stratified(y, sample.weight)
        for column_index in (index for index in column_indices if index not in leaks):
            column = schema.columns[schema.input_indices[column_index]]
            values = training_set.encoded.values[:, column_index]
            # The subsample has too few rows per level to screen a high-cardinality category.
            if column.n_levels <= MAX_DISCRETE_VALUES:
                codes = _discretise_column(column, values[rows], y[rows], screening_weight)
                confusion = _compute_confusion_counts(codes, y[rows], screening_weight)
                if _compute_mcc(*confusion) < MIN_SCREENING_MCC:
                    continue
            codes = _discretise_column(column, values, y, sample.weight)
            confusion = _compute_confusion_counts(codes, y, sample.weight, fold)
            if _compute_mcc(*confusion) >= MIN_LEAK_MCC:
                _, false_negatives, false_positives, true_positives = map(float, confusion)
                leaks[column_index] = Leak(
                    column.name,
                    str(sample.class_counts.classes[class_index]),
                    precision=true_positives / (true_positives + false_positives),
                    recall=true_positives / (true_positives + false_negatives),
                )
    return list(leaks.values())


def _sample_stratified(y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices of both classes of `y`, and weights that preserve each class's total."""
    strata = [np.flatnonzero(y), np.flatnonzero(~y)]
    sampled_rows = [
        stratum[sample_spaced_indices(len(stratum), SCREENING_ROWS_PER_CLASS)] for stratum in strata
    ]
    weights = [
        weight[rows] * (weight[stratum].sum() / weight[rows].sum())
        for stratum, rows in zip(strata, sampled_rows, strict=True)
    ]
    return np.concatenate(sampled_rows), np.concatenate(weights)


def _discretise_column(
    column: Column, values: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return an integer code for each of `values`.

    A category keeps its codes, and a number with few values gets their ranks. Any other number is
    1 inside the interval that best separates `y`, 0 outside it, and 2 if missing. The interval is
    fitted on all labels, but its two endpoints cannot overfit enough to matter.
    """
    if column.n_levels:
        return values.astype(np.int64)
    unique_values, ranks = np.unique(values, return_inverse=True)
    if len(unique_values) <= MAX_DISCRETE_VALUES:
        return ranks
    gains = np.bincount(ranks, np.where(y, weight, -weight))[unique_values == unique_values]
    # Either the class or the other rows may be the ones inside the interval.
    positive_gain, *positive_bounds = _find_max_subarray(gains)
    negative_gain, *negative_bounds = _find_max_subarray(-gains)
    is_class_inside = positive_gain >= negative_gain + gains.sum()
    start, stop = positive_bounds if is_class_inside else negative_bounds
    return np.where(values == values, (start <= ranks) & (ranks < stop), 2)


def _find_max_subarray(values: np.ndarray) -> tuple[float, int, int]:
    """Return the greatest sum of any slice of `values`, and that slice's start and stop."""
    prefix_sums = np.concatenate([[0.0], values.cumsum()])
    stop = int((prefix_sums - np.minimum.accumulate(prefix_sums)).argmax())
    start = int(prefix_sums[: stop + 1].argmin())
    return prefix_sums[stop] - prefix_sums[start], start, stop


def _compute_confusion_counts(
    codes: np.ndarray, y: np.ndarray, weight: np.ndarray, fold: np.ndarray | None = None
) -> np.ndarray:
    """Return the weighted (TN, FN, FP, TP) of predicting each code's majority class.

    With `fold`, the majority is out of fold, so that rare levels cannot memorise their labels.
    """
    signed_weight, code_count = np.where(y, weight, -weight), codes.max() + 1
    vote_margin = np.bincount(codes, signed_weight)[codes]
    if fold is not None:
        fold_codes = fold * code_count + codes
        vote_margin -= np.bincount(fold_codes, signed_weight)[fold_codes]
    # A tie, as for a code that the other folds lack, goes to the overall majority class.
    is_flagged = np.where(abs(vote_margin) > 1e-9, vote_margin, signed_weight.sum()) > 0
    return np.bincount(2 * is_flagged + y, weight, 4)


def _compute_mcc(
    true_negatives: float, false_negatives: float, false_positives: float, true_positives: float
) -> float:
    """Return the Matthews correlation coefficient, or 0 if it is undefined."""
    marginal_product = (
        (true_positives + false_positives)
        * (true_positives + false_negatives)
        * (true_negatives + false_positives)
        * (true_negatives + false_negatives)
    )
    determinant = true_positives * true_negatives - false_positives * false_negatives
    return determinant / marginal_product**0.5 if marginal_product else 0.0
