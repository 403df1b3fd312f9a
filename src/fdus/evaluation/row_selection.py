"""Whether a checked table is a list of alerts, and not all the rows that a model scored.

Such a list lacks the rows that nothing flagged, and with them most false negatives. Its labels may
be complete, so the evidence is how its scores and columns differ from those in training.
"""

from enum import Enum, auto

import numpy as np
from scipy.special import bdtrc

from fdus.data.labels import UNLABELLED
from fdus.evaluation.predictions import Predictions
from fdus.model.fitted import FittedModel
from fdus.model.monitoring.histograms import PROBA_BIN_EDGES, Histograms
from fdus.model.monitoring.reference import MIN_PROBA_SHIFT_RATIO

_SIGNIFICANCE_LEVEL = 1e-3
_MIN_MODEL_ALERT_FRACTION = 0.9  # A list may also hold a few rows that were added by hand.
_MAX_DRIFTED_FLAG_FRACTION = 0.99  # Above it, a list of alerts is assumed even if columns drifted.
_DEFAULT_FLAG_RATE = 0.5  # An upper bound, for a rule whose rate in training is not recorded.
_MAX_LOW_SCORE_RATIO = 0.1  # Of the fraction of low scores in a list of alerts to that in training.
_MIN_ENRICHMENT = 3  # A flagged fraction this many times that in training is reported.
_MAX_THRESHOLD_STRICTNESS = 5  # Another model is assumed to flag at least a fifth as many rows.
_MIN_NOVEL_FRACTION, _MIN_NOVEL_ROWS = 0.05, 10  # Fewer novel values may be outliers.


class RowSelection(Enum):
    NONE = auto()
    POSSIBLE = auto()  # Far more rows are flagged than in training, as drift may also cause.
    HIGH_SCORES = auto()  # No rows of low probability: a risky segment, or a rule's alerts.
    OTHER_ALERTS = auto()  # The alerts of the model that this one is compared with.
    MODEL_ALERTS = auto()


def detect_row_selection(
    model: FittedModel, predictions: Predictions, histograms: Histograms, negative_index: int
) -> RowSelection:
    """Return how the rows of `predictions`, whose columns have `histograms`, were selected."""
    weight, row_count = predictions.weight, np.count_nonzero(predictions.weight)
    flagged_fraction = np.average(predictions.predicted != negative_index, weights=weight)
    metrics = (
        {} if model.rule.needs_rows else model.thresholds.compute_validation_metrics(model.rule)
    )
    flag_rate = metrics.get("flag", _DEFAULT_FLAG_RATE)

    def is_significant(fraction: float, expected: float) -> bool:
        p_value = bdtrc(round(fraction * row_count) - 1, row_count, min(expected, 1))
        return bool(p_value < _SIGNIFICANCE_LEVEL)

    # A table of only positives was selected by label, which leaves recall unbiased.
    is_selected_by_label = not np.isin(predictions.true, [negative_index, UNLABELLED]).any()
    if is_selected_by_label and flagged_fraction < 1:
        return RowSelection.NONE
    training = (
        model.profile and model.profile.find_nearest_reference(histograms).training_histograms
    )
    if (
        training
        and flagged_fraction <= _MAX_DRIFTED_FLAG_FRACTION
        and _has_novel_values(training, histograms, metrics.get("flag") or training.proba_mean)
    ):
        return RowSelection.NONE
    if flagged_fraction >= _MIN_MODEL_ALERT_FRACTION and is_significant(
        flagged_fraction, min(_MIN_ENRICHMENT * flag_rate, (1 + flag_rate) / 2)
    ):
        return RowSelection.MODEL_ALERTS
    if not training:
        return RowSelection.NONE
    # The edge nearest the median probability in training, with at least a fifth of the rows below.
    cdf = np.cumsum(training.proba_bin_counts)[:-1] / training.total_weight
    edge_index = np.argmin(abs(cdf - 0.5) + (cdf < 0.2))
    proba = 1 - predictions.proba[:, negative_index]
    low_fraction = np.average(proba <= PROBA_BIN_EDGES[edge_index], weights=weight)
    if (
        low_fraction < _MAX_LOW_SCORE_RATIO * cdf[edge_index]
        and is_significant(1 - low_fraction, 1 - cdf[edge_index])
        and np.average(proba, weights=weight) > MIN_PROBA_SHIFT_RATIO * training.proba_mean
        and not _has_inflated_probabilities(predictions, negative_index)
    ):
        return RowSelection.HIGH_SCORES
    is_enriched = flag_rate > 0 and is_significant(flagged_fraction, _MIN_ENRICHMENT * flag_rate)
    return RowSelection.POSSIBLE if is_enriched else RowSelection.NONE


def _has_inflated_probabilities(predictions: Predictions, negative_index: int) -> bool:
    """Return whether far fewer rows are positive than predicted, which selection cannot cause."""
    labelled = predictions.select_labelled()
    expected = np.sum(1 - labelled.proba[:, negative_index])
    actual = np.count_nonzero(labelled.true != negative_index)
    return bool(actual < min(expected / MIN_PROBA_SHIFT_RATIO, expected - 3 * np.sqrt(expected)))


def _has_novel_values(training: Histograms, new: Histograms, flag_rate: float) -> bool:
    """Return whether a bin grew more than selecting alerts explains, which proves drift.

    Selecting a fraction f of the rows multiplies a bin's fraction by at most 1 / f.
    """
    training_fractions = training.bin_fractions + 1 / training.effective_sample_size
    min_fraction = max(_MIN_NOVEL_FRACTION, _MIN_NOVEL_ROWS / new.total_weight)
    bounds = training_fractions * _MAX_THRESHOLD_STRICTNESS / flag_rate
    return bool((new.bin_fractions > np.maximum(bounds, min_fraction)).any())
