"""Copies: rows that are equal, or that share a text, an image or an id that fixes the label.

A model that trains on one copy can look up the label of another, so copies must share a fold.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fdus.data.splits.label_ids import ValueClassCounts, iter_candidate_ids
from fdus.data.splits.units import (
    ParsedRows,
    compute_collision_probability,
    compute_dense_ranks,
    compute_joint_ranks,
    get_column_bits,
    has_coincidental_duplicates,
    has_conflicting_duplicates,
    hash_rows,
    merge_units,
    mix_bits,
)

# A column with fewer distinct values is a category whose levels new rows have too. Unless it is
# named as an id, it also needs `MIN_UNNAMED_ID_RATIO` times as many values as rows per value.
MIN_NAMED_ID_VALUES = 20
MIN_UNNAMED_ID_VALUES = 100
MIN_UNNAMED_ID_RATIO = 10
# Numbers that repeat more often than this are recurring types, such as those of network flows.
MAX_ROWS_PER_MEASUREMENT = 15
# A repeated text links its rows if it moves their labels this far from the base rate towards being
# equal. Below that it is a category, such as a product's name, whose values new rows have too.
MIN_TEXT_AGREEMENT = 0.3
# A set of columns is an id only if its values repeat this much more than independence would give.
# Otherwise they are the cells of a cross, which new rows share.
MIN_COMPOSITE_REPEAT_RATIO = 5


@dataclass(frozen=True)
class CopyFinder:
    """How the copies of a table are recognised.

    Attributes
    ----------
    default_values : dict of ndarray
        For each tuple of column indices whose equal cells make rows copies: the hashes of the
        values that link no rows.
    ids : list of tuple
        Those of the tuples that are ids, starting with any column that is named as one.
    compares_rows : bool
        Whether equal rows are copies. They are not if the columns have few values, or if their
        labels often differ.
    """

    default_values: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    ids: list[tuple[int, ...]] = field(default_factory=list)
    compares_rows: bool = True

    @staticmethod
    def fit(
        encoded: ParsedRows,
        y: np.ndarray,
        weight: np.ndarray,
        row_count: int,
        infers_ids: bool = True,
        category_indices: Collection[int] = (),
        named_id_indices: Collection[int] = (),
    ) -> CopyFinder:
        """Return the finder for a table of `row_count` rows, from a weighted sample of them."""
        compares_rows = not has_coincidental_duplicates(encoded, row_count)
        # Equal rows would make every column look like an id.
        row_hashes = hash_rows(encoded) if compares_rows else np.arange(len(y))
        rows = np.sort(np.unique(row_hashes, return_index=True)[1])
        is_minority = y != np.bincount(y, weight).argmax()
        min_unnamed_count = max(MIN_UNNAMED_ID_VALUES, (MIN_UNNAMED_ID_RATIO * row_count) ** 0.5)

        def count_values(values: np.ndarray) -> ValueClassCounts:
            return ValueClassCounts.from_rows(values[rows], is_minority[rows], weight[rows])

        def is_id(key: tuple[int, ...]) -> bool:
            columns, is_named = (
                encoded.values[:, key].T,
                len(key) == 1 and key[0] in named_id_indices,
            )
            # Codes in lexicographic order, so that consecutive values of a set are similar too.
            counts = count_values(compute_joint_ranks(columns))
            is_category = len(key) == 1 and key[0] in category_indices
            if is_named or is_category:
                min_count = MIN_NAMED_ID_VALUES if is_named else min_unnamed_count
                return len(counts.values) >= min_count and counts.is_label_fixed(not is_category)
            # Measurements repeat for other reasons than a join, so they need more evidence.
            return (
                len(counts.values) >= max(min_unnamed_count, len(rows) / MAX_ROWS_PER_MEASUREMENT)
                and counts.is_label_fixed(is_ordered=True)
                and counts.has_similar_class_sizes()
                and (
                    len(key) == 1
                    or _compute_repeat_ratio(columns[:, rows], counts.counts)
                    >= MIN_COMPOSITE_REPEAT_RATIO
                )
            )

        ids = list[tuple[int, ...]]()
        if infers_ids:
            class_rows = rows[is_minority[rows]], rows[~is_minority[rows]]
            for key in iter_candidate_ids(encoded.values, *class_rows):
                if (len(key) == 1 or not ids) and key[0] not in encoded.objects and is_id(key):
                    ids.append(key)
        ids.sort(key=lambda key: key[0] not in named_id_indices)
        default_values = {
            key: count_values(_compute_key_bits(encoded, key)).default_values for key in ids
        }
        base_rate = weight @ is_minority / weight.sum()
        for j in encoded.objects:
            counts = count_values(_compute_key_bits(encoded, (j,)))
            agreement = (counts.compute_purity() - base_rate) / (1 - base_rate)
            if len(counts.values) >= min_unnamed_count and agreement >= MIN_TEXT_AGREEMENT:
                default_values[j,] = counts.default_values
        compares_rows = compares_rows and not has_conflicting_duplicates(row_hashes, y)
        return CopyFinder(default_values, ids, compares_rows)

    def compute_keys(self, encoded: ParsedRows) -> np.ndarray:
        """Return uint64 keys of shape (n_rows, n_keys). Rows that agree in any key are copies.

        The first key links the most rows, and the last is the hash of the entire row.
        """
        row_hashes = hash_rows(encoded)
        keys = []
        for column_indices, default_values in self.default_values.items():
            bits = _compute_key_bits(encoded, column_indices)
            keys.append(np.where(np.isin(bits, default_values), row_hashes, bits))
        return np.column_stack([*keys, row_hashes])

    @property
    def needs_keys(self) -> bool:
        return self.compares_rows or bool(self.default_values)

    def assign_copy_ids(self, keys: np.ndarray) -> np.ndarray | None:
        """Return dense ids of shape (n_rows,) for `compute_keys`, or None if no row has a copy."""
        *column_keys, row_hashes = keys.T
        copy_ids = compute_dense_ranks(row_hashes) if self.compares_rows else None
        for column_key in column_keys:
            ids = compute_dense_ranks(column_key)
            if not self.compares_rows:  # A row with a default value has its hash as its key.
                ids = compute_dense_ranks(
                    np.where(column_key == row_hashes, -1 - np.arange(len(keys)), ids)
                )
            copy_ids = ids if copy_ids is None else merge_units(copy_ids, ids)
        if copy_ids is None or copy_ids.max() + 1 == len(keys):
            return None
        # Number the sets by their first rows, so that folds do not depend on the hashes.
        return compute_dense_ranks(np.unique(copy_ids, return_index=True)[1])[copy_ids]


def _compute_key_bits(encoded: ParsedRows, column_indices: tuple[int, ...]) -> np.ndarray:
    """Return a uint64 hash of each row's cells in these columns."""
    factors = mix_bits(np.array(column_indices, np.uint64) + np.uint64(1)) | np.uint64(1)
    return (
        np.column_stack([mix_bits(get_column_bits(encoded, j)) for j in column_indices]) @ factors
    )


def _compute_repeat_ratio(columns: np.ndarray, value_counts: np.ndarray) -> float:
    """Return the pairs of equal rows over the number that independent `columns` would give."""
    row_count = columns.shape[1]
    expected = row_count * (row_count - 1.0)
    for values in columns:
        expected *= compute_collision_probability(values)
    return float(value_counts @ (value_counts - 1) / max(expected, 1e-300))
