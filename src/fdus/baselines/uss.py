"""USS (Zhang et al., 2019), a reconstruction: the source gives the idea, but not the formula."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fdus.baselines.base import Method, MethodClassifier, MethodSampler, with_minority
from fdus.trees.binning import bin_features
from fdus.trees.boosting import fit_adaboost
from fdus.trees.forest import Forest
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import generate_seed

N_TREES = 10
_MAX_TREE_DEPTH = 64
_BLOCK_CELLS = 500_000


def compute_perturbation_sensitivity(
    compute_votes: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    max_shifts: np.ndarray,
    n_copies: int,
    seed: int,
    n_jobs: int | None = 1,
) -> np.ndarray:
    """Return the mean absolute change in each row's vote over `n_copies` perturbed copies.

    Each copy adds uniform noise in ±`max_shifts[j]` to feature `j`.
    """
    rows_per_block = _BLOCK_CELLS // (n_copies * X.shape[1]) + 1

    def compute_block(start: int) -> np.ndarray:
        rows = X[start : start + rows_per_block]
        copies = np.random.default_rng([seed, start]).random((n_copies, *rows.shape), np.float32)
        copies *= 2 * max_shifts
        copies += rows - max_shifts
        votes = compute_votes(copies.reshape(-1, X.shape[1])).reshape(n_copies, -1)
        return abs(votes - compute_votes(rows)).mean(axis=0)

    starts = range(0, len(X), rows_per_block)
    return np.concatenate(list(map_in_threads(compute_block, starts, n_jobs)))


def sample_by_weight(weight: np.ndarray, sample_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_size` indices, sampled without replacement in proportion to `weight`.

    A small offset lets rows of zero weight complete the sample if there are too few others.
    """
    return np.argsort(rng.standard_exponential(len(weight)) / (weight + 1e-6))[:sample_size]


class _USS(Method):
    def __init__(
        self,
        *,
        perturbation: float = 0.1,
        n_copies: int = 50,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.perturbation = perturbation
        self.n_copies = n_copies

    def _check_parameters(self) -> None:
        check_scalar(self.perturbation, "perturbation", Real, min_val=0, max_val=1)
        check_scalar(self.n_copies, "n_copies", Integral, min_val=1)

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        binned, weight = bin_features(X, y, 256), np.ones(len(y))
        samples = [
            with_minority(y, rng.choice((~y).sum(), y.sum(), replace=False)) for _ in range(N_TREES)
        ]
        # AdaBoost with one tree is CART.
        trees = [
            fit_adaboost(binned, sample[None], y, weight, _MAX_TREE_DEPTH, n_trees=1)[0]
            for sample in samples
        ]
        forest = Forest.from_forests(trees, 1 / N_TREES)
        max_shifts = self.perturbation * np.ptp(X, axis=0)
        sensitivity = compute_perturbation_sensitivity(
            forest.sum_leaf_values,
            X[~y],
            max_shifts,
            self.n_copies,
            generate_seed(rng),
            self.n_jobs,
        )
        return with_minority(y, sample_by_weight(sensitivity, int(y.sum()), rng))


class USSSampler(_USS, MethodSampler):
    """Balance the classes, favouring majority rows whose prediction is sensitive to perturbation.

    This is a reconstruction from the published abstract. Report its results as such.

    Parameters
    ----------
    perturbation : float in [0, 1]
        The maximum perturbation of a feature, as a fraction of its range.
    n_copies : int
        The number of perturbed copies of each majority row.
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """


class USSClassifier(_USS, MethodClassifier):
    """`USSSampler`, with its parameters, followed by AdaBoost with five CART trees."""
