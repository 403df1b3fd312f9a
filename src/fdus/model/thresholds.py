"""Thresholds for any decision rule, tuned on validation probabilities."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdus.data.labels import as_numeric_times
from fdus.data.sampling import WeightedSample
from fdus.history.event_counts import EventCounts
from fdus.model.decision import DecisionRule
from fdus.model.event_rate import estimate_event_rate
from fdus.model.precision import compute_precision_bounds, compute_smoothed_precision
from fdus.utils.messages import Message, Parameter
from fdus.utils.ranking import accumulate_by_score
from fdus.utils.storage.records import Record

_MAX_CURVE_POINTS = 2000


@dataclass(frozen=True)
class DecisionThresholds:
    """Validation statistics from which the threshold of any decision rule is computed.

    With two classes, a row is flagged if its probability reaches the threshold. With more, it
    gets the class with the highest ratio of probability to threshold.

    Attributes
    ----------
    rule_thresholds : dict of ndarray of shape (n_heads,)
        The thresholds of each rule that takes no value, such as "f1".
    curve : ndarray of shape (n_thresholds, 4)
        Decreasing thresholds, each with the weight of its true positives, that of its false
        positives, and its expected true positives (the weighted sum of the flagged rows'
        probabilities). It is empty for more than two classes.
    precisions : ndarray of shape (n_thresholds,)
        The highest precision goal that each threshold supports.
    event_rate : float
        Rows per unit of time (per second for dates), or 0 if that is unknown.
    """

    rule_thresholds: dict[str, np.ndarray]
    curve: np.ndarray
    precisions: np.ndarray
    event_rate: float = 0.0

    @cached_property
    def _threshold_cache(self) -> dict[str, np.ndarray]:
        return {}

    def get_thresholds(self, rule: DecisionRule) -> np.ndarray:
        """Return the thresholds of `rule`, of shape (n_heads,). Raise ValueError if it has none."""
        if rule.text not in self._threshold_cache:
            self._threshold_cache[rule.text] = self._compute_thresholds(rule)
        return self._threshold_cache[rule.text]

    def predict_class_indices(
        self, proba: np.ndarray, rule: DecisionRule, positive_index: int
    ) -> np.ndarray:
        """Return each row's class index by `rule`, for `proba` of shape (n_rows, n_classes)."""
        thresholds = self.get_thresholds(rule)
        if len(thresholds) > 1:
            return (proba / np.maximum(thresholds, 1e-12)).argmax(axis=1)
        is_flagged = proba[:, positive_index] >= thresholds[0]
        return np.where(is_flagged, positive_index, 1 - positive_index)

    def compute_validation_metrics(self, rule: DecisionRule) -> dict[str, float]:
        """Return the recall, precision, false positive rate and flagged fraction of `rule`.

        The result is empty for more than two classes, or if the validation rows lack a class.
        """
        if not len(self.curve) or not self.curve[-1, 1:3].all():
            return {}
        curve_thresholds, *cumulative_weights = self.curve[::-1, :3].T
        threshold = self.get_thresholds(rule)[0]
        true_positives, false_positives = (
            float(np.interp(threshold, [*curve_thresholds, 1], [*weights, 0]))
            for weights in cumulative_weights
        )
        positives, negatives = self.curve[-1, 1:3].tolist()
        flagged_weight = true_positives + false_positives
        return {
            "recall": true_positives / positives,
            "precision": true_positives / flagged_weight if true_positives else 0.0,
            "fpr": false_positives / negatives,
            "flag": flagged_weight / (positives + negatives),
        }

    def store(self) -> dict[str, Any]:
        return {
            "rules": self.rule_thresholds,
            "curve": self.curve,
            "pace": self.event_rate,
            "precisions": self.precisions,
        }

    @staticmethod
    def load(record: Record, rule_names: list[str], n_heads: int) -> DecisionThresholds:
        rules_record = record.get_child("rules")
        rule_thresholds = {
            name: rules_record.array(name, "float64", (n_heads,), 0, 1) for name in rule_names
        }
        event_rate = record.get_number("pace") if record.has_value("pace") else 0.0
        record.check_field(event_rate >= 0, "pace", "not be negative")
        curve = record.array("curve", "float64", (None, 4), 0)
        if record.has_value("precisions"):
            precisions = record.array("precisions", "float64", (len(curve),), 0)
        else:  # Formats 1 and 2.
            precisions = compute_smoothed_precision(curve)
        return DecisionThresholds(rule_thresholds, curve, precisions, event_rate)

    def _compute_thresholds(self, rule: DecisionRule) -> np.ndarray:
        name, value, decision = rule.name, rule.value, rule.parameter
        if name in self.rule_thresholds:
            return self.rule_thresholds[name]
        if name == "vote":
            raise ValueError(
                Message(
                    t"{decision} is the majority vote of FDUSClassifier, which this model does "
                    t"not have. Use {Parameter('decision', 'cut=0.5')}."
                )
            )
        if (head_count := len(self.rule_thresholds["f1"])) > 1:
            raise ValueError(
                Message(
                    t"{decision} is for two classes, but the model has {head_count}. Use 'f1' or "
                    t"'balanced_accuracy', or train one class against the rest."
                )
            )
        if rule.needs_rows:
            raise ValueError(
                Message(t"{decision} has no fixed threshold: it needs the rows' times or amounts.")
            )
        if name in ("cut", "cost"):
            return np.array([value if name == "cut" else 1 / (1 + value)])
        if name == "alerts" and not self.event_rate:
            raise ValueError(
                Message(
                    t"{decision} needs the number of rows per period. Train on at least two "
                    t"distinct times, and give any {Parameter('sample_weight')} as the number of "
                    t"rows that each row represents, without normalising it."
                )
            )
        if rule.period is not None:
            name, value = "flag", value / rule.period / self.event_rate
        return np.array([self._find_constrained_threshold(name, value)])

    def _find_constrained_threshold(self, metric: str, bound: float) -> float:
        """Return the threshold at which `metric` meets `bound` on the validation rows.

        For "recall" that is the highest such threshold. For "precision", "fpr" and "flag" it is
        the lowest.
        """
        thresholds, true_positives, false_positives, _ = self.curve.T
        if not len(thresholds) or not true_positives[-1] or not false_positives[-1]:
            raise ValueError(
                f"The constraint {metric}={bound:g} cannot be checked: the validation rows lack a "
                "class. Add rows of the minority class, or use a 'cost' or 'cut' rule."
            )
        flagged_weight = true_positives + false_positives
        if metric == "recall":
            is_met = true_positives >= bound * true_positives[-1] * (1 - 1e-12)
            return float(thresholds[np.argmax(is_met)])
        if metric == "precision":
            is_met = self.precisions >= bound
            best = np.floor(self.precisions.max() * 1000) / 1000  # Rounded down to a valid goal.
            best_text = f"the highest precision is {best:g}, allowing for sampling error"
        else:
            cumulative_weight = false_positives if metric == "fpr" else flagged_weight
            scores = cumulative_weight / cumulative_weight[-1]
            is_met = scores <= bound * (1 + 1e-12)
            best_text = f"the lowest value that flags a row is {scores[0]:.3g}"
        if not is_met.any():
            raise ValueError(
                f"The constraint {metric}={bound:g} cannot be met: on held-out training rows "
                f"{best_text}. Use that value, or another rule."
            )
        return float(thresholds[is_met][-1])


def fit_validation_thresholds(
    proba: np.ndarray, sample: WeightedSample, positive_index: int, event_counts: EventCounts | None
) -> DecisionThresholds:
    """Return the thresholds for validation `proba` of shape (n_sampled_rows, n_classes).

    The rows of `sample` that no split validates have NaN.
    """
    is_validation = ~np.isnan(proba).any(axis=1)
    y, weight = sample.block.y[is_validation], sample.weight[is_validation]
    thresholds = fit_thresholds(
        proba[is_validation],
        y,
        weight,
        sample.class_counts.prior,
        positive_index,
        1 if sample.copy_counts is None else sample.copy_counts[is_validation],
    )
    if event_counts is None:
        return thresholds
    start_time = (
        as_numeric_times(sample.block.time)[is_validation].astype(float).min(initial=np.inf)
    )
    return replace(thresholds, event_rate=estimate_event_rate(event_counts, start_time))


def fit_thresholds(
    proba: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    class_prior: np.ndarray,
    positive_index: int,
    copy_counts: np.ndarray | int = 1,
) -> DecisionThresholds:
    """Return the thresholds for `proba` of shape (n_rows, n_classes) and class indices `y`.

    `copy_counts` is as in `WeightedSample`.
    """
    if proba.shape[1] > 2:
        rule_thresholds = {
            "f1": _compute_macro_f1_thresholds(proba, y, weight, class_prior),
            "balanced_accuracy": class_prior,
        }
        return DecisionThresholds(rule_thresholds, np.empty((0, 4)), np.empty(0))
    p, is_positive = proba[:, positive_index], y == positive_index
    curve = _compute_threshold_curve(p, is_positive, weight)
    rule_thresholds = {
        "f1": np.array([_compute_f1_threshold(curve)]),
        "balanced_accuracy": class_prior[[positive_index]],
    }
    precisions = np.minimum(
        compute_smoothed_precision(curve),
        compute_precision_bounds(p, is_positive, weight, copy_counts),
    )
    indices = _sample_curve_indices(curve)
    return DecisionThresholds(rule_thresholds, curve[indices], precisions[indices])


def _compute_threshold_curve(p: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a `DecisionThresholds.curve` for probabilities `p` of the boolean target `y`."""
    if not len(p):
        return np.empty((0, 4))
    scores, sums = accumulate_by_score(p, (weight * y, weight * ~y, weight * p))
    # A threshold lies halfway to the next lower score, and the last one flags every row.
    return np.column_stack([np.append((scores[:-1] + scores[1:]) / 2, 0.0), *sums])


def _sample_curve_indices(curve: np.ndarray) -> np.ndarray:
    """Return indices of `curve` evenly spaced in recall, and in the log of the false positives."""
    if len(curve) <= _MAX_CURVE_POINTS:
        return np.arange(len(curve))
    indices = [
        np.searchsorted(axis, np.linspace(0, axis[-1], _MAX_CURVE_POINTS // 2))
        for axis in (curve[:, 1], np.log1p(curve[:, 2]))
    ]
    return np.union1d(np.concatenate(indices), [len(curve) - 1])


def _compute_f1_threshold(curve: np.ndarray) -> float:
    """Return half the highest expected F1, which is optimal for calibrated probabilities.

    See Lipton et al. (2014). It has far less variance than the threshold that maximises the
    observed F1 of a few validation positives.
    """
    if not len(curve):
        return 0.5
    _, true_positives, false_positives, expected_true_positives = curve.T
    flagged_weight = true_positives + false_positives
    return float((expected_true_positives / (flagged_weight + expected_true_positives[-1])).max())


def _compute_macro_f1_thresholds(
    proba: np.ndarray, y: np.ndarray, weight: np.ndarray, class_prior: np.ndarray
) -> np.ndarray:
    """Return thresholds of shape (n_classes,) for a high expected macro F1 under `proba`.

    Assigning a row to class k changes that class's F1 in proportion to (p - F1 / 2) over its true
    plus predicted size, so small classes need lower thresholds. The candidates are the
    one-vs-rest F1 thresholds to the powers 0, 0.5 and 1.
    """
    n_classes = len(class_prior)
    expected_class_weights = weight @ proba + 1e-12
    weighted_proba = (proba.T * weight).T
    best_thresholds, best_score = np.ones(n_classes), -1.0
    binary_thresholds = np.array(
        [
            _compute_f1_threshold(_compute_threshold_curve(proba[:, k], y == k, weight))
            for k in range(n_classes)
        ]
    )
    for thresholds in (binary_thresholds**power for power in (0, 0.5, 1)):
        predicted = (proba / thresholds).argmax(axis=1)
        expected_true_positives = np.bincount(
            predicted, weighted_proba[np.arange(len(y)), predicted], n_classes
        )
        predicted_class_weights = np.bincount(predicted, weight, n_classes)
        half_f1 = expected_true_positives / (expected_class_weights + predicted_class_weights)
        if (score := half_f1.mean()) > best_score:
            best_thresholds, best_score = thresholds, score
    return best_thresholds
