"""Eqs. 2 to 4: each cluster's quota, its band of distances, and weighted sampling within it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DistanceRanges:
    """Each cluster's row count, and its minimum and maximum distance from the hyperplane."""

    cluster_sizes: np.ndarray
    min_distances: np.ndarray
    max_distances: np.ndarray

    @staticmethod
    def from_distances(
        distances: np.ndarray, cluster_labels: np.ndarray, n_clusters: int
    ) -> DistanceRanges:
        """Return the ranges of `distances`. An empty cluster has minimum inf and maximum 0."""
        minima, maxima = np.full(n_clusters, np.inf), np.zeros(n_clusters)
        np.minimum.at(minima, cluster_labels, distances)
        np.maximum.at(maxima, cluster_labels, distances)
        return DistanceRanges(np.bincount(cluster_labels, minlength=n_clusters), minima, maxima)

    @staticmethod
    def from_parts(parts: Iterable[DistanceRanges]) -> DistanceRanges:
        """Return the combined ranges of `parts`, which describe disjoint sets of rows."""
        sizes, minima, maxima = zip(
            *((part.cluster_sizes, part.min_distances, part.max_distances) for part in parts),
            strict=True,
        )
        return DistanceRanges(np.sum(sizes, axis=0), np.min(minima, axis=0), np.max(maxima, axis=0))


@dataclass(frozen=True)
class Bands:
    """Each cluster's row count, its quota of rows, and the interval of distances to sample from."""

    sizes: np.ndarray
    quotas: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def allocate_quotas(sizes: np.ndarray, total: int) -> np.ndarray:
    """Return quotas proportional to `sizes` that sum to `total`, by largest remainders (Eq. 2).

    If the clusters have at most `total` rows, return `sizes`.
    """
    if total >= sizes.sum():
        return sizes
    quotas, remainders = np.divmod(sizes * total, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def make_bands(ranges: DistanceRanges, total: int, alpha: float) -> Bands:
    """Return the bands for a sample of `total` rows (Eq. 3).

    A band is the fraction `alpha` of its cluster's diameter that is nearest the hyperplane.
    """
    lower = np.minimum(ranges.min_distances, ranges.max_distances)
    upper = ranges.max_distances - (1 - alpha) * (ranges.max_distances - lower)
    return Bands(ranges.cluster_sizes, allocate_quotas(ranges.cluster_sizes, total), lower, upper)


def generate_sampling_keys(
    distances: np.ndarray,
    cluster_labels: np.ndarray,
    bands: Bands,
    rng: np.random.Generator,
    sample_count: int = 1,
) -> np.ndarray:
    """Return the logarithms of the random keys of Eq. 4, with shape (sample_count, n_rows).

    The key of a row outside its band is its negated distance. Such rows are therefore selected,
    nearest first, only if the band has fewer rows than the quota.
    """
    keys = rng.standard_exponential((sample_count, len(distances))) / np.maximum(distances, 1e-12)
    return np.where(distances <= bands.upper[cluster_labels], keys, -distances)


def select_top_keys(keys: np.ndarray, cluster_labels: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Return, for each row of `keys`, the indices of the `quotas[c]` largest keys of cluster c."""
    selected = [np.empty((len(keys), 0), np.int64)]
    for label in np.flatnonzero(quotas):
        indices = np.flatnonzero(cluster_labels == label)
        if excess := max(len(indices) - quotas[label], 0):
            selected.append(indices[np.argpartition(keys[:, indices], excess)[:, excess:]])
        else:
            selected.append(np.tile(indices, (len(keys), 1)))
    return np.concatenate(selected, axis=1)


def estimate_key_lower_bounds(
    distances: np.ndarray, cluster_labels: np.ndarray, bands: Bands, rng: np.random.Generator
) -> np.ndarray:
    """Return, for each cluster, a bound that its selected keys exceed with high probability.

    `distances` and `cluster_labels` describe a sample of the rows. The bound is -inf where that
    sample is too small.
    """
    keys = generate_sampling_keys(distances, cluster_labels, bands, rng)[0]
    lower_bounds = np.full(len(bands.sizes), -np.inf)
    for label in np.flatnonzero(bands.sizes):
        sorted_keys = np.sort(keys[cluster_labels == label])[::-1]
        rank = int(1.3 * len(sorted_keys) * bands.quotas[label] / bands.sizes[label]) + 40
        if rank < len(sorted_keys):
            lower_bounds[label] = sorted_keys[rank]
    return lower_bounds
