"""Fitting a target encoding, with levels counted by fold over all rows of a source."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fdus.data.rows import Rows
from fdus.data.sampling import ClassCounts, WeightedSample
from fdus.data.sources import Block, Source
from fdus.data.splits.inner import InnerSplits
from fdus.features.base import EncodedRows
from fdus.features.level_counts import BlockLevelCounts, LevelCounts
from fdus.features.target_encoding import NO_THRESHOLD, CrossHasher, FeatureCross, TargetEncoding
from fdus.utils.long_integers import is_long_integer

MAX_CROSSED_LEVELS = 300_000  # Per cross, to bound memory. The sampled rows' levels have priority.


class TargetEncoder:
    """The level counts for a `TargetEncoding`, from which any folds can be excluded.

    `encoded` and the boolean `y` describe the rows of `sample`. `level_counts` has each encoded
    column's number of levels, and `tabular_column_count` is the number of numeric, date and
    category columns. If `source` is not None, levels are counted over all of its rows, which
    `encode_rows` parses. Terms with long integers are digested with `salt`.
    """

    def __init__(
        self,
        crosses: Sequence[FeatureCross],
        encoded: EncodedRows,
        y: np.ndarray,
        sample: WeightedSample,
        splits: InnerSplits,
        level_counts: np.ndarray,
        tabular_column_count: int,
        source: Source | None,
        encode_rows: Callable[[Rows], EncodedRows],
        n_jobs: int | None,
        salt: bytes,
    ) -> None:
        salted_terms = [
            term
            for term in {term for cross in crosses for term in cross}
            if term.threshold == NO_THRESHOLD
            and not level_counts[term.column_index]
            and is_long_integer(encoded.values[:, term.column_index]).any()
        ]
        term_salt = int.from_bytes(salt[:8]) >> 1 | 1
        self._hasher = CrossHasher.from_crosses(crosses, dict.fromkeys(salted_terms, term_salt))
        self._fold_indices = splits.fold.astype(np.int64)
        self.feature_count = 2 * len(crosses)

        # Bit `k` of a row's bitmask is set if the encoding for split `k` counts the row. Rows with
        # equal bitmasks form a stratum, which is a fold unless the splits are temporal.
        bitmasks = sum(
            splits.get_encoding_mask(k).astype(np.int64) << k for k in range(splits.n_folds + 1)
        )
        stratum_bitmasks = np.flatnonzero(np.bincount(bitmasks))
        strata, n_strata = np.searchsorted(stratum_bitmasks, bitmasks), len(stratum_bitmasks)
        bit_indices = np.arange(splits.n_folds + 1)[:, None]
        self._training_strata = (stratum_bitmasks >> bit_indices & 1).astype(np.float32)

        cross_keys = self._hasher.compute_keys(encoded)
        counts_by_block: Iterable[list[BlockLevelCounts]]
        if source is None or (sample.inclusion_probability >= 1).all():
            counts_by_block = [
                [BlockLevelCounts.from_keys(keys, strata, y, sample.weight) for keys in cross_keys]
            ]
            n_rows = len(y)
        else:
            counter = _BlockCounter.from_sample(sample, encode_rows, self._hasher, strata, y)
            counts_by_block = source.map_blocks(counter, n_jobs)
            n_rows = sample.class_counts.n_rows
        self._counts = [
            LevelCounts(keys, n_strata, min(n_rows, _get_level_capacity(level_counts, cross)))
            for keys, cross in zip(cross_keys, crosses, strict=True)
        ]
        self._class_totals = np.zeros((n_strata, 2))
        for counts_by_cross in counts_by_block:
            self._class_totals += counts_by_cross[0].compute_class_totals(n_strata)
            for counts, block_counts in zip(self._counts, counts_by_cross, strict=True):
                counts.add_block(block_counts)

        # If a cross has most of the columns, storing a level seen once would store a training row.
        self._min_level_weights = [
            1.5 * (2 * len(cross) > tabular_column_count) for cross in crosses
        ]

    def build_feature_group(self) -> TargetEncoding:
        """Return the encoding fitted to all rows."""
        keys, tables = zip(
            *(
                counts.build_table(self._class_totals, min_weight)
                for counts, min_weight in zip(self._counts, self._min_level_weights, strict=True)
            ),
            strict=True,
        )
        unique_keys, indices = np.unique(np.concatenate(keys), return_index=True)
        return TargetEncoding(self._hasher, unique_keys, np.concatenate(tables)[indices])

    def encode_out_of_fold(self, k: int = -1) -> np.ndarray:
        """Return the sampled rows' features for split `k`, of shape (n_rows, feature_count).

        A row is encoded from the rows that count both for its own fold and for split `k`. The
        default is the last split, which has no validation rows.
        """
        stratum_mask = self._training_strata * self._training_strata[k]
        encodings = [
            counts.encode_out_of_fold(
                self._fold_indices, stratum_mask, self._class_totals, min_weight
            )
            for counts, min_weight in zip(self._counts, self._min_level_weights, strict=True)
        ]
        return np.vstack(encodings).T


def _get_level_capacity(level_counts: np.ndarray, cross: FeatureCross) -> int:
    n_levels = int(level_counts[cross[0].column_index])
    return n_levels + 1 if n_levels and len(cross) == 1 else MAX_CROSSED_LEVELS


@dataclass(frozen=True)
class _BlockCounter:
    """A callable that returns a block's level counts for each cross.

    A row outside the sample takes the stratum of the next sampled row by time or else by group.
    Without either, it takes the stratum of a random sampled row.
    """

    encode_rows: Callable[[Rows], EncodedRows]
    class_counts: ClassCounts
    hasher: CrossHasher
    is_positive: np.ndarray  # (n_classes,)
    weight_scale: float  # Converts the user's sample weights to the scale of the sample's.
    sample_row_indices: np.ndarray  # Into the source, sorted.
    sample_strata: np.ndarray
    sorted_split_keys: np.ndarray | None  # The sample's distinct times, or else its groups.
    split_key_strata: np.ndarray

    @staticmethod
    def from_sample(
        sample: WeightedSample,
        encode_rows: Callable[[Rows], EncodedRows],
        hasher: CrossHasher,
        strata: np.ndarray,
        y: np.ndarray,
    ) -> _BlockCounter:
        block = sample.block
        is_positive = np.bincount(block.y, y, len(sample.class_counts.classes)) > 0
        split_keys, first_rows = block.group if block.time is None else block.time, np.arange(0)
        if split_keys is not None:
            split_keys, first_rows = np.unique(split_keys, return_index=True)
        return _BlockCounter(
            encode_rows,
            sample.class_counts,
            hasher,
            is_positive,
            sample.class_counts.compute_weight_scale(),
            sample.source_indices,
            strata,
            split_keys,
            strata[first_rows],
        )

    def __call__(self, block: Block) -> list[BlockLevelCounts]:
        start = self.class_counts.block_starts[block.key]
        block = block.with_classes(self.class_counts.classes)
        split_keys = block.group if block.time is None else block.time
        if self.sorted_split_keys is None or split_keys is None:
            strata = block.make_rng(0).choice(self.sample_strata, len(block))
        else:
            key_indices = np.searchsorted(self.sorted_split_keys, split_keys)
            strata = self.split_key_strata[np.minimum(key_indices, len(self.sorted_split_keys) - 1)]
        sample_slice = slice(*np.searchsorted(self.sample_row_indices, [start, start + len(block)]))
        strata[self.sample_row_indices[sample_slice] - start] = self.sample_strata[sample_slice]
        weight = self.weight_scale * (np.ones(len(block)) if block.weight is None else block.weight)
        cross_keys = self.hasher.compute_keys(self.encode_rows(block.X))
        y = self.is_positive[block.y]
        return [BlockLevelCounts.from_keys(keys, strata, y, weight) for keys in cross_keys]
