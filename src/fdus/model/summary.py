"""The description of a fitted model, for `fdus info`, `fdus fit` and notebooks."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from fdus.columns.base import EntityColumn
from fdus.model.fitted import FittedModel
from fdus.model.monitoring.leaks import Leak
from fdus.model.provenance import Provenance
from fdus.utils.messages import Message
from fdus.utils.text_tables import Result, TextTable, as_json_value, format_percent

_ROLE_TITLES = {"target": "target", "weight": "weights", "groups": "groups", "time": "time order"}
_MAX_LISTED_COLUMNS = 60  # Above this, unimportant numeric columns are counted but not listed.
_VALIDATION_METRIC_TITLES = {
    "recall": "Caught (recall)",
    "precision": "Flags right (precision)",
    "fpr": "False alarm rate",
    "flag": "Rows flagged",
}


@dataclass(frozen=True)
class ColumnUse:
    """A column's kind or role in a model. `importance` is None unless it is a feature."""

    name: str
    kind: str
    note: str = ""
    importance: float | None = None


@dataclass(frozen=True, repr=False)
class ModelInfo(Result):
    """The description of a fitted model. It prints as text, and shows as tables in a notebook.

    Attributes
    ----------
    estimator, release : str
        The estimator's class with its parameters, and the release that trained it.
    target : str or None
        The label column, if it had a name.
    classes, shares : dict
        Each class's training row count (None if not recorded), and its fraction of the weight.
    positive_class : str or None
    decision : str
    threshold : float, dict or None
        One per class if there are more than two, and None for a rule that needs times or amounts.
    held_out : dict
        The rule's recall, precision, fpr and flag on the validation rows, for two classes.
    columns : list of ColumnUse
    entities : list of str
        The columns whose history the model needs.
    leaks : list of Leak
    limits : list of str
        Notes on information that the model's file format lacks.
    """

    estimator: str
    release: str
    target: str | None
    classes: dict[str, int | None]
    shares: dict[str, float]
    positive_class: str | None
    decision: str
    threshold: Any
    held_out: dict[str, float]
    columns: list[ColumnUse]
    entities: list[str]
    leaks: list[Leak]
    limits: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a JSON-serialisable dict."""
        document = asdict(self)
        if isinstance(self.threshold, dict):
            document["threshold"] = list(self.threshold.values())
        return as_json_value(document)

    def align_with_header(self, header: Sequence[str]) -> Self:
        """Return a copy whose `columns` follow the order of `header`, and include dropped ones."""
        uses = {name: ColumnUse(name, "ignored", "dropped") for name in header}
        uses |= {column.name: column for column in self.columns}
        return replace(self, columns=list(uses.values()))

    def summary(self) -> str:
        """Return a description of the model, its decision rule and any leaks, in prose."""
        used_count = sum(column.importance is not None for column in self.columns)
        if self.positive_class is None:
            class_text = f"{len(self.classes)} classes"
        else:
            class_text = f"the class {self.positive_class!r}"
        target_text = f" of {self.target!r}" if self.target else ""
        n_rows = sum(count or 0 for count in self.classes.values())
        overview = (
            f"{self.estimator} predicts {class_text}{target_text} from {used_count:,} "
            f"column{'s' * (used_count != 1)}. "
            f"fdus {self.release} trained it{f' on {n_rows:,} rows' if n_rows else ''}."
        )
        if self.entities:
            entity_text = " and ".join(self.entities)
            overview += f" It scores rows against the history of each {entity_text}."
        lines = [self.describe_rule(), *map(str, self.leaks), *self.limits]
        return Message(overview, *(t"\n{line}" for line in lines))

    def describe_rule(self) -> str:
        """Return a sentence that explains the decision rule."""
        if self.threshold is None:
            meaning = (
                f"rows are flagged as {self.positive_class!r} by their probability together with "
                "their time or amount, so there is no one threshold"
            )
        elif self.positive_class is not None:
            meaning = (
                f"a row is flagged as {self.positive_class!r} when its probability reaches the "
                f"threshold {self.threshold:.4g}"
            )
        else:
            threshold_text = ", ".join(
                f"{label} {threshold:.3g}" for label, threshold in self.threshold.items()
            )
            meaning = (
                "a row gets the class whose probability is highest relative to its threshold "
                f"({threshold_text})"
            )
        return f"Rule {self.decision}: {meaning}."

    def tables(self) -> list[TextTable]:
        """Return text tables of the columns, the classes and any validation metrics."""
        rows = [
            [label, "–" if count is None else f"{count:,}", format_percent(self.shares[label])]
            for label, count in self.classes.items()
        ]
        tables = [
            self._build_column_table(),
            TextTable("Classes", ["Class", "Rows", "Share"], rows),
        ]
        if self.held_out:
            names = [_VALIDATION_METRIC_TITLES.get(key, key) for key in self.held_out]
            scores = [list(map(format_percent, self.held_out.values()))]
            note = "The rule was set on these rows. To measure it on new ones, use check."
            tables.append(TextTable("The rule on held-out training rows", names, scores, note, 0))
        return tables

    def _build_column_table(self) -> TextTable:
        listed, note = self.columns, ""
        if len(listed) > _MAX_LISTED_COLUMNS:
            ranked = sorted(listed, key=lambda column: -(column.importance or 0))
            important = {column.name for column in ranked[: _MAX_LISTED_COLUMNS // 3]}
            listed = [
                column for column in listed if column.kind != "number" or column.name in important
            ]
            if omitted_count := len(self.columns) - len(listed):
                note = f"The other {omitted_count:,} columns are numbers of less importance."
        rows = [
            [
                column.name,
                column.kind.replace("ignored", "left out"),
                column.note,
                _format_importance(column.importance),
            ]
            for column in listed
        ]
        return TextTable("Columns", ["Column", "Read as", "Note", "Importance"], rows, note, 3)


def describe_model(model: FittedModel, estimator_repr: str) -> ModelInfo:
    """Return the description of `model`, whose estimator prints as `estimator_repr`."""
    labels, provenance = list(map(format_label, model.classes.tolist())), model.provenance
    class_counts = provenance.class_counts
    row_counts = [None] * len(labels) if class_counts is None else class_counts.tolist()
    threshold: float | np.ndarray | dict[str, float] | None = None
    validation_metrics = {}
    if not model.rule.needs_rows:
        threshold = model.threshold
        validation_metrics = model.thresholds.compute_validation_metrics(model.rule)
    if isinstance(threshold, np.ndarray):
        threshold = dict(zip(labels, threshold.tolist(), strict=True))
    return ModelInfo(
        estimator=estimator_repr,
        release=provenance.release,
        target=provenance.target,
        classes=dict(zip(labels, row_counts, strict=True)),
        shares=dict(zip(labels, model.class_prior.tolist(), strict=True)),
        positive_class=format_label(model.positive_class) if len(labels) == 2 else None,
        decision=model.decision,
        threshold=threshold,
        held_out=validation_metrics,
        columns=list(_iter_column_uses(model)),
        entities=list(model.history_plan.entity_columns) if model.history_plan else [],
        leaks=list(model.profile.leaks) if model.profile else [],
        limits=_describe_limitations(provenance),
    )


def format_label(label: object) -> str:
    """Return a class as text. 1.0 gives "1", since a missing label turns integers into floats."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _iter_column_uses(model: FittedModel) -> Iterator[ColumnUse]:
    importances = model.feature_importances.tolist()
    for column, importance in zip(model.schema.columns, importances, strict=True):
        if isinstance(column, EntityColumn):
            yield ColumnUse(column.name, "entity", "its history is used")
        else:
            is_used = column.kind != "ignored"
            yield ColumnUse(column.name, column.kind, column.note, importance if is_used else None)
    for role, name in model.provenance.roles.items():
        if name not in model.schema.names:
            yield ColumnUse(name, _ROLE_TITLES[role])


def _describe_limitations(provenance: Provenance) -> list[str]:
    if provenance.class_counts is not None:
        return []
    return [
        "This model comes from a file of format 1, which holds neither the label column's name, "
        "the number of training rows nor a summary of the columns. So check needs the label "
        "column's name, and drift and leaks are not checked. Fit it again to record these."
    ]


def _format_importance(importance: float | None) -> str:
    return "" if importance is None else format_percent(round(importance, 3))
