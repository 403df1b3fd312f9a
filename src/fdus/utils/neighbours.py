"""Exact nearest-neighbour search that breaks ties by the lower row index.

scikit-learn leaves the order of ties unspecified, and categorical data has many ties.
"""

import numpy as np

from fdus.utils.jit import compile_vector_kernel
from fdus.utils.parallel import map_in_threads

_TILE_ROWS = 256
_QUERIES_PER_TASK = 512


def find_nearest_neighbours(
    X: np.ndarray,
    queries: np.ndarray,
    k: int,
    excluded_indices: np.ndarray | None = None,
    n_jobs: int | None = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `k` rows of `X` nearest to each query, and the squared distances.

    Both have shape (n_queries, k), nearest first. Distances are Euclidean, in float32. Query `i`
    ignores row `excluded_indices[i]`, so that a row need not be its own neighbour. `k` is capped at
    the number of candidate rows. Time is O(n_rows * n_queries); no distance matrix is stored.
    """
    k = min(k, len(X) - (excluded_indices is not None))
    padded = np.zeros((-(-len(X) // _TILE_ROWS) * _TILE_ROWS, X.shape[1]), np.float32)
    padded[: len(X)] = X
    tiles = padded.reshape(-1, _TILE_ROWS, X.shape[1]).transpose(0, 2, 1).copy()
    queries = np.array(queries, np.float32, order="C")
    excluded = (
        np.full(len(queries), -1) if excluded_indices is None else excluded_indices.astype(np.int64)
    )
    indices = np.zeros((len(queries), k), np.int64)
    squared_distances = np.full((len(queries), k), np.inf, np.float32)

    def search_chunk(start: int) -> None:
        chunk = slice(start, start + _QUERIES_PER_TASK)
        _search_tiles(
            tiles, len(X), queries[chunk], excluded[chunk], indices[chunk], squared_distances[chunk]
        )

    if k:
        list(map_in_threads(search_chunk, range(0, len(queries), _QUERIES_PER_TASK), n_jobs))
    return indices, squared_distances


@compile_vector_kernel
def _search_tiles(
    tiles: np.ndarray,
    n_rows: int,
    queries: np.ndarray,
    excluded_indices: np.ndarray,
    indices: np.ndarray,
    squared_distances: np.ndarray,
) -> None:
    """Fill `indices` and `squared_distances`, which starts as infinity, by insertion sort.

    `tiles` has shape (n_tiles, n_features, _TILE_ROWS).
    """
    last_rank, feature_count = indices.shape[1] - 1, queries.shape[1]
    sums = np.empty(_TILE_ROWS, np.float32)
    for t in range(len(tiles)):
        tile, tile_size = tiles[t], min(_TILE_ROWS, n_rows - t * _TILE_ROWS)
        for q in range(len(queries)):
            for i in range(tile_size):
                sums[i] = 0
            for j in range(0, feature_count - 3, 4):  # Unrolled to reduce loads and stores.
                a, b, c, d = queries[q, j], queries[q, j + 1], queries[q, j + 2], queries[q, j + 3]
                ta, tb, tc, td = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
                for i in range(tile_size):
                    sums[i] += (
                        (ta[i] - a) ** 2 + (tb[i] - b) ** 2 + (tc[i] - c) ** 2 + (td[i] - d) ** 2
                    )
            for j in range(feature_count - feature_count % 4, feature_count):
                a, ta = queries[q, j], tile[j]
                for i in range(tile_size):
                    sums[i] += (ta[i] - a) ** 2
            closer_count, kth_distance = 0, squared_distances[q, last_rank]
            for i in range(tile_size):
                closer_count += sums[i] < kth_distance
            for i in range(tile_size if closer_count else 0):
                if sums[i] < kth_distance and t * _TILE_ROWS + i != excluded_indices[q]:
                    rank = last_rank
                    while rank and squared_distances[q, rank - 1] > sums[i]:
                        squared_distances[q, rank], indices[q, rank] = (
                            squared_distances[q, rank - 1],
                            indices[q, rank - 1],
                        )
                        rank -= 1
                    squared_distances[q, rank], indices[q, rank] = sums[i], t * _TILE_ROWS + i
                    kth_distance = squared_distances[q, last_rank]
