"""The hyperplane and the majority clusters that Algorithm 1 fits before it samples."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from fdus.data.sampling import ClassCounts
from fdus.features.base import filled
from fdus.paper.clusters import Clusters, find_clusters
from fdus.paper.hyperplane import Hyperplane, choose_hyperplane
from fdus.utils.seeds import generate_seed

CLASS_SAMPLE_SIZES = (10_000, 20_000)  # Rows of the smaller classes in total, and of the largest.
DEFAULT_ALPHA = 1.0  # A lower value can exclude a region of the majority class from every sample.
DEFAULT_N_CLUSTERS = 3
_MAX_FIT_CELLS = 150_000  # Per class. Sufficient for an approximate boundary and a few centroids.


def compute_class_sample_sizes(class_counts: ClassCounts) -> np.ndarray:
    """Return the number of rows of each class to fit the noise filter and the geometry on."""
    minority_size = max(CLASS_SAMPLE_SIZES[0] // (len(class_counts.classes) - 1), 1000)
    is_largest = np.arange(len(class_counts.counts)) == class_counts.counts.argmax()
    return np.where(is_largest, CLASS_SAMPLE_SIZES[1], minority_size)


@dataclass(frozen=True)
class Geometry:
    """The hyperplane between two classes, and the clusters of the class to undersample."""

    hyperplane: Hyperplane
    clusters: Clusters

    def locate_points(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's distance from the hyperplane, and its cluster label."""
        return self.hyperplane.compute_distances(X), self.clusters.assign_clusters(X)


def impute_and_quantise(X: np.ndarray) -> np.ndarray:
    """Return the features `X` imputed and rounded to multiples of 1/1024, for computing distances.

    Without rounding, the floating-point error of a change of units could break ties in distance.
    """
    return np.rint(filled(X) * 1024) / 1024


@dataclass(frozen=True)
class GeometryOptions:
    """The validated parameters that `WUCSampler` and `FDUSClassifier` share."""

    alpha: float
    n_clusters: int
    clusterer: Any
    hyperplane: str
    n_neighbors: int

    def __post_init__(self) -> None:
        from sklearn.utils import check_scalar  # A loaded model never imports scikit-learn.

        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=1, include_boundaries="right")
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1)
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=0)


def fit_geometry(
    points: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    options: GeometryOptions,
    rng: np.random.Generator,
) -> Geometry:
    """Fit a hyperplane that separates the boolean `y`, and cluster the rows where `y` is false."""
    points, y, weight = _subsample_classes(points, y, weight, rng)
    hyperplane = _fit_hyperplane(points, y, weight, options.hyperplane)
    if y.all() or not y.any():
        return Geometry(hyperplane, Clusters(np.zeros_like(points[:1]), np.zeros(1, np.int64)))
    clusters = find_clusters(points[~y], options.n_clusters, options.clusterer, generate_seed(rng))
    return Geometry(hyperplane, clusters)


def fit_subsampled_hyperplane(
    points: np.ndarray, y: np.ndarray, weight: np.ndarray, kind: str, rng: np.random.Generator
) -> Hyperplane:
    """Fit the hyperplane as `fit_geometry` does, without clustering."""
    return _fit_hyperplane(*_subsample_classes(points, y, weight, rng), kind)


def _subsample_classes(
    points: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a Bernoulli sample of each class, with inverse-probability weights."""
    class_size = max(_MAX_FIT_CELLS // points.shape[1], 500)
    inclusion_probability = np.minimum(class_size / np.bincount(y)[y.astype(np.int64)], 1)
    indices = np.flatnonzero(rng.random(len(y)) < inclusion_probability)
    return points[indices], y[indices], weight[indices] / inclusion_probability[indices]


def _fit_hyperplane(points: np.ndarray, y: np.ndarray, weight: np.ndarray, kind: str) -> Hyperplane:
    from sklearn import config_context

    if y.all() or not y.any():  # A class is absent if all its weights are zero.
        return Hyperplane("none", np.zeros(points.shape[1]), 1.0, {})
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return choose_hyperplane(points, y, weight, kind)
