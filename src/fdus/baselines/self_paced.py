"""Self-paced Ensemble (Liu et al., 2020)."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_scalar

from fdus.baselines.base import BaselineClassifier, LabelledFeatures
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import generate_seed

_BLOCK_ROWS = 50_000


def allocate_bin_samples(
    hardness: np.ndarray, sample_size: int, alpha: float, n_bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's hardness bin, and each bin's quota. The quotas sum to about `sample_size`.

    A bin's weight is the reciprocal of its mean hardness plus the self-paced factor `alpha`.
    """
    edges = np.linspace(hardness.min(), hardness.max(), n_bins + 1)
    bins = np.searchsorted(edges[1:-1], hardness, side="right")
    counts = np.bincount(bins, minlength=n_bins)
    is_non_empty = counts > 0
    weight = 1 / (np.bincount(bins, hardness, n_bins)[is_non_empty] / counts[is_non_empty] + alpha)
    quotas = np.zeros(n_bins, np.int64)
    quotas[is_non_empty] = (sample_size * weight / weight.sum()).astype(np.int64) + 1
    return bins, quotas


class SelfPacedClassifier(BaselineClassifier):
    """A sequence of full-depth trees, trained on samples that shift from easy rows to hard ones.

    With more than two classes, every class is undersampled to about the size of the smallest.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    n_bins : int
        The number of equal-width bins over the range of classification hardness.
    random_state : int or RandomState, optional
    n_jobs : int
        The number of threads; -1 uses all cores. The model does not depend on it.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
    """

    def __init__(
        self,
        *,
        n_estimators: int = 50,
        n_bins: int = 5,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(random_state=random_state, n_jobs=n_jobs)
        self.n_estimators = n_estimators
        self.n_bins = n_bins

    def _check_parameters(self) -> None:
        check_scalar(self.n_estimators, "n_estimators", Integral, min_val=1)
        check_scalar(self.n_bins, "n_bins", Integral, min_val=1)

    def _fit_model(self, data: LabelledFeatures, rng: np.random.Generator) -> None:
        indices_by_class = [np.flatnonzero(data.y == k) for k in range(len(data.classes))]
        sample_size = len(indices_by_class[data.minority_index])
        true_class_votes = np.zeros(len(data.y))
        # scikit-learn's trees detect NaN only with `check_input`, which is otherwise overhead.
        has_missing = bool(np.isnan(data.X).any())
        self.estimators_: list[DecisionTreeClassifier] = []
        for step in range(self.n_estimators):
            if step:
                true_class_votes += self._predict_true_class_proba(self.estimators_[-1], data)
            alpha = np.tan(np.pi / 2 * step / max(self.n_estimators - 1, 1))
            # The authors' running mean includes an initial prediction of zero.
            hardness = 1 - true_class_votes / (step + 1)
            class_samples = [
                indices[self._sample_by_hardness(hardness[indices], sample_size, alpha, rng)]
                for indices in indices_by_class
            ]
            sample = np.concatenate(class_samples)
            tree = DecisionTreeClassifier(random_state=generate_seed(rng))
            self.estimators_.append(
                tree.fit(data.X[sample], data.y[sample], check_input=has_missing)
            )

    def _predict_true_class_proba(
        self, tree: DecisionTreeClassifier, data: LabelledFeatures
    ) -> np.ndarray:
        """Return the probability that `tree` assigns to each row's true class."""

        def predict_block(start: int) -> np.ndarray:
            X, y = data.X[start : start + _BLOCK_ROWS], data.y[start : start + _BLOCK_ROWS]
            return tree.predict_proba(X, check_input=False)[np.arange(len(y)), y]

        starts = range(0, len(data.y), _BLOCK_ROWS)
        return np.concatenate(list(map_in_threads(predict_block, starts, self.n_jobs)))

    def _sample_by_hardness(
        self, hardness: np.ndarray, sample_size: int, alpha: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return about `sample_size` indices into `hardness`, sampled with replacement."""
        # The authors' code also resamples the smallest class, which diversifies the trees.
        if len(hardness) == sample_size or hardness.min() == hardness.max():
            return rng.integers(len(hardness), size=sample_size)
        bins, quotas = allocate_bin_samples(hardness, sample_size, alpha, self.n_bins)
        return np.concatenate(
            [rng.choice(np.flatnonzero(bins == i), quotas[i]) for i in np.flatnonzero(quotas)]
        )

    def _compute_votes(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros((len(X), len(self.classes_)))
        for tree in self.estimators_:
            total += tree.predict_proba(X, check_input=False)
        return total / len(self.estimators_)
