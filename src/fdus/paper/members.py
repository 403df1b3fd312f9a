"""Training of FDUS members: an ensemble per inner fold, with each member on its own sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fdus.features.base import filled
from fdus.members.estimators import predict_estimator_vote
from fdus.members.task import BinaryTask
from fdus.paper.sampling import (
    Bands,
    DistanceRanges,
    generate_sampling_keys,
    make_bands,
    select_top_keys,
)
from fdus.paper.sizing import ValidationScore, compute_weighted_auc
from fdus.trees.boosting import ADABOOST_TREE_COUNT, fit_adaboost
from fdus.trees.forest import Forest
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import make_rng

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@dataclass
class FoldEnsemble:
    """The members that are validated on one inner fold, and the rows that they are sampled from.

    `cumulative_votes[i]` is the sum of the first `i + 1` members' votes on the validation rows.
    """

    fold_index: int
    minority_indices: np.ndarray
    majority_indices: np.ndarray
    majority_distances: np.ndarray  # From this fold's hyperplane.
    bands: Bands
    validation_indices: np.ndarray
    seed: int
    rng: np.random.Generator
    members: list[Forest | BaseEstimator] = field(default_factory=list)
    cumulative_votes: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class MemberOptions:
    """The parameters of `FDUSClassifier` that define one member and its sample."""

    estimator: Any
    ratio: float
    alpha: float
    max_depth: int


class EnsembleTrainer:
    """The trainer of one head's members. `cluster_labels` has an entry for each row of `task`."""

    def __init__(
        self, options: MemberOptions, task: BinaryTask, cluster_labels: np.ndarray
    ) -> None:
        self.options, self.task, self.cluster_labels = options, task, cluster_labels
        self.binned = task.bin_split_matrices(128) if options.estimator is None else None
        self.is_minority = task.y == task.minority_label
        self.folds: list[FoldEnsemble] = []
        # Normalise the weights to mean 1 in each class, so that `ratio` alone sets the balance.
        counts = np.maximum(np.bincount(task.y, minlength=2), 1)
        mean_weights = np.bincount(task.y, task.weight, 2) / counts
        self.weight = task.weight / mean_weights[task.y.astype(np.int64)]

    def compute_bands(self, mask: np.ndarray, distances: np.ndarray) -> Bands:
        """Return the bands for sampling the majority rows in `mask`, given all rows' distances."""
        is_majority, n_clusters = mask & ~self.is_minority, int(self.cluster_labels.max()) + 1
        ranges = DistanceRanges.from_distances(
            distances[is_majority], self.cluster_labels[is_majority], n_clusters
        )
        sample_size = max(round(self.options.ratio * int((mask & self.is_minority).sum())), 1)
        return make_bands(ranges, sample_size, self.options.alpha)

    def add_fold(self, fold_index: int, mask: np.ndarray, distances: np.ndarray, seed: int) -> None:
        """Add an empty ensemble for `fold_index`, whose members train on the rows in `mask`."""
        majority_indices = np.flatnonzero(mask & ~self.is_minority)
        self.folds.append(
            FoldEnsemble(
                fold_index=fold_index,
                minority_indices=np.flatnonzero(mask & self.is_minority),
                majority_indices=majority_indices,
                majority_distances=distances[majority_indices],
                bands=self.compute_bands(mask, distances),
                validation_indices=np.flatnonzero(self.task.splits.held(fold_index)),
                seed=seed,
                rng=make_rng(seed),
            )
        )

    def grow_ensemble(self, n_steps: int) -> Iterator[ValidationScore]:
        """Add `n_steps` members to each fold, and yield the validation score after each step.

        A score is (ROC AUC, negated squared error). The second breaks ties in the first, as when
        two ensemble sizes both rank perfectly.
        """
        folds, n_jobs = self.folds, self.task.n_jobs
        list(map_in_threads(lambda fold: self._add_members(fold, n_steps), folds, n_jobs))
        validation_indices = np.concatenate([fold.validation_indices for fold in folds])
        y, weight = self.task.y[validation_indices], self.task.weight[validation_indices]
        final_size = len(folds[0].cumulative_votes)
        for size in range(final_size - n_steps + 1, final_size + 1):
            vote_sums = np.concatenate([fold.cumulative_votes[size - 1] for fold in folds])
            yield (
                round(compute_weighted_auc(vote_sums, y, weight), 12),
                -weight @ (vote_sums / size - y) ** 2,
            )

    def _add_members(self, fold: FoldEnsemble, member_count: int) -> None:
        """Train each new member on all of `fold`'s minority rows and a sample of its majority."""
        cluster_labels = self.cluster_labels[fold.majority_indices]
        keys = generate_sampling_keys(
            fold.majority_distances, cluster_labels, fold.bands, fold.rng, member_count
        )
        selected = fold.majority_indices[select_top_keys(keys, cluster_labels, fold.bands.quotas)]
        samples = np.hstack([np.tile(fold.minority_indices, (member_count, 1)), selected])
        X = self.task.matrix(fold.fold_index)
        X_validation = X[fold.validation_indices]
        seed = fold.seed + ADABOOST_TREE_COUNT * len(fold.members)
        if self.binned is None:
            members = [self._fit_estimator(X, sample, seed + i) for i, sample in enumerate(samples)]
            votes = np.array([predict_estimator_vote(member, X_validation) for member in members])
        else:
            binned, max_depth = self.binned[fold.fold_index], self.options.max_depth
            forest, tree_counts = fit_adaboost(
                binned, samples, self.task.y, self.weight, max_depth, seed
            )
            members = forest.split_into_groups(tree_counts)
            votes = forest.sum_leaf_values_by_group(X_validation, tree_counts)
        fold.members += members
        previous_sum = fold.cumulative_votes[-1] if fold.cumulative_votes else 0
        fold.cumulative_votes += list(votes.cumsum(axis=0) + previous_sum)

    def _fit_estimator(self, X: np.ndarray, indices: np.ndarray, seed: int) -> BaseEstimator:
        """Return a clone of the user's `estimator`, fitted to the rows of `X` at `indices`."""
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier
        from sklearn.utils.validation import has_fit_parameter

        X, y = filled(X[indices]), self.task.y[indices].astype(np.int64)
        if len(np.unique(y)) < 2:  # All rows of one class are in the validation fold.
            return DummyClassifier().fit([[0], [0]], [0, 1])
        member, weight = clone(self.options.estimator), self.weight[indices]
        seed_names = [
            name for name in member.get_params() if name.rpartition("__")[2] == "random_state"
        ]
        member.set_params(**dict.fromkeys(seed_names, seed))
        if np.allclose(weight, 1):
            return member.fit(X, y)
        if not has_fit_parameter(member, "sample_weight"):
            raise ValueError(
                f"The rows are weighted, but {type(member).__name__}.fit takes no sample_weight. "
                "Pass an `estimator` that supports sample weights."
            )
        return member.fit(X, y, sample_weight=weight)
