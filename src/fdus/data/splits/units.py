"""Units, which are sets of rows that must share a fold, and their assignment to folds."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, Protocol, Self

import numpy as np


class ParsedRows(Protocol):
    """The part of `fdus.features.base.EncodedRows`, a higher layer, that hashing needs."""

    @property
    def values(self) -> np.ndarray: ...

    @property
    def objects(self) -> Mapping[int, Any]: ...

    @property
    def sparse(self) -> Any: ...

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray, /) -> Self: ...


def assign_folds(
    unit_ids: np.ndarray, y: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the stratified fold index of each unit, shape (n_units,).

    `unit_ids` and `y` have shape (n_rows,). Units are assigned round-robin, starting with those
    that have the most rows of the rarest class. StratifiedGroupKFold instead loops over groups in
    Python, which takes minutes for a million groups.
    """
    unit_sizes = np.bincount(unit_ids)
    # Each row's class, ranked by frequency: 0 is the rarest.
    class_ranks = np.argsort(np.argsort(np.bincount(y), kind="stable")).astype(np.uint8)[y]
    min_ranks = np.full(len(unit_sizes), 255, np.uint8)
    np.minimum.at(min_ranks, unit_ids, class_ranks)
    sort_keys: list[np.ndarray] = [min_ranks]
    if len(unit_sizes) < len(unit_ids):
        rarest_class_counts = np.bincount(unit_ids, class_ranks == min_ranks[unit_ids])
        sort_keys = [-unit_sizes, -rarest_class_counts, min_ranks]
    order = rng.permutation(len(unit_sizes))
    order = order[np.lexsort([key[order] for key in sort_keys])]
    ordered_folds = np.arange(len(unit_sizes)) % n_folds
    # In sorted order, the larger groups would always go to the same folds, so shuffle each
    # complete round of groups. `rounds` is a view of `ordered_folds`.
    stop = len(unit_sizes) - len(unit_sizes) % n_folds
    rounds = ordered_folds[:stop].reshape(-1, n_folds)
    round_sizes = unit_sizes[order[:stop]].reshape(-1, n_folds)
    is_group_round = (round_sizes > 1).all(axis=1)
    rounds[is_group_round] = rng.permuted(rounds[is_group_round], axis=1)
    fold_indices = np.empty(len(unit_sizes), np.int64)
    fold_indices[order] = ordered_folds
    return fold_indices


def assign_unit_ids(
    n_rows: int, groups: np.ndarray | None, copy_ids: np.ndarray | None
) -> np.ndarray:
    """Return dense unit ids, shape (n_rows,), equal for rows linked by groups or as copies."""
    if groups is None:
        return np.arange(n_rows) if copy_ids is None else copy_ids
    group_ids = compute_dense_ranks(groups)
    return group_ids if copy_ids is None else merge_units(group_ids, copy_ids)


def merge_units(unit_ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
    """Return the dense ids of the rows linked by either of two dense ids, each of shape (n_rows,).

    If that links most rows into one unit, which would leave nothing to test on, return `unit_ids`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_rows = len(unit_ids)
    edges = coo_array(
        (np.ones(n_rows), (other_ids, unit_ids + n_rows)), shape=(2 * n_rows, 2 * n_rows)
    )
    merged_ids = compute_dense_ranks(connected_components(edges, directed=False)[1][other_ids])
    return merged_ids if np.bincount(merged_ids).max() <= n_rows / 2 else unit_ids


def has_conflicting_duplicates(row_hashes: np.ndarray, y: np.ndarray) -> bool:
    """Return whether rows with equal hashes often have different labels.

    A true duplicate has the same label. If most repeated minority rows also occur in another class,
    they are distinct events with equal features. New rows will then equal training rows too, and
    the model should be evaluated under that condition.
    """
    sorted_hashes = np.sort(row_hashes)
    if (sorted_hashes[1:] != sorted_hashes[:-1]).all():
        return False
    duplicate_ids = compute_dense_ranks(row_hashes)
    row_counts, label_by_id = np.bincount(duplicate_ids), np.empty(duplicate_ids.max() + 1, y.dtype)
    label_by_id[duplicate_ids] = y
    has_mixed_labels = np.bincount(duplicate_ids, y != label_by_id[duplicate_ids]) > 0
    is_repeated_minority = (row_counts[duplicate_ids] > 1) & (y != np.bincount(y).argmax())
    repeated_ids = np.unique(duplicate_ids[is_repeated_minority])
    # Tolerate a few labelling errors among true duplicates.
    mixed_ids = repeated_ids[has_mixed_labels[repeated_ids]]
    has_many_errors = len(mixed_ids) > 10 or row_counts[mixed_ids].sum() > 200
    return bool(has_many_errors and len(mixed_ids) > len(repeated_ids) / 2)


def has_coincidental_duplicates(encoded: ParsedRows, n_rows: int) -> bool:
    """Return whether the columns have so few values that `n_rows` unrelated rows would collide.

    New rows will then equal training rows too, so keeping equal rows in one fold would bias the
    evaluation: with two binary columns, the model would never be tested on a known combination.
    """
    if encoded.sparse is not None:
        return False
    index_pairs = np.random.default_rng(0).integers(len(encoded), size=(2, 500))
    first_bits, second_bits = (get_row_bits(encoded.take(indices)) for indices in index_pairs)
    return bool(n_rows * np.prod((first_bits == second_bits).mean(axis=0)) > 0.5)


def hash_rows(encoded: ParsedRows) -> np.ndarray:
    """Return a uint64 hash of each row, shape (n_rows,), which does not depend on the block."""
    bits = get_row_bits(encoded)
    row_hashes = _hash_words(bits ^ (bits >> np.uint64(32)))
    if encoded.sparse is not None:
        factors = np.random.default_rng(0).random(encoded.sparse.shape[1])
        row_hashes += (encoded.sparse @ factors).view(np.uint64)
    return row_hashes


def get_row_bits(encoded: ParsedRows) -> np.ndarray:
    """Return a uint64 matrix: the bits of each value, then a digest for each text or image."""
    bits = np.asarray(encoded.values, np.float64).view(np.uint64)
    digests = [cells.compute_digests() for cells in encoded.objects.values()]
    return np.column_stack([bits, *digests]) if digests else bits


def get_column_bits(encoded: ParsedRows, column_index: int) -> np.ndarray:
    """Return one column's values as uint64 bits, or the digests of its texts or images."""
    if column_index in encoded.objects:
        return encoded.objects[column_index].compute_digests()
    return np.array(encoded.values[:, column_index], np.float64).view(np.uint64)


def hash_names(names: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each name. It ignores zero padding, and so the array's item size."""
    strings = np.ascontiguousarray(names.astype(str))
    code_points = strings.view(np.uint32).reshape(len(strings), strings.itemsize // 4)
    return _hash_words(code_points.astype(np.uint64))


def _hash_words(words: np.ndarray) -> np.ndarray:
    """Return a linear hash, modulo 2**64, of each row of the uint64 matrix `words`."""
    return words @ (mix_bits(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1))


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Return SplitMix64's finaliser of uint64 `keys`. Each output bit depends on all input bits."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def compute_dense_ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's index among the sorted, distinct values."""
    return np.unique(values, return_inverse=True)[1]


def compute_joint_ranks(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return each row's index among the distinct rows of `columns`, in lexicographic order."""
    return reduce(
        lambda ranks, next_ranks: compute_dense_ranks(ranks * len(ranks) + next_ranks),
        map(compute_dense_ranks, columns),
    )


def compute_collision_probability(values: np.ndarray) -> float:
    """Return the probability that two of `values`, sampled with replacement, are equal."""
    return float(np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2))
