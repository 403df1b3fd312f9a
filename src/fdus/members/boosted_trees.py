"""The boosted member: gradient boosting on importance samples, with inverse probability weights."""

from collections.abc import Sequence

import numpy as np

from fdus.members.base import Member
from fdus.members.calibration import logit
from fdus.members.importance_sampling import SplitIndices, sample_poisson
from fdus.members.task import BinaryTask, Trained
from fdus.members.trees import TreeEnsemble
from fdus.trees.binning import BinnedFeatures
from fdus.trees.boosting import fit_gradient_boosting
from fdus.trees.forest import Forest
from fdus.utils.seeds import generate_seed, make_rng

# Each phase is a tree depth, and the relative reduction in validation loss that a round needs for
# the phase to continue. Shallow trees suit a weak signal, so deep trees follow when they stall.
BOOSTING_PHASES = ((3, 0.01), (8, 0.001), (3, 0.001))
# Half of the bins cover the minority rows. 64 blurred sharp thresholds, and 256 is slower.
MAX_BOOSTING_BINS = 96
MAX_HISTOGRAM_SIZE = 200_000  # Bins over all features, to bound memory on very wide tables.
MAX_ROUNDS_PER_PHASE = 30  # Bounds the time if the loss keeps falling.
BOOSTED_TREES_PER_ROUND = 8  # They share the cost of sampling and of rescoring all rows.
# A phase ends if this many rounds at the latest gain would not reach the best earlier loss.
MAX_ROUNDS_TO_BEST_LOSS = 5


class BoostedTrees(TreeEnsemble):
    """Gradient-boosted trees. The score is the log odds minus those of the base rate."""

    kind = "boosted_trees"
    can_be_monotone = True

    @classmethod
    def train(
        cls, task: BinaryTask, rng: np.random.Generator, earlier: Sequence[Trained[Member]]
    ) -> Trained[Member]:
        """Return trees boosted on all splits in lockstep, with early stopping on their joint loss.

        A phase ends when the validation loss stalls or cannot reach the best `earlier` member's.
        """
        effort = task.effort
        best_loss = min(map(task.compute_calibrated_loss, earlier), default=np.inf)
        n_bins = min(MAX_BOOSTING_BINS, max(MAX_HISTOGRAM_SIZE // task.feature_count, 16))
        binned = task.bin_split_matrices(n_bins)
        boosters = {k: GradientBooster(task, binned[k], k, generate_seed(rng)) for k in task.plan}
        learning_rate = min(0.12 * max(task.minority_count / 300, 1) ** 0.15 / effort**0.5, 0.5)

        def fit_round(depth: int) -> np.ndarray:
            """Add one round to every split, and return the out-of-fold log odds."""
            task.each_split(lambda k: boosters[k].fit_round(depth, learning_rate))
            return task.gather(
                {
                    k: booster.log_odds[booster.split_indices.validation_indices]
                    for k, booster in boosters.items()
                }
            )

        log_odds = fit_round(BOOSTING_PHASES[0][0])
        loss = task.compute_validation_loss(log_odds)
        for depth, min_relative_gain in BOOSTING_PHASES:
            for _ in range(round(MAX_ROUNDS_PER_PHASE * effort**0.75)):
                new_log_odds = fit_round(depth)
                gain = loss - task.compute_validation_loss(new_log_odds)
                if not gain > 0:
                    for booster in boosters.values():
                        booster.undo_round()
                    break
                log_odds, loss = new_log_odds, loss - gain
                is_best_unreachable = loss - best_loss > MAX_ROUNDS_TO_BEST_LOSS * effort * gain
                if gain < min_relative_gain * loss / effort or is_best_unreachable:
                    break

        def compute_feature_gains(k: int) -> np.ndarray:
            forest = Forest.from_forests(boosters[k].round_forests)
            return forest.compute_feature_gains(task.feature_count)

        forests = [forest for k in task.kept for forest in boosters[k].round_forests]
        base_log_odds = logit(task.base_rate)
        return Trained(
            cls(Forest.from_forests(forests, 1 / len(task.kept))),
            log_odds - base_log_odds,
            lambda k, rows: boosters[k].log_odds[rows] - base_log_odds,
            compute_feature_gains,
        )


class GradientBooster:
    """The boosting state of split `k`: a forest for each round, and `log_odds` for all rows."""

    def __init__(self, task: BinaryTask, binned: BinnedFeatures, k: int, seed: int) -> None:
        self.task, self.binned = task, binned
        self.X = task.matrix(k)
        self.split_indices, self.rng = SplitIndices.from_task(task, k), make_rng(seed)
        self.log_odds = self._previous_log_odds = np.full(len(task.y), logit(task.base_rate))
        self.round_forests: list[Forest] = []

    def fit_round(self, depth: int, learning_rate: float) -> None:
        """Sample rows near the current decision boundary, fit trees, and update `log_odds`."""
        task, split = self.task, self.split_indices
        minority, majority = split.minority_indices, split.majority_indices
        majority_size = min(0.7 * len(majority), max(2 * len(minority), 25 * len(majority) ** 0.5))
        sampling_weights = split.compute_majority_sampling_weights(task, self.log_odds[majority])
        samples = sample_poisson(majority, sampling_weights, majority_size, self.rng)
        samples += sample_poisson(minority, task.weight[minority], 0.85 * len(minority), self.rng)
        rows, inclusion_probability = map(np.concatenate, zip(*samples, strict=True))
        l2_regularization = 2 * max(task.minority_count / 30, 1) ** 0.25
        forest = fit_gradient_boosting(
            self.binned,
            rows,
            task.y,
            task.weight[rows] / inclusion_probability,
            self.log_odds[rows],
            n_trees=BOOSTED_TREES_PER_ROUND,
            depth=depth,
            learning_rate=learning_rate,
            l2_regularization=l2_regularization,
            min_child_weight=l2_regularization / 10,
            feature_fraction=0.6,
            seed=generate_seed(self.rng),
            monotone=task.monotone,
        )
        self._previous_log_odds = self.log_odds
        self.log_odds = self.log_odds + forest.sum_leaf_values(self.X)
        self.round_forests.append(forest)

    def undo_round(self) -> None:
        """Remove the latest round. Only one round can be undone between calls to `fit_round`."""
        self.log_odds = self._previous_log_odds
        self.round_forests.pop()
