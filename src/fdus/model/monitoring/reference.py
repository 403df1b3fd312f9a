"""Distances between the distributions of new rows and training rows, and the alarm criteria."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdus.model.monitoring.bins import FIRST_VALUE_BIN, MISSING_BIN, N_HISTOGRAM_BINS, HistogramBins
from fdus.model.monitoring.drift import (
    ColumnDrift,
    Drift,
    describe_categorical_shift,
    describe_date_shift,
    describe_missing_or_unseen,
    describe_numeric_shift,
    describe_text_shift,
)
from fdus.model.monitoring.histograms import Histograms
from fdus.model.monitoring.proxies import DateForm
from fdus.utils.jit import compile_kernel

MIN_DRIFT_ROWS = 30  # Fewer rows, such as one customer's, may all be atypical in the same way.
MIN_SHIFT_ROWS = 100  # A distribution shift needs more evidence than missing or unseen values do.
# Sampling noise gives a distance of this many times sqrt(1/n + 1/m) in at most 1 of 100 columns.
# An alarm needs an excess of half of `MIN_ALARM_DISTANCE` over that.
NOISE_CRITICAL_VALUE = 2.0
CORRELATED_ROW_COUNT = 5  # Rows come in clusters, such as an order's lines, that count as one row.
# A quarter of the values must move, as in a shift of a normal by 0.64 standard deviations.
MIN_ALARM_DISTANCE = 0.25
# The distance times importance from which predictions changed on the business tables.
MIN_ALARM_IMPACT = 0.015
# With many important columns, this fraction of the highest importance suffices instead.
MIN_RELATIVE_ALARM_IMPACT = 0.1
# If the mean probability changes by this factor, a less important column may be the cause.
MIN_PROBA_SHIFT_RATIO = 1.5
# Above this rate of unseen levels, as with customers, level frequencies are never stationary.
MAX_STABLE_UNSEEN_RATE = 0.02
# From this rate, as with invoice numbers, new rows are expected to have only unseen levels.
MIN_TRANSIENT_UNSEEN_RATE = 0.8


@dataclass(frozen=True)
class ReferenceDistribution:
    """The training distribution of the monitored columns, with which new rows are compared.

    Each column is compared in three views:

    0. The distribution of its non-missing values.
    1. The same without its mode, because 90% of zeros would mask a change of unit.
    2. Its fraction of missing values.

    A "known" value is neither missing nor an unseen level. In each method, `new` has the
    histograms of the new rows.
    """

    column_names: list[str]
    bins: HistogramBins
    training_histograms: Histograms
    importances: np.ndarray
    unseen_level_rates: np.ndarray  # Each column's expected fraction of unseen levels.

    @cached_property
    def _bin_masks(self) -> np.ndarray:
        """1 for the bins of views 0 and 1, of shape (2, n_monitored, N_HISTOGRAM_BINS)."""
        masks = np.ones((2, len(self.column_names), N_HISTOGRAM_BINS))
        masks[:, :, MISSING_BIN] = 0
        masks[1, np.arange(len(self.column_names)), self.bins.mode_bins] = 0
        return masks

    @cached_property
    def _hour_fractions(self) -> list[tuple[int, np.ndarray]]:
        """Each date column that has bins for hours, with their fractions in training."""
        pairs = []
        for i in self.bins.proxies.date_indices:
            bin_count = self.bins.edges[i].searchsorted(DateForm.ORDINARY)
            counts = self.training_histograms.bin_counts[i, FIRST_VALUE_BIN:][:bin_count]
            if counts.any():
                pairs.append((i, counts / counts.sum()))
        return pairs

    def impute_hours(self, bin_counts: np.ndarray) -> None:
        """Distribute the dates of a block that is too short to compare hours, as in training."""
        for i, fractions in self._hour_fractions:
            ordinary_bin = FIRST_VALUE_BIN + len(fractions)
            bin_counts[i, FIRST_VALUE_BIN:ordinary_bin] += bin_counts[i, ordinary_bin] * fractions
            bin_counts[i, ordinary_bin] = 0

    def _compute_conditional_fractions(self, histograms: Histograms) -> np.ndarray:
        """Return the bin fractions normalised within views 0 and 1, shaped like `_bin_masks`."""
        fractions = histograms.bin_fractions * self._bin_masks
        return fractions / (fractions.sum(axis=2, keepdims=True) + 1e-12)

    @cached_property
    def _known_fractions(self) -> np.ndarray:
        return _compute_known_fractions(self.training_histograms)

    @cached_property
    def _min_known_fractions(self) -> np.ndarray:
        """The fraction of known values below which a column counts as mostly missing or unseen.

        If a fraction k of the levels is expected to recur, the bound is k³/2 of the non-missing
        fraction. That is half for a fixed set of levels, and tolerates more error in k as k falls.
        """
        recurrence_rates = np.where(
            self.unseen_level_rates < MIN_TRANSIENT_UNSEEN_RATE, 1 - self.unseen_level_rates, 0
        )
        non_missing_fractions = 1 - self.training_histograms.bin_fractions[:, MISSING_BIN]
        return non_missing_fractions * recurrence_rates**3 / 2

    def _compute_distances(self, new: Histograms) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances, and their excess over noise, each of shape (3, n_monitored).

        A numeric column has Kuiper's distance: the largest change in the fraction of any interval,
        which also detects a change of scale about the centre. A category has the total variation
        distance. The noise includes sampling error and the expected unseen levels.
        """
        training = self.training_histograms
        distances, excess_distances = np.zeros((2, 3, len(self.column_names)))
        _compute_histogram_distances(
            training.bin_fractions,
            new.bin_fractions,
            _compute_sampling_variance(training),
            _compute_sampling_variance(new),
            self._bin_masks,
            self.bins.is_ordered,
            MISSING_BIN,
            distances,
            excess_distances,
        )
        excess_distances[:2] -= self.unseen_level_rates
        return distances, excess_distances

    def compute_weighted_distance(self, new: Histograms) -> float:
        """Return the sum of the columns' distances in view 0, weighted by importance."""
        return float(self._compute_distances(new)[0][0] @ self.importances)

    def _get_mostly_unknown_mask(self, new: Histograms) -> np.ndarray:
        """Return the mask of the columns that are mostly missing or unseen, unlike in training."""
        actual, expected = _compute_known_fractions(new), self._known_fractions
        is_low = actual < self._min_known_fractions
        if new.total_weight < MIN_DRIFT_ROWS or not is_low.any():
            return np.zeros(len(actual), bool)
        inverse_size = (
            1 / new.effective_sample_size + 1 / self.training_histograms.effective_sample_size
        )
        squared_bound = (
            (2 * NOISE_CRITICAL_VALUE) ** 2 * expected * (1 - expected / 2) * inverse_size
        )
        return is_low & ((expected - actual) ** 2 > squared_bound)

    def _has_proba_shift(self, new: Histograms) -> bool:
        """Return whether the mean probability changed significantly, by `MIN_PROBA_SHIFT_RATIO`."""
        training = self.training_histograms
        variance = max(training.proba_variance, new.proba_variance)
        standard_error = np.sqrt(variance / new.effective_sample_size)
        low, high = sorted([training.proba_mean, new.proba_mean])
        return bool(high > MIN_PROBA_SHIFT_RATIO * low and high - low > 3 * standard_error)

    def get_alarm_mask(self, new: Histograms) -> np.ndarray:
        """Return the mask of the columns to warn about, of shape (n_monitored,).

        Those are mostly unknown, or both shifted and important. If the mean probability shifted
        and no important column explains it, the shifted column of highest impact is included.
        """
        is_mostly_unknown = self._get_mostly_unknown_mask(new)
        if new.total_weight < MIN_SHIFT_ROWS:
            return is_mostly_unknown
        distances, excess_distances = self._compute_distances(new)
        if excess_distances.max(initial=0) < MIN_ALARM_DISTANCE / 2:
            return is_mostly_unknown
        excess_distances[:2] *= self.unseen_level_rates <= MAX_STABLE_UNSEEN_RATE
        is_shifted = (
            (distances >= MIN_ALARM_DISTANCE) & (excess_distances >= MIN_ALARM_DISTANCE / 2)
        ).any(axis=0)
        if not is_shifted.any():
            return is_mostly_unknown
        max_excess = excess_distances.max(axis=0)
        min_impact = min(MIN_ALARM_IMPACT, MIN_RELATIVE_ALARM_IMPACT * self.importances.max())
        has_impact = max_excess * self.importances >= min_impact
        is_alarm = is_mostly_unknown | (is_shifted & has_impact)
        if not (is_alarm & has_impact).any() and self._has_proba_shift(new):
            is_alarm[np.argmax(is_shifted * max_excess * (self.importances + 1e-12))] = True
        return is_alarm

    def measure_drift(self, new: Histograms) -> Drift:
        """Return the drift of the probabilities, and of each column in its most shifted view."""
        training = self.training_histograms
        if not new.total_weight:
            return Drift(0, [], training.proba_mean, training.proba_mean, 0.0)
        distances, excess_distances = self._compute_distances(new)
        is_alarm = self.get_alarm_mask(new)
        is_mostly_unknown = self._get_mostly_unknown_mask(new)
        training_fractions = self._compute_conditional_fractions(training)
        new_fractions = self._compute_conditional_fractions(new)
        known_decrease = 1 - _compute_known_fractions(new) / np.maximum(
            self._known_fractions, 1e-12
        )
        columns = []
        for i, name in enumerate(self.column_names):
            view, importance = int(excess_distances[:, i].argmax()), float(self.importances[i])
            distance, excess = distances[view, i], max(excess_distances[view, i], 0)
            if is_mostly_unknown[i]:
                distance, excess = max(distance, known_decrease[i]), max(excess, known_decrease[i])
            change = ""
            if is_mostly_unknown[i] or (excess and view == 2):
                change = describe_missing_or_unseen(training.bin_fractions[i], new.bin_fractions[i])
            elif excess:
                change = self._describe_shift(
                    i, view, training_fractions[view, i], new_fractions[view, i]
                )
            impact = float(excess * importance)
            columns.append(
                ColumnDrift(name, float(distance), importance, impact, bool(is_alarm[i]), change)
            )
        columns.sort(key=lambda column: (not column.alarm, -column.impact, -column.distance))
        proba_bin_changes = (
            new.proba_bin_counts / new.total_weight
            - training.proba_bin_counts / training.total_weight
        )
        proba_distance = float(abs(np.cumsum(proba_bin_changes)).max())
        return Drift(
            round(new.total_weight), columns, training.proba_mean, new.proba_mean, proba_distance
        )

    def _describe_shift(
        self, i: int, view: int, training_fractions: np.ndarray, new_fractions: np.ndarray
    ) -> str:
        if i in self.bins.proxies.date_indices:
            return describe_date_shift(training_fractions, new_fractions, self.bins.edges[i])
        if i in self.bins.proxies.text_indices:
            return describe_text_shift(training_fractions, new_fractions)
        excludes_mode = view == 1 and self.bins.mode_bins[i] != MISSING_BIN
        subject = "its values other than the commonest" if excludes_mode else "its values"
        if self.bins.is_ordered[i]:
            is_date = i in self.bins.proxies.stationary_date_indices
            return describe_numeric_shift(
                subject, training_fractions, new_fractions, self.bins.edges[i], is_date
            )
        return describe_categorical_shift(subject, training_fractions, new_fractions)


def _compute_sampling_variance(histograms: Histograms) -> float:
    """Return the reciprocal of the equivalent number of independent rows."""
    return 1 / histograms.effective_sample_size + CORRELATED_ROW_COUNT / histograms.total_weight


def _compute_known_fractions(histograms: Histograms) -> np.ndarray:
    """Return each column's fraction of values that are neither missing nor unseen levels."""
    return histograms.bin_fractions[:, FIRST_VALUE_BIN:].sum(axis=1)


@compile_kernel
def _compute_histogram_distances(
    training_fractions: np.ndarray,
    new_fractions: np.ndarray,
    training_variance: float,
    new_variance: float,
    bin_masks: np.ndarray,
    is_ordered: np.ndarray,
    missing_bin: int,
    distances: np.ndarray,
    excess_distances: np.ndarray,
) -> None:
    """Fill `distances` and `excess_distances`, which must be zeros of shape (3, n_monitored).

    See `ReferenceDistribution._compute_distances`. This is compiled because `predict` calls it.
    """
    for i in range(len(training_fractions)):
        distances[2, i] = abs(new_fractions[i, missing_bin] - training_fractions[i, missing_bin])
        excess_distances[2, i] = (
            distances[2, i] - NOISE_CRITICAL_VALUE * (training_variance + new_variance) ** 0.5
        )
        for view in range(2):
            training_total = new_total = 1e-12
            for k in range(training_fractions.shape[1]):
                training_total += bin_masks[view, i, k] * training_fractions[i, k]
                new_total += bin_masks[view, i, k] * new_fractions[i, k]
            cdf_change = max_cdf_change = min_cdf_change = l1_distance = 0.0
            for k in range(training_fractions.shape[1]):
                bin_change = bin_masks[view, i, k] * (
                    new_fractions[i, k] / new_total - training_fractions[i, k] / training_total
                )
                cdf_change += bin_change
                max_cdf_change = max(max_cdf_change, cdf_change)
                min_cdf_change = min(min_cdf_change, cdf_change)
                l1_distance += abs(bin_change)
            variance = training_variance / training_total + new_variance / new_total
            if variance < 1:  # Otherwise the view has almost no rows.
                distance = max_cdf_change - min_cdf_change if is_ordered[i] else l1_distance / 2
                distances[view, i] = distance
                excess_distances[view, i] = distance - NOISE_CRITICAL_VALUE * variance**0.5
