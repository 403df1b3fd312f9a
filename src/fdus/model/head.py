"""Heads: binary, one-vs-rest ensembles. Two classes need one head, and more need one per class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.columns.schema import Schema
from fdus.features.base import EncodedRows, FeatureSet, OnnxCellsLike
from fdus.members.base import MAX_STORED_WEIGHT, Member
from fdus.members.calibration import expit
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record


@dataclass(frozen=True)
class Head:
    """An ensemble whose log odds are `bias` plus the weighted sum of its members' scores."""

    features: FeatureSet
    members: list[Member]
    weights: np.ndarray
    bias: float

    def score(self, encoded: EncodedRows) -> np.ndarray:
        """Return the log odds of the head's class, of shape (n_rows,)."""
        X = self.features.transform(encoded)
        log_odds = np.full(len(X), self.bias)
        for member, weight in zip(self.members, self.weights, strict=True):
            log_odds += weight * member.score(X)
        return log_odds

    def compute_contributions(self, schema: Schema, encoded: EncodedRows) -> tuple[Any, float]:
        """Return contributions of shape (n_rows, n_columns), and the base value.

        Together they sum to `score`. The contributions are sparse if the input is wide and sparse.
        """
        X = self.features.transform(encoded)
        contributions, base_value = np.zeros(X.shape), self.bias
        for member, weight in zip(self.members, self.weights, strict=True):
            member_contributions, member_base_value = member.contributions(X)
            contributions += weight * member_contributions
            base_value += weight * member_base_value
        return self.features.attribute_to_columns(contributions, encoded, schema), base_value

    @property
    def external_class_name(self) -> str | None:
        """The class name of any user's estimator, which cannot be saved, exported or explained."""
        return next(
            (member.external_class_name for member in self.members if member.external_class_name),
            None,
        )

    def store(self) -> dict[str, Any]:
        return {
            "features": self.features.store(),
            "members": [{"kind": member.kind, **member.store()} for member in self.members],
            "weights": self.weights,
            "bias": self.bias,
        }

    @staticmethod
    def load(record: Record, features: FeatureSet) -> Head:
        """Return the stored head. The caller loads `features`, which depend on the file format."""
        members = [
            Member.kinds[child.get_choice("kind", Member.kinds)].load(child, features.feature_count)
            for child in record.get_children("members")
        ]
        record.check_field(members, "members", "not be empty")
        weights = record.array("weights", "float64", (len(members),), 0, MAX_STORED_WEIGHT)
        return Head(features, members, weights, record.get_number("bias"))

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        """Add `score` to `graph`. Return the name of its output, of shape (n_rows, 1)."""
        X = self.features.export(graph, inputs)
        terms = [
            graph("Mul", member.export(graph, X), float(weight))
            for member, weight in zip(self.members, self.weights, strict=True)
        ]
        return graph("Add", graph("Sum", *terms), float(self.bias))


def convert_log_odds_to_proba(log_odds: np.ndarray, positive_index: int) -> np.ndarray:
    """Return probabilities of shape (n_rows, n_classes) for `log_odds` of shape (n_rows, n_heads).

    A single head scores the class `positive_index`. One-vs-rest probabilities are normalised.
    """
    if log_odds.shape[1] > 1:
        head_proba = expit(log_odds)
        return head_proba / head_proba.sum(axis=1, keepdims=True)
    return expit(log_odds * ((-1.0, 1.0) if positive_index else (1.0, -1.0)))
