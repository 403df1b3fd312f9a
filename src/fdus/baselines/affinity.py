"""Affinity propagation (Frey and Dueck, 2007), compiled, because it dominates CBIS's fit time.

`sklearn.cluster.affinity_propagation` (1.9, same damping and iteration limits) is not a substitute.
With it, `CBISClassifier` takes 16.0 s of CPU time instead of 3.3 s on the 20 bundled sets, on one
thread, where the seven other baselines and `FDUSClassifier` take 5.5 s in total. It also selects
different exemplars, which changes the seeded probabilities on 6 of those sets.
"""

import numpy as np
from scipy.spatial.distance import cdist

from fdus.utils.jit import compile_vector_kernel

DAMPING = 0.9
MAX_ITERATIONS = 1000
CONVERGENCE_ITERATIONS = 50  # Consecutive iterations without a change of exemplars.


def find_exemplars(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of the exemplars, or an empty array if they do not converge.

    Similarity is the negated squared distance, and the preference is its median. Memory is
    quadratic in the number of rows.
    """
    squared_distances = cdist(X, X, "sqeuclidean")
    similarity = -squared_distances.astype(np.float32)
    preference = np.median(similarity)
    np.fill_diagonal(similarity, preference)
    # Break ties with noise, because equally good exemplars would make the messages oscillate.
    similarity += 1e-4 * preference * rng.random(similarity.shape, np.float32)
    is_exemplar = np.zeros(len(X), bool)
    responsibility, availability = np.zeros((2, *similarity.shape), np.float32)
    if not _propagate_messages(similarity, responsibility, availability, is_exemplar):
        return np.empty(0, np.int64)
    # Replace each exemplar with the medoid of its cluster, as scikit-learn does.
    labels = squared_distances[:, is_exemplar].argmin(axis=1)
    distance_sums = (squared_distances * (labels[:, None] == labels)).sum(axis=1)
    order = np.lexsort((distance_sums, labels))
    return np.sort(order[np.unique(labels[order], return_index=True)[1]])


@compile_vector_kernel
def _propagate_messages(
    similarity: np.ndarray,
    responsibility: np.ndarray,
    availability: np.ndarray,
    is_exemplar: np.ndarray,
) -> bool:
    """Update the messages and `is_exemplar` in place, and return whether they converged.

    Entry [k, i] of each matrix relates candidate exemplar k to row i, so every loop vectorises.
    """
    n_rows, zero = len(similarity), np.float32(0)
    damping, step_size = np.float32(DAMPING), np.float32(1 - DAMPING)
    # Each row's two largest values of availability plus similarity.
    maxima, second_maxima = np.empty(n_rows, np.float32), np.empty(n_rows, np.float32)
    stable_iterations = 0
    for _ in range(MAX_ITERATIONS):
        for i in range(n_rows):
            maxima[i] = second_maxima[i] = -np.inf
        for k in range(n_rows):
            s, a = similarity[k], availability[k]
            for i in range(n_rows):
                value, maximum = a[i] + s[i], maxima[i]
                second_maxima[i] = max(second_maxima[i], min(maximum, value))
                maxima[i] = max(maximum, value)
        stable_iterations, exemplar_count = stable_iterations + 1, 0
        for k in range(n_rows):
            s, r, a = similarity[k], responsibility[k], availability[k]
            positive_sum = zero
            for i in range(n_rows):
                maximum, second_maximum = maxima[i], second_maxima[i]
                max_of_others = second_maximum if a[i] + s[i] >= maximum else maximum
                r[i] = damping * r[i] + step_size * (s[i] - max_of_others)
                positive_sum += max(r[i], zero)
            positive_sum -= max(r[k], zero)
            self_availability = damping * a[k] + step_size * positive_sum
            total = r[k] + positive_sum
            for i in range(n_rows):
                a[i] = damping * a[i] + step_size * min(total - max(r[i], zero), zero)
            a[k] = self_availability
            if is_exemplar[k] != (self_availability + r[k] > 0):
                is_exemplar[k], stable_iterations = not is_exemplar[k], 1
            exemplar_count += is_exemplar[k]
        if exemplar_count and stable_iterations >= CONVERGENCE_ITERATIONS:
            return True
    return False
