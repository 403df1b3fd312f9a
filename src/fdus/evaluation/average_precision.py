"""Average precision on small test folds, without the upward bias of the standard estimate.

The standard estimate is the mean precision at each positive row, and that precision counts the row
itself: a positive row at rank 1 has precision 1, even in a random ranking. With 6 positive rows per
fold, a model whose average precision is 0.16 on new rows therefore scores 0.23.

The correction replaces the row's own label with its expected value, which is estimated from the
other folds at the same depth. Depth is the flagged weight divided by the fold's positive weight, so
the folds' scores need no common scale. The correction vanishes as a fold grows, and is 0 if the
folds are ranked perfectly.

Subsampled negatives add a second bias: precision is convex in the false positives, whose variance
grows with their weight. Adding that weight, times the other folds' false discovery rate, to the
denominator cancels the second-order term.

`benchmarks/average_precision.py` measures the remaining bias.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fdus.evaluation.predictions import Predictions
from fdus.metrics import Curve, safe_divide


def estimate_average_precisions(folds: Sequence[Predictions]) -> NDArray:
    """Return the bias-corrected average precision of each of one repeat's `folds`.

    It is NaN for a fold with fewer than two classes. A class that only one fold tests keeps its
    standard estimate.
    """
    fold_indices_by_class: dict[int, list[int]] = {}
    for fold_index, fold in enumerate(folds):
        if np.count_nonzero(np.bincount(fold.true, fold.weight)) > 1:
            for class_index in fold.get_scored_classes():
                fold_indices_by_class.setdefault(class_index, []).append(fold_index)
    totals, class_counts = np.zeros((2, len(folds)))
    for class_index, fold_indices in fold_indices_by_class.items():
        curves = [folds[i].get_curve(class_index) for i in fold_indices]
        min_weight = min(folds[i].weight[folds[i].weight > 0].min() for i in fold_indices)
        surplus = np.mean([_compute_weight_surplus(folds[i], class_index) for i in fold_indices])
        totals[fold_indices] += _correct_average_precisions(curves, min_weight, max(surplus, 0))
        class_counts[fold_indices] += 1
    return safe_divide(totals, class_counts)


def _compute_weight_surplus(fold: Predictions, class_index: int) -> float:
    """Return the mean weight of the highest-ranked negative rows, minus that of the positives."""
    is_positive, is_counted = fold.true == class_index, fold.weight > 0
    positive_weights, is_negative = fold.weight[is_positive & is_counted], is_counted & ~is_positive
    if not len(positive_weights) or not np.ptp(fold.weight):
        return 0.0
    top_indices = np.argsort(-fold.proba[is_negative, class_index])[: len(positive_weights)]
    return float(fold.weight[is_negative][top_indices].mean() - positive_weights.mean())


def _correct_average_precisions(
    curves: list[Curve], min_weight: float, weight_surplus: float
) -> NDArray:
    """Return the estimate for each fold's curve of one class. No row weighs below `min_weight`."""
    if len(curves) == 1:
        return np.array([curves[0].average_precision])
    positive_totals = np.array([curve.caught[-1] for curve in curves])
    steps = [_extract_recall_steps(curve) for curve in curves]
    fold_indices = np.repeat(np.arange(len(curves)), [step.shape[1] for step in steps])
    true_positives, flagged, tied_positives, tied_negatives = np.hstack(steps)
    fold_positives = positive_totals[fold_indices]

    other_true_positives, other_flagged = np.zeros((2, len(flagged)))
    for fold_index, curve in enumerate(curves):
        curve_flagged = np.append(0, curve.caught + curve.false_alarms)
        flagged_at_depth = np.minimum(
            flagged / fold_positives * positive_totals[fold_index], curve_flagged[-1]
        ) * (fold_indices != fold_index)
        other_flagged += flagged_at_depth
        other_true_positives += np.interp(
            flagged_at_depth, curve_flagged, np.append(0, curve.caught)
        )
    other_precision = safe_divide(other_true_positives, other_flagged, 1)
    other_recall = safe_divide(other_true_positives, positive_totals.sum() - fold_positives, 1)

    # Tied rows that are all positive count as copies of one row. A tie of both classes holds many
    # observations, whether as rows or as frequency weights, of which only one is replaced.
    own_weight = np.where(tied_negatives > 0, min_weight, tied_positives)
    # The replacement is positive at the other folds' precision. Otherwise a stratified fold has one
    # more positive row elsewhere, which is ranked within this depth at the other folds' recall.
    excess = own_weight * np.clip((1 - other_precision) * (1 - other_recall), 0, 1)
    padding = weight_surplus * (1 - other_precision) * (tied_negatives == 0)
    precision = (true_positives - excess) / (flagged + padding)
    return np.bincount(fold_indices, precision * tied_positives) / np.bincount(
        fold_indices, tied_positives
    )


def _extract_recall_steps(curve: Curve) -> NDArray:
    """Return the thresholds of `curve` at which recall rises, with shape (4, n_steps).

    The rows are the true positive and the flagged weight at or above the threshold, and the
    positive and the negative weight exactly at it.
    """
    tied_weights = np.diff([curve.caught, curve.false_alarms], prepend=0)
    columns = np.vstack([curve.caught, curve.caught + curve.false_alarms, tied_weights])
    return columns[:, tied_weights[0] > 0]
