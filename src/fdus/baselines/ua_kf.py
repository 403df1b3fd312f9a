"""UA-KF (Kang et al., 2017): a noise filter on the minority, then random undersampling."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fdus.baselines.base import Method, MethodClassifier, MethodSampler
from fdus.utils.neighbours import find_nearest_neighbours
from fdus.utils.warning import emit_warning


def find_noisy_minority_rows(
    X: np.ndarray, y: np.ndarray, k: int, n_jobs: int | None = 1
) -> np.ndarray:
    """Return the indices of the minority rows whose `k` nearest neighbours are all majority."""
    minority = np.flatnonzero(y)
    neighbours = find_nearest_neighbours(X, X[minority], k, minority, n_jobs)[0]
    return minority[~y[neighbours].any(axis=1)]


class _UAKF(Method):
    max_rows = 500_000

    def __init__(
        self, *, n_neighbors: int = 15, random_state: Any = None, n_jobs: int | None = -1
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.n_neighbors = n_neighbors

    def _check_parameters(self) -> None:
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise_indices = find_noisy_minority_rows(X, y, self.n_neighbors, self.n_jobs)
        minority = np.setdiff1d(np.flatnonzero(y), noise_indices)
        if len(minority) < 2:
            emit_warning(
                f"With n_neighbors={self.n_neighbors}, UA-KF's noise filter would leave "
                f"{len(minority)} of {y.sum()} minority rows, so it is skipped."
            )
            minority = np.flatnonzero(y)
        majority = rng.choice(np.flatnonzero(~y), len(minority), replace=False)
        return np.concatenate([minority, majority])


class UAKFSampler(_UAKF, MethodSampler):
    """Remove the minority rows that have only majority neighbours, then undersample at random.

    Time is proportional to minority rows times all rows, and the limit is 500,000 rows.

    Parameters
    ----------
    n_neighbors : int
        A minority row is removed if this many nearest neighbours are all majority rows.
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class UAKFClassifier(_UAKF, MethodClassifier):
    """`UAKFSampler`, with its parameters, followed by AdaBoost with five CART trees."""
