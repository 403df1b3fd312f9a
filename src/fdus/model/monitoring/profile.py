"""`TrainingProfile`: histograms of the training table, which contain no individual row."""

from collections.abc import Collection
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

import numpy as np

from fdus.columns.schema import Schema
from fdus.data.sampling import WeightedSample
from fdus.features.base import EncodedRows
from fdus.model.monitoring.bins import HistogramBins, find_binnable_columns
from fdus.model.monitoring.drift import Drift, DriftWarning
from fdus.model.monitoring.histograms import Histograms, sample_spaced_indices
from fdus.model.monitoring.leaks import Leak, find_leaks
from fdus.model.monitoring.nonstationarity import (
    build_time_matrix,
    estimate_unseen_level_rate,
    get_stationary_date_mask,
    get_time_dependent_mask,
)
from fdus.model.monitoring.reference import MIN_DRIFT_ROWS, ReferenceDistribution
from fdus.model.training import TrainingSet
from fdus.utils.storage.records import Record
from fdus.utils.warning import emit_warning

MAX_MONITORED_COLUMNS = 128  # Only the most important columns are monitored, to bound the cost.
REFERENCE_SAMPLE_SIZE = 8192  # Bin fractions from this many rows are accurate to about 0.01.
BIN_EDGE_SAMPLE_SIZE = 2048  # Edges need not be exact: the bin fractions are measured afterwards.
# One in `BLOCK_SAMPLE_STRIDE` rows of a new block is counted, but at least `MIN_BLOCK_SAMPLE_SIZE`.
MIN_BLOCK_SAMPLE_SIZE = 512
BLOCK_SAMPLE_STRIDE = 8
# These modules score rows in which they have set columns to a grid or to a background's values.
_EXPLAINER_MODULES = ("sklearn.inspection.", "shap.", "lime.", "dalex.", "alibi.", "PyALE.")


@dataclass(frozen=True)
class TrainingProfile:
    """The distributions of the training columns and probabilities, and any possible leaks.

    The monitored probability is that of any class but `negative_class_index`, which with more
    than two classes is the majority class. A weighted fit has two `references`, with and without
    the weights, because weights may either restore the distribution of new rows or only emphasise
    some rows. New rows are compared with the nearer reference.
    """

    references: list[ReferenceDistribution]
    negative_class_index: int
    leaks: list[Leak]

    @staticmethod
    def fit(
        training_set: TrainingSet,
        proba: np.ndarray,
        positive_index: int,
        column_importances: np.ndarray,
        excluded_names: Collection[str] = (),
    ) -> TrainingProfile:
        """Return the profile of `training_set`, without the columns in `excluded_names`.

        `proba` has the validation probabilities, of shape (n_sampled_rows, n_classes), with NaN
        for other rows. `column_importances` has one value per column of the schema.
        """
        schema, sample, encoded = training_set.schema, training_set.sample, training_set.encoded
        class_weights = sample.class_counts.weight_totals
        is_binary = len(class_weights) == 2
        negative_index = 1 - positive_index if is_binary else int(class_weights.argmax())
        column_indices, importances = _choose_monitored_columns(
            schema, column_importances, excluded_names
        )
        columns = [schema.columns[j] for j in schema.input_indices[column_indices]]

        times = build_time_matrix(columns, encoded.values, column_indices, sample.block.time)
        rows = sample_spaced_indices(len(encoded.values), BIN_EDGE_SAMPLE_SIZE)
        sampled_values = encoded.values[np.ix_(rows, column_indices)].astype(np.float64)
        is_time_dependent = get_time_dependent_mask(columns, sampled_values, times[rows])
        time_ranks = None if sample.block.time is None else times[rows, 0]
        is_stationary_date = get_stationary_date_mask(columns, sampled_values, time_ranks)
        is_time_dependent &= ~is_stationary_date
        bins = HistogramBins.fit(
            column_indices, columns, sampled_values, sample.weight[rows], is_time_dependent
        ).with_proxies(columns, encoded, rows, is_stationary_date)

        unseen_level_rates = np.array(
            [
                estimate_unseen_level_rate(column, encoded.values[:, j], sample.weight, times)
                for column, j in zip(columns, column_indices, strict=True)
            ]
        )
        positive_proba = 1 - proba[:, negative_index]
        if np.isnan(positive_proba).all():
            positive_proba[:] = 1 - class_weights[negative_index] / class_weights.sum()
        training_histograms = [
            _compute_training_histograms(bins, encoded, positive_proba, weight)
            for weight in _compute_reference_weights(sample)
        ]
        names = [column.name for column in columns]
        references = [
            ReferenceDistribution(names, bins, histograms, importances, unseen_level_rates)
            for histograms in training_histograms
        ]
        return TrainingProfile(references, negative_index, find_leaks(training_set, column_indices))

    def compute_histograms(
        self, encoded: EncodedRows, proba: np.ndarray, use_all_rows: bool = False
    ) -> Histograms:
        """Return the histograms of a block of new rows, with `proba` of shape (n_rows, n_classes).

        Unless `use_all_rows`, they are estimated from a sample, and are empty for a block of fewer
        than `MIN_DRIFT_ROWS` rows.
        """
        n_rows, bins = len(proba), self.references[0].bins
        if n_rows < (1 if use_all_rows else MIN_DRIFT_ROWS):
            return Histograms()
        size = n_rows if use_all_rows else max(MIN_BLOCK_SAMPLE_SIZE, n_rows // BLOCK_SAMPLE_STRIDE)
        rows = sample_spaced_indices(n_rows, size)
        weight = np.full(len(rows), n_rows / len(rows))
        bin_counts = bins.compute_bin_counts(encoded, rows, weight)
        self.references[0].impute_hours(bin_counts)
        positive_proba = 1 - proba[rows, self.negative_class_index]
        return Histograms.from_bin_counts(bin_counts, weight, positive_proba, weight)

    def measure_drift(self, histograms: Histograms) -> Drift:
        """Return the drift of new rows with these `histograms` from the nearest reference."""
        return self.find_nearest_reference(histograms).measure_drift(histograms)

    def find_nearest_reference(self, histograms: Histograms) -> ReferenceDistribution:
        if len(self.references) == 1 or not histograms.total_weight:
            return self.references[0]
        return min(
            self.references, key=lambda reference: reference.compute_weighted_distance(histograms)
        )

    def warn_if_drifted(self, histograms: Histograms) -> None:
        """Emit one `DriftWarning` if any column has drifted enough to change predictions."""
        # The mask is a cheap test that avoids building a `Drift` in every call of `predict`.
        if (
            histograms.total_weight
            and self.find_nearest_reference(histograms).get_alarm_mask(histograms).any()
            and not _is_called_by_explainer()
            and (message := self.measure_drift(histograms).warning_message)
        ):
            emit_warning(message, DriftWarning)

    def store(self) -> dict[str, Any]:
        first_reference = self.references[0]
        return {
            "bins": first_reference.bins.store(),
            "training": [reference.training_histograms.store() for reference in self.references],
            "importance": first_reference.importances,
            "turnover": first_reference.unseen_level_rates,
            "background": self.negative_class_index,
            "leaks": [leak.to_dict() for leak in self.leaks],
        }

    @staticmethod
    def load(record: Record, schema: Schema, n_classes: int) -> TrainingProfile:
        bins = HistogramBins.load(record.get_child("bins"), schema)
        names = [schema.columns[j].name for j in schema.input_indices[bins.column_indices]]
        training_histograms = [
            Histograms.load(child, len(names)) for child in record.get_children("training")
        ]
        record.check_field(1 <= len(training_histograms) <= 2, "training", "have 1 or 2 items")
        importances = record.array("importance", "float64", (len(names),), 0, 1)
        unseen_level_rates = record.array("turnover", "float64", (len(names),), 0, 1)
        references = [
            ReferenceDistribution(names, bins, histograms, importances, unseen_level_rates)
            for histograms in training_histograms
        ]
        leaks = [Leak.load(child) for child in record.get_children("leaks")]
        negative_index = record.get_count("background", n_classes - 1)
        return TrainingProfile(references, negative_index, leaks)


def _is_called_by_explainer() -> bool:
    """Return whether a function of `_EXPLAINER_MODULES` is on the call stack."""
    module_names = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(None))
    return any(name.startswith(_EXPLAINER_MODULES) for name in module_names)


def _choose_monitored_columns(
    schema: Schema, column_importances: np.ndarray, excluded_names: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoded column indices to monitor and their importances, in decreasing order."""
    column_indices = find_binnable_columns(schema, excluded_names)
    # Importances are NaN if members are the user's estimators. All columns then count equally.
    importances = np.nan_to_num(
        column_importances[schema.input_indices[column_indices]],
        nan=1 / max(len(column_indices), 1),
    )
    order = np.argsort(-importances, kind="stable")[:MAX_MONITORED_COLUMNS]
    return (
        column_indices[order].astype(np.int64),
        np.clip(importances[order], 0, 1).astype(np.float64),
    )


def _compute_reference_weights(sample: WeightedSample) -> list[np.ndarray]:
    """Return the weights of `sample` and, if the user passed any, the weights without those.

    Each array has shape (n_sampled_rows,), and sums to the row count of the source.
    """
    weights = [sample.weight]
    if not np.array_equal(sample.class_counts.weight_totals, sample.class_counts.counts):
        _, inverse, repeat_counts = np.unique(
            sample.source_indices, return_inverse=True, return_counts=True
        )
        weights.append(1 / (sample.inclusion_probability * repeat_counts[inverse]))
    return [weight * (sample.class_counts.n_rows / weight.sum()) for weight in weights]


def _compute_training_histograms(
    bins: HistogramBins, encoded: EncodedRows, positive_proba: np.ndarray, weight: np.ndarray
) -> Histograms:
    """Return histograms of a subsample's columns, and of all validation rows' probabilities."""
    rows = sample_spaced_indices(len(encoded), REFERENCE_SAMPLE_SIZE)
    is_validation = ~np.isnan(positive_proba)
    row_weight, validation_weight = (
        subset_weight * (weight.sum() / subset_weight.sum())
        for subset_weight in (weight[rows], weight[is_validation])
    )
    bin_counts = bins.compute_bin_counts(encoded, rows, row_weight)
    return Histograms.from_bin_counts(
        bin_counts, row_weight, positive_proba[is_validation], validation_weight
    )
