"""CBIS (Tsai et al., 2019): cluster the majority, and subsample it by IB3 on cluster labels."""

from math import isqrt
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fdus.baselines.affinity import find_exemplars
from fdus.baselines.base import Method, MethodClassifier, MethodSampler, with_minority
from fdus.baselines.centers_nn import find_rows_nearest_centroids
from fdus.baselines.ib3 import run_ib3
from fdus.utils.neighbours import find_nearest_neighbours
from fdus.utils.seeds import generate_seed
from fdus.utils.warning import emit_warning


class _CBIS(Method):
    max_rows = 100_000

    def __init__(
        self,
        *,
        sample_size: int = 1000,
        z_accept: float = 0.9,
        z_drop: float = 0.7,
        acceptable_only: bool = True,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.sample_size = sample_size
        self.z_accept = z_accept
        self.z_drop = z_drop
        self.acceptable_only = acceptable_only

    def _check_parameters(self) -> None:
        check_scalar(self.sample_size, "sample_size", Integral, min_val=2, max_val=5000)
        check_scalar(self.z_accept, "z_accept", Real, min_val=0)
        check_scalar(self.z_drop, "z_drop", Real, min_val=0)

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        X = X[~y]
        exemplars = self._find_exemplars(X, rng)
        labels = find_nearest_neighbours(X[exemplars], X, 1, n_jobs=self.n_jobs)[0][:, 0]
        order, uniform = rng.permutation(len(X)), rng.random(len(X))
        store = run_ib3(X, labels, order, uniform, self.z_accept, self.z_drop)
        selected = (
            store.row_indices[store.is_acceptable] if self.acceptable_only else store.row_indices
        )
        # A cluster from which IB3 selects no row keeps its exemplar.
        unselected_clusters = np.setdiff1d(labels, labels[selected])
        return with_minority(y, np.union1d(selected, exemplars[unselected_clusters]))

    def _find_exemplars(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return exemplar indices by affinity propagation on a sample, or else by k-means."""
        if not np.ptp(X, axis=0).any():
            return np.zeros(1, np.int64)
        sample = np.sort(rng.permutation(len(X))[: self.sample_size])
        exemplars = sample[find_exemplars(X[sample], rng)]
        if len(exemplars) >= 2:
            return exemplars
        emit_warning(
            "Affinity propagation did not converge to two or more clusters, so CBIS uses k-means."
        )
        return find_rows_nearest_centroids(
            X, max(2, isqrt(len(X))), generate_seed(rng), self.n_jobs
        )


class CBISSampler(_CBIS, MethodSampler):
    """Keep the majority rows that discriminate between the majority class's clusters.

    Every cluster keeps at least one row, and the result is not balanced. Time is quadratic, and
    the limit is 100,000 rows.

    Parameters
    ----------
    sample_size : int, at most 5000
        The number of majority rows that affinity propagation runs on, in quadratic time and
        memory. Every row is then assigned to its nearest exemplar.
    z_accept, z_drop : float
        The z-scores of the confidence intervals in IB3's tests for accepting and dropping a row.
    acceptable_only : bool
        Whether to keep only the rows that are acceptable when IB3 ends, instead of all stored rows.
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class CBISClassifier(_CBIS, MethodClassifier):
    """`CBISSampler`, with its parameters, followed by AdaBoost with five CART trees."""
