"""Quantile binning of features, for histogram-based tree fitting."""

from dataclasses import dataclass

import numpy as np

from fdus.utils.jit import compile_kernel
from fdus.utils.parallel import map_in_threads

_BINNING_SAMPLE_CELLS = 250_000
_BINNING_TILE_ROWS = 128
# Minority rows are repeated in the sample, but a few of them must not determine every bin edge.
_MAX_OVERSAMPLING_FACTOR = 8


@dataclass(frozen=True)
class BinnedFeatures:
    """A binned feature matrix.

    Bin 0 is for NaN. A value of feature `j` is in bin `b` or a lower one if it is at most
    `bin_edges[j, b]`. In a histogram, the bins of feature `j` start at `histogram_offsets[j]`.
    """

    bin_indices: np.ndarray  # (n_rows, n_features), uint8
    bin_edges: np.ndarray  # (n_features, n_bins), float32, padded with infinity
    histogram_offsets: np.ndarray  # (n_features + 1,), uint32


def bin_features(
    X: np.ndarray,
    y: np.ndarray,
    n_bins: int,
    n_jobs: int | None = 1,
    row_mask: np.ndarray | bool = True,
) -> BinnedFeatures:
    """Return `X` with up to `n_bins` (at most 256) bins per feature, including the bin for NaN.

    The edges are quantiles of a roughly class-balanced sample of the rows in `row_mask`, so the
    bins are narrow where the minority class is.
    """
    max_class_rows = int(np.clip(_BINNING_SAMPLE_CELLS // X.shape[1], 1000, 4000)) // 2
    class_rows = [
        rows for label in (False, True) if len(rows := np.flatnonzero((y == label) & row_mask))
    ]
    class_rows = [rows[:: len(rows) // max_class_rows + 1] for rows in class_rows] or [np.arange(1)]
    majority_count = max(map(len, class_rows))
    sample_rows = np.concatenate(
        [
            np.tile(rows, min(majority_count // len(rows), _MAX_OVERSAMPLING_FACTOR))
            for rows in class_rows
        ]
    )
    bin_edges = np.full((X.shape[1], n_bins), np.inf, np.float32)
    bin_counts = np.zeros(X.shape[1] + 1, np.uint32)  # With a leading 0, for the cumulative sum.
    sorted_values = np.sort(np.ascontiguousarray(X[sample_rows].T), axis=1)
    _find_bin_edges(sorted_values, bin_edges, bin_counts[1:])

    bin_indices = np.empty(X.shape, np.uint8)

    def bin_chunk(chunk: slice) -> None:
        _assign_bins(X[chunk], bin_edges, bin_counts[1:], bin_indices[chunk])

    chunk_size = max(_BINNING_SAMPLE_CELLS // X.shape[1], _BINNING_TILE_ROWS)
    chunks = [slice(start, start + chunk_size) for start in range(0, len(X), chunk_size)]
    list(map_in_threads(bin_chunk, chunks, n_jobs))
    return BinnedFeatures(bin_indices, bin_edges, np.cumsum(bin_counts, dtype=np.uint32))


@compile_kernel
def _find_bin_edges(
    sorted_values: np.ndarray, bin_edges: np.ndarray, bin_counts: np.ndarray
) -> None:
    """Fill `bin_edges` (n_features, n_bins), and `bin_counts` (n_features,) with the bins in use.

    Each row of `sorted_values` (n_features, n_rows) must be sorted with NaN last, and `bin_edges`
    must be all infinity. Edges lie between distinct values.
    """
    n_bins = bin_edges.shape[1]
    for j in range(len(sorted_values)):
        values = sorted_values[j]
        n_values, n_distinct = 0, 0
        while n_values < len(values) and values[n_values] == values[n_values]:
            n_distinct += n_values == 0 or values[n_values] != values[n_values - 1]
            n_values += 1
        # A frequent value counts for at most one bin's rows, which leaves more bins for the others.
        max_repeats = n_values // (n_bins - 1) + 1
        total_count, repeats = 0, 0
        for i in range(n_values):
            repeats = repeats + 1 if i and values[i] == values[i - 1] else 1
            total_count += repeats <= max_repeats
        bin_edges[j, 0] = -np.inf
        n_edges, cumulative_count = 1, 0
        for i in range(n_values - 1):
            repeats = repeats + 1 if i and values[i] == values[i - 1] else 1
            cumulative_count += repeats <= max_repeats
            is_bin_full = (
                n_distinct < n_bins or cumulative_count * (n_bins - 1) >= n_edges * total_count
            )
            if values[i + 1] > values[i] and is_bin_full and n_edges < n_bins - 1:
                midpoint = np.float32(0.5) * (values[i] + values[i + 1])
                bin_edges[j, n_edges] = midpoint if midpoint < values[i + 1] else values[i]
                n_edges += 1
        if n_distinct == 1:  # Rows outside the sample may have other values.
            bin_edges[j, 1] = values[0]
            n_edges = 2
        bin_counts[j] = n_edges + 1


@compile_kernel
def _assign_bins(
    X: np.ndarray, bin_edges: np.ndarray, bin_counts: np.ndarray, bin_indices: np.ndarray
) -> None:
    """Write to `bin_indices` (n_rows, n_features) the number of edges below each value of `X`.

    Counting over a tile of rows vectorises, whereas a binary search does not.
    """
    values = np.zeros(_BINNING_TILE_ROWS, np.float32)
    edge_counts = np.empty(_BINNING_TILE_ROWS, np.int32)
    for start in range(0, len(X), _BINNING_TILE_ROWS):
        stop = start + _BINNING_TILE_ROWS
        tile, out = X[start:stop], bin_indices[start:stop]
        for j in range(X.shape[1]):
            for row in range(len(tile)):
                values[row], edge_counts[row] = tile[row, j], 0
            for edge_index in range(bin_counts[j] - 1):
                edge = bin_edges[j, edge_index]
                for row in range(_BINNING_TILE_ROWS):
                    edge_counts[row] += values[row] > edge
            for row in range(len(tile)):
                out[row, j] = edge_counts[row]
