"""The kNN noise filter: a row is noise if none of its k nearest neighbours has its class."""

from dataclasses import dataclass

import numpy as np

from fdus.utils.neighbours import find_nearest_neighbours

_MAJORITY_SCREENING_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class NoiseFilter:
    """The candidates for noise, with enough neighbours to apply the filter in any inner fold.

    `neighbour_indices` has up to `2 * n_neighbors` neighbours per candidate, nearest first.
    """

    y: np.ndarray
    n_neighbors: int
    candidate_indices: np.ndarray
    neighbour_indices: np.ndarray

    def get_noise_mask(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the boolean mask of noise rows, ignoring all rows where `mask` is false."""
        mask = np.ones(len(self.y), bool) if mask is None else mask
        is_present = mask[self.neighbour_indices]
        is_counted = is_present & (np.cumsum(is_present, axis=1) <= self.n_neighbors)
        is_same_class = self.y[self.neighbour_indices] == self.y[self.candidate_indices, None]
        has_same_class_neighbour = (is_counted & is_same_class).any(axis=1)
        is_noise = np.zeros(len(self.y), bool)
        is_noise[self.candidate_indices] = ~has_same_class_neighbour & mask[self.candidate_indices]
        # A class with fewer than two remaining rows is sparse rather than noisy, so keep all of it.
        remaining_counts = np.bincount(self.y[mask & ~is_noise], minlength=int(self.y.max()) + 1)
        return is_noise & (remaining_counts[self.y] >= 2)


def fit_noise_filter(X: np.ndarray, y: np.ndarray, k: int, n_jobs: int | None = 1) -> NoiseFilter:
    """Return the filter with `k` neighbours. With `k=0` it removes no row.

    The majority is the largest class. The candidates are all minority rows, and the majority rows
    among their `k` nearest neighbours. Other majority rows are kept without a search, which is
    inexact only for a row next to a dense cluster of another class.
    """
    y = y.astype(np.int64)
    if not k:
        return NoiseFilter(y, k, np.empty(0, np.int64), np.empty((0, 0), np.int64))
    is_majority = y == np.bincount(y).argmax()
    minority = np.flatnonzero(~is_majority)
    minority_neighbours = find_nearest_neighbours(X, X[minority], 2 * k, minority, n_jobs)[0]
    candidates = np.unique(minority_neighbours[:, :k])
    candidates = candidates[is_majority[candidates]]

    # One majority neighbour rules a candidate out, and a small sample has one for nearly all.
    majority = np.flatnonzero(is_majority)
    stride = len(majority) // _MAJORITY_SCREENING_SAMPLE_SIZE + 1
    sample = np.union1d(minority, majority[::stride])
    index_in_sample = np.full(len(y), -1)
    index_in_sample[sample] = np.arange(len(sample))
    sample_neighbours = find_nearest_neighbours(
        X[sample], X[candidates], k, index_in_sample[candidates], n_jobs
    )[0]
    candidates = candidates[~is_majority[sample][sample_neighbours].any(axis=1)]
    majority_neighbours = find_nearest_neighbours(X, X[candidates], 2 * k, candidates, n_jobs)[0]
    neighbours = np.concatenate([minority_neighbours, majority_neighbours])
    return NoiseFilter(y, k, np.concatenate([minority, candidates]), neighbours)
