"""Algorithm 2: stop adding members after more than θ consecutive steps without improvement."""

from collections.abc import Callable, Iterable

import numpy as np

ValidationScore = tuple[float, ...]
_MAX_STEPS_PER_BATCH = 16


def search_ensemble_size(
    grow_ensemble: Callable[[int], Iterable[ValidationScore]], max_steps: int, patience: int | None
) -> tuple[int, list[ValidationScore]]:
    """Grow an ensemble with early stopping. Return the best step's index, and each step's score.

    `grow_ensemble(n)` runs `n` more steps and yields the score of each. It is never asked for a
    step after the stopping point. Scores compare as tuples, so later entries break ties. With
    `patience=None`, all `max_steps` run and the last is selected.
    """
    scores: list[ValidationScore] = []
    best_step, stop = 0, max_steps if patience is None else min(patience + 2, max_steps)
    while len(scores) < stop:
        scores += grow_ensemble(min(stop - len(scores), _MAX_STEPS_PER_BATCH))
        if patience is not None:
            best_step = max(range(len(scores)), key=scores.__getitem__)
            stop = min(best_step + patience + 2, max_steps)
    return len(scores) - 1 if patience is None else best_step, scores


def compute_weighted_auc(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the weighted ROC AUC of `scores` for the boolean `y`, or 0.5 if it has one class.

    The input is not validated, because validation would take longer than training a member.
    """
    if y.all() or not y.any():
        return 0.5
    order = np.argsort(scores[~y])
    negative_scores = scores[~y][order]
    cumulative_weight = np.append(0, np.cumsum(weight[~y][order]))
    # For each positive row: twice the weight of the negatives below it, plus that of the ties.
    concordant_weight = (
        cumulative_weight[np.searchsorted(negative_scores, scores[y], "left")]
        + cumulative_weight[np.searchsorted(negative_scores, scores[y], "right")]
    )
    return float(weight[y] @ concordant_weight / (2 * weight[y].sum() * cumulative_weight[-1]))
