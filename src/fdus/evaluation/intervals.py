"""95% confidence intervals for the scores of predictions, and for paired differences of scores.

The method is a delete-a-group jackknife. Rows are assigned to jackknife groups at random, keeping
each of the user's `groups` intact, and each replicate recomputes every score without one jackknife
group. The scores are functions of a few sums per group, so no replicate revisits the rows.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from fdus import metrics
from fdus.evaluation.predictions import Predictions
from fdus.metrics import safe_divide

ESTIMATE_TITLES = metrics.TITLES | {
    "precision_at_budget": "Precision at the budget",
    "value_caught": "Share of value caught",
    "false_positive_rate": "False-positive rate",
    "flagged": "Share flagged",
    "base_rate": "Share positive",
    "mean_probability": "Mean probability",
}
_JACKKNIFE_GROUP_COUNT = 400  # A standard error is then accurate to within 4%.
_CURVE_THRESHOLD_COUNT = 128  # More thresholds do not change the standard error of a curve's area.
# A sample that lacks the few low-ranking positives has a high AUC and a small variance. So the
# lower bound is shifted twice as far as Wilson's, whose coverage at an AUC of 0.98 was only 92%.
_AUC_SKEW = 2
_Z_95 = float(ndtri(0.975))


class Estimate(NamedTuple):
    """A value with its 95% confidence interval. An undefined field is NaN."""

    value: float
    low: float
    high: float


UNDEFINED_ESTIMATE = Estimate(np.nan, np.nan, np.nan)

# A probability bin: its lower edge, total weight, mean probability and observed class fraction.
CalibrationBin = TypedDict(
    "CalibrationBin", {"from": float, "rows": float, "predicted": float, "observed": Estimate}
)


class Jackknife:
    """The scores of `predictions`, with confidence intervals.

    Unlabelled rows are dropped, unless no labelled row has weight. `has_labels` is then False, and
    only the scores that need no labels are estimated. `point_estimates` replaces the value of some
    scores, around which their intervals then lie.
    """

    def __init__(
        self, predictions: Predictions, point_estimates: Mapping[str, float] | None = None
    ) -> None:
        self._point_estimates = dict(point_estimates or {})
        self._all_predictions, labelled = predictions, predictions.select_labelled()
        self.has_labels = bool(labelled.weight.any())
        self.predictions = predictions = labelled if self.has_labels else predictions
        if predictions.group is None:
            rng = np.random.default_rng(0)
            self._group_indices = rng.integers(_JACKKNIFE_GROUP_COUNT, size=len(predictions.true))
        else:
            high_bits = (predictions.group >> np.uint64(32)).astype(np.intp)
            self._group_indices = high_bits % _JACKKNIFE_GROUP_COUNT
        self._is_group_used = np.bincount(self._group_indices, minlength=_JACKKNIFE_GROUP_COUNT) > 0

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every score that applies and that the labels can measure, by `ESTIMATE_TITLES` key."""
        measurable_metrics = self.predictions.measurable_metrics
        if measurable_metrics is None or not self.has_labels:
            return self._labelled_row_estimates
        return {
            metric: estimate
            for metric, estimate in self._labelled_row_estimates.items()
            if metric in measurable_metrics
        } | self.without_labels.estimates

    @cached_property
    def without_labels(self) -> Jackknife:
        """The jackknife of all rows, labelled or not, for the scores that need no labels."""
        return Jackknife(self._all_predictions.drop_labels()) if self.has_labels else self

    @cached_property
    def _labelled_row_estimates(self) -> dict[str, Estimate]:
        if not self.predictions.weight.any():
            return {}
        # The replicates only approximate the curve areas, so exact scores take precedence.
        exact_scores = self.predictions.compute_scores() if self.has_labels else {}
        replicate_scores = {metric: values[0] for metric, values in self._replicates.items()}
        scores = replicate_scores | exact_scores
        if self.has_labels and self.predictions.positive_index is not None:
            # `compute_scores` needs two classes. Recall needs only positives, precision only flags.
            scores["recall"] = replicate_scores["recall"]
            for metric in self.predictions.measurable_metrics or ():
                if np.isnan(scores.get(metric, 0)):
                    scores[metric] = replicate_scores[metric]
        scores |= self._point_estimates
        estimates = {}
        for metric in filter(scores.__contains__, ESTIMATE_TITLES):
            # The multiclass Brier score ranges from 0 to 2.
            scale = 2 if metric == "brier" and self.predictions.positive_index is None else 1
            replicates = self._replicates.get(metric, np.full(2, np.nan))[1:] / scale
            skew = _AUC_SKEW if metric == "roc_auc" else 1
            estimate = _compute_wilson_interval(
                scores[metric] / scale,
                replicates,
                self._count_observations(metric, scores[metric]),
                skew,
            )
            estimates[metric] = Estimate(*(float(scale * value) for value in estimate))
        return estimates

    def estimate_differences(self, other: Jackknife) -> dict[str, Estimate]:
        """Return each score minus that of `other`, which must hold the same rows in order."""
        differences = {}
        is_selective = self.has_labels and self.predictions.measurable_metrics is not None
        for metric in filter(other.estimates.__contains__, self.estimates):
            difference = self.estimates[metric].value - other.estimates[metric].value
            margin = np.nan
            if metric in self._replicates and metric in other._replicates:
                margin = _compute_margin_of_error(
                    (self._replicates[metric] - other._replicates[metric])[1:]
                )
            differences[metric] = Estimate(difference, difference - margin, difference + margin)
        if is_selective:
            differences |= self.without_labels.estimate_differences(other.without_labels)
        return differences

    def compute_calibration_bins(self, class_index: int) -> list[CalibrationBin]:
        """Return the non-empty bins of one class's probability, in ascending order."""
        predictions, weight = self.predictions, self.predictions.weight
        proba, is_positive = predictions.proba[:, class_index], predictions.true == class_index
        edges = _compute_calibration_edges(
            predictions.get_curve(class_index), int(is_positive.sum())
        )
        bin_indices, n_bins = np.searchsorted(edges, proba, "right") - 1, len(edges)
        totals = self._sum_replicates(weight, bin_indices, n_bins)
        positives = self._sum_replicates(weight * is_positive, bin_indices, n_bins)
        expected_positives = np.bincount(bin_indices, weight * proba, n_bins)
        observed = safe_divide(positives, totals)
        counts = np.bincount(bin_indices, minlength=n_bins)
        return [
            {
                "from": float(edges[i]),
                "rows": float(totals[0, i]),
                "predicted": float(expected_positives[i] / totals[0, i]),
                "observed": _compute_wilson_interval(observed[0, i], observed[1:, i], counts[i]),
            }
            for i in np.flatnonzero(totals[0])
        ]

    def _sum_replicates(
        self, weight: NDArray, bin_indices: NDArray | int = 0, n_bins: int = 1
    ) -> NDArray:
        """Return the sum of `weight` in each bin, with shape (1 + n_replicates, n_bins).

        Row 0 sums all rows. Each later row omits one non-empty jackknife group.
        """
        group_sums = np.bincount(
            self._group_indices * n_bins + bin_indices, weight, _JACKKNIFE_GROUP_COUNT * n_bins
        )
        group_sums = group_sums.reshape(_JACKKNIFE_GROUP_COUNT, n_bins)[self._is_group_used]
        total = group_sums.sum(axis=0)
        return np.vstack([total, total - group_sums])

    @cached_property
    def _replicates(self) -> dict[str, NDArray]:
        """Each score on all rows and then on each replicate, with shape (1 + n_replicates,)."""
        predictions, n_classes = self.predictions, len(self.predictions.classes)
        true, predicted, weight = predictions.true, predictions.predicted, predictions.weight
        positive_index = predictions.positive_index
        predicted_totals = self._sum_replicates(weight, predicted, n_classes)
        total = predicted_totals.sum(axis=1)
        replicates = {}
        if positive_index is not None:
            replicates["flagged"] = safe_divide(predicted_totals[:, positive_index], total)
            if predictions.has_probabilities:
                proba = predictions.proba[:, positive_index]
                expected_positives = self._sum_replicates(weight * proba)[:, 0]
                replicates["mean_probability"] = safe_divide(expected_positives, total)
        if not self.has_labels:
            return replicates
        class_indices = predictions.get_scored_classes()
        positives = self._sum_replicates(weight, true, n_classes)[:, class_indices]
        correct_weight = weight * (true == predicted)
        true_positives = self._sum_replicates(correct_weight, true, n_classes)[:, class_indices]
        class_scores = metrics.compute_decision_scores(
            true_positives, predicted_totals[:, class_indices], positives, total[:, None]
        )
        areas = np.stack([self._compute_curve_areas(index) for index in class_indices], axis=-1)
        class_scores |= {"roc_auc": areas[0], "average_precision": areas[1]}
        replicates |= {
            metric: _average_defined_scores(scores) for metric, scores in class_scores.items()
        }
        errors = metrics.compute_squared_errors(true, predictions.proba, positive_index)
        replicates["brier"] = safe_divide(self._sum_replicates(weight * errors)[:, 0], total)
        if positive_index is not None:
            false_positives = predicted_totals[:, positive_index] - true_positives[:, 0]
            negatives = total - positives[:, 0]
            replicates["false_positive_rate"] = safe_divide(false_positives, negatives)
            replicates["base_rate"] = safe_divide(positives[:, 0], total)
        if predictions.has_budget:
            replicates["precision_at_budget"] = replicates["precision"]
        if predictions.amount is not None:
            is_flagged = predicted == positive_index
            costs = self._sum_replicates(predictions.compute_miss_costs(), is_flagged, 2)
            replicates["value_caught"] = safe_divide(costs[:, 1], costs.sum(axis=1))
        return replicates

    def _compute_curve_areas(self, class_index: int) -> NDArray:
        """Return one class's ROC AUC and average precision, with shape (2, 1 + n_replicates).

        The scores are binned at quantiles of the positive rows' scores.
        """
        predictions = self.predictions
        scores, is_positive = predictions.proba[:, class_index], predictions.true == class_index
        if not is_positive.any():
            return np.full((2, 1 + self._is_group_used.sum()), np.nan)
        quantiles = np.linspace(0, 1, _CURVE_THRESHOLD_COUNT)
        thresholds = np.unique(np.quantile(scores[is_positive], quantiles, method="lower"))
        # Scores equal to a threshold get their own bin, below the scores that exceed it.
        ranks = np.searchsorted(thresholds, scores)
        bin_indices = 2 * ranks + (np.append(thresholds, np.nan)[ranks] == scores)
        sums = self._sum_replicates(
            predictions.weight, 2 * bin_indices + is_positive, 4 * len(thresholds) + 2
        )
        false_positives, true_positives = (
            np.cumsum(sums[:, label::2][:, ::-1], axis=1) for label in (0, 1)
        )
        return np.array(
            [
                metrics.compute_roc_auc(true_positives, false_positives),
                metrics.compute_average_precision(true_positives, false_positives),
            ]
        )

    def _count_observations(self, metric: str, score: float) -> int:
        """Return the number of rows, or of the user's groups, that `metric` is measured on.

        The count is needed only for a `score` of exactly 0 or 1, whose replicates do not vary. For
        any other score, return 0.
        """
        predictions = self.predictions
        if score * (1 - score) > 1e-12 or metric == "brier":
            return 0
        if predictions.positive_index is None:
            is_counted = predictions.true != np.bincount(predictions.true).argmax()
        elif metric in ("precision", "precision_at_budget"):
            is_counted = predictions.predicted == predictions.positive_index
        elif metric in ("false_positive_rate", "flagged", "base_rate", "mean_probability"):
            is_counted = predictions.weight > 0
        else:
            is_counted = predictions.true == predictions.positive_index
        if predictions.group is None:
            return int(np.count_nonzero(is_counted))
        return len(np.unique(predictions.group[is_counted]))


def _compute_calibration_edges(curve: metrics.Curve, n_positives: int) -> NDArray:
    """Return the lower edges of up to 8 bins with equal expected numbers of positives.

    Bins with equal numbers of rows would nearly all lie close to 0.
    """
    weight = np.diff(curve.caught + curve.false_alarms, prepend=0)
    expected_positives = np.cumsum((curve.thresholds * weight)[::-1])
    n_bins = np.clip(n_positives // 8, 3, 8)
    targets = expected_positives[-1] * np.arange(1, n_bins) / n_bins
    return np.union1d(0, curve.thresholds[::-1][np.searchsorted(expected_positives, targets)])


def _average_defined_scores(class_scores: NDArray) -> NDArray:
    """Return the mean of each row of `class_scores`, ignoring NaN."""
    is_defined = ~np.isnan(class_scores)
    return safe_divide(np.where(is_defined, class_scores, 0).sum(axis=1), is_defined.sum(axis=1))


def _compute_margin_of_error(replicates: NDArray) -> float:
    """Return the half-width of the 95% t interval, given a score's jackknife `replicates`."""
    if len(replicates) < 2 or np.isnan(replicates).any():
        return np.nan
    squares = (replicates - replicates.mean()) ** 2
    if squares.max() < 1e-28:
        return 0.0
    # Satterthwaite's approximation: a variance that a few groups dominate is itself uncertain.
    degrees_of_freedom = min(len(replicates) - 1, 3 * squares.sum() ** 2 / np.sum(squares**2))
    standard_error = np.sqrt(squares.mean() * (len(replicates) - 1))
    return float(stdtrit(degrees_of_freedom, 0.975) * standard_error)


def _compute_wilson_interval(
    value: float, replicates: NDArray, observation_count: int, skew: float = 1
) -> Estimate:
    """Return Wilson's interval for `value`, at the effective sample size n of the `replicates`.

    If `value` is 0 or 1, n is `observation_count`. `skew` multiplies the downward shift of the
    lower bound that a `value` above 0.5 gets.
    """
    margin, variance = _compute_margin_of_error(replicates), value * (1 - value)
    if np.isnan(value):
        return UNDEFINED_ESTIMATE
    if variance <= 1e-12:
        margin, skew = _Z_95, 1
    z2_over_n = float(safe_divide(margin**2, variance if variance > 1e-12 else observation_count))
    shift = z2_over_n * (0.5 - value) / (1 + z2_over_n)
    half_width = np.sqrt(z2_over_n * max(variance, 0) + z2_over_n**2 / 4) / (1 + z2_over_n)
    low, high = value + min(shift, skew * shift) - half_width, value + shift + half_width
    return Estimate(float(value), float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))
