"""Significance tests between methods: across data sets, and on the folds of one data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

SIGNIFICANCE_LEVEL = 0.05


def mean_ranks(scores: ArrayLike) -> NDArray:
    """Return each method's mean rank, given `scores` of shape (n_datasets, n_methods).

    The highest score on a data set has rank 1.
    """
    return _rank_scores(scores).mean(axis=0)


def friedman(scores: ArrayLike) -> tuple[float, float]:
    """Return Friedman's statistic of `scores`, corrected for ties, and its p-value.

    `scores` has shape (n_datasets, n_methods). Unlike SciPy's test, this one accepts two methods,
    and returns p = 1 if all methods always tie.
    """
    ranks = _rank_scores(scores)
    n_methods = ranks.shape[1]
    centred = ranks - (n_methods + 1) / 2
    if not centred.any():
        return 0.0, 1.0
    statistic = (n_methods - 1) * np.sum(centred.sum(axis=0) ** 2) / np.sum(centred**2)
    return float(statistic), float(stats.chi2.sf(statistic, n_methods - 1))


def holm(p_values: ArrayLike) -> NDArray:
    """Return `p_values` corrected by Holm's step-down method. NaN stays NaN and is not counted."""
    p_values = np.asarray(p_values, dtype=float)
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = p_values.copy()
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


def wilcoxon(first: ArrayLike, second: ArrayLike) -> float:
    """Return the two-sided signed-rank p-value of `first` and `second`, ignoring equal pairs."""
    differences = np.round(np.subtract(first, second), 12)
    differences = differences[differences != 0]
    return float(stats.wilcoxon(differences).pvalue) if len(differences) > 1 else 1.0


def pairwise_wilcoxon(scores: ArrayLike) -> NDArray:
    """Return the symmetric matrix of Holm-corrected p-values between the methods of `scores`."""
    columns = np.asarray(scores, dtype=float).T
    matrix = np.ones((len(columns), len(columns)))
    upper_triangle = np.triu_indices(len(columns), 1)
    p_values = holm([wilcoxon(*pair) for pair in combinations(columns, 2)])
    matrix[upper_triangle] = matrix.T[upper_triangle] = p_values
    return matrix


def corrected_t_test(differences: ArrayLike, test_to_train: float) -> tuple[float, float]:
    """Return t and the two-sided p-value of Nadeau and Bengio's corrected resampled t-test.

    Folds share training rows, so an uncorrected t-test underestimates the variance.

    Parameters
    ----------
    differences : array-like of shape (n_folds,)
        One method's score minus the other's on each fold. NaN is ignored.
    test_to_train : float
        Test rows per training row: 1/4 for five folds.
    """
    differences = np.asarray(differences, dtype=float)
    differences = differences[~np.isnan(differences)]
    n_folds = len(differences)
    if n_folds < 2:
        return np.nan, np.nan
    if not differences.any():
        return 0.0, 1.0
    with np.errstate(divide="ignore"):
        t = differences.mean() / np.sqrt((1 / n_folds + test_to_train) * differences.var(ddof=1))
    return float(t), float(2 * stats.t.sf(abs(t), n_folds - 1))


@dataclass(frozen=True)
class Ranking:
    """Methods ranked across data sets, in order of mean rank, best first.

    Attributes
    ----------
    methods : list of str
    ranks : ndarray of shape (n_methods,)
    friedman_p : float
    p_values : ndarray of shape (n_methods, n_methods)
        The Holm-corrected p-values of pairwise Wilcoxon signed-rank tests.
    """

    methods: list[str]
    ranks: NDArray
    friedman_p: float
    p_values: NDArray

    def has_significant_difference(self, first: str, second: str) -> bool:
        """Return whether Friedman's test and the pairwise test are both significant at 5%."""
        pairwise_p = self.p_values[self.methods.index(first), self.methods.index(second)]
        return bool(max(pairwise_p, self.friedman_p) < SIGNIFICANCE_LEVEL)

    def find_cliques(self) -> list[tuple[int, int]]:
        """Return the first and last index of each maximal range in which no two methods differ."""
        cliques: list[tuple[int, int]] = []
        for first in range(len(self.methods)):
            last = first
            while last + 1 < len(self.methods) and not any(
                self.has_significant_difference(name, self.methods[last + 1])
                for name in self.methods[first : last + 1]
            ):
                last += 1
            if last > first and (not cliques or last > cliques[-1][1]):
                cliques.append((first, last))
        return cliques


def rank_methods(scores: ArrayLike, methods: Sequence[str]) -> Ranking:
    """Return the ranking of `methods`, given `scores` of shape (n_datasets, n_methods)."""
    scores = np.asarray(scores, dtype=float)
    ranks = mean_ranks(scores)
    order = np.argsort(ranks, kind="stable")
    return Ranking(
        [methods[i] for i in order],
        ranks[order],
        friedman(scores)[1],
        pairwise_wilcoxon(scores[:, order]),
    )


def _rank_scores(scores: ArrayLike) -> NDArray:
    scores = np.asarray(scores, dtype=float)
    if scores.ndim != 2 or not np.isfinite(scores).all():
        raise ValueError(
            "scores must be a finite array of shape (n_datasets, n_methods), got shape "
            f"{scores.shape} with {np.count_nonzero(~np.isfinite(scores))} non-finite values."
        )
    # Rounding stops floating-point error from breaking ties.
    return stats.rankdata(-scores.round(12), axis=1)
