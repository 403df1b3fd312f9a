"""Random undersampling."""

from typing import Any

import numpy as np

from fdus.baselines.base import (
    LabelledFeatures,
    Method,
    MethodClassifier,
    MethodSampler,
    with_minority,
)
from fdus.paper.sampling_strategy import resolve_sampling_strategy


class _RUS(Method):
    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return with_minority(y, rng.choice((~y).sum(), y.sum(), replace=False))


class RUSSampler(_RUS, MethodSampler):
    """Keep as many majority rows as there are minority rows, sampled without replacement.

    Parameters
    ----------
    sampling_strategy : "auto", str, float, dict or callable
        As in imbalanced-learn's `RandomUnderSampler`, to request other class sizes.
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The result does not depend on it.
    """

    def __init__(
        self, sampling_strategy: Any = "auto", *, random_state: Any = None, n_jobs: int | None = -1
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.sampling_strategy = sampling_strategy

    def _sample_rows(self, data: LabelledFeatures, rng: np.random.Generator) -> np.ndarray:
        strategy, counts = self.sampling_strategy, np.bincount(data.y)
        if isinstance(strategy, str) and strategy == "auto":
            return super()._sample_rows(data, rng)
        strategy = strategy(data.classes[data.y]) if callable(strategy) else strategy
        target_counts = dict(enumerate(counts)) | resolve_sampling_strategy(
            strategy, data.classes, counts, counts
        )
        selected = [
            rng.choice(np.flatnonzero(data.y == k), count, replace=False)
            for k, count in target_counts.items()
        ]
        self.sample_indices_ = np.sort(np.concatenate(selected))
        return self.sample_indices_


class RUSClassifier(_RUS, MethodClassifier):
    """`RUSSampler` with classes of equal size, followed by AdaBoost with five CART trees."""
