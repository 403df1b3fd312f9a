"""Fitting and predicting on the folds of a table that is only read in blocks.

The test rows are scored in one pass, and a weighted sample of their predictions is kept.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fdus.data.labels import UNLABELLED
from fdus.data.sampling import ClassCounts, compute_inclusion_probability, compute_sampling_rates
from fdus.data.sources import Block, DerivedSource, Source
from fdus.evaluation.memory_folds import drop_absent_classes
from fdus.evaluation.predictions import (
    BlockPredictor,
    FoldScorer,
    Predictions,
    concatenate_predictions,
)
from fdus.model.classifier import RareEventClassifier

TEST_SAMPLE_SIZE = 400_000  # Approximate, and summed over the folds of one repeat.
RowFilter = Callable[[Block], np.ndarray]


@dataclass
class _FoldSource(DerivedSource):
    """The training or test rows of one fold.

    `needs_features` is set if `row_filter` reads the feature columns, as it does to keep
    duplicate rows together. They are then loaded even in a pass over the labels.
    """

    row_filter: RowFilter
    needs_features: bool

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        return self.source.filter_rows(self.row_filter).map_blocks(
            lambda block: func(drop_absent_classes(block)),
            n_jobs,
            needs_features or self.needs_features,
        )


@dataclass(frozen=True)
class StreamedFolds:
    """A streamed table whose splits are row filters. See `_FoldSource` for `needs_features`.

    `compute_copy_hashes` returns each row's set of copies, which the confidence intervals treat as
    its group.
    """

    full_source: Source
    class_counts: ClassCounts
    scorer: FoldScorer
    needs_features: bool
    unlabelled_count: int = 0
    compute_copy_hashes: Callable[[Block], np.ndarray] | None = None

    def select_rows(self, row_filter: RowFilter) -> Source:
        return _FoldSource(self.full_source, row_filter, self.needs_features)

    def select_other_rows(self, row_filter: RowFilter, excluded_filter: RowFilter) -> RowFilter:
        """Return a filter for the rows that pass `row_filter` but not `excluded_filter`."""
        return partial(_subtract_filters, row_filter, excluded_filter)

    def fit(self, model: RareEventClassifier, row_filter: RowFilter) -> None:
        model.fit(self.select_rows(row_filter), None)

    def predict(self, model: RareEventClassifier, row_filter: RowFilter) -> Predictions:
        # The pass is already parallel over blocks.
        predictor = self.scorer.make_predictor(copy(model).set_params(n_jobs=1))
        # A budget must rank every row of a period, and a few large amounts can dominate the total.
        sample_size = None if self.scorer.rule or self.scorer.amount_reader else TEST_SAMPLE_SIZE
        score_block = partial(
            _score_block, predictor, self.class_counts, self.unlabelled_count, sample_size
        )
        score_test_rows = partial(_map_test_rows, score_block, row_filter, self.compute_copy_hashes)
        predictions = concatenate_predictions(
            list(self.full_source.map_blocks(score_test_rows, model.n_jobs))
        )
        return predictions.apply_rule(self.scorer.rule)


def _subtract_filters(
    row_filter: RowFilter, excluded_filter: RowFilter, block: Block
) -> np.ndarray:
    return row_filter(block) & ~excluded_filter(block)


def _map_test_rows[T](
    func: Callable[[Block], T],
    row_filter: RowFilter,
    compute_copy_hashes: Callable[[Block], np.ndarray] | None,
    block: Block,
) -> T:
    indices = np.flatnonzero(row_filter(block))
    if compute_copy_hashes is not None:
        block = replace(block, group=compute_copy_hashes(block))
    return func(block.take(indices))


def _score_block(
    predictor: BlockPredictor,
    class_counts: ClassCounts,
    unlabelled_count: int,
    sample_size: int | None,
    block: Block,
) -> Predictions:
    """Return the predictions for `block`, subsampled unless `sample_size` is None."""
    block = block.with_classes(class_counts.classes)
    predictions = predictor(block.X, block)
    if sample_size is None:
        return predictions
    unlabelled = predictions.take(block.y == UNLABELLED)
    block, rng = block.take(np.flatnonzero(block.y != UNLABELLED)), block.make_rng(0)
    rates = compute_sampling_rates(class_counts, sample_size // len(class_counts.classes))
    labelled = predictions.select_labelled().subsample_rows(
        compute_inclusion_probability(rates, block), class_counts.prior, rng
    )
    if not len(unlabelled.true):
        return labelled
    # Unlabelled rows measure only the flagged fraction, so each predicted class is sampled equally.
    predicted_fractions = np.bincount(unlabelled.predicted) / len(unlabelled.true)
    rate = sample_size / (len(class_counts.classes) * unlabelled_count)
    unlabelled = unlabelled.sample_rows(rate / predicted_fractions[unlabelled.predicted], rng)
    return concatenate_predictions([labelled, unlabelled])
