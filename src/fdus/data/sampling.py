"""Class counts, and weighted samples of bounded size that represent a whole source.

Each row is sampled independently and weighted by the inverse of its inclusion probability, so sums
over the sample estimate sums over the source. Only the sampled rows of a block are kept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from fdus.data.labels import check_class_count, check_classes
from fdus.data.sources import Block, Source
from fdus.utils.messages import Message, Parameter

# Returns the inclusion probability of each row of a block. Values above 1 count as 1.
InclusionFunction = Callable[[Block], np.ndarray]


@dataclass(frozen=True)
class ClassCounts:
    """The class statistics of a source. Each array has shape (n_classes,)."""

    classes: np.ndarray
    counts: np.ndarray  # Row counts.
    weight_totals: np.ndarray  # Sums of `sample_weight`, or row counts if there is none.
    block_starts: dict[tuple[int, ...], int]  # Source index of each block's first row, by key.
    nonzero_weight_counts: np.ndarray | None = None  # Counts of rows with a positive weight.

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def prior(self) -> np.ndarray:
        """Each class's fraction of the total weight."""
        return self.weight_totals / self.weight_totals.sum()

    @property
    def effective_counts(self) -> np.ndarray:
        """Each class's row count, excluding rows of zero weight."""
        return self.counts if self.nonzero_weight_counts is None else self.nonzero_weight_counts

    def compute_weight_scale(self, class_index: int | None = None) -> float:
        """Return the factor that scales the minority's total weight to its row count.

        The minority is the smaller of one class, by default the rarest, and all other classes.
        Priors and penalties are relative to its weight, which must therefore equal the number of
        observed minority rows, however many cases the weights represent.
        """
        if class_index is None:
            class_index = int(np.where(self.weight_totals > 0, self.weight_totals, np.inf).argmin())
        minority_count, minority_weight = (
            min(totals[class_index], np.delete(totals, class_index).sum())
            for totals in (self.effective_counts, self.weight_totals)
        )
        if not minority_weight:
            return self.compute_weight_scale()
        return float(minority_count / minority_weight)


@dataclass(frozen=True)
class WeightedSample:
    """Rows sampled from a source. Each array has shape (n_rows,).

    `weight` is `user_weight / inclusion_probability`, rescaled so that each class sums to its total
    in the source times `class_counts.compute_weight_scale()`. `block.weight` is None.
    """

    block: Block
    weight: np.ndarray
    inclusion_probability: np.ndarray
    source_indices: np.ndarray  # Each row's index in the source.
    class_counts: ClassCounts  # Of the source, not of the sample.
    user_weight: np.ndarray | None = None  # `sample_weight`, unscaled.
    copy_counts: np.ndarray | None = None  # The size of each row's set of copies, if any has one.


def _count_block_classes(
    block: Block,
) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the block's key, classes, row counts, weight totals and non-zero weight counts."""
    counts = np.bincount(block.y, minlength=len(block.classes))
    if block.weight is None:
        return block.key, block.classes, counts, counts, counts
    weight_totals, nonzero_counts = (
        np.bincount(block.y, weight, len(counts)) for weight in (block.weight, block.weight > 0)
    )
    return block.key, block.classes, counts, weight_totals, nonzero_counts


def count_classes(source: Source, n_jobs: int | None = 1) -> ClassCounts:
    """Return the class counts from one pass. Raise ValueError unless two classes have weight."""
    block_results = list(source.map_blocks(_count_block_classes, n_jobs, needs_features=False))
    block_sizes = [int(result[2].sum()) for result in block_results]
    if not sum(block_sizes):
        raise ValueError("The data has no rows (0 samples). Training needs rows of two classes.")
    non_empty_results = [result[1:] for result in block_results if len(result[1])]
    labels, *block_sums = (
        np.concatenate(arrays) for arrays in zip(*non_empty_results, strict=True)
    )
    classes, class_indices = np.unique(labels, return_inverse=True)
    check_class_count(len(classes))
    counts, weight_totals, nonzero_counts = (
        np.bincount(class_indices, sums) for sums in block_sums
    )
    if not weight_totals.any():
        raise ValueError(
            Message(
                t"{Parameter('sample_weight')} is zero in every row. At least two classes need a "
                t"positive weight."
            )
        )
    check_classes(classes[weight_totals > 0])
    block_keys = (result[0] for result in block_results)
    block_starts = dict(zip(block_keys, accumulate([0, *block_sizes]), strict=False))
    return ClassCounts(
        classes, counts.astype(np.int64), weight_totals, block_starts, nonzero_counts
    )


def subsample_block(
    classes: np.ndarray, get_probability: InclusionFunction, seed: int, block: Block
) -> tuple[Block, np.ndarray, np.ndarray]:
    """Return the sampled rows of `block`, their indices in it, and their inclusion probabilities.

    Rows of zero weight are never sampled. The result's `y` indexes `classes`.
    """
    block = block.with_classes(classes)
    probability = get_probability(block)
    is_sampled = block.make_rng(seed).random(len(block), np.float32) < probability
    indices = np.flatnonzero(
        is_sampled if block.weight is None else is_sampled & (block.weight > 0)
    )
    return (
        block if len(indices) == len(block) else block.take(indices),
        indices,
        probability[indices],
    )


def build_weighted_sample(
    source: Source,
    class_counts: ClassCounts,
    get_probability: InclusionFunction,
    seed: int,
    n_jobs: int | None = 1,
) -> WeightedSample:
    """Return a sample from one pass that includes each row as `get_probability` specifies."""
    sample_block = partial(subsample_block, class_counts.classes, get_probability, seed)
    blocks, block_indices, block_probabilities = zip(
        *source.map_blocks(sample_block, n_jobs), strict=True
    )
    block = Block.from_blocks(blocks)
    if not block.X.shape[1]:
        raise ValueError("The data has no feature columns besides the target.")
    probability = np.minimum(np.concatenate(block_probabilities), 1.0)
    starts = [class_counts.block_starts[sampled_block.key] for sampled_block in blocks]
    source_indices = np.concatenate(
        [indices + start for indices, start in zip(block_indices, starts, strict=True)]
    )
    weight = 1 / probability if block.weight is None else block.weight / probability
    # The class totals are known exactly, so rescale to remove their sampling error.
    sample_totals = np.bincount(block.y, weight, len(class_counts.classes))
    expected_totals = class_counts.weight_totals * class_counts.compute_weight_scale()
    weight = weight * (expected_totals / np.where(sample_totals > 0, sample_totals, 1))[block.y]
    return WeightedSample(
        replace(block, weight=None), weight, probability, source_indices, class_counts, block.weight
    )


def compute_inclusion_probability(rates: np.ndarray, block: Block) -> np.ndarray:
    """Return each row's weight times its class's rate. An infinite rate keeps the entire class."""
    row_rates = rates[block.y]
    return row_rates if block.weight is None else row_rates * np.maximum(block.weight, 1e-300)


def compute_sampling_rates(class_counts: ClassCounts, sizes: np.ndarray | int) -> np.ndarray:
    """Return the rates, shape (n_classes,), that sample about `sizes` rows of each class."""
    return np.where(
        class_counts.counts > sizes, sizes / np.maximum(class_counts.weight_totals, 1e-300), np.inf
    )


def build_stratified_sample(
    source: Source,
    class_counts: ClassCounts,
    sizes: np.ndarray | int,
    seed: int,
    n_jobs: int | None = 1,
) -> WeightedSample:
    """Return a sample of about `sizes` rows of each class, with all rows of a smaller class."""
    rates = compute_sampling_rates(class_counts, sizes)
    return build_weighted_sample(
        source, class_counts, partial(compute_inclusion_probability, rates), seed, n_jobs
    )
