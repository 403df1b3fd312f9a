"""Subsampling for multiclass models: each head trains on rows near its own decision boundary."""

import numpy as np

from fdus.boundary.pilot_model import fit_pilot_forests
from fdus.members.importance_sampling import (
    UNIFORM_MIXTURE_WEIGHT,
    compute_hardness,
    compute_sampling_weights,
    solve_sampling_rate,
)
from fdus.members.task import BinaryTask

HEAD_MAJORITY_SAMPLE_SIZE = 12_000  # Majority rows per head, sampled separately for each head.


def compute_head_inclusion_probabilities(
    task: BinaryTask, rng: np.random.Generator
) -> np.ndarray | None:
    """Return each row's inclusion probability for one head, of shape (len(task.y),).

    Minority rows have probability 1. The result is None if subsampling would save little time.
    """
    is_minority = task.y == task.minority_label
    sample_size = max(HEAD_MAJORITY_SAMPLE_SIZE, 3 * task.minority_count) * task.effort**0.5
    if len(task.y) < 2 * sample_size or task.minority_count < 2:
        return None
    row_counts = np.array([len(task.y) - task.minority_count, task.minority_count])
    pilot_rates = np.minimum(HEAD_MAJORITY_SAMPLE_SIZE / 5 / row_counts, 1)
    rows = np.flatnonzero(rng.random(len(task.y)) < pilot_rates[is_minority * 1])
    forest, _ = next(fit_pilot_forests(task.X[rows], is_minority[rows], np.ones(len(rows))))
    log_odds = forest.sum_leaf_values(task.X)[~is_minority] + np.log(row_counts[1] / row_counts[0])
    sampling_weights = compute_sampling_weights(
        compute_hardness(-log_odds), task.weight[~is_minority], UNIFORM_MIXTURE_WEIGHT
    )
    rate = solve_sampling_rate(sampling_weights, sample_size, np.ones(len(sampling_weights)))
    inclusion_probability = np.ones(len(task.y))
    inclusion_probability[~is_minority] = np.minimum(rate * sampling_weights, 1)
    return inclusion_probability
