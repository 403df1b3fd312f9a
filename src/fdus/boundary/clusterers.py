"""The paper's two alternatives to k-means, with hyperparameters estimated from the data.

Both label noise as -1. Such a row later joins the cluster of its nearest clustered row.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import DBSCAN
from sklearn.svm import OneClassSVM
from sklearn.utils.validation import validate_data

from fdus.utils.jit import compile_vector_kernel
from fdus.utils.neighbours import find_nearest_neighbours

MIN_CLUSTER_ROWS = 5
_N_SEGMENT_POINTS = 20


def make_clusterer(name: str) -> AutoDBSCAN | SupportVectorClustering:
    """Return a new scikit-learn-style clusterer for `name`, which is "dbscan" or "svc"."""
    if name == "dbscan":
        return AutoDBSCAN()
    if name == "svc":
        return SupportVectorClustering()
    raise ValueError(
        f"clusterer={name!r} must be 'kmeans', 'dbscan', 'svc' or a scikit-learn clusterer."
    )


class AutoDBSCAN(ClusterMixin, BaseEstimator):
    """DBSCAN whose radius is the 90th percentile of the distance to the fifth nearest neighbour.

    Attributes
    ----------
    radius_ : float
    labels_ : ndarray of shape (n_rows,)
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, dtype=np.float64)
        _, squared_distances = find_nearest_neighbours(X, X, MIN_CLUSTER_ROWS, np.arange(len(X)))
        core_distances = np.sqrt(squared_distances.max(axis=1, initial=0))
        # With categories many rows lie exactly at the radius, and rounding must not exclude them.
        self.radius_ = float(np.quantile(core_distances, 0.9)) * (1 + 1e-5) + 1e-6
        self.labels_ = DBSCAN(self.radius_, min_samples=MIN_CLUSTER_ROWS).fit_predict(X)
        return self


class SupportVectorClustering(ClusterMixin, BaseEstimator):
    """Clusters as the connected components of a one-class SVM's region (Ben-Hur et al., 2001).

    Rows outside the region are noise. So are clusters of fewer than five rows, if any is larger.
    Time is quadratic in the number of rows.

    Parameters
    ----------
    q : float, optional
        The coefficient of the RBF kernel exp(-q * distance²). By default 4 / total variance.
    outlier_share : float in (0, 1)
        The largest fraction of the rows that may lie outside the region (the SVM's nu).
    n_neighbors : int or None
        Each row inside the region is tested for a connection to this many nearest others. None
        tests all pairs.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
    """

    def __init__(
        self, q: float | None = None, outlier_share: float = 0.1, n_neighbors: int | None = 10
    ) -> None:
        self.q = q
        self.outlier_share = outlier_share
        self.n_neighbors = n_neighbors

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, dtype=np.float64, order="C")
        self.labels_ = np.zeros(len(X), np.int64)
        if not np.ptp(X, axis=0).any():
            return self
        q = float(4 / X.var(axis=0).sum() if self.q is None else self.q)
        svm = OneClassSVM(gamma=q, nu=self.outlier_share, tol=1e-9).fit(X)
        # Without the tolerance, rounding would exclude the rows that lie on the contour.
        threshold = float(svm.offset_[0]) * (1 - 1e-6)
        inlier_indices = np.flatnonzero(svm.score_samples(X) >= threshold)
        if not len(inlier_indices):
            return self
        inliers, components = X[inlier_indices], np.arange(len(inlier_indices))
        neighbour_count = self.n_neighbors or len(X)
        neighbours, _ = find_nearest_neighbours(inliers, inliers, neighbour_count, components)
        support_vectors, dual_coef = svm.support_vectors_.copy(), svm.dual_coef_[0].copy()
        _label_connected_components(
            inliers, neighbours, support_vectors, dual_coef, q, threshold, components
        )
        sizes = np.bincount(components)[components]
        is_clustered = (sizes >= MIN_CLUSTER_ROWS) | (sizes.max() < MIN_CLUSTER_ROWS)
        _, cluster_labels = np.unique(components[is_clustered], return_inverse=True)
        self.labels_[:] = -1
        self.labels_[inlier_indices[is_clustered]] = cluster_labels
        return self


@compile_vector_kernel
def _label_connected_components(
    X: np.ndarray,
    neighbours: np.ndarray,
    support_vectors: np.ndarray,
    dual_coef: np.ndarray,
    q: float,
    threshold: float,
    components: np.ndarray,
) -> None:
    """Merge the `components` of neighbours, in place, if their segment lies inside the region."""
    a_distances, b_distances = np.empty(len(support_vectors)), np.empty(len(support_vectors))
    # Short segments come first: they connect most rows, and rarely leave the region.
    for rank in range(neighbours.shape[1]):
        for a in range(len(X)):
            b = neighbours[a, rank]
            if components[a] == components[b]:
                continue
            for i in range(len(support_vectors)):
                a_distances[i] = _compute_squared_distance(X[a], support_vectors[i])
                b_distances[i] = _compute_squared_distance(X[b], support_vectors[i])
            ab_distance = _compute_squared_distance(X[a], X[b])
            if _is_segment_inside(a_distances, b_distances, ab_distance, dual_coef, q, threshold):
                kept, merged = min(components[a], components[b]), max(components[a], components[b])
                for row in range(len(components)):
                    components[row] = kept if components[row] == merged else components[row]


@compile_vector_kernel
def _compute_squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - b[j]) ** 2
    return total


@compile_vector_kernel
def _is_segment_inside(
    a_distances: np.ndarray,
    b_distances: np.ndarray,
    ab_distance: float,
    dual_coef: np.ndarray,
    q: float,
    threshold: float,
) -> bool:
    """Return whether the SVM's score reaches `threshold` at evenly spaced points from a to b.

    All distances are squared. Those of a and b from each support vector, and from each other,
    determine those of every point between them.
    """
    for step in range(1, _N_SEGMENT_POINTS + 1):
        t, score = step / (_N_SEGMENT_POINTS + 1), 0.0
        for i in range(len(dual_coef)):
            distance = (1 - t) * (a_distances[i] - t * ab_distance) + t * b_distances[i]
            score += dual_coef[i] * np.exp(-q * distance)
        if score < threshold:
            return False
    return True
