"""The blend: a head's member weights and bias, corrected for the averaging of split models.

Each validation score comes from one split's model, but a final member is the mean of several. The
mean has less variance, so its upper tail is shorter: uncorrected, it predicts too few positives
and its probabilities are too low. It is rescaled until its tail matches that of a single split.
"""

from collections.abc import Sequence

import numpy as np

from fdus.members.base import Member
from fdus.members.calibration import expit
from fdus.members.importance_sampling import sample_systematic
from fdus.members.task import BinaryTask, Trained

RESCALING_SAMPLE_ROWS = 400  # Enough to compare the split models with their mean to about 3%.
MAX_SCALE_FACTOR = 2.0  # Larger estimates occur only on pure noise, where they are meaningless.


def fit_blend(
    task: BinaryTask,
    results: Sequence[Trained[Member]],
    split_noise_factor: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the weights (n_members,), the bias, and the out-of-fold log odds (n_rows,).

    The log odds are NaN for rows that no split validates on. `split_noise_factor` is the fraction
    of the estimated rescaling that is applied.
    """
    weights, bias = task.calibrate_members(results)
    log_odds = np.column_stack([result.validation_scores for result in results]) @ weights + bias
    active = [(weight, result) for weight, result in zip(weights, results, strict=True) if weight]

    def score_split(k: int, rows: np.ndarray) -> np.ndarray:
        terms = [weight * result.score_split(k, rows) for weight, result in active]
        return bias + np.sum(terms, axis=0)

    # The variance between splits can be estimated on rows that at least two of them train on.
    train_masks = np.array([task.splits.train(k) for k in task.kept])
    rows = np.flatnonzero(train_masks.sum(axis=0) > 1)
    if not len(rows):
        return weights, bias, log_odds
    rows = rows[:: len(rows) // (10 * RESCALING_SAMPLE_ROWS) + 1]
    is_fully_validated = len(task.validation_indices) == len(task.y)
    rows, row_weight = _sample_rescaling_rows(
        task, rows, log_odds[rows] if is_fully_validated else score_split(0, rows), rng
    )
    split_scores = np.array([score_split(k, rows) for k in task.kept])
    final_terms = [weight * result.member.score(task.X[rows]) for weight, result in active]
    final_scores = bias + np.sum(final_terms, axis=0)

    sign = 1 if task.minority_label else -1  # The tail to match is the minority class's.
    # Members overfit minority training rows. Including and excluding those rows bias `slope` in
    # opposite directions, so average both estimates.
    majority_weight = row_weight * np.where(task.y[rows] == task.minority_label, 1e-9, 1)
    corrections = [
        _fit_affine_correction(
            sign * split_scores,
            train_masks[:, rows],
            sign * final_scores,
            weight / weight.sum(),
            split_noise_factor,
        )
        for weight in (row_weight, majority_weight)
    ]
    slope, intercept = np.mean(corrections, axis=0)
    return slope * weights, float(slope * bias + sign * intercept), log_odds


def _sample_rescaling_rows(
    task: BinaryTask, rows: np.ndarray, log_odds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return an importance sample of `rows`, and its importance weights.

    Half of the sample is in proportion to the minority class's probability under `log_odds`.
    """
    weight = task.weight[rows]
    minority_proba = expit(log_odds if task.minority_label else -log_odds)
    importance = minority_proba + weight @ minority_proba / weight.sum() + 1e-12
    indices = sample_systematic(weight * importance, RESCALING_SAMPLE_ROWS, rng)
    counts = np.bincount(indices, minlength=len(rows))
    return rows[counts > 0], (counts / importance)[counts > 0]


def _fit_affine_correction(
    split_scores: np.ndarray,
    train_masks: np.ndarray,
    final_scores: np.ndarray,
    weight: np.ndarray,
    split_noise_factor: float,
) -> tuple[float, float]:
    """Return the slope and intercept that give `final_scores` one split's mean and upper tail.

    `split_scores` and `train_masks` are (n_splits, n_rows), and `weight` (n_rows,) sums to 1. No
    row is unseen by all splits. The splits that trained on a row are equally biased towards its
    label, so only they are compared. The tail is measured as the mean of log(1 + odds).
    """
    n_splits, train_counts = len(split_scores), train_masks.sum(axis=0)
    row_means = (split_scores * train_masks).sum(axis=0) / train_counts
    noise = (split_scores - row_means) * np.sqrt((1 - 1 / n_splits) / (1 - 1 / train_counts))
    row_tails = (np.logaddexp(0, row_means + noise) * train_masks).sum(axis=0) / train_counts
    target_tail = weight @ row_tails
    # The log odds of a mean vote are not the mean of the log odds, so that difference is kept.
    final_scores = final_scores + row_means - split_scores.mean(axis=0)
    target_mean, centred = weight @ row_means, final_scores - weight @ final_scores
    slopes = np.linspace(1, MAX_SCALE_FACTOR, 16)
    tails = np.logaddexp(0, target_mean + slopes[:, None] * centred) @ weight
    slope = 1 + split_noise_factor * (float(np.interp(target_tail, tails, slopes)) - 1)
    return slope, float(target_mean - slope * (weight @ final_scores))
