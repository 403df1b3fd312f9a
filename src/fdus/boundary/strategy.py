"""How `BoundaryClassifier` samples its rows and trains its members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.boundary.sampling import sample_near_boundary
from fdus.boundary.search import choose_interactions
from fdus.boundary.subsampling import compute_head_inclusion_probabilities
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.data.sampling import ClassCounts, WeightedSample
from fdus.data.sources import Source
from fdus.data.splits.inner import InnerSplits
from fdus.members.base import Member
from fdus.members.task import BinaryTask, Trained
from fdus.model.strategy import TrainingStrategy
from fdus.model.training import InteractionFeatures, TrainingSet
from fdus.utils.messages import Message, Parameter

VALIDATION_MINORITY_ROWS = 200  # Enough for early stopping, blending and calibration.
# With more classes, each head validates on fewer rows. Otherwise smaller classes would need more
# splits, and the time would grow faster than the number of classes.
MAX_FULLY_VALIDATED_CLASSES = 6


@dataclass(kw_only=True)
class BoundaryStrategy(TrainingStrategy):
    """Boundary sampling and interaction search, followed by each of `member_kinds` in order."""

    member_kinds: list[type[Member]]
    monotone: Any = None

    has_independent_heads = sorts_columns = True

    def sample_rows(
        self,
        source: Source,
        class_counts: ClassCounts,
        options: ColumnOptions,
        rng: np.random.Generator,
    ) -> tuple[Schema, WeightedSample]:
        return sample_near_boundary(source, class_counts, options, self.effort, rng)

    def count_folds(self, sample: WeightedSample) -> int:
        return 6 if sample.class_counts.effective_counts.min() < 1500 else 10

    def count_splits(self, y: np.ndarray, splits: InnerSplits, class_count: int) -> int:
        """Return enough splits to validate on `VALIDATION_MINORITY_ROWS`, and at least two."""
        minority_count = max(min(y.sum(), len(y) - y.sum()), 1)
        validation_count = (
            VALIDATION_MINORITY_ROWS * min(MAX_FULLY_VALIDATED_CLASSES / class_count, 1) ** 0.5
        )
        required_count = validation_count * splits.n_folds / minority_count
        return min(
            int(np.ceil(max(required_count, 2 * self.effort**0.5, 2) - 1e-9)), splits.n_folds
        )

    def choose_interactions(
        self, training_set: TrainingSet, y: np.ndarray, plan: list[int], rng: np.random.Generator
    ) -> dict[int, InteractionFeatures]:
        return choose_interactions(training_set, y, plan, self.effort, rng)

    def compute_inclusion_probabilities(
        self, task: BinaryTask, rng: np.random.Generator
    ) -> np.ndarray | None:
        return None if task.splits.is_temporal else compute_head_inclusion_probabilities(task, rng)

    def train_members(
        self, task: BinaryTask, sample: WeightedSample, rng: np.random.Generator
    ) -> list[Trained[Member]]:
        """Return at most one member per kind, without the last one if it adds too little."""
        trained: dict[type[Member], Trained[Member]] = {}
        for kind in self.member_kinds:
            if task.is_constrained and not kind.can_be_monotone:
                continue
            if result := kind.train(task, rng, list(trained.values())):
                trained[kind] = result
        if not trained:
            names = [kind.__name__ for kind in self.member_kinds]
            reason = (
                t"supports {Parameter('monotone')}" if task.is_constrained else "trained a member"
            )
            raise ValueError(
                Message(t"None of member_kinds={names} {reason}. Add 'boosted_trees'.")
            )
        *others, last = trained.values()
        is_redundant = task.is_underperforming(last, others) and not task.has_sufficient_weight(
            last, others
        )
        return others if is_redundant else [*others, last]


def resolve_member_kinds(member_kinds: Sequence[str | type[Member]]) -> list[type[Member]]:
    """Return the class of each kind. Raise ValueError if there is none, or an unknown one."""
    trainable = {name: kind for name, kind in Member.kinds.items() if _can_train(kind)}
    items = member_kinds if isinstance(member_kinds, list | tuple) else []
    kinds = [trainable.get(item, item) if isinstance(item, str) else item for item in items]
    valid_kinds = [kind for kind in kinds if isinstance(kind, type) and _can_train(kind)]
    if not kinds or valid_kinds != kinds:
        raise ValueError(
            f"member_kinds={member_kinds!r} must be a list of subclasses of Member, or of the "
            f"names {', '.join(map(repr, trainable))}."
        )
    return valid_kinds


def _can_train(kind: type) -> bool:
    return any("train" in vars(base) for base in kind.__mro__ if base is not Member)
