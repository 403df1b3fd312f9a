"""Importance sampling of a large source, near the decision boundary of a pilot model."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fdus.columns.inference import infer_schema
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.data.sampling import (
    ClassCounts,
    WeightedSample,
    build_weighted_sample,
    compute_inclusion_probability,
)
from fdus.data.sources import Block, Source
from fdus.data.splits.inner import InnerSplits
from fdus.features.base import EncodedRows, FeatureSet
from fdus.members.boosted_trees import GradientBooster
from fdus.members.importance_sampling import (
    UNIFORM_MIXTURE_WEIGHT,
    compute_hardness,
    solve_sampling_rate,
)
from fdus.members.task import BinaryTask
from fdus.model.preparation import sort_columns_by_content
from fdus.model.training import TrainingSet
from fdus.trees.binning import bin_features
from fdus.trees.forest import Forest
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import generate_seed, make_rng

# A large class's sample size is 40 times the square root of the row count, within these bounds.
CLASS_SAMPLE_SIZE_BOUNDS = (15_000, 250_000)
MAX_SAMPLE_CELLS = 24_000_000  # About 100 MB of features.
# A class of less than this many times its sample size is not subsampled: that would be no faster.
MIN_SUBSAMPLING_RATIO = 5
# With a pretrained encoder or images, encoding a row costs far more than a pass over it does.
MIN_SUBSAMPLING_RATIO_WITH_ENCODER = 1.5


@dataclass(frozen=True)
class _SamplingPilotModel:
    """A one-vs-rest pilot model of a large class, which gives its rows' inclusion probabilities."""

    features: FeatureSet
    forest: Forest
    prior_log_odds: float
    hardness_floor: float
    sampling_rate: float

    def compute_inclusion_probabilities(
        self, encoded: EncodedRows, is_in_class: np.ndarray
    ) -> np.ndarray:
        """Return the inclusion probability per unit weight of each row that `is_in_class`.

        The values are not clipped to 1.
        """
        X = self.features.transform(encoded)
        # Scoring a few extra rows is cheaper than copying nearly all of them.
        scores = (
            self.forest.sum_leaf_values(X)[is_in_class]
            if is_in_class.mean() > 0.7
            else self.forest.sum_leaf_values(X[is_in_class])
        )
        hardness = compute_hardness(scores + self.prior_log_odds)
        return self.sampling_rate * (hardness + self.hardness_floor)


def sample_near_boundary(
    source: Source,
    class_counts: ClassCounts,
    options: ColumnOptions,
    effort: float,
    rng: np.random.Generator,
) -> tuple[Schema, WeightedSample]:
    """Return the schema of `source`, and a weighted sample of its rows.

    Small classes are kept in full. A row of a large class is sampled with a probability that
    increases with its hardness: how poorly a pilot model classifies it.
    """
    n_jobs, row_counts = options.n_jobs, class_counts.counts
    sample_size = float(np.clip(40 * class_counts.n_rows**0.5, *CLASS_SAMPLE_SIZE_BOUNDS))
    sample_size *= effort**0.5
    has_encoder = options.encoders or "image" in options.types.values()
    min_ratio = MIN_SUBSAMPLING_RATIO_WITH_ENCODER if has_encoder else MIN_SUBSAMPLING_RATIO
    max_full_size = min(min_ratio * sample_size, max(sample_size, CLASS_SAMPLE_SIZE_BOUNDS[1]))
    is_large = row_counts > max_full_size
    if not is_large.any():
        return infer_schema(source, class_counts, row_counts, generate_seed(rng), options)

    pilot_size = int(max(sample_size / 4, 5000))
    schema, pilot_sample = infer_schema(
        source, class_counts, pilot_size, generate_seed(rng), options
    )
    encoded = schema.encode_rows(pilot_sample.block.X)
    large_classes = np.flatnonzero(is_large).tolist()
    memory_bound = MAX_SAMPLE_CELLS * effort**0.5 / len(schema.input_indices) / len(large_classes)
    sample_size = min(sample_size, max(memory_bound, 10_000))
    seeds = {class_index: generate_seed(rng) for class_index in large_classes}
    pilot_models = map_in_threads(
        lambda class_index: _fit_sampling_pilot_model(
            pilot_sample, schema, encoded, class_index, sample_size, seeds[class_index]
        ),
        large_classes,
        n_jobs,
    )
    class_rates = np.where(is_large, class_counts.compute_weight_scale(), np.inf)
    get_probability = partial(
        _compute_inclusion_probabilities,
        schema,
        dict(zip(large_classes, pilot_models, strict=True)),
        class_rates,
    )
    return schema, build_weighted_sample(
        source, class_counts, get_probability, generate_seed(rng), n_jobs
    )


def _fit_sampling_pilot_model(
    sample: WeightedSample,
    schema: Schema,
    encoded: EncodedRows,
    class_index: int,
    sample_size: float,
    seed: int,
) -> _SamplingPilotModel:
    """Return a pilot model that samples about `sample_size` of the source's rows of one class."""
    y, weight, rng = sample.block.y == class_index, sample.weight, make_rng(seed)
    splits = InnerSplits(rng.integers(5, size=len(y)), 5, is_temporal=False)
    training_set = TrainingSet(
        schema, sample, encoded, splits, column_order=sort_columns_by_content(schema, encoded)
    )
    features, task = training_set.fit_features(y, skip_costly=True)
    X = task.X
    # Balanced class weights let a few coarse trees find the boundary.
    class_totals = np.bincount(y, weight, 2) + 1e-12
    task = BinaryTask(X, y, weight * (len(y) / 2 / class_totals)[y.astype(np.int64)], splits)
    booster = GradientBooster(task, bin_features(X, y, 32), splits.n_folds, generate_seed(rng))
    for _ in range(2):
        booster.fit_round(depth=6, learning_rate=0.35)
    prior_log_odds = float(np.log(class_totals[1] / class_totals[0]))
    hardness = compute_hardness(booster.log_odds[y] + prior_log_odds)
    hardness_floor = UNIFORM_MIXTURE_WEIGHT * float(hardness @ weight[y] / class_totals[1])
    sampling_weights = weight[y] * sample.inclusion_probability[y] * (hardness + hardness_floor)
    sampling_rate = solve_sampling_rate(
        sampling_weights, sample_size, frequency_weight=1 / sample.inclusion_probability[y]
    )
    forest = Forest.from_forests(booster.round_forests)
    return _SamplingPilotModel(features, forest, prior_log_odds, hardness_floor, sampling_rate)


def _compute_inclusion_probabilities(
    schema: Schema,
    pilot_models: dict[int, _SamplingPilotModel],
    class_rates: np.ndarray,
    block: Block,
) -> np.ndarray:
    """Return each row's inclusion probability, not clipped to 1, of shape (len(block),)."""
    probability = compute_inclusion_probability(class_rates, block)
    encoded = schema.encode_rows(block.X)
    for class_index, pilot_model in pilot_models.items():
        if (is_in_class := block.y == class_index).any():
            probability[is_in_class] *= pilot_model.compute_inclusion_probabilities(
                encoded, is_in_class
            )
    return probability
