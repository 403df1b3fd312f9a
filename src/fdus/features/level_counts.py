"""The statistics of a target encoding: each level's weight in both classes, summed over blocks.

A stratum is a set of rows that belong to the training data of the same splits.
"""

from dataclasses import dataclass

import numpy as np

from fdus.features.target_encoding import KeyIndex
from fdus.utils.jit import compile_kernel, compile_vector_kernel

# Added to both classes of every level. 2 masked levels with one positive, and 0.5 overfitted.
CLASS_PSEUDOCOUNT = 1.0

_TAGS_PER_KEY = 128  # A tagged key's low 7 bits hold the tag `2 * stratum + y`.


@dataclass(frozen=True)
class BlockLevelCounts:
    """The total `weight` of each combination of level, stratum and class in one block."""

    tagged_keys: np.ndarray
    weight: np.ndarray

    @staticmethod
    def from_keys(
        keys: np.ndarray, strata: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> BlockLevelCounts:
        """Return the totals of some rows. Every argument has shape (n_rows,)."""
        key_index = KeyIndex(len(keys))
        indices = key_index.find_indices(keys * _TAGS_PER_KEY + (2 * strata + y), add=True)
        return BlockLevelCounts(key_index.keys.copy(), np.bincount(indices, weight))

    def compute_class_totals(self, n_strata: int) -> np.ndarray:
        """Return the total weight by stratum and class, of shape (n_strata, 2)."""
        tags = self.tagged_keys % _TAGS_PER_KEY
        return np.bincount(tags, self.weight, 2 * n_strata).reshape(-1, 2)


class LevelCounts:
    """The class weights of up to `capacity` levels of one feature cross.

    `sample_keys` has each sampled row's level. Those levels are indexed first and are also counted
    by stratum, so that a sampled row can be encoded with some folds excluded.
    """

    def __init__(self, sample_keys: np.ndarray, n_strata: int, capacity: int) -> None:
        self._key_index = KeyIndex(capacity)
        self._level_indices = self._key_index.find_indices(sample_keys, add=True)
        self._stratum_weights = np.zeros((len(self._key_index.keys), 2, n_strata), np.float32)
        self._level_weights = np.zeros((capacity, 2))

    def add_block(self, block_counts: BlockLevelCounts) -> None:
        """Add one block's weights. New levels beyond the capacity are ignored."""
        keys = block_counts.tagged_keys // _TAGS_PER_KEY
        _accumulate_level_weights(
            self._key_index.find_indices(keys, add=True),
            block_counts.tagged_keys % _TAGS_PER_KEY,
            block_counts.weight,
            self._level_weights,
            self._stratum_weights,
        )

    def build_table(
        self, class_totals: np.ndarray, min_weight: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys of the levels above `min_weight`, and their features (n_levels, 2).

        `class_totals` has shape (n_strata, 2).
        """
        # All rows are treated as one stratum, in one fold.
        weights = self._level_weights[: len(self._key_index.keys), :, None].astype(np.float32)
        level_indices = np.flatnonzero(weights[:, 0, 0] + weights[:, 1, 0] > min_weight)
        encodings = _compute_encodings(
            level_indices,
            np.zeros(len(level_indices), np.int64),
            np.ones((1, 1), np.float32),
            weights,
            class_totals.sum(axis=0, keepdims=True),
            min_weight,
        )
        return self._key_index.keys[level_indices], encodings.T

    def encode_out_of_fold(
        self,
        fold_indices: np.ndarray,
        stratum_mask: np.ndarray,
        class_totals: np.ndarray,
        min_weight: float,
    ) -> np.ndarray:
        """Return the sampled rows' features, of shape (2, n_rows).

        A row of fold `k` is encoded from the strata where `stratum_mask[k]` is 1.
        """
        return _compute_encodings(
            self._level_indices,
            fold_indices,
            stratum_mask,
            self._stratum_weights,
            class_totals,
            min_weight,
        )


def _compute_encodings(
    level_indices: np.ndarray,
    fold_indices: np.ndarray,
    stratum_mask: np.ndarray,
    stratum_weights: np.ndarray,
    class_totals: np.ndarray,
    min_weight: float,
) -> np.ndarray:
    """Return the two features of each row's level, of shape (2, n_rows).

    The first is the smoothed log ratio of observed to expected positives, with both classes
    rescaled to the minority's total weight. The second is `log1p(level weight) / 3`, with the
    included strata rescaled to the total weight of all rows.
    """
    fold_totals = stratum_mask @ class_totals + 1e-12
    class_scales = fold_totals.min(axis=1)[:, None] / fold_totals
    scales = np.column_stack([class_scales, class_totals.sum() / fold_totals.sum(axis=1)])
    out = np.empty((2, len(level_indices)), np.float32)
    _compute_smoothed_ratios(
        level_indices,
        fold_indices,
        stratum_mask,
        stratum_weights,
        scales.astype(np.float32),
        min_weight,
        CLASS_PSEUDOCOUNT,
        out,
    )
    np.log(out, out)
    out[1] /= 3
    return out


@compile_kernel
def _accumulate_level_weights(
    level_indices: np.ndarray,
    tags: np.ndarray,
    weight: np.ndarray,
    level_weights: np.ndarray,
    stratum_weights: np.ndarray,
) -> None:
    """Add `weight` to `level_weights` (capacity, 2) and `stratum_weights` (n_levels, 2, n_strata).

    The first three arguments have equal lengths. A level index of -1 is skipped, and
    `stratum_weights` covers only the first levels.
    """
    for i in range(len(level_indices)):
        if level_indices[i] >= 0:
            level_weights[level_indices[i], tags[i] & 1] += weight[i]
        if 0 <= level_indices[i] < len(stratum_weights):
            stratum_weights[level_indices[i], tags[i] & 1, tags[i] >> 1] += weight[i]


@compile_vector_kernel
def _compute_smoothed_ratios(
    level_indices: np.ndarray,
    fold_indices: np.ndarray,
    stratum_mask: np.ndarray,
    stratum_weights: np.ndarray,
    scales: np.ndarray,
    min_weight: float,
    pseudocount: float,
    out: np.ndarray,
) -> None:
    """Write the two features, before their logarithm is taken, to `out` (2, n_rows).

    `stratum_mask` is (n_folds, n_strata), and `stratum_weights` is (n_levels, 2, n_strata).
    `scales` (n_folds, 3) rescales the negative, positive and total weights. Both features are 1
    if the level index is -1 or the level's weight is at most `min_weight`.
    """
    for row in range(len(level_indices)):
        level, k = np.uint64(max(level_indices[row], 0)), np.uint64(fold_indices[row])
        negative, positive = np.float32(0), np.float32(0)
        for stratum in range(stratum_mask.shape[1]):
            negative += stratum_mask[k, stratum] * stratum_weights[level, 0, stratum]
            positive += stratum_mask[k, stratum] * stratum_weights[level, 1, stratum]
        is_known = (level_indices[row] >= 0) & (negative + positive > min_weight)
        ratio = (positive * scales[k, 1] + pseudocount) / (negative * scales[k, 0] + pseudocount)
        out[0, row] = ratio if is_known else 1
        out[1, row] = 1 + (negative + positive) * scales[k, 2] if is_known else 1
