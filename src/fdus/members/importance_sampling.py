"""Importance sampling of majority rows near a model's decision boundary.

This is the FDUS paper's idea, with the model's own boundary in place of the paper's hyperplane.
"""

from dataclasses import dataclass

import numpy as np

from fdus.members.task import BinaryTask
from fdus.utils.jit import compile_vector_kernel

# This fraction of the mean hardness is added to every row's, so that any row can be sampled.
UNIFORM_MIXTURE_WEIGHT = 0.2


def compute_hardness(margin: np.ndarray) -> np.ndarray:
    """Return the square root of each row's predicted probability of the wrong class.

    `margin` has the log odds of each row's true class.
    """
    return 1 / np.sqrt(1 + np.exp(np.minimum(margin, 50)))


@compile_vector_kernel
def compute_sampling_weights(
    hardness: np.ndarray, weight: np.ndarray, uniform_weight: float
) -> np.ndarray:
    """Return `weight * (hardness + uniform_weight * weighted mean hardness)`, all (n_rows,)."""
    total_hardness, total_weight, sampling_weights = 0.0, 1e-300, np.empty(len(hardness))
    for i in range(len(hardness)):
        total_hardness += weight[i] * hardness[i]
        total_weight += weight[i]
    for i in range(len(hardness)):
        sampling_weights[i] = weight[i] * (
            hardness[i] + uniform_weight * total_hardness / total_weight
        )
    return sampling_weights


@compile_vector_kernel
def solve_sampling_rate(
    sampling_weights: np.ndarray, sample_size: float, frequency_weight: np.ndarray
) -> float:
    """Return the rate at which `min(1, rate * sampling_weights)` samples about `sample_size` rows.

    Both arrays are (n_rows,), and row `i` represents `frequency_weight[i]` rows.
    """
    rate = 1.0
    for max_probability in (np.inf, 1.0, 1.0):
        expected_size = 1e-300
        for i in range(len(sampling_weights)):
            expected_size += min(rate * sampling_weights[i], max_probability) * frequency_weight[i]
        rate *= sample_size / expected_size
    return rate


@dataclass(frozen=True)
class SplitIndices:
    """The indices of one split's minority and majority training rows, and its validation rows."""

    minority_indices: np.ndarray
    majority_indices: np.ndarray
    majority_sign: float  # Converts the task's log odds to the log odds of the majority class.
    validation_indices: np.ndarray

    @staticmethod
    def from_task(task: BinaryTask, k: int) -> SplitIndices:
        """Return the indices for split `k` of `task`."""
        train_mask, is_minority = task.splits.train(k), task.y == task.minority_label
        return SplitIndices(
            np.flatnonzero(train_mask & is_minority),
            np.flatnonzero(train_mask & ~is_minority),
            -1.0 if task.minority_label else 1.0,
            np.flatnonzero(task.splits.held(k)),
        )

    def compute_majority_sampling_weights(
        self, task: BinaryTask, log_odds: np.ndarray
    ) -> np.ndarray:
        """Return the sampling weights of the rows `majority_indices`, given their `log_odds`."""
        hardness = compute_hardness(self.majority_sign * log_odds)
        weight = task.weight[self.majority_indices]
        return compute_sampling_weights(hardness, weight, UNIFORM_MIXTURE_WEIGHT)


def sample_poisson(
    rows: np.ndarray,
    sampling_weights: np.ndarray,
    sample_size: float,
    rng: np.random.Generator,
    n_samples: int = 1,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `n_samples` Poisson samples of `rows`, each as rows and inclusion probabilities.

    Each row is included independently, in proportion to `sampling_weights` up to a probability of
    1. The expected size of a sample is about `sample_size`.
    """
    uniform = rng.random((n_samples, len(rows)), np.float32)
    sampled_rows, probabilities, sizes = _sample_poisson_kernel(
        rows, sampling_weights, float(sample_size), uniform
    )
    return [
        (sampled_rows[i, :size], probabilities[i, :size]) for i, size in enumerate(sizes.tolist())
    ]


@compile_vector_kernel
def _sample_poisson_kernel(
    rows: np.ndarray, sampling_weights: np.ndarray, sample_size: float, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sampled rows, their inclusion probabilities and the sizes (n_samples,).

    `uniform` and the first two results are (n_samples, n_rows). Row `i` of those results is valid
    up to `sizes[i]`.
    """
    rate = solve_sampling_rate(sampling_weights, sample_size, np.ones(len(sampling_weights)))
    sizes = np.zeros(len(uniform), np.int64)
    sampled_rows, probabilities = np.empty(uniform.shape, np.int64), np.empty(uniform.shape)
    for sample_index in range(len(uniform)):
        size = 0
        for i in range(len(rows)):
            row, probability = rows[i], min(rate * sampling_weights[i], 1.0)
            sampled_rows[sample_index, size], probabilities[sample_index, size] = row, probability
            size += uniform[sample_index, i] < probabilities[sample_index, size]
        sizes[sample_index] = size
    return sampled_rows, probabilities, sizes


def sample_systematic(
    sampling_weights: np.ndarray, sample_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `sample_size` sorted indices, by systematic sampling with replacement.

    Each index occurs its expected number of times, rounded up or down.
    """
    if not len(sampling_weights):
        return np.empty(0, np.int64)
    cumulative_weights = sampling_weights.cumsum()
    cumulative_counts = cumulative_weights * (sample_size / cumulative_weights[-1])
    counts = (cumulative_counts + rng.uniform(0.01, 0.99)).astype(np.int64)
    counts[1:] -= counts[:-1].copy()
    return np.arange(len(sampling_weights)).repeat(counts)
