"""NB-Tomek and its variants (Vuttipittayamongkol and Elyan, 2020): remove class overlap."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fdus.baselines.base import Method, MethodClassifier, MethodSampler, with_minority
from fdus.utils.neighbours import find_nearest_neighbours
from fdus.utils.warning import emit_warning

VARIANTS = ("tomek", "basic", "comm", "rec")
_BLOCK_ROWS = 4096


def compute_default_neighbour_count(y: np.ndarray) -> int:
    """Return the floor of √rows + √(imbalance ratio), given `y` true for the minority."""
    return int(np.sqrt(len(y)) + np.sqrt((~y).sum() / y.sum()))


def compute_overlap_mask(
    X: np.ndarray, y: np.ndarray, k: int, variant: str, n_jobs: int | None = 1
) -> np.ndarray:
    """Return the boolean mask of the majority rows that `variant` removes, with `k` neighbours."""

    def iter_neighbours(mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of the indices where `mask` is non-zero, with their neighbours' indices."""
        indices = np.flatnonzero(mask)
        for start in range(0, len(indices), _BLOCK_ROWS):
            queries = indices[start : start + _BLOCK_ROWS]
            yield queries, find_nearest_neighbours(X, X[queries], k, queries, n_jobs)[0]

    def find_common_neighbours(mask: np.ndarray) -> np.ndarray:
        """Return the mask of majority rows that are neighbours of two or more rows in `mask`."""
        counts = np.zeros(len(y), np.int64)
        for _, neighbours in iter_neighbours(mask):
            counts += np.bincount(neighbours.ravel(), minlength=len(y))
        return (counts >= 2) & ~y

    if variant in ("comm", "rec"):
        is_common = find_common_neighbours(y)
        return is_common if variant == "comm" else is_common | find_common_neighbours(is_common)

    is_removed = np.zeros(len(y), bool)
    if variant == "basic":
        for queries, neighbours in iter_neighbours(~y):
            is_removed[queries] = y[neighbours].any(axis=1)
        return is_removed

    # The link from minority row p to its majority neighbour x is encoded as p * n_rows + x.
    links = np.concatenate(
        [
            (queries[:, None] * len(y) + neighbours)[~y[neighbours]]
            for queries, neighbours in iter_neighbours(y)
        ]
    )
    links.sort()
    for queries, neighbours in iter_neighbours(np.bincount(links % len(y), minlength=len(y))):
        query_indices, ranks = np.nonzero(y[neighbours])
        reverse_links = neighbours[query_indices, ranks] * len(y) + queries[query_indices]
        is_mutual = links.take(np.searchsorted(links, reverse_links), mode="clip") == reverse_links
        is_removed[queries[query_indices[is_mutual]]] = True
    return is_removed


class _NBTomek(Method):
    max_rows = 100_000

    def __init__(
        self,
        *,
        variant: str = "tomek",
        n_neighbors: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.variant = variant
        self.n_neighbors = n_neighbors

    def _check_parameters(self) -> None:
        if self.variant not in VARIANTS:
            raise ValueError(f"variant must be one of {VARIANTS}, got variant={self.variant!r}.")
        if self.n_neighbors is not None:
            check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        k = self.n_neighbors or compute_default_neighbour_count(y)
        is_removed = compute_overlap_mask(X, y, k, self.variant, self.n_jobs)
        if not is_removed[~y].all():
            return np.flatnonzero(~is_removed)
        emit_warning(
            f"With n_neighbors={k}, every majority row overlaps the minority class, so the "
            f"{y.sum()} farthest from it are kept. Lower n_neighbors to remove fewer rows."
        )
        squared_distances = find_nearest_neighbours(X[y], X[~y], 1, n_jobs=self.n_jobs)[1][:, 0]
        return with_minority(y, np.argsort(-squared_distances, kind="stable")[: y.sum()])


class NBTomekSampler(_NBTomek, MethodSampler):
    """Remove the majority rows that overlap the minority class. The result is not balanced.

    Time is quadratic, and the limit is 100,000 rows.

    Parameters
    ----------
    variant : "tomek", "basic", "comm" or "rec"
        A majority row is removed if it and a minority row are mutual neighbours ("tomek"), if it
        has a minority neighbour ("basic"), or if it is a neighbour of two minority rows ("comm").
        "rec" also removes each majority row that is a neighbour of two rows that "comm" removes.
    n_neighbors : int, optional
        The number of nearest neighbours. The default is the floor of √rows + √(imbalance ratio).
    random_state : int or RandomState, optional
        Affects only the encoding of high-cardinality categories and of wide sparse input.
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class NBTomekClassifier(_NBTomek, MethodClassifier):
    """`NBTomekSampler`, with its parameters, followed by AdaBoost with five CART trees."""
