"""The bagged member: deep extremely randomised trees, each on its own importance sample."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fdus.members.base import Member
from fdus.members.importance_sampling import SplitIndices, sample_poisson
from fdus.members.task import BinaryTask, Trained
from fdus.members.trees import TreeEnsemble
from fdus.trees.forest import Forest
from fdus.trees.random_trees import fit_extra_tree
from fdus.utils.parallel import raise_if_cancelled
from fdus.utils.seeds import generate_seed, make_rng
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

BAGGED_TREE_COUNT = 96  # Over all splits. This is the slowest member at prediction.
MAX_MINORITY_ROWS_PER_TREE = 2000  # More make a tree larger and slower, but hardly more accurate.
BAGGED_TREES_PER_ROUND = 4  # They share one computation of the sampling weights.
VOTE_SMOOTHING = 0.01  # Keeps the log odds of a unanimous vote finite.


def compute_vote_log_odds(vote_fraction: Any) -> Any:
    """Return the smoothed log odds of a fraction, or of an array of fractions, in [0, 1]."""
    return np.log((vote_fraction + VOTE_SMOOTHING) / (1 + VOTE_SMOOTHING - vote_fraction))


class VotingTrees(TreeEnsemble):
    """Trees that sum to the fraction of votes for the class. The score is its log odds."""

    kind = "voting_trees"

    @classmethod
    def from_forests(cls, forests: Sequence[Forest]) -> Self:
        """Return the member that averages `forests`, each of which outputs a vote in [0, 1]."""
        return cls(Forest.from_forests(forests, 1 / len(forests)))

    @classmethod
    def train(
        cls, task: BinaryTask, rng: np.random.Generator, earlier: Sequence[Trained[Member]]
    ) -> Trained[Member] | None:
        """Return the bagged trees, or None if they are unlikely to help.

        Deep trees are slow to fit and to run. They are skipped if an `earlier` tree ensemble
        underperforms, or if their first round gets too little weight in the blend.
        """
        if any(
            isinstance(result.member, TreeEnsemble) and task.is_underperforming(result, earlier)
            for result in earlier
        ):
            return None
        baggers = {k: _TreeBagger(task, k, generate_seed(rng)) for k in task.plan}

        def fit_rounds(n_rounds: int) -> Trained[Member]:
            scores = task.each_split(lambda k: baggers[k].grow_trees(n_rounds))
            member = cls.from_forests([tree for k in task.kept for tree in baggers[k].trees])
            return Trained(member, task.gather(scores), lambda k, rows: baggers[k].score(rows))

        if not task.has_sufficient_weight(fit_rounds(1), earlier):
            return None
        trees_per_split = BAGGED_TREE_COUNT * task.effort / max(len(task.plan), 4)
        return fit_rounds(round(trees_per_split / BAGGED_TREES_PER_ROUND) - 1)

    def score(self, X: np.ndarray) -> np.ndarray:
        return compute_vote_log_odds(super().score(X))

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the contributions to the vote and its baseline, rescaled to log odds."""
        vote_contributions, baseline_vote = super().contributions(X)
        vote_change = vote_contributions.sum(axis=1)
        vote_change[abs(vote_change) < 1e-9] = 1e-9
        baseline = compute_vote_log_odds(baseline_vote)
        slope = (compute_vote_log_odds(baseline_vote + vote_change) - baseline) / vote_change
        return vote_contributions * slope[:, None], float(baseline)

    @classmethod
    def load(cls, record: Record, feature_count: int) -> Self:
        member = super().load(record, feature_count)
        roots, is_leaf = member.forest.tree_offsets[:-1], member.forest.get_left_children()[1]
        votes = np.where(is_leaf, member.forest.nodes["value"], 0).astype(np.float64)
        min_vote, max_vote = (
            ufunc.reduceat(votes, roots).sum() for ufunc in (np.minimum, np.maximum)
        )
        record.check_field(
            min_vote > -0.005 and max_vote < 1.005, "value", "sum to a vote fraction from 0 to 1"
        )
        return member

    def export(self, graph: Graph, X: str) -> str:
        vote_fraction = super().export(graph, X)
        positive_votes = graph("Add", vote_fraction, VOTE_SMOOTHING)
        negative_votes = graph("Sub", 1 + VOTE_SMOOTHING, vote_fraction)
        return graph("Log", graph("Div", positive_votes, negative_votes))


class _TreeBagger:
    """The trees of split `k`. `vote_sums` (n_rows,) sums the first `summed_tree_count` of them."""

    def __init__(self, task: BinaryTask, k: int, seed: int) -> None:
        self.task, self.X = task, task.matrix(k)
        self.split_indices, self.rng = SplitIndices.from_task(task, k), make_rng(seed)
        self.vote_sums, self.summed_tree_count = np.zeros(len(task.y)), 0
        self.trees: list[Forest] = []

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Return the log odds of the mean vote for `rows`.

        The latest trees are evaluated only on `rows`: only another round needs them on all rows.
        """
        vote_sums = self.vote_sums[rows]
        if self.summed_tree_count < len(self.trees):
            new_trees = Forest.from_forests(self.trees[self.summed_tree_count :])
            vote_sums = vote_sums + new_trees.sum_leaf_values(self.X[rows])
        return compute_vote_log_odds(vote_sums / max(len(self.trees), 1))

    def grow_trees(self, n_rounds: int) -> np.ndarray:
        """Add `n_rounds` rounds of trees, and return the scores of the validation rows."""
        task, split = self.task, self.split_indices
        minority, majority = split.minority_indices, split.majority_indices
        max_features = round(2 * self.X.shape[1] ** 0.5)
        minority_size = min(len(minority), round(MAX_MINORITY_ROWS_PER_TREE * task.effort))
        majority_size = max(3 * minority_size, 50 * len(majority) ** 0.5)
        minority_weight = (
            task.weight[minority] * len(minority) / (task.weight[minority].sum() + 1e-300)
        )
        for _ in range(n_rounds):
            raise_if_cancelled()
            new_trees = Forest.from_forests(self.trees[self.summed_tree_count :])
            self.vote_sums += new_trees.sum_leaf_values(self.X)
            self.summed_tree_count = len(self.trees)
            sampling_weights = split.compute_majority_sampling_weights(task, self.score(majority))
            for majority_rows, _ in sample_poisson(
                majority, sampling_weights, majority_size, self.rng, BAGGED_TREES_PER_ROUND
            ):
                minority_subset = (
                    self.rng.permutation(len(minority))[:minority_size]
                    if minority_size < len(minority)
                    else slice(None)
                )
                rows = np.concatenate([minority[minority_subset], majority_rows])
                # The sampling bias is not corrected: it focuses the tree on the decision boundary.
                majority_weight = np.ones(len(majority_rows))
                weight = np.concatenate([minority_weight[minority_subset], majority_weight])
                seed = generate_seed(self.rng)
                self.trees.append(fit_extra_tree(self.X, rows, task.y, weight, max_features, seed))
        return self.score(split.validation_indices)
