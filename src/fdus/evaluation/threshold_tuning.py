"""Applying a decision rule to another library's classifier, by tuning it on inner folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fdus.columns.options import ColumnOptions
from fdus.data.sampling import ClassCounts
from fdus.data.sources import Source
from fdus.evaluation.predictions import Predictions
from fdus.history.event_counts import EventCounts
from fdus.members.calibration import fit_calibration, logit
from fdus.model.decision import DecisionRule
from fdus.model.head import convert_log_odds_to_proba
from fdus.model.preparation import UniformSampling, prepare_training_set
from fdus.model.thresholds import DecisionThresholds, fit_validation_thresholds
from fdus.model.training import TrainingSet
from fdus.utils.seeds import make_rng

_INNER_FOLD_COUNT = 3  # Each inner fold costs one more fit.
_TARGET_MINORITY_VALIDATION_ROWS = 500  # Beyond this, more inner folds hardly change a threshold.
# The rules whose goal a weak classifier, or one with tied scores, may meet at no threshold.
UNREACHABLE_RULE_NAMES = ("precision", "fpr", "flag")

# Takes a split's index and its training and validation row indices. Returns the scores of the
# validation rows, with shape (n_validation_rows, n_classes), after fitting on the training rows.
type SplitScorer = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


def prepare_tuning_set(
    source: Source, class_counts: ClassCounts, options: ColumnOptions, label_delay: float
) -> TrainingSet:
    """Return all rows of `source`, which must be labelled, with their inner folds."""
    sampling = UniformSampling(class_counts.n_rows, _INNER_FOLD_COUNT, seed=0)
    training_set = prepare_training_set(source, class_counts, options, sampling, make_rng(0))
    has_time = training_set.sample.block.time is not None
    return training_set.with_label_delay(label_delay) if has_time else training_set


@dataclass(frozen=True)
class TunedThresholds:
    """The thresholds of every rule for a classifier's scores, and the calibration that they need.

    `calibrate` maps scores to probabilities, both with shape (n_rows, n_classes).
    """

    calibrate: Callable[[np.ndarray], np.ndarray]
    thresholds: DecisionThresholds
    positive_index: int

    @staticmethod
    def fit(
        training_set: TrainingSet,
        positive_index: int,
        score_split: SplitScorer,
        event_counts: EventCounts | None,
        has_probabilities: bool = True,
    ) -> TunedThresholds:
        """Tune on out-of-fold scores. Unless `has_probabilities`, they are decision values."""
        sample, prior = training_set.sample, training_set.sample.class_counts.prior
        scores = _compute_validation_scores(training_set, score_split)
        is_scored = ~np.isnan(scores[:, 0])
        scored, y, weight = scores[is_scored], training_set.y[is_scored], sample.weight[is_scored]
        # A forest predicts exactly 0 for many rows, whose log odds must not be extreme outliers.
        min_probability = (
            float(np.clip(scored[scored > 0].min() / 2, 1e-12, 1e-2)) if has_probabilities else None
        )
        class_indices = [positive_index] if len(prior) == 2 else list(range(len(prior)))
        compute_log_odds = partial(_compute_log_odds, class_indices, min_probability)
        calibrations = [
            fit_calibration(log_odds[:, None], y == label, weight, max(prior[label], 1e-12))
            for label, log_odds in zip(class_indices, compute_log_odds(scored).T, strict=True)
        ]
        slopes, biases = np.array([(slopes[0], bias) for slopes, bias in calibrations]).T
        calibrate = partial(_calibrate_scores, compute_log_odds, slopes, biases, positive_index)
        scores[is_scored] = calibrate(scored)
        thresholds = fit_validation_thresholds(scores, sample, positive_index, event_counts)
        return TunedThresholds(calibrate, thresholds, positive_index)

    def predict_class_indices(self, scores: np.ndarray, rule: DecisionRule) -> np.ndarray:
        """Return each row's class index. Raise ValueError if no threshold satisfies `rule`."""
        return self.thresholds.predict_class_indices(
            self.calibrate(scores), rule, self.positive_index
        )

    def apply_rule(
        self, predictions: Predictions, rule: DecisionRule, classes: np.ndarray
    ) -> Predictions:
        """Return `predictions` with the decisions of `rule`, for a classifier of these `classes`.

        If no threshold satisfies the rule, as with a precision that the classifier cannot reach,
        no row is flagged.
        """
        class_indices = np.flatnonzero(np.isin(predictions.classes, classes))
        scores = predictions.proba[:, class_indices]
        if rule.needs_rows and rule.amount_column is None:  # A budget only ranks the rows.
            return predictions.apply_rule(rule)
        if rule.needs_rows:
            calibrated = replace(predictions, proba=self.calibrate(scores))
            return replace(calibrated.apply_rule(rule), proba=predictions.proba)
        try:
            predicted = self.predict_class_indices(scores, rule)
        except ValueError:
            if len(classes) > 2 or rule.name not in UNREACHABLE_RULE_NAMES:
                raise
            predicted = np.full(len(scores), 1 - self.positive_index)
        return replace(predictions, predicted=class_indices[predicted], rule=rule)


def _compute_validation_scores(training_set: TrainingSet, score_split: SplitScorer) -> np.ndarray:
    """Return out-of-fold scores with shape (n_rows, n_classes), and NaN for unvalidated rows."""
    splits, y, counts = training_set.splits, training_set.y, training_set.sample.class_counts.counts
    scores = np.full((len(y), len(counts)), np.nan)
    for k in splits.select_splits(splits.n_folds)[0]:
        train, validation = np.flatnonzero(splits.train(k)), np.flatnonzero(splits.held(k))
        if len(validation) and len(np.unique(y[train])) > 1:
            scores[validation] = score_split(k, train, validation)
        scored_minority_count = np.count_nonzero((y != counts.argmax()) & ~np.isnan(scores[:, 0]))
        if scored_minority_count >= _TARGET_MINORITY_VALIDATION_ROWS:
            break
    if np.isnan(scores).all():  # With too few minority rows to validate on, use the training rows.
        return score_split(splits.n_folds, np.arange(len(y)), np.arange(len(y))).copy()
    return scores


def _compute_log_odds(
    class_indices: list[int], min_probability: float | None, scores: np.ndarray
) -> np.ndarray:
    """Return the log odds of `class_indices`. If `min_probability` is None, `scores` hold them."""
    if min_probability is None:
        return scores[:, class_indices]
    return logit(scores[:, class_indices].clip(min_probability, 1 - min_probability))


def _calibrate_scores(
    compute_log_odds: Callable[[np.ndarray], np.ndarray],
    slopes: np.ndarray,
    biases: np.ndarray,
    positive_index: int,
    scores: np.ndarray,
) -> np.ndarray:
    return convert_log_odds_to_proba(compute_log_odds(scores) * slopes + biases, positive_index)
