"""Feature importances, as mean absolute contributions."""

from collections.abc import Sequence

import numpy as np

from fdus.data.sources import make_chunk_slices
from fdus.members.importance_sampling import sample_systematic
from fdus.model.head import Head
from fdus.model.training import TrainingSet

# Importances use an eighth of the training sample, within these bounds, to add little fit time.
IMPORTANCE_SAMPLE_SIZE_BOUNDS = (128, 2000)


def compute_importances(
    heads: Sequence[Head], training_set: TrainingSet, proba: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each column's fraction of the mean absolute contribution, of shape (n_columns,).

    Every class has equal weight. `proba` holds the validation probabilities. The result is NaN
    if a head holds the user's own estimators, which have no contributions.
    """
    schema, y, weight = training_set.schema, training_set.y, training_set.sample.weight
    if any(head.external_class_name for head in heads):
        return np.full(len(schema.columns), np.nan)
    # A systematic sample along the scores has far less variance than a random one.
    order = np.lexsort([proba[np.arange(len(y)), y], y])
    sample_size = int(np.clip(len(y) // 8, *IMPORTANCE_SAMPLE_SIZE_BOUNDS))
    balanced_weight = weight / np.bincount(y, weight)[y]
    sampled_rows = order[sample_systematic(balanced_weight[order], sample_size, rng)]
    rows, counts = np.unique(sampled_rows, return_counts=True)
    total = np.zeros(len(schema.columns))
    for chunk in make_chunk_slices(len(rows), len(schema.input_indices)):
        encoded = training_set.encoded.take(rows[chunk])
        for head in heads:
            total += counts[chunk] @ abs(head.compute_contributions(schema, encoded)[0])
    return total / (total.sum() or 1.0)
