"""Clusters of the majority class, to which new rows can be assigned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.utils.neighbours import find_nearest_neighbours

MAX_CLUSTERED_ROWS = 2000  # For clusterers other than k-means, many of which are quadratic.
_MIN_CENTROID_ROWS = 5  # A centroid of fewer distinct rows would disclose their values.


@dataclass(frozen=True)
class Clusters:
    """A clustering that assigns each row to the cluster of its nearest anchor.

    `anchors` has shape (n_anchors, n_features) and holds centroids or clustered rows. `labels` has
    the cluster of each anchor.
    """

    anchors: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return int(self.labels.max()) + 1

    def assign_clusters(self, X: np.ndarray) -> np.ndarray:
        """Return the cluster label of each row of `X`."""
        return self.labels[find_nearest_neighbours(self.anchors, X, 1)[0][:, 0]]

    def reduce_to_centroids(self, X: np.ndarray, cluster_labels: np.ndarray) -> Clusters:
        """Return clusters anchored at the centroids of `X`, so that a model stores no rows.

        A cluster with fewer than `_MIN_CENTROID_ROWS` distinct rows is anchored at the origin.
        """
        centroids = np.zeros((len(self), X.shape[1]), np.float32)
        for label in range(len(self)):
            rows = X[cluster_labels == label]
            if _count_distinct_rows(rows) >= _MIN_CENTROID_ROWS:
                centroids[label] = rows.mean(axis=0)
        return Clusters(centroids, np.arange(len(self)))


def _count_distinct_rows(X: np.ndarray) -> int:
    """Return the number of distinct rows of `X`, compared by a random projection."""
    return len(np.unique((X * np.random.default_rng(0).random(X.shape[1])).sum(axis=1)))


def find_clusters(X: np.ndarray, n_clusters: int, clusterer: Any, seed: int) -> Clusters:
    """Cluster `X` with `clusterer`: a name, a scikit-learn clusterer, or None for k-means."""
    # These are slow to import, and a loaded model never needs them.
    from sklearn.base import clone
    from sklearn.cluster import KMeans

    if clusterer is None or clusterer == "kmeans":
        model = KMeans(
            min(n_clusters, _count_distinct_rows(X)), n_init=1, tol=1e-3, random_state=seed
        )
        centroids = model.fit(X).cluster_centers_
        return Clusters(centroids, np.arange(len(centroids)))
    X = X[:: (len(X) - 1) // MAX_CLUSTERED_ROWS + 1]
    if isinstance(clusterer, str):
        from fdus.boundary.clusterers import make_clusterer

        clusterer = make_clusterer(clusterer)
    model = clone(clusterer)
    if model.get_params().get("random_state", 0) is None:
        model.set_params(random_state=seed)
    labels = np.asarray(model.fit_predict(X))
    if (labels < 0).all():
        return Clusters(X[:1], np.zeros(1, np.int64))
    # Outliers (label -1) are not anchors, so each joins the cluster of its nearest clustered row.
    return Clusters(X[labels >= 0], np.unique(labels[labels >= 0], return_inverse=True)[1])
