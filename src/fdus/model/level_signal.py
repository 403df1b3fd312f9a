"""Score tests of whether the levels of a column predict the label across folds."""

from dataclasses import dataclass

import numpy as np

from fdus.columns.base import Column
from fdus.features.target_encoding import NO_THRESHOLD, FeatureCross
from fdus.utils.long_integers import is_long_integer

# A category with at most this many levels, such as a region, names no individuals.
MAX_UNTESTED_LEVELS = 50
# A column below this would lower the total log loss by only a few units, and noise exceeds it in
# about 1 of 200 tests.
MIN_LEVEL_Z_SCORE = 3.0
# Added to a level's variance, in units of a minority row, so that the tiniest levels count less.
_LEVEL_VARIANCE_PRIOR = 1.0


@dataclass(frozen=True)
class LevelTests:
    """The tests of whether a model gains from storing a column's levels, on the `rows` of `values`.

    `y`, `weight` and `folds` are aligned with `rows`. A level is stored if any of `head_count`
    heads uses it, so the required z-score rises with that number.
    """

    columns: list[Column]
    values: np.ndarray
    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    folds: np.ndarray
    head_count: int

    @property
    def _min_z_score(self) -> float:
        return np.sqrt(MIN_LEVEL_Z_SCORE**2 + 2 * np.log(self.head_count))

    def supports_cross(self, cross: FeatureCross) -> bool:
        """Return whether each large category or column of long integers in `cross` has signal."""
        terms = (term for term in cross if term.threshold == NO_THRESHOLD)
        return all(self._supports_levels(term.column_index) for term in terms)

    def _supports_levels(self, column_index: int) -> bool:
        column, values = self.columns[column_index], self.values[self.rows, column_index]
        if column.n_levels > MAX_UNTESTED_LEVELS:
            is_present = values != (column.missing_code or -1)
            codes = values[is_present].astype(np.int64)
        elif not column.n_levels and is_long_integer(values).any():
            is_present = np.isfinite(values)
            distinct_values, codes = np.unique(values[is_present], return_inverse=True)
            if len(distinct_values) <= MAX_UNTESTED_LEVELS:
                return True
        else:
            return True
        arrays = (array[is_present] for array in (self.y, self.weight, self.folds))
        return compute_level_z_score(codes, *arrays) >= self._min_z_score

    def has_missing_signal(self, column_index: int) -> bool:
        """Return whether the label depends on whether a category is missing."""
        missing_code = self.columns[column_index].missing_code or -1
        is_missing = (self.values[self.rows, column_index] == missing_code).astype(float)
        residuals = compute_residuals(self.y, self.weight, self.folds)
        return compute_trend_z_score(is_missing, residuals, self.weight) >= self._min_z_score


def compute_residuals(y: np.ndarray, weight: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the weighted differences of the boolean `y` from the mean of each row's fold."""
    fold_means = np.bincount(folds, weight * y) / (np.bincount(folds, weight) + 1e-300)
    return weight * (y - fold_means[folds])


def compute_trend_z_score(feature: np.ndarray, residuals: np.ndarray, weight: np.ndarray) -> float:
    """Return the absolute z-score of the covariance of `feature` and the label."""
    if not len(feature) or feature.min() == feature.max():
        return 0.0
    terms = residuals * (feature - np.average(feature, weights=weight))
    # The robust variance is too low if few rows differ in `feature`, and none is a minority row.
    variance = max(terms @ terms, np.mean(residuals**2) * np.var(feature) * len(feature))
    return float(abs(terms.sum()) / np.sqrt(variance + 1e-300))


def compute_level_z_score(
    codes: np.ndarray, y: np.ndarray, weight: np.ndarray, folds: np.ndarray
) -> float:
    """Return the larger z-score of the out-of-fold target and frequency encodings of `codes`.

    All arguments have shape (n_rows,). The first statistic sums the products of the residuals of
    each pair of rows that have one level and different folds, so copies are no evidence.
    """
    if y.all() or not y.any():
        return 0.0
    weight = weight / min(weight[y], weight[~y], key=np.sum).mean()
    residuals, fold_count = compute_residuals(y, weight, folds), int(folds.max()) + 1
    cells, cell_indices = np.unique(codes * fold_count + folds, return_inverse=True)
    level_indices = np.cumsum(np.diff(cells // fold_count, prepend=-1) > 0) - 1

    def sum_other_folds(cell_values: np.ndarray) -> np.ndarray:
        return np.bincount(level_indices, cell_values)[level_indices] - cell_values

    sums, squares, weights = (
        np.bincount(cell_indices, values) for values in (residuals, residuals**2, weight)
    )
    other_weights = sum_other_folds(weights)
    expected_variances = (weights + other_weights) * (squares.sum() / weights.sum())
    scales = 1 / (expected_variances + _LEVEL_VARIANCE_PRIOR)
    # Above 1 if the rows of a fold are correlated, as copies and groups are.
    dispersion = max(scales @ sums**2 / (scales @ squares + 1e-300), 1)
    variance = 2 * (scales**2 * squares) @ sum_other_folds(squares)
    target_z_score = (scales * sums) @ sum_other_folds(sums) / np.sqrt(max(variance, 1e-12))
    frequencies = np.log1p(other_weights)[cell_indices]
    frequency_z_score = compute_trend_z_score(frequencies, residuals, weight)
    return float(max(target_z_score / dispersion, frequency_z_score / dispersion**0.5))
