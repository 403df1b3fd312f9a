"""`FDUSModel`: a fitted `FDUSClassifier`."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fdus.members.base import MAX_STORED_WEIGHT
from fdus.model.fitted import FittedModel
from fdus.paper.diagnostics import HeadDiagnostics
from fdus.utils.storage.records import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FDUSModel(FittedModel):
    """A fitted `FDUSClassifier`, with the intermediate results of each head.

    A head's members are the voting ensemble and then the hyperplane, unless it was trained for the
    rule "vote". That rule is a threshold on a calibration of the ensemble alone.

    Attributes
    ----------
    diagnostics : tuple of HeadDiagnostics
    blends : ndarray of shape (2, n_heads, 3), or None if the heads have no hyperplane
        Each head's two weights and its bias: first for the other rules, and then for "vote".
    """

    diagnostics: tuple[HeadDiagnostics, ...]
    blends: np.ndarray | None

    def __post_init__(self) -> None:
        if self.blends is not None:
            blends = self.blends[int(self.rule.name == "vote")]
            heads = (
                replace(head, weights=blend[:2], bias=float(blend[2]))
                for head, blend in zip(self.heads, blends, strict=True)
            )
            object.__setattr__(self, "heads", tuple(heads))

    @staticmethod
    def from_model(
        model: FittedModel, diagnostics: tuple[HeadDiagnostics, ...], blends: np.ndarray | None
    ) -> FDUSModel:
        values = {spec.name: getattr(model, spec.name) for spec in fields(FittedModel)}
        return FDUSModel(**values, diagnostics=diagnostics, blends=blends)

    def store(self) -> dict[str, Any]:
        """Return the fields of a model file that only FDUS has."""
        findings = [diagnostics.store() for diagnostics in self.diagnostics]
        return {"findings": findings} | ({} if self.blends is None else {"blends": self.blends})

    @staticmethod
    def load(record: Record, model: FittedModel) -> FDUSModel:
        """Return `model` with the fields that `store` wrote to `record`."""
        heads, blends = model.heads, None
        records = record.get_children("findings", len(heads))
        if record.has_value("blends"):
            bounds = -MAX_STORED_WEIGHT, MAX_STORED_WEIGHT
            blends = record.array("blends", "float64", (2, len(heads), 3), *bounds)
            is_valid = (blends[..., :2] >= 0).all() and all(len(h.members) == 2 for h in heads)
            record.check_field(is_valid, "blends", "hold non-negative weights of two members")
        diagnostics = tuple(map(HeadDiagnostics.load, records, heads, strict=True))
        return FDUSModel.from_model(model, diagnostics, blends)
