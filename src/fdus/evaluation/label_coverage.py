"""Which scores can be measured when only some of the checked rows have labels.

Labels are rarely missing at random: alerts are reviewed and other rows are not, and positives are
confirmed sooner than negatives. The model's scores are known for every row, so a hypothesis about
which rows got labels can be tested: weighted by their inverse probability of a label, the labelled
rows must reproduce the score distribution of all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from fdus.data.labels import UNLABELLED, as_numeric_times
from fdus.evaluation.predictions import Predictions
from fdus.evaluation.row_selection import RowSelection
from fdus.metrics import safe_divide
from fdus.utils.text_tables import format_percent

_PRECISION_METRICS = frozenset({"precision", "precision_at_budget"})
_WITHIN_TABLE_METRICS = _PRECISION_METRICS | {"average_precision", "roc_auc", "brier", "base_rate"}
# These condition on the class, so they do not depend on the classes' label rates.
_CLASS_CONDITIONAL_METRICS = frozenset({"recall", "false_positive_rate", "g_mean", "roc_auc"})
# The flagged and the other rows are each binned at these quantiles of their scores. The top bin is
# narrow, because reviews start at the highest scores.
_BIN_QUANTILES = (0.25, 0.5, 0.75, 0.9)
# In standard errors. Random labels exceed it in one of the bins in under 1% of checks.
_CRITICAL_VALUE = 3.5
_MIN_RELATIVE_DEVIATION = 0.1  # A smaller excess of a bin moves recall by at most 0.025.
# With fewer, the interval of a reweighted recall is too narrow, as the sample may have no miss.
_MIN_SAMPLED_MISSES = 10
# Calibration errors explain a smaller shortfall of labelled misses, relative to the expected count.
_MAX_MISS_RATIO = 0.75
_NEGLIGIBLE_RECALL_CHANGE = 0.05  # The tolerance of a recall constraint.
_AUDIT_ADVICE = "To measure them, label a random sample of all rows, flagged or not."


@dataclass(frozen=True)
class LabelCoverage:
    """How the labelled rows relate to all rows.

    Attributes
    ----------
    metrics : frozenset of str or None
        The scores that the labels can measure, or None for all.
    description : str
        The evidence and its consequence, for the user. It is empty if the labels are a fair sample.
    label_weight : ndarray of shape (n_rows,) or None
        The factor that makes the labelled rows representative. A label with 0 is not used.
    """

    metrics: frozenset[str] | None = None
    description: str = ""
    label_weight: NDArray | None = None

    def apply_to(self, predictions: Predictions) -> Predictions:
        return replace(predictions, label_weight=self.label_weight, measurable_metrics=self.metrics)


def assess_label_coverage(
    predictions: Predictions, negative_index: int, selection: RowSelection
) -> LabelCoverage:
    """Return what the labels of `predictions` measure. Any class but `negative_index` is a flag."""
    rows = _CheckedRows.from_predictions(predictions, negative_index)
    is_labelled = rows.is_labelled
    if not is_labelled.any():
        return LabelCoverage()
    has_both_classes = 0 < rows.is_positive.sum() < is_labelled.sum()
    if selection is RowSelection.OTHER_ALERTS:
        return LabelCoverage(frozenset())
    if selection is RowSelection.HIGH_SCORES:
        is_complete = has_both_classes and bool(is_labelled[rows.is_counted].all())
        return LabelCoverage(
            rows.select_metrics(_WITHIN_TABLE_METRICS, is_complete),
            "The table has almost no rows of low probability, as in a risky segment or a list of "
            "another model's alerts, so recall cannot be measured, and other scores hold only for "
            "such rows. For recall, include all the rows that were scored.",
        )
    if selection is RowSelection.MODEL_ALERTS:
        is_precision_known = has_both_classes and rows.is_representative(is_labelled)
        return LabelCoverage(
            rows.select_metrics(_PRECISION_METRICS, is_precision_known),
            "All or nearly all rows are flagged, as in a list of alerts, so recall and the ranking "
            "cannot be measured. For them, include the rows that were not flagged.",
        )
    if is_labelled[rows.is_counted].all():
        return LabelCoverage()
    # The user's weights may already undo the selection.
    if has_both_classes and any(
        rows.is_representative(is_labelled * weight) for weight in (1, predictions.weight)
    ):
        return LabelCoverage()
    if (coverage := _select_labelled_period(predictions, rows)) is not None:
        return coverage
    return _assess_selected_labels(rows) if has_both_classes else _assess_single_class(rows)


@dataclass(frozen=True)
class _CheckedRows:
    """Arrays of shape (n_rows,). Rows without weight are in no mask, and in bin 0."""

    is_counted: NDArray
    is_labelled: NDArray
    is_positive: NDArray
    is_flagged: NDArray
    proba: NDArray
    bin_indices: NDArray
    is_binary: bool

    @staticmethod
    def from_predictions(predictions: Predictions, negative_index: int) -> _CheckedRows:
        is_counted, proba = predictions.weight > 0, 1 - predictions.proba[:, negative_index]
        is_labelled = is_counted & (predictions.true != UNLABELLED)
        is_flagged = is_counted & (predictions.predicted != negative_index)
        bin_indices = np.zeros(len(proba), np.intp)
        if 0 < is_labelled.sum() < is_counted.sum():
            for index, is_member in enumerate([is_flagged, is_counted & ~is_flagged]):
                if is_member.any():
                    edges = np.quantile(proba[is_member], _BIN_QUANTILES)
                    first_bin = 1 + index * (len(edges) + 1)
                    bin_indices[is_member] = first_bin + edges.searchsorted(proba[is_member])
        is_positive = is_labelled & (predictions.true != negative_index)
        is_binary = predictions.positive_index is not None
        return _CheckedRows(
            is_counted, is_labelled, is_positive, is_flagged, proba, bin_indices, is_binary
        )

    @property
    def is_unflagged(self) -> NDArray:
        return self.is_counted & ~self.is_flagged

    @cached_property
    def may_hide_misses(self) -> bool:
        """Whether the labels show too few misses, and the unlabelled rows could hold the rest.

        Positives are rare, so a slight selection of the rows can then remove most of them.
        """
        is_observed = self.is_unflagged & self.is_labelled
        expected, actual = self.proba[is_observed].sum(), self.is_positive[is_observed].sum()
        unlabelled_count = (self.is_unflagged & ~self.is_labelled).sum()
        return bool(
            actual < min(_MAX_MISS_RATIO * expected, expected - 2 * np.sqrt(expected))
            and unlabelled_count > _NEGLIGIBLE_RECALL_CHANGE * self.is_positive.sum()
        )

    def compute_label_rate(self, mask: NDArray) -> float:
        return float(safe_divide((self.is_labelled & mask).sum(), mask.sum()))

    def select_metrics(self, metrics: frozenset[str], is_measurable: object) -> frozenset[str]:
        """Return `metrics` if `is_measurable`. A mean over several classes needs all rows."""
        return metrics if is_measurable and self.is_binary else frozenset()

    def is_representative(self, weight: NDArray, mask: NDArray | None = None) -> bool:
        """Return whether the rows of `mask`, by default all, keep their distribution if weighted.

        `weight` is 0 for unlabelled rows. Each bin is tested, as are the flagged rows together.
        """
        mask = self.is_counted if mask is None else mask
        weight, bin_indices = weight[mask].astype(float), self.bin_indices[mask]
        if not weight.any():
            return False
        weight *= len(weight) / weight.sum()
        sums = np.array([np.bincount(bin_indices, weight**power) for power in range(3)])
        flagged_sums = sums[:, 1 : len(_BIN_QUANTILES) + 2].sum(axis=1)
        expected, actual, squares = np.column_stack([sums, flagged_sums])
        # The Horvitz-Thompson variance. A bin with few labels gets that of a uniform sample.
        uniform_variance = expected * (len(weight) / np.count_nonzero(weight) - 1)
        variance = np.maximum(squares - actual, uniform_variance)
        if np.ptp(weight[weight > 0]) < 1e-9:
            variance = uniform_variance
        # Half of one label's weight is a continuity correction.
        deviation = abs(actual - expected) - weight[weight > 0].min() / 2
        tolerance = 1e-9 if self.may_hide_misses else _MIN_RELATIVE_DEVIATION
        bound = np.maximum(_CRITICAL_VALUE * np.sqrt(variance), tolerance * expected)
        return bool((deviation <= bound).all())

    def describe_label_rates(self) -> str:
        flagged_rate, other_rate = (
            format_percent(self.compute_label_rate(mask))
            for mask in (self.is_flagged, self.is_unflagged)
        )
        return f"Labels cover {flagged_rate} of the flagged rows and {other_rate} of the others"


def _select_labelled_period(predictions: Predictions, rows: _CheckedRows) -> LabelCoverage | None:
    """Return the coverage of the rows before the first pending labels, if they have most labels."""
    if predictions.time is None:
        return None
    time = as_numeric_times(predictions.time)
    # A few labels never arrive, however old the row.
    is_early = time < np.quantile(time[rows.is_counted & ~rows.is_labelled], 0.01)
    is_used = is_early & rows.is_labelled
    if 2 * is_used.sum() < rows.is_labelled.sum() or not rows.is_representative(is_used, is_early):
        return None
    if not (ignored_count := (rows.is_labelled & ~is_early).sum()):
        return LabelCoverage()
    return LabelCoverage(
        None,
        f"The latest rows' labels are incomplete and no fair sample, so the {ignored_count:,} "
        "that have arrived are left out of the scores.",
        is_early.astype(float),
    )


def _assess_selected_labels(rows: _CheckedRows) -> LabelCoverage:
    """Return the coverage of labels of both classes that are not a uniform sample."""
    is_labelled, rates_text = rows.is_labelled, rows.describe_label_rates()
    if _is_selected_by_class(rows):
        return LabelCoverage(
            _CLASS_CONDITIONAL_METRICS,
            f"{rates_text}, as happens when one class is confirmed sooner than the other. So "
            "precision, average precision and calibration cannot be measured until all labels "
            "have arrived. Recall assumes that a flag does not make a label more likely.",
        )
    is_precision_known = rows.is_representative(is_labelled, rows.is_flagged)
    flagged_rate, other_rate = map(rows.compute_label_rate, (rows.is_flagged, rows.is_unflagged))
    miss_count = (rows.is_positive & rows.is_unflagged).sum()
    is_sample_large = other_rate >= flagged_rate / 2 and not rows.may_hide_misses
    if (
        is_precision_known
        and rows.is_representative(is_labelled, rows.is_unflagged)
        and (miss_count >= _MIN_SAMPLED_MISSES or is_sample_large)
        # Reported misses are no sample: at most half of the rows that are not flagged are positive.
        and 2 * miss_count < (is_labelled & rows.is_unflagged).sum()
    ):
        return LabelCoverage(
            None,
            f"{rates_text}, so each label is weighted to stand for the rows like it. That assumes "
            "that the labelled rows of either kind were drawn at random, and not reported.",
            np.where(rows.is_flagged, 1 / flagged_rate, 1 / other_rate),
        )
    metrics = rows.select_metrics(_PRECISION_METRICS, is_precision_known)
    unknown_text = "recall" if metrics else "precision, recall"
    return LabelCoverage(
        metrics,
        f"{rates_text}. They are too few or too selective a sample of the table, so "
        f"{unknown_text}, the ranking and calibration cannot be measured. {_AUDIT_ADVICE}",
    )


def _is_selected_by_class(rows: _CheckedRows) -> bool:
    """Return whether a label rate per class explains the labels better than one per flag does."""
    if not rows.is_binary or rows.compute_label_rate(rows.is_flagged) == 1:
        return False
    class_masks = rows.is_positive, rows.is_labelled & ~rows.is_positive
    strata = rows.is_flagged, rows.is_unflagged
    counts = np.array([[(stratum & mask).sum() for mask in class_masks] for stratum in strata])
    if not counts.all():
        return False
    # The inverse label rates with which the labelled rows add up to the rows of both strata.
    inverse_rates = np.linalg.lstsq(counts, [stratum.sum() for stratum in strata])[0]
    # An inverse rate is at least 1, but its estimate may be lower by chance.
    positive_weight, negative_weight = np.maximum(inverse_rates, 1)
    weight = class_masks[0] * positive_weight + class_masks[1] * negative_weight
    if not rows.is_representative(weight):
        return False
    # Selection by class multiplies the labelled rows' odds, and selection by flag does not.
    proba, y = rows.proba[rows.is_labelled], rows.is_positive[rows.is_labelled]
    shifted_proba = proba / (proba + (1 - proba) * positive_weight / negative_weight)
    log_likelihoods = [
        np.sum(xlogy(y, p) + xlogy(~y, 1 - p))
        for p in np.clip([proba, shifted_proba], 1e-9, 1 - 1e-9)
    ]
    return bool(log_likelihoods[1] > log_likelihoods[0])


def _assess_single_class(rows: _CheckedRows) -> LabelCoverage:
    """Return the coverage of labels that are all positive, or all negative."""
    is_positive = bool(rows.is_positive.any())
    metric, title = (
        ("recall", "Recall") if is_positive else ("false_positive_rate", "The false-positive rate")
    )
    # If flags lead to labels, more labelled rows are flagged than the probabilities predict.
    class_proba = (rows.proba if is_positive else 1 - rows.proba) * rows.is_counted
    expected = float(safe_divide(class_proba[rows.is_flagged].sum(), class_proba.sum(), 0))
    labelled_flags = rows.is_flagged[rows.is_labelled]
    margin = 2 * np.sqrt(expected * (1 - expected) / len(labelled_flags))
    margin = max(margin, _MIN_RELATIVE_DEVIATION / 2)
    is_tied_to_flags = labelled_flags.all() or labelled_flags.mean() > expected + margin
    is_precision_known = rows.compute_label_rate(rows.is_flagged) == 1
    metrics = rows.select_metrics(frozenset({metric}), not is_tied_to_flags)
    text = (
        f"{title} is measured on them, and is too high if a flag makes a label more likely."
        if metrics
        else f"{title} cannot be measured either, as the labels seem to follow the flags."
    )
    return LabelCoverage(
        metrics | rows.select_metrics(_PRECISION_METRICS, is_precision_known),
        f"Only {'positive' if is_positive else 'negative'} rows have labels, so "
        f"{'' if is_precision_known else 'precision, '}the ranking and calibration cannot be "
        f"measured. {text} Label the rows that are known to be "
        f"{'negative' if is_positive else 'positive'} too.",
    )
