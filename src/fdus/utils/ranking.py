"""Cumulative sums over rows ranked by score, for ROC and precision–recall curves."""

from collections.abc import Iterable

import numpy as np


def accumulate_by_score(
    scores: np.ndarray, summands: Iterable[np.ndarray], row_mask: np.ndarray | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sums of `summands` over the rows scored at or above each distinct score.

    Parameters
    ----------
    scores : ndarray of shape (n_rows,)
        Must not contain NaN.
    summands : iterable of ndarray of shape (n_rows,)
        Per-row values, such as the weights of the positive rows with 0 for the others.
    row_mask : ndarray of bool, shape (n_rows,), optional
        Rows where it is False add neither a threshold nor a term to the sums.

    Returns
    -------
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores in descending order.
    cumulative_sums : list of ndarray of shape (n_thresholds,)
        One array per summand.
    """
    order = np.argsort(-scores)
    if row_mask is not None and not row_mask.all():
        order = order[row_mask[order]]
    sorted_scores = scores.take(order)
    is_last_of_tie = np.ones(len(order), bool)
    is_last_of_tie[:-1] = sorted_scores[1:] != sorted_scores[:-1]
    last_indices = np.flatnonzero(is_last_of_tie)
    cumulative_sums = [summand.take(order).cumsum().take(last_indices) for summand in summands]
    return sorted_scores.take(last_indices), cumulative_sums
