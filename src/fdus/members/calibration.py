"""Stacking and calibration of members, by one logistic regression on their validation scores."""

from typing import Any

import numpy as np

# These L2 penalties keep a fit stable with ten positives, and finite if the classes are separable.
WEIGHT_VARIANCE_PENALTY = 5.0  # Shrinks the members' weights towards their mean.
WEIGHT_SUM_PENALTY = 0.5  # Shrinks the sum of the weights towards 1.
EXPECTED_NULL_GAIN = 1.0  # The reduction in summed log loss that is assumed for a fit to noise.

MIN_CALIBRATION_SLOPE = 1e-3  # A model with no evidence of signal still ranks rows by its scores.


def expit(log_odds: Any) -> Any:
    """Return the probability for `log_odds`, a number or an array. SciPy's is slow to import."""
    return 1 / (1 + np.exp(np.minimum(-log_odds, 700)))


def logit(p: Any) -> Any:
    """Return the log odds of the probability `p`, a number or an array."""
    return np.log(p) - np.log1p(-p)


def fit_calibration(
    scores: np.ndarray, y: np.ndarray, weight: np.ndarray, base_rate: float
) -> tuple[np.ndarray, float]:
    """Return non-negative weights (n_members,) and a bias that map `scores` to calibrated log odds.

    `scores` has shape (n_rows, n_members). If `y` has only one class, the bias is the log odds of
    `base_rate`, the fraction of positives in all training rows.
    """
    uniform_weights = np.full(scores.shape[1], 1 / scores.shape[1])
    if y.all() or not y.any():
        return uniform_weights * MIN_CALIBRATION_SLOPE, float(logit(base_rate))
    mean_scores = weight @ scores / weight.sum()
    X = np.column_stack([scores - mean_scores, np.ones(len(y))])
    theta, gain = _fit_penalised_logistic_regression(X, y, weight, np.append(uniform_weights, 0))

    # A fit to noise also reduces the loss. The weights are shrunk by that fraction of the gain
    # (van Houwelingen and le Cessie, 1990), and the bias is refitted to restore the mean.
    shrinkage = 1 - EXPECTED_NULL_GAIN / max(gain, EXPECTED_NULL_GAIN)
    weights = (
        theta[:-1] * shrinkage
        if theta[:-1].sum() * shrinkage > MIN_CALIBRATION_SLOPE
        else uniform_weights * MIN_CALIBRATION_SLOPE
    )
    centred_log_odds, bias = X[:, :-1] @ weights, theta[-1]
    for _ in range(50):
        p = expit(centred_log_odds + bias)
        step = weight @ (y - p) / (weight @ (p * (1 - p)) + 1e-12)
        bias += min(max(step, -1), 1)
        if abs(step) < 1e-2:
            break
    return weights, float(bias - mean_scores @ weights)


def _fit_penalised_logistic_regression(
    X: np.ndarray, y: np.ndarray, weight: np.ndarray, prior_mean: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the parameters (n_members + 1,), and their reduction in log loss from the null model.

    The last column of `X` must be 1, so that the last parameter is the bias. The solver is Newton's
    method with a backtracking line search.
    """
    n_members = len(prior_mean) - 1
    precision = np.zeros((n_members + 1, n_members + 1))
    precision[:-1, :-1] = (
        WEIGHT_VARIANCE_PENALTY * (np.eye(n_members) - 1 / n_members) + WEIGHT_SUM_PENALTY
    )

    def compute_penalty(theta: np.ndarray) -> float:
        return (theta - prior_mean) @ precision @ (theta - prior_mean) / 2

    theta = np.append(np.zeros(n_members), logit(weight @ y / weight.sum()))
    loss = null_loss = compute_log_loss(X @ theta, y, weight)
    for _ in range(50):
        p, previous_objective = expit(X @ theta), loss + compute_penalty(theta)
        gradient = (weight * (p - y)) @ X + precision @ (theta - prior_mean)
        hessian = (X.T * (weight * p * (1 - p) + 1e-12)) @ X + precision
        step = _solve_constrained_newton_step(theta, gradient, hessian) - theta
        for _ in range(30):
            loss = compute_log_loss(X @ (theta + step), y, weight)
            if loss + compute_penalty(theta + step) <= previous_objective:
                break
            step /= 2
        theta = theta + step
        if previous_objective - loss - compute_penalty(theta) < 1e-2 + 1e-4 * previous_objective:
            break
    return theta, null_loss - loss


def _solve_constrained_newton_step(
    theta: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """Return the minimiser of the quadratic approximation at `theta`, with non-negative weights."""
    from scipy.optimize import nnls  # Slow to import, and scoring never needs it.

    cholesky_factor = np.linalg.cholesky(hessian).T
    target = cholesky_factor @ theta - np.linalg.solve(cholesky_factor.T, gradient)
    # The bias is unconstrained, so it is the difference of two non-negative variables.
    solution = nnls(np.column_stack([cholesky_factor, -cholesky_factor[:, -1]]), target)[0]
    return np.append(solution[:-2], solution[-2] - solution[-1])


def compute_log_loss(log_odds: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the weighted sum, not the mean, of the rows' log losses."""
    losses = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds))) - y * log_odds
    return float(weight @ losses)
