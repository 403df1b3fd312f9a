"""The interface of a member."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fdus.members.task import BinaryTask, Trained
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

MAX_STORED_WEIGHT = 1e8  # Bounds the weights in a model file, so that no product overflows.
MAX_STORED_UNITS = 4096  # Bounds a layer's size, so that a small file cannot exhaust memory.


class Member:
    """A fitted base learner of one head. A subclass that sets `kind` is registered for model files.

    `external_class_name` is the class of any user-supplied objects that the member holds. Such a
    member can be pickled, but not stored in a model file.
    """

    kind: ClassVar[str]
    can_be_monotone: ClassVar[bool] = False  # Whether `train` respects `BinaryTask.monotone`.
    kinds: ClassVar[dict[str, type[Member]]] = {}
    external_class_name: str | None = None

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Member.kinds[cls.kind] = cls

    @classmethod
    def train(
        cls, task: BinaryTask, rng: np.random.Generator, earlier: Sequence[Trained[Member]]
    ) -> Trained[Member] | None:
        """Return the member trained on each split of `task.plan`, or None if it would not help.

        `earlier` has the members that are already trained. The model of split `k` may read only
        `task.matrix(k)` and the labels of the rows `task.splits.train(k)`.
        """
        raise NotImplementedError

    def score(self, X: np.ndarray) -> np.ndarray:
        """Return scores (n_rows,) on the log-odds scale, for a C-ordered float32 feature matrix."""
        raise NotImplementedError

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """Return contributions (n_rows, n_features) and a baseline that sum to `score(X)`."""
        raise NotImplementedError

    def store(self) -> dict[str, Any]:
        """Return the fields to write to a model file."""
        raise NotImplementedError

    @classmethod
    def load(cls, record: Record, feature_count: int) -> Self:
        """Return the member that `store` wrote. Validate every index: kernels check no bounds."""
        raise NotImplementedError

    def export(self, graph: Graph, X: str) -> str:
        """Add ONNX nodes for `score`, and return the name of their float64 output (n_rows, 1)."""
        raise NotImplementedError
