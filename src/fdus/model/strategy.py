"""`TrainingStrategy`: the steps of a fit that differ between the two classifiers."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fdus.data.sampling import WeightedSample
from fdus.data.splits.inner import InnerSplits
from fdus.members.base import Member
from fdus.members.task import BinaryTask, Trained
from fdus.model.fitted import FittedModel
from fdus.model.preparation import RowSampling
from fdus.model.training import InteractionFeatures, TrainingSet


@dataclass(kw_only=True)
class TrainingStrategy(RowSampling):
    """How one fit samples rows and trains the members of each head."""

    expands_frequency_weights = warns_of_ids = True
    has_independent_heads: ClassVar[bool] = False  # Whether heads may train concurrently.
    split_noise_factor: ClassVar[float] = 1.0  # Scales the correction that `fit_blend` makes.
    keeps_unweighted_members: ClassVar[bool] = False  # Whether a weight of 0 keeps its member.
    effort: float = 1.0

    def count_splits(self, y: np.ndarray, splits: InnerSplits, class_count: int) -> int:
        """Return the number of cross-validation splits to train, for the boolean target `y`."""
        return splits.n_folds

    def choose_interactions(
        self, training_set: TrainingSet, y: np.ndarray, plan: list[int], rng: np.random.Generator
    ) -> dict[int, InteractionFeatures]:
        """Return the interaction features of each split index in `plan`."""
        return {}

    def compute_inclusion_probabilities(
        self, task: BinaryTask, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return each row's inclusion probability for one head of a multiclass model.

        The shape is (n_sampled_rows,). None means that the head trains on all rows.
        """
        return None

    @abstractmethod
    def train_members(
        self, task: BinaryTask, sample: WeightedSample, rng: np.random.Generator
    ) -> list[Trained[Member]]:
        """Return the members of one head, each with its validation scores."""

    def finalise_model(self, model: FittedModel) -> FittedModel:
        """Return `model` with any additional state that this strategy learned."""
        return model
