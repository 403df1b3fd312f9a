"""Centers_NN (Lin et al., 2017): the majority rows nearest to k-means centroids."""

import numpy as np
from sklearn.cluster import KMeans

from fdus.baselines.base import Method, MethodClassifier, MethodSampler, with_minority
from fdus.utils.neighbours import find_nearest_neighbours
from fdus.utils.seeds import generate_seed


def find_rows_nearest_centroids(
    X: np.ndarray, n_clusters: int, seed: int, n_jobs: int | None = 1
) -> np.ndarray:
    """Return the index of the row nearest each of `n_clusters` k-means centroids.

    If `X` has at most `n_clusters` distinct rows, return the first index of each.
    """
    distinct_indices = np.unique(X, axis=0, return_index=True)[1]
    if len(distinct_indices) <= n_clusters:
        return distinct_indices
    model = KMeans(n_clusters, n_init=1, random_state=seed).fit(X.astype(np.float64))
    return find_nearest_neighbours(X, model.cluster_centers_, 1, n_jobs=n_jobs)[0][:, 0]


class _CentersNN(Method):
    max_rows = 100_000

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if 2 * y.sum() == len(y):
            return np.arange(len(y))
        return with_minority(
            y, find_rows_nearest_centroids(X[~y], int(y.sum()), generate_seed(rng), self.n_jobs)
        )


class CentersNNSampler(_CentersNN, MethodSampler):
    """Keep the majority row nearest each k-means centroid, with one cluster per minority row.

    A row that is nearest to two centroids is kept twice. Time is proportional to minority rows
    times majority rows, and the limit is 100,000 rows.

    Parameters
    ----------
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class CentersNNClassifier(_CentersNN, MethodClassifier):
    """`CentersNNSampler`, with its parameters, followed by AdaBoost with five CART trees."""
