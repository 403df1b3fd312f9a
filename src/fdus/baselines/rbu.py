"""Radial-Based Undersampling (Koziarski, 2020)."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import check_scalar

from fdus.baselines.base import Method, MethodClassifier, MethodSampler
from fdus.features.base import filled
from fdus.utils.jit import compile_kernel
from fdus.utils.parallel import map_in_threads

_BLOCK_ROWS = 512
# Each potential includes the row's own term of 1, so terms below exp(-50) are lost in rounding.
_MAX_SQUARED_DISTANCE = 50.0


def compute_potentials(
    X: np.ndarray, y: np.ndarray, gamma: float, n_jobs: int | None = 1
) -> np.ndarray:
    """Return each majority row's sum of RBF kernels over the majority, minus that over the rest."""
    points, signs = np.ascontiguousarray(X, np.float64) / gamma, np.where(y, -1.0, 1.0)
    majority_points = points[~y]

    def compute_block(start: int) -> np.ndarray:
        columns = majority_points[start : start + _BLOCK_ROWS].T.copy()
        potentials = np.zeros(columns.shape[1])
        _accumulate_potentials(columns, points, signs, potentials)
        return potentials

    starts = range(0, len(majority_points), _BLOCK_ROWS)
    return np.concatenate(list(map_in_threads(compute_block, starts, n_jobs)))


def compute_removal_order(
    X: np.ndarray, y: np.ndarray, gamma: float, ratio: float, n_jobs: int | None = 1
) -> np.ndarray:
    """Return the indices of the majority rows that RBU removes, in order of removal."""
    majority_indices = np.flatnonzero(~y)
    order = np.empty(round(ratio * (2 * len(majority_indices) - len(y))), np.int64)
    points = np.ascontiguousarray(X[majority_indices], np.float64) / gamma
    potentials = compute_potentials(X, y, gamma, n_jobs)
    _fill_removal_order(points.T.copy(), points, -np.ones(1), potentials, order)
    return majority_indices[order]


@compile_kernel
def _accumulate_potentials(
    columns: np.ndarray, centres: np.ndarray, signs: np.ndarray, potentials: np.ndarray
) -> None:
    """Add `signs[c]` times the RBF kernel at each `centres[c]` to `potentials`.

    `columns` has shape (n_features, n_rows). All rows sum their terms in the same order, so
    duplicate rows tie exactly.
    """
    squared_distances = np.empty(len(potentials))
    for c in range(len(centres)):
        for i in range(len(squared_distances)):
            squared_distances[i] = 0
        for j in range(len(columns)):
            column, value = columns[j], centres[c, j]
            for i in range(len(squared_distances)):
                squared_distances[i] += (column[i] - value) ** 2
        for i in range(len(squared_distances)):
            if squared_distances[i] < _MAX_SQUARED_DISTANCE and potentials[i] > -np.inf:
                potentials[i] += signs[c] * np.exp(-squared_distances[i])


@compile_kernel
def _fill_removal_order(
    columns: np.ndarray,
    points: np.ndarray,
    negative_sign: np.ndarray,
    potentials: np.ndarray,
    order: np.ndarray,
) -> None:
    """Fill `order` by repeatedly removing the row of highest potential and subtracting its kernel.

    `columns` is `points` transposed, and `negative_sign` is [-1.0]. Removed rows get -inf.
    """
    for step in range(len(order)):
        row, max_potential = 0, -np.inf
        for i in range(len(potentials)):
            if potentials[i] > max_potential:
                row, max_potential = i, potentials[i]
        order[step], potentials[row] = row, -np.inf
        _accumulate_potentials(columns, points[row : row + 1], negative_sign, potentials)


class _RBU(Method):
    max_rows = 50_000

    def __init__(
        self,
        *,
        gamma: float = 1.0,
        ratio: float = 1.0,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.gamma = gamma
        self.ratio = ratio

    def _check_parameters(self) -> None:
        check_scalar(self.ratio, "ratio", Real, min_val=0, max_val=1)
        if not (isinstance(self.gamma, Real) and float(self.gamma) > 0):
            raise ValueError(f"gamma must be a number greater than 0, got gamma={self.gamma!r}.")

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        removed_indices = compute_removal_order(X, y, self.gamma, self.ratio, self.n_jobs)
        return np.delete(np.arange(len(y)), removed_indices)


class RBUSampler(_RBU, MethodSampler):
    """Iteratively remove the row where the majority's density most exceeds the minority's.

    Time is quadratic, and the limit is 50,000 rows.

    Parameters
    ----------
    gamma : float
        The bandwidth of the kernel exp(-distance² / gamma²), in standard deviations.
    ratio : float in [0, 1]
        The fraction of the difference in class sizes to remove. 1 balances the classes.
    random_state : int or RandomState, optional
        Affects only the encoding of high-cardinality categories and of wide sparse input.
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class RBUClassifier(_RBU, MethodClassifier):
    """`RBUSampler`, with its parameters, followed by Gaussian naive Bayes as in the FDUS paper."""

    def _fit_final_estimator(self, X: np.ndarray, y: np.ndarray) -> None:
        X = filled(X).astype(np.float64)
        # Naive Bayes would divide by zero if the selected rows were all equal.
        self.estimator_ = (GaussianNB() if np.ptp(X, axis=0).any() else DummyClassifier()).fit(X, y)

    def _compute_votes(self, X: np.ndarray) -> np.ndarray:
        proba = self.estimator_.predict_proba(filled(X).astype(np.float64))
        # Far from a class with a constant feature, rounding errors make the sum differ from 1.
        return proba / proba.sum(axis=1, keepdims=True)
