"""Scores for imbalanced classes, computed from one sort of the rows and one confusion matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fdus.data.positive import choose_positive
from fdus.utils.ranking import accumulate_by_score

__all__ = ["TITLES", "Curve", "confusion", "curve", "g_mean", "g_mean_pr", "score"]

TITLES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "f1": "F1",
    "g_mean": "G-mean",
    "g_mean_pr": "G-mean (P·R)",
    "recall": "Recall",
    "precision": "Precision",
    "brier": "Brier",
}


@dataclass(frozen=True)
class Curve:
    """The true and false positives at each threshold: the data of the ROC and PR curves.

    Attributes
    ----------
    thresholds : ndarray
        The distinct scores, highest first.
    caught, false_alarms : ndarray
        True and false positives: the total weight of the positive and of the negative rows that
        score at or above each threshold.
    """

    thresholds: NDArray
    caught: NDArray
    false_alarms: NDArray

    @property
    def recall(self) -> NDArray:
        """At each threshold, the fraction of the positive rows that are flagged."""
        return self.caught / self.caught[-1]

    @property
    def precision(self) -> NDArray:
        """At each threshold, the fraction of the flagged rows that are positive."""
        return self.caught / (self.caught + self.false_alarms)

    @property
    def false_positive_rate(self) -> NDArray:
        """At each threshold, the fraction of the negative rows that are flagged."""
        return self.false_alarms / self.false_alarms[-1]

    @property
    def roc_auc(self) -> float:
        """Area under the ROC curve; NaN unless both classes occur."""
        return float(compute_roc_auc(self.caught, self.false_alarms))

    @property
    def average_precision(self) -> float:
        """Mean precision over the positive rows; NaN unless both classes occur."""
        return float(compute_average_precision(self.caught, self.false_alarms))


def compute_roc_auc(true_positives: NDArray, false_positives: NDArray) -> NDArray:
    """Return the ROC AUC of each curve. The arguments are cumulative along their last axis."""
    trapezoid_heights = true_positives - np.diff(true_positives, prepend=0) / 2
    area = np.sum(trapezoid_heights * np.diff(false_positives, prepend=0), axis=-1)
    return safe_divide(area, true_positives[..., -1] * false_positives[..., -1])


def compute_average_precision(true_positives: NDArray, false_positives: NDArray) -> NDArray:
    """Return the average precision of each curve. The arguments are as for `compute_roc_auc`."""
    precision = safe_divide(true_positives, true_positives + false_positives, 0)
    total = np.sum(precision * np.diff(true_positives, prepend=0), axis=-1)
    return safe_divide(total, true_positives[..., -1] * (false_positives[..., -1] > 0))


def safe_divide(numerator: ArrayLike, denominator: ArrayLike, default: float = np.nan) -> NDArray:
    """Return `numerator / denominator`, with `default` where `denominator` is not positive."""
    out = np.full(np.broadcast(numerator, denominator).shape, float(default))
    return np.divide(numerator, denominator, out=out, where=np.greater(denominator, 0))


def curve(
    is_positive: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike | None = None
) -> Curve:
    """Return the `Curve` that gives the ROC and precision–recall curves and their areas.

    Parameters
    ----------
    is_positive : array-like of bool, shape (n_rows,)
    scores : array-like of shape (n_rows,)
        Higher means more likely positive.
    sample_weight : array-like of shape (n_rows,), optional
    """
    is_positive, scores = np.asarray(is_positive, dtype=bool), np.asarray(scores, dtype=float)
    weight = _validate_weights(sample_weight, is_positive, scores)
    if np.isnan(scores).any():
        raise ValueError("scores contains NaN, so the rows cannot be ranked.")
    if (weight == 1).all():  # `np.sort` is several times faster than `np.argsort`.
        sorted_scores, positive_scores = np.sort(scores)[::-1], np.sort(scores[is_positive])
        last_indices = np.flatnonzero(np.append(sorted_scores[1:] != sorted_scores[:-1], True))
        thresholds = sorted_scores[last_indices]
        ranks = len(thresholds) - 1 - np.searchsorted(thresholds[::-1], positive_scores)
        true_positives = np.cumsum(np.bincount(ranks, minlength=len(thresholds)), dtype=float)
        return Curve(thresholds, true_positives, last_indices + 1 - true_positives)
    class_weights = (weight * is_positive, weight * ~is_positive)
    thresholds, cumulative_weights = accumulate_by_score(scores, class_weights, weight > 0)
    return Curve(thresholds, *cumulative_weights)


def confusion(
    true: NDArray, predicted: NDArray, n_classes: int, sample_weight: ArrayLike | None = None
) -> NDArray:
    """Return the weighted confusion matrix, with shape (`n_classes`, `n_classes`).

    `true` and `predicted` hold class indices, which select the row and the column respectively.
    """
    weight = _validate_weights(sample_weight, true, predicted)
    flat_indices = true.astype(np.intp) * n_classes + predicted
    return np.bincount(flat_indices, weight, n_classes**2).reshape(n_classes, n_classes)


def score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    proba: ArrayLike | None = None,
    *,
    classes: ArrayLike | None = None,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> dict[str, float]:
    """Return every score in `TITLES`, by key.

    Binary labels are scored for the positive class. Multiclass labels are scored one-vs-rest, and
    macro-averaged over the classes that occur in `y_true`. An undefined score is NaN.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True and predicted labels.
    proba : array-like of shape (n_rows, n_classes) or (n_rows,), optional
        Probabilities in the order of `classes`, or those of the positive class alone. ROC AUC,
        average precision and Brier need them.
    classes : array-like, optional
        Every label. By default the sorted labels of `y_true` and `y_pred`.
    pos_label : label, optional
        The positive class of binary labels. By default the one that a classifier would choose.
    sample_weight : array-like of shape (n_rows,), optional
    """
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    classes = np.union1d(y_true, y_pred) if classes is None else np.asarray(classes)
    true, predicted = find_class_indices(y_true, classes), find_class_indices(y_pred, classes)
    positive_index = None
    if len(classes) == 2:
        weight_totals = np.bincount(true, _validate_weights(sample_weight, true, predicted), 2)
        positive_index = choose_positive(classes, weight_totals)
        if pos_label is not None:
            positive_index = int(find_class_indices(np.asarray([pos_label]), classes)[0])
    if proba is not None:
        proba = _expand_binary_proba(
            np.asarray(proba, dtype=float), classes, positive_index, pos_label is not None
        )
        if proba.shape != (len(true), len(classes)):
            raise ValueError(
                f"proba has shape {proba.shape}, but needs one row per label and one column per "
                f"class: {(len(true), len(classes))}. If a class has no row here, pass "
                "classes=model.classes_."
            )
    return score_class_indices(true, predicted, proba, len(classes), positive_index, sample_weight)


def _expand_binary_proba(
    proba: NDArray, classes: NDArray, positive_index: int | None, has_pos_label: bool
) -> NDArray:
    """Return `proba` with two columns if it holds only the positive class's, else unchanged."""
    if positive_index is None or proba.shape[1:] not in [(), (1,)]:
        return proba
    # By scikit-learn's convention, a single column belongs to the second class.
    if positive_index == 0 and not has_pos_label:
        first, second = classes.tolist()
        raise ValueError(
            f"proba has one column, which could belong to {first!r}, the positive class, or to "
            f"{second!r}. Name its class with pos_label, or pass both columns."
        )
    columns = [1 - proba, proba]
    return np.column_stack(columns if positive_index else columns[::-1])


def g_mean(y_true: ArrayLike, y_pred: ArrayLike, **options: Any) -> float:
    """Return √(sensitivity · specificity), the standard G-mean.

    `y_true`, `y_pred` and the `options` are as for `score`.
    """
    return score(y_true, y_pred, **options)["g_mean"]


def g_mean_pr(y_true: ArrayLike, y_pred: ArrayLike, **options: Any) -> float:
    """Return √(precision · recall), the FDUS paper's G-mean.

    `y_true`, `y_pred` and the `options` are as for `score`.
    """
    return score(y_true, y_pred, **options)["g_mean_pr"]


def score_class_indices(
    true: NDArray,
    predicted: NDArray,
    proba: NDArray | None,
    n_classes: int,
    positive_index: int | None,
    sample_weight: ArrayLike | None = None,
    get_curve: Callable[[int], Curve] | None = None,
) -> dict[str, float]:
    """Return the result of `score`, given class indices instead of labels.

    `positive_index` is None for multiclass labels. `get_curve` may supply a class's cached curve.
    """
    matrix = confusion(true, predicted, n_classes, sample_weight)
    weight_totals = matrix.sum(axis=1)
    class_indices = (
        np.flatnonzero(weight_totals) if positive_index is None else np.array([positive_index])
    )
    scores = dict.fromkeys(TITLES, np.nan)
    if proba is not None:
        errors = compute_squared_errors(true, proba, positive_index)
        scores["brier"] = float(
            np.average(errors, weights=_validate_weights(sample_weight, true, errors))
        )
    if np.count_nonzero(weight_totals) < 2:
        return scores
    true_positives = matrix.diagonal()[class_indices]
    predicted_positives = matrix.sum(axis=0)[class_indices]
    class_scores = compute_decision_scores(
        true_positives, predicted_positives, weight_totals[class_indices], matrix.sum()
    )
    if proba is not None:
        curves = [
            get_curve(k) if get_curve else curve(true == k, proba[:, k], sample_weight)
            for k in class_indices.tolist()
        ]
        class_scores["roc_auc"] = np.array([class_curve.roc_auc for class_curve in curves])
        class_scores["average_precision"] = np.array(
            [class_curve.average_precision for class_curve in curves]
        )
    return scores | {metric: float(values.mean()) for metric, values in class_scores.items()}


def compute_decision_scores(
    true_positives: NDArray,
    predicted_positives: NDArray,
    positives: NDArray,
    total_weight: NDArray | float,
) -> dict[str, NDArray]:
    """Return the scores that depend on a threshold. The arguments are sums of row weights."""
    recall = safe_divide(true_positives, positives)
    precision = safe_divide(true_positives, predicted_positives, 0)
    false_positives = predicted_positives - true_positives
    specificity = np.maximum(1 - safe_divide(false_positives, total_weight - positives), 0)
    return {
        "f1": safe_divide(2 * true_positives, positives + predicted_positives),
        "g_mean": np.sqrt(recall * specificity),
        "g_mean_pr": np.sqrt(recall * precision),
        "recall": recall,
        "precision": precision,
    }


def compute_squared_errors(true: NDArray, proba: NDArray, positive_index: int | None) -> NDArray:
    """Return each row's squared error, whose weighted mean is the Brier score."""
    if positive_index is not None:
        return (proba[:, positive_index] - (true == positive_index)) ** 2
    return ((proba - (true[:, None] == np.arange(proba.shape[1]))) ** 2).sum(axis=1)


def find_class_indices(labels: NDArray, classes: NDArray) -> NDArray:
    """Return the index of each label in `classes`. Raise ValueError for an unknown label."""
    indices = np.full(len(labels), -1, dtype=np.intp)
    for index, label in enumerate(classes):
        indices[labels == label] = index
    if (indices < 0).any():
        unknown_label = labels[indices < 0].tolist()[0]
        raise ValueError(
            f"The label {unknown_label!r} is not among the classes {classes.tolist()}."
        )
    return indices


def _validate_weights(sample_weight: ArrayLike | None, first: NDArray, second: NDArray) -> NDArray:
    """Return the weights, by default ones, after checking their shape against both arrays."""
    weight = np.ones(len(first)) if sample_weight is None else np.asarray(sample_weight, float)
    if not first.shape == second.shape == weight.shape:
        raise ValueError(
            "Labels, predictions and sample_weight need one value per row, but their shapes are "
            f"{first.shape}, {second.shape} and {weight.shape}."
        )
    if not (np.all(weight >= 0) and 0 < weight.sum() < np.inf):
        raise ValueError(
            "sample_weight must hold finite weights of 0 or more, with a positive sum."
        )
    return weight
