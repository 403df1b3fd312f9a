"""Training the heads: features, then members, then their blend."""

from dataclasses import replace

import numpy as np

from fdus.data.splits.inner import InnerSplits
from fdus.members.blend import fit_blend
from fdus.model.head import Head, convert_log_odds_to_proba
from fdus.model.strategy import TrainingStrategy
from fdus.model.training import InteractionFeatures, TrainingSet
from fdus.utils.parallel import map_in_threads
from fdus.utils.progress import report_stage
from fdus.utils.seeds import generate_seed, make_rng

# Validation rows that every subsampled head scores: enough to tune the thresholds.
SHARED_VALIDATION_SAMPLE_SIZE = 6000


def fit_heads(
    training_set: TrainingSet,
    strategy: TrainingStrategy,
    positive_index: int,
    rng: np.random.Generator,
) -> tuple[tuple[Head, ...], np.ndarray]:
    """Return the heads, and validation probabilities of shape (n_sampled_rows, n_classes).

    Two classes have one head, and more have one per class. A row that no split validates has NaN.
    """
    class_count = len(training_set.sample.class_counts.classes)
    class_indices = range(class_count) if class_count > 2 else [positive_index]
    jobs = [(class_index, make_rng(generate_seed(rng))) for class_index in class_indices]
    is_parallel = strategy.has_independent_heads and not training_set.is_streamed
    n_jobs = training_set.n_jobs if is_parallel else 1
    heads, log_odds = list[Head](), list[np.ndarray]()
    with report_stage("Training", len(jobs)) as advance:
        results = map_in_threads(lambda job: _fit_head(training_set, strategy, *job), jobs, n_jobs)
        for head, validation_log_odds in results:
            heads.append(head)
            log_odds.append(validation_log_odds)
            advance(len(heads))
    return tuple(heads), convert_log_odds_to_proba(np.column_stack(log_odds), positive_index)


def _fit_head(
    training_set: TrainingSet,
    strategy: TrainingStrategy,
    class_index: int,
    rng: np.random.Generator,
) -> tuple[Head, np.ndarray]:
    """Return the head for one class, and its validation log odds of shape (n_sampled_rows,)."""
    sample, splits = training_set.sample, training_set.splits
    y, class_counts = training_set.y == class_index, sample.class_counts
    split_count = strategy.count_splits(y, splits, len(class_counts.classes))
    plan = splits.select_splits(split_count)[0]
    interactions = strategy.choose_interactions(training_set, y, plan, rng)
    features, task = training_set.fit_features(
        y, {k: interactions.get(k, InteractionFeatures()) for k in plan}, plan
    )
    weight_scale = (
        class_counts.compute_weight_scale(class_index) / class_counts.compute_weight_scale()
    )
    task = replace(
        task, weight=sample.weight * weight_scale, n_splits=split_count, effort=strategy.effort
    )
    inclusion_probability = None
    if len(class_counts.classes) > 2:
        inclusion_probability = strategy.compute_inclusion_probabilities(task, rng)
    if inclusion_probability is not None:
        is_shared = _sample_shared_validation_rows(splits)
        inclusion_probability[is_shared] = 1
        rows = np.flatnonzero(rng.random(len(y)) < inclusion_probability)
        task = task.subsample_rows(rows, inclusion_probability[rows])
    trained = strategy.train_members(task, sample, rng)
    weights, bias, log_odds = fit_blend(task, trained, strategy.split_noise_factor, rng)
    if inclusion_probability is not None:
        log_odds, subsample_log_odds = np.full(len(y), np.nan), log_odds
        log_odds[is_shared] = subsample_log_odds[is_shared[rows]]
    kept = np.flatnonzero((weights > 0) | strategy.keeps_unweighted_members)
    return Head(features, [trained[i].member for i in kept], weights[kept], bias), log_odds


def _sample_shared_validation_rows(splits: InnerSplits) -> np.ndarray:
    """Return the mask of a uniform sample of the rows on which every head validates."""
    is_validation = np.isin(splits.fold, splits.select_splits(2)[0])
    uniform = np.random.default_rng(0).random(len(is_validation))
    return is_validation & (uniform * is_validation.sum() < SHARED_VALIDATION_SAMPLE_SIZE)
