"""Cross-fitting utilities for the SVM scores of texts and embeddings."""

import numpy as np

from fdus.data.splits.inner import InnerSplits

MIN_SIGNAL_Z_SCORE = 3  # Scores fitted to noise exceed it about once in 50 times.
MIN_DUPLICATES_TO_JITTER = 6  # With fewer duplicates, a member cannot isolate one text.
JITTER_SCALE = 3  # Relative to the standard deviation of a duplicated text's score across folds.


def assign_fold_models(
    y: np.ndarray, weight: np.ndarray, splits: InnerSplits, n_models: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's sample weights (n_rows, n_models), and each row's model (n_rows,).

    A row has weight 0 in the model that scores it. The last model trains on all rows. If there are
    more folds than other models, consecutive folds share one.
    """
    folds_per_model = -(-splits.n_folds // (n_models - 1))
    model_indices = splits.fold // folds_per_model
    train_mask = np.zeros((len(y), n_models), bool)
    for k in np.unique(model_indices):
        folds = range(k * folds_per_model, min((k + 1) * folds_per_model, splits.n_folds))
        train_mask[:, k] = np.all([splits.train(fold) for fold in folds], axis=0)
        # The first temporal folds have no earlier rows to train on. Members use them only for
        # training, never for validation, so their model may train on later rows.
        if splits.is_temporal and not k:
            train_mask[:, k] = model_indices == 1
    train_mask[:, -1] = True
    # Each class's weights sum to its sampled row count, which is its amount of training data.
    # Within a class, the weights correct the sample's bias towards hard rows.
    row_counts, class_totals = np.bincount(y, minlength=2), np.bincount(y, weight, 2)
    weight = weight * (row_counts / np.maximum(class_totals, 1e-300))[y.astype(np.int64)]
    return (train_mask * weight[:, None]).astype(np.float32), model_indices


def is_informative(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return whether each column of out-of-fold `scores` is significantly higher for positives.

    Callers set the other columns to 0. Each fold's scores depend on the other folds' labels, so
    spurious patterns recur in every fold, and members would fit them as signal.
    """
    if y.all() or not y.any():
        return np.zeros(scores.shape[1], bool)
    positive_weight, negative_weight = (weight * mask / (weight @ mask) for mask in (y, ~y))
    variance = negative_weight @ (scores - negative_weight @ scores) ** 2
    standard_error = np.sqrt(
        variance * (positive_weight @ positive_weight + negative_weight @ negative_weight)
    )
    return (positive_weight - negative_weight) @ scores > MIN_SIGNAL_Z_SCORE * standard_error


def jitter_duplicate_scores(scores: np.ndarray, digests: np.ndarray) -> None:
    """Add Gaussian noise, in place, to the `scores` (n_rows, n_scores) of duplicated cells.

    A duplicated text or image scores lowest in the fold that has most of its positives, so a member
    that identifies it could infer validation labels. The noise masks that variation across folds,
    and is far smaller than real differences between texts. Duplicates have equal `digests`.
    """
    _, cell_ids, counts = np.unique(digests, return_inverse=True, return_counts=True)
    rows = np.flatnonzero((counts[cell_ids] >= MIN_DUPLICATES_TO_JITTER) & ~np.isnan(scores[:, 0]))
    cell_ids, rng = cell_ids[rows], np.random.default_rng(0)
    # The variance is pooled over cells with similar counts: one cell's would reveal its labels.
    bins = np.log2(counts[cell_ids]).astype(np.int64)
    for column in scores.T:
        deviation = column[rows] - np.bincount(cell_ids, column[rows])[cell_ids] / counts[cell_ids]
        variance = np.bincount(bins, deviation**2)[bins] / np.bincount(bins)[bins]
        column[rows] += JITTER_SCALE * np.sqrt(variance) * rng.standard_normal(len(rows))


def fit_standardisation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and scale that give each column a mean of 0 and a variance of at most 1."""
    if not len(values):
        return np.zeros(values.shape[1]), np.ones(values.shape[1])
    # SVM scores are of order 1, so a far smaller deviation is rounding error and is not amplified.
    return values.mean(axis=0, dtype=float), 1 / np.maximum(values.std(axis=0, dtype=float), 0.02)
