"""The training data of one head, and the result of training a member on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from fdus.data.splits.inner import InnerSplits
from fdus.members.calibration import compute_log_loss, fit_calibration, logit
from fdus.trees.binning import BinnedFeatures, bin_features
from fdus.utils.parallel import map_in_threads

# With this many minority rows, validation scores are reliable enough to drop a kind of member.
MIN_RELIABLE_MINORITY_ROWS = 300
# A member underperforms if it achieves less than this fraction of the best one's loss reduction.
MIN_RELATIVE_GAIN = 0.85
# A member with a smaller fraction of the blend's total weight does not justify its run time.
MIN_BLEND_WEIGHT_FRACTION = 0.08


@dataclass(frozen=True, eq=False)
class Trained[M]:
    """A trained member, and the results of its per-split models.

    Attributes
    ----------
    member : Member
        The mean of the models of the splits `task.kept`.
    validation_scores : ndarray of shape (n_rows,)
        Each row's out-of-fold score, or NaN if no split of `task.plan` validates on the row.
    score_split : callable
        `score_split(k, rows)` returns the scores of split `k`'s model for the task's `rows`.
    compute_feature_gains : callable or None
        `compute_feature_gains(k)` returns each feature's total gain in split `k`'s model.
    """

    member: M
    validation_scores: np.ndarray
    score_split: Callable[[int, np.ndarray], np.ndarray]
    compute_feature_gains: Callable[[int], np.ndarray] | None = None


@dataclass(frozen=True)
class BinaryTask:
    """The training data of one head: the sampled rows, with `y` true for the head's class.

    `split_matrices` has the feature matrix of each split for which it differs from `X`. `monotone`
    has each feature's monotonic constraint: 1, -1 or 0. `formula_feature_indices` are the
    arithmetic features, which only trees need, because an MLP learns such combinations itself.
    """

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    splits: InnerSplits
    n_splits: int = 5
    effort: float = 1.0
    n_jobs: int | None = 1
    split_matrices: Mapping[int, np.ndarray] = field(default_factory=dict)
    monotone: np.ndarray | None = None
    formula_feature_indices: Sequence[int] = ()

    def matrix(self, k: int) -> np.ndarray:
        """Return split `k`'s matrix (n_rows, n_features). Features it may not use are constant."""
        return self.split_matrices.get(k, self.X)

    @property
    def feature_count(self) -> int:
        return self.X.shape[1]

    @property
    def is_constrained(self) -> bool:
        """Return whether any feature has a monotonic constraint."""
        return self.monotone is not None and bool(self.monotone.any())

    def subsample_rows(self, rows: np.ndarray, inclusion_probability: np.ndarray) -> BinaryTask:
        """Return the task on `rows`, with their weights divided by `inclusion_probability`."""
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            weight=self.weight[rows] / inclusion_probability,
            splits=self.splits.take(rows),
            split_matrices={k: matrix[rows] for k, matrix in self.split_matrices.items()},
        )

    def each_split[T](self, func: Callable[[int], T]) -> dict[int, T]:
        """Return `{k: func(k)}` for the splits of `plan`, computed in threads."""
        return dict(zip(self.plan, map_in_threads(func, self.plan, self.n_jobs), strict=True))

    def bin_split_matrices(self, n_bins: int) -> dict[int, BinnedFeatures]:
        """Return each split's binned matrix, with bin edges fitted to its training rows."""
        return self.each_split(
            lambda k: bin_features(self.matrix(k), self.y, n_bins, 1, self.splits.train(k))
        )

    @cached_property
    def plan(self) -> list[int]:
        """Return the indices of the splits that members are trained on."""
        return self.splits.select_splits(self.n_splits)[0]

    @cached_property
    def kept(self) -> list[int]:
        """Return the indices of the splits whose models are averaged into the final member."""
        return self.splits.select_splits(self.n_splits)[1]

    @cached_property
    def validation_indices(self) -> np.ndarray:
        """Return the indices of the validation rows of all splits of `plan`."""
        return np.flatnonzero(np.isin(self.splits.fold, self.plan))

    @cached_property
    def base_rate(self) -> float:
        """Return the weighted fraction of positives, clipped to keep its logit finite."""
        return float(np.clip(self.weight @ self.y / self.weight.sum(), 1e-12, 1 - 1e-12))

    @cached_property
    def minority_label(self) -> bool:
        """Return the value of `y` that has fewer rows, or True in a tie."""
        return bool(2 * self.y.sum() <= len(self.y))

    @cached_property
    def minority_count(self) -> int:
        return int((self.y == self.minority_label).sum())

    def gather(self, scores: dict[int, np.ndarray]) -> np.ndarray:
        """Return scores (n_rows,) with `scores[k]` at split `k`'s validation rows, and else NaN."""
        out = np.full(len(self.y), np.nan)
        for k, split_scores in scores.items():
            out[self.splits.held(k)] = split_scores
        return out

    def calibrate_members(self, results: Sequence[Trained[object]]) -> tuple[np.ndarray, float]:
        """Return the weights (n_members,) and bias fitted to the members' validation scores."""
        rows = self.validation_indices
        scores = np.column_stack([result.validation_scores[rows] for result in results])
        return fit_calibration(scores, self.y[rows], self.weight[rows], self.base_rate)

    def compute_validation_loss(self, log_odds: np.ndarray) -> float:
        """Return the summed, weighted log loss of the validation rows of `log_odds` (n_rows,)."""
        rows = self.validation_indices
        return compute_log_loss(log_odds[rows], self.y[rows], self.weight[rows])

    @cached_property
    def _calibrated_loss_cache(self) -> WeakKeyDictionary[Trained[object], float]:
        return WeakKeyDictionary()  # Weak keys let a rejected member be freed.

    def compute_calibrated_loss(self, result: Trained[object]) -> float:
        """Return the validation loss of one member after calibrating it alone."""
        if result not in self._calibrated_loss_cache:
            weights, bias = self.calibrate_members([result])
            self._calibrated_loss_cache[result] = self.compute_validation_loss(
                weights[0] * result.validation_scores + bias
            )
        return self._calibrated_loss_cache[result]

    @property
    def has_enough_minority_rows(self) -> bool:
        """Return whether validation scores are reliable enough to drop a kind of member."""
        return self.minority_count >= MIN_RELIABLE_MINORITY_ROWS

    def is_underperforming(
        self, candidate: Trained[object], others: Sequence[Trained[object]]
    ) -> bool:
        """Return whether `candidate` gains less than `MIN_RELATIVE_GAIN` of the best of `others`.

        A gain is the reduction in validation log loss from predicting the base rate. The result is
        False if there are too few minority rows to tell.
        """
        if not self.has_enough_minority_rows or not others:
            return False
        null_loss = self.compute_validation_loss(np.full(len(self.y), logit(self.base_rate)))
        best_gain = null_loss - min(map(self.compute_calibrated_loss, others))
        return null_loss - self.compute_calibrated_loss(candidate) < MIN_RELATIVE_GAIN * best_gain

    def has_sufficient_weight(
        self, candidate: Trained[object], others: Sequence[Trained[object]]
    ) -> bool:
        """Return whether `candidate` gets `MIN_BLEND_WEIGHT_FRACTION` of a blend with `others`.

        The result is True if there are too few minority rows to tell.
        """
        if not self.has_enough_minority_rows:
            return True
        weights, _ = self.calibrate_members([*others, candidate])
        return bool(weights[-1] >= MIN_BLEND_WEIGHT_FRACTION * weights.sum())
