"""The linear member, which holds the hyperplane that FDUS samples around."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fdus.features.base import filled
from fdus.members.base import MAX_STORED_WEIGHT, Member
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record


@dataclass(frozen=True)
class LinearScore(Member):
    """An affine function of the imputed features. `coef` has shape (n_features,)."""

    kind = "linear"
    coef: np.ndarray
    intercept: float

    def score(self, X: np.ndarray) -> np.ndarray:
        # Unlike a BLAS product, this sum does not depend on a row's position in its block.
        return np.einsum("ij,j->i", filled(X), self.coef) + self.intercept

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        return filled(X) * self.coef, self.intercept

    def store(self) -> dict[str, Any]:
        return {"coef": self.coef, "intercept": self.intercept}

    @classmethod
    def load(cls, record: Record, feature_count: int) -> Self:
        bounds = -MAX_STORED_WEIGHT, MAX_STORED_WEIGHT
        coef = record.array("coef", "float64", (feature_count,), *bounds)
        return cls(coef, record.get_number("intercept"))

    def export(self, graph: Graph, X: str) -> str:
        X = graph.clip(graph.fill_missing(X), 1e3)
        return graph("Add", graph("MatMul", X, self.coef[:, None]), self.intercept)
