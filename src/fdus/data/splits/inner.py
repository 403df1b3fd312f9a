"""The inner cross-validation folds of a fit."""

from dataclasses import dataclass, replace

import numpy as np

from fdus.data.sources import Block
from fdus.data.splits.units import (
    assign_folds,
    assign_unit_ids,
    compute_dense_ranks,
    hash_names,
)
from fdus.utils.messages import Message, Parameter

# The fraction of the folds that `InnerSplits.get_encoding_mask` skips. Without a gap, target
# encodings score worse on later rows than in validation, and 0.1 removed only half of that loss.
_ENCODING_GAP_FRACTION = 0.25


@dataclass(frozen=True)
class InnerSplits:
    """The train/validation splits of a fit. Split `k` validates on fold `k`.

    Split `n_folds` trains on all rows and has no validation rows.

    Attributes
    ----------
    fold : ndarray of shape (n_rows,)
        Each row's fold index.
    is_temporal : bool
        Whether the folds are consecutive periods, so that a split trains only on earlier folds.
    first_training_split : ndarray of shape (n_rows,) or None
        With a label delay, the first split that may train on each row.
    """

    fold: np.ndarray
    n_folds: int
    is_temporal: bool
    first_training_split: np.ndarray | None = None

    def train(self, k: int) -> np.ndarray:
        """Return the mask of the training rows of split `k`."""
        if self.first_training_split is not None:
            return self.first_training_split <= k
        return self.fold < k if self.is_temporal else self.fold != k

    def get_encoding_mask(self, k: int) -> np.ndarray:
        """Return the mask of the rows whose labels may enter the target encoding of fold `k`.

        A fitted encoding is fixed while new rows get later. Temporal splits therefore leave a gap
        before fold `k`; without it, the model would rely on short-lived bursts.
        """
        if not self.is_temporal or k == self.n_folds:
            return self.train(k)
        return self.train(k) & (self.fold < k - round(_ENCODING_GAP_FRACTION * self.n_folds))

    def held(self, k: int) -> np.ndarray:
        """Return the mask of the validation rows of split `k`."""
        return self.fold == k

    def take(self, rows: np.ndarray) -> InnerSplits:
        first_split = None if self.first_training_split is None else self.first_training_split[rows]
        return replace(self, fold=self.fold[rows], first_training_split=first_split)

    def select_splits(self, n_splits: int) -> tuple[list[int], list[int]]:
        """Return the splits to train members on, and those whose members the model keeps."""
        if not self.is_temporal:
            return list(range(n_splits)), list(range(n_splits))
        # The latest rows matter most, and only the last split trains on them.
        first_split = max(self.n_folds - n_splits + 1, self.n_folds // 2 + 1)
        if self.first_training_split is not None:
            # A split that the delay leaves with few training rows would misrepresent the model.
            train_sizes = np.bincount(self.first_training_split, minlength=self.n_folds).cumsum()
            min_train_size = train_sizes[self.fold.max(initial=0)] / 2
            first_split = max(first_split, int(np.argmax(train_sizes >= min_train_size)))
        # Rows with equal times share a fold, which can leave the last folds empty.
        first_split = min(first_split, max(int(self.fold.max(initial=0)), 1))
        return list(range(first_split, self.n_folds + 1)), [self.n_folds]

    def with_label_delay(self, time: np.ndarray, delay: float) -> InnerSplits:
        """Return temporal splits that train only on labels known when the validation fold starts.

        `time` has shape (n_rows,), and is numeric in the unit of `delay`.
        """
        if not delay:
            return self
        # A group is in the fold of its last row. Its earlier rows move back to their own periods.
        period_ends = np.full(self.n_folds, -np.inf)
        np.maximum.at(period_ends, self.fold, time)
        period_indices = np.searchsorted(np.maximum.accumulate(period_ends), time)
        period_starts = np.full(self.n_folds, np.inf)
        np.minimum.at(period_starts, period_indices, time)
        period_starts = np.minimum.accumulate(period_starts[::-1])[::-1]
        first_split = np.maximum(np.searchsorted(period_starts, time + delay), self.fold + 1)
        if first_split.min() > period_indices.max():
            raise ValueError(
                Message(
                    t"The label delay is nearly as long as the time span of the labelled rows, so "
                    t"no rows are left for calibration after the first labels are known. Train on "
                    t"a longer log, or check {Parameter('label_delay')}."
                )
            )
        return InnerSplits(period_indices, self.n_folds, True, first_split)


def make_inner_splits(
    block: Block, copy_ids: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> InnerSplits:
    """Return the splits of `block`, temporal if it has times. Equal `copy_ids` share a fold."""
    unit_ids = assign_unit_ids(
        len(block), None if block.group is None else hash_names(block.group), copy_ids
    )
    if block.time is None:
        return InnerSplits(assign_folds(unit_ids, block.y, n_folds, rng)[unit_ids], n_folds, False)
    last_time_ranks = np.zeros(unit_ids.max() + 1, np.int64)
    np.maximum.at(last_time_ranks, unit_ids, compute_dense_ranks(block.time))
    # Fold boundaries are class-balanced quantiles, so that each fold gets minority rows.
    weight_by_rank = np.bincount(last_time_ranks[unit_ids], 1 / np.bincount(block.y)[block.y])
    quantiles = (np.cumsum(weight_by_rank) - weight_by_rank) / weight_by_rank.sum()
    fold_indices = (quantiles * n_folds).astype(np.int64)[last_time_ranks[unit_ids]]
    return InnerSplits(fold_indices, n_folds, True)
