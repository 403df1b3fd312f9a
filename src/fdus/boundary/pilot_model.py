"""A small boosted model without interaction features, whose residuals guide the search for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fdus.features.base import FeatureSet
from fdus.features.target_encoding import CrossTerm
from fdus.model.training import TrainingSet
from fdus.trees.binning import bin_features
from fdus.trees.boosting import fit_gradient_boosting
from fdus.trees.forest import Forest
from fdus.utils.long_integers import compute_thresholds, is_long_integer

MAX_PILOT_MINORITY_ROWS = 5000  # A sample with 2,000 missed weak crosses.
N_PILOT_BINS = 32  # The pilot model need only be approximate.
# Tree count, depth, learning rate, L2 regularisation, minimum child weight and feature fraction:
# enough capacity for the columns' main effects, and too little to overfit the rows.
PILOT_BOOSTING_PARAMETERS = (10, 4, 0.35, 5.0, 1.0, 0.6)


@dataclass(frozen=True)
class PilotModel:
    """A few boosted trees, fitted on a subsample with about two majority rows per minority row.

    `y` is the boolean target of all rows of `training_set`. `rows` has the indices of the
    subsample, in random order, and `X`, `weight` and `log_odds` are aligned with it.
    """

    training_set: TrainingSet
    y: np.ndarray
    features: FeatureSet
    forest: Forest
    rows: np.ndarray
    X: np.ndarray
    weight: np.ndarray
    log_odds: np.ndarray

    @staticmethod
    def fit(training_set: TrainingSet, y: np.ndarray, rng: np.random.Generator) -> PilotModel:
        """Return the pilot model for the boolean target `y`."""
        labels, weight = y.astype(np.int64), training_set.sample.weight
        row_counts = np.bincount(labels)
        minority_count = min(row_counts.min(), MAX_PILOT_MINORITY_ROWS)
        sample_sizes = np.where(np.arange(2) == row_counts.argmin(), 1, 2) * minority_count
        class_rates = sample_sizes / np.bincount(labels, weight)
        inclusion_probability = np.minimum(weight * class_rates[labels], 1)
        rows = rng.permutation(np.flatnonzero(rng.random(len(y)) < inclusion_probability))
        labels, weight = labels[rows], weight[rows] / inclusion_probability[rows]
        weight *= (np.bincount(labels) / np.bincount(labels, weight))[labels]  # Mean 1 per class.

        features, task = training_set.fit_features(y)
        X = task.X[rows]
        forest, log_odds = next(fit_pilot_forests(X, y[rows], weight))
        return PilotModel(training_set, y, features, forest, rows, X, weight, log_odds)

    def truncate_sample(self, row_count: int) -> PilotModel:
        """Return the same model with only the first `row_count` rows of its subsample."""
        return replace(
            self,
            rows=self.rows[:row_count],
            X=self.X[:row_count],
            weight=self.weight[:row_count],
            log_odds=self.log_odds[:row_count],
        )

    def compute_gradients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted negative gradient and Hessian of the log loss, for each of `rows`."""
        p = 1 / (1 + np.exp(-self.log_odds))
        return self.weight * (self.y[self.rows] - p), self.weight * p * (1 - p)

    def compute_column_gains(self) -> np.ndarray:
        """Return the trees' total split gain for each of `training_set.columns`."""
        column_indices = [indices[0] for indices in self.features.source_columns]
        feature_gains = self.forest.compute_feature_gains(len(column_indices))
        return np.bincount(column_indices, feature_gains, len(self.training_set.columns))

    def rank_columns(self) -> list[int]:
        """Return the indices of the columns without a monotonic constraint, by decreasing gain."""
        order = np.lexsort((self.training_set.column_ranks, -self.compute_column_gains())).tolist()
        return [index for index in order if index not in self.training_set.monotone]

    def find_best_splits(self, max_count: int) -> list[CrossTerm]:
        """Return the highest-gain tree splits of numeric columns, at most two per column.

        Each is a term whose threshold is in the column's original unit.
        """
        nodes, gains = self.forest.compute_split_gains()
        training_set, terms = self.training_set, list[CrossTerm]()
        for node in nodes[np.argsort(-gains, kind="stable")]:
            feature_index = node["feature"]
            column_index, *_ = self.features.source_columns[feature_index]
            is_numeric = training_set.columns[column_index].periods == (0.0,)
            is_eligible = is_numeric and column_index not in training_set.monotone
            if is_eligible and sum(term.column_index == column_index for term in terms) < 2:
                values = training_set.encoded.values[self.rows, column_index].astype(float)
                low = values[self.X[:, feature_index] <= node["threshold"]].max(initial=-np.inf)
                threshold = float(low)
                if is_long_integer(low):  # It may be one row's card number.
                    high = values[values > low].min(initial=low + abs(low))
                    threshold = float(compute_thresholds(low, high))
                if np.isfinite(threshold) and CrossTerm(column_index, threshold) not in terms:
                    terms.append(CrossTerm(column_index, threshold))
            if len(terms) == max_count:
                break
        return terms


def fit_pilot_forests(
    X: np.ndarray, y: np.ndarray, weight: np.ndarray, train_masks: list[np.ndarray] | None = None
) -> Iterator[tuple[Forest, np.ndarray]]:
    """Yield, for each of `train_masks`, a boosted forest and its log odds for all rows of `X`.

    By default there is one forest, trained on all rows. `y` is boolean.
    """
    binned = bin_features(X, y, N_PILOT_BINS)
    prior_log_odds = float(np.log((y.sum() + 0.5) / ((~y).sum() + 0.5)))
    for rows in map(np.flatnonzero, train_masks or [np.ones(len(y))]):
        log_odds = np.full(len(rows), prior_log_odds)
        forest = fit_gradient_boosting(
            binned, rows, y, weight[rows], log_odds, *PILOT_BOOSTING_PARAMETERS, 1
        )
        yield forest, prior_log_odds + forest.sum_leaf_values(X)
