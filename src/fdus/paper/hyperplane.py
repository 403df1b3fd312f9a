"""Eq. 1: the approximate linear boundary, selected as the best of three linear models."""

import warnings
from dataclasses import dataclass

import numpy as np

HYPERPLANE_KINDS = ("svm", "linear", "logistic")
_SOLVER_PARAMETERS = {"max_iter": 50, "tol": 1e-3, "random_state": 0}


@dataclass(frozen=True)
class Hyperplane:
    """A linear boundary. For standardised `X`, `X @ coef + intercept > 0` predicts the minority."""

    kind: str
    coef: np.ndarray
    intercept: float
    errors: dict[str, float]  # The weighted misclassification rate of each candidate kind.

    def compute_distances(self, X: np.ndarray) -> np.ndarray:
        """Return the unsigned Euclidean distance of each row of `X` from the hyperplane."""
        norm = float(np.linalg.norm(self.coef)) or 1.0
        return np.abs(X @ self.coef + self.intercept) / norm


def choose_hyperplane(X: np.ndarray, y: np.ndarray, weight: np.ndarray, kind: str) -> Hyperplane:
    """Fit the model `kind`. For "auto", fit every kind and return the first with the least error.

    The error compares predicted and true labels. Measured on raw outputs, it would always select
    least squares.
    """
    if kind != "auto" and kind not in HYPERPLANE_KINDS:
        raise ValueError(
            f"hyperplane must be 'auto', 'svm', 'linear' or 'logistic', got hyperplane={kind!r}."
        )
    X, weight = X.astype(np.float64), weight / weight.mean()
    candidates = {
        name: _fit_linear_model(name, X, y, weight)
        for name in HYPERPLANE_KINDS
        if kind in (name, "auto")
    }
    errors = {
        name: float(np.average((X @ coef + intercept > 0) != y, weights=weight))
        for name, (coef, intercept) in candidates.items()
    }
    best_kind = min(errors, key=errors.__getitem__)
    return Hyperplane(best_kind, *candidates[best_kind], errors)


def _fit_linear_model(
    kind: str, X: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the coefficients and the intercept of the linear model `kind`."""
    # These are slow to import, and a loaded model never needs them.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, ridge_regression
    from sklearn.svm import LinearSVC

    signs = 2 * y.astype(int) - 1
    if kind == "linear":  # Least squares, with a small ridge penalty for collinear columns.
        mean, mean_sign = weight @ X / len(X), weight @ signs / len(X)
        centred, target = X - mean, signs - mean_sign
        coef = ridge_regression(centred, target, 1e-3, sample_weight=weight, check_input=False)
        return coef, float(mean_sign - mean @ coef)
    model = (
        LinearSVC(dual=False, **_SOLVER_PARAMETERS)
        if kind == "svm"
        else LogisticRegression(**_SOLVER_PARAMETERS)
    )
    with warnings.catch_warnings():
        # An approximate boundary is sufficient.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(X, signs, sample_weight=weight)
    return np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])
