"""The result of checking a fitted model on new rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fdus.evaluation.constraint_check import has_constraint
from fdus.evaluation.intervals import ESTIMATE_TITLES, UNDEFINED_ESTIMATE, Estimate
from fdus.evaluation.measurement import (
    Measurement,
    format_estimate,
    format_score,
    join_sentences,
    serialise_estimates,
)
from fdus.evaluation.segments import Segments
from fdus.model.classifier import RareEventClassifier
from fdus.model.monitoring.drift import Drift
from fdus.model.monitoring.reference import MIN_DRIFT_ROWS
from fdus.utils.text_tables import TextTable, as_json_value, format_number, format_percent

# The metrics whose key in `Check.in_training` differs from their name.
_TRAINING_SCORE_KEYS = {"false_positive_rate": "fpr", "flagged": "flag"}
_LOWER_IS_BETTER_METRICS = ("brier", "false_positive_rate")
_NEUTRAL_METRICS = ("flagged", "base_rate", "mean_probability")
_PARTIAL_SCORE_TEMPLATES = {
    "recall": "It catches {0} of the rows that are labelled {1}.",
    "precision": "Of the rows it flags, {0} are right.",
}
_MAX_LISTED_DRIFT_COLUMNS = 10
_MIN_UNBIASED_POSITIVES = 50  # With fewer, average precision is too high by 0.02 or more.
_CALIBRATION_TOLERANCE = 0.12  # The typical relative error of a fitted model's mean probability.


@dataclass(frozen=True, repr=False, kw_only=True)
class Check(Measurement):
    """The result of `fdus.check`. It also has the attributes and methods of `Measurement`.

    Attributes
    ----------
    drift : Drift or None
        How far the columns and scores have moved since training. None for a model file of format 1.
    in_training : dict of str to float
        The decision rule's scores on the validation rows of the fit.
    segments : list of Segments
        The segmentations that `by` requested.
    label_coverage : str
        If the labelled rows are a selective sample, what they cannot measure and why.
    """

    models: dict[str, RareEventClassifier]
    drift: Drift | None = None
    in_training: dict[str, float] = field(default_factory=dict)
    segments: list[Segments] = field(default_factory=list)
    label_coverage: str = ""

    @property
    def best(self) -> str:
        """The name of the model that was checked."""
        return self.methods[0]

    def get_display_name(self, method: str | None = None) -> str:
        return f"the {self._resolve_method_name(method)}"

    @property
    def has_labels(self) -> bool:
        return self._get_jackknife(None).has_labels

    @property
    def can_rank(self) -> bool:
        """Whether the labels are a fair sample of at least two classes, as most scores need."""
        return not np.isnan(self.mean().get("average_precision", np.nan))

    def mean(self, method: str | None = None) -> dict[str, float]:
        """Return the scores without their intervals."""
        return {metric: estimate.value for metric, estimate in self.intervals(method).items()}

    def get_segmentations(self, method: str | None = None) -> list[Segments]:
        return self.segments or super().get_segmentations(method)

    def differences(self) -> dict[str, Estimate]:
        """Return each score minus that of the model passed as `against`, on the same rows."""
        if len(self.methods) < 2:
            return {}
        differences = self._get_jackknife(self.best).estimate_differences(
            self._get_jackknife(self.methods[1])
        )
        return {metric: value for metric, value in differences.items() if metric != "base_rate"}

    def tables(self) -> list[TextTable]:
        """Return tables of the scores, the calibration, the segments and the drift."""
        return [
            *self.build_score_tables(),
            *self.build_calibration_tables(),
            *self.build_segment_tables(),
            *self.build_drift_tables(),
        ]

    def build_score_tables(self) -> list[TextTable]:
        """Return tables of the scores and, with a second model, of the differences."""
        rows = []
        for metric in self.intervals():
            row = [
                ESTIMATE_TITLES[metric],
                *(format_score(metric, self.intervals(name).get(metric)) for name in self.methods),
            ]
            if self.in_training:
                training_score = self.in_training.get(_TRAINING_SCORE_KEYS.get(metric, metric))
                row.append(
                    ""
                    if training_score is None
                    else format_score(metric, Estimate(training_score, 0, 0), False)
                )
            rows.append(row)
        resampling_unit = "rows" if self.predictions[self.best].group is None else "groups"
        note = f"In brackets: the 95% interval, from resampling {resampling_unit}."
        note += " For Brier, lower is better." * self.has_labels
        header = ["Score", *self.methods, *["Held out in training"] * bool(self.in_training)]
        tables = [
            TextTable("Scores", header, rows, note) if rows else self._build_predicted_class_table()
        ]
        if differences := self.differences():
            rows = [
                [
                    ESTIMATE_TITLES[metric],
                    format_estimate(difference, partial(format_number, spec="+.4f")),
                    _classify_difference(metric, difference),
                ]
                for metric, difference in differences.items()
            ]
            note = "Both models scored the same rows. A difference is real if its interval lacks 0."
            title = f"Against {self.get_display_name(self.methods[1])}"
            tables.append(TextTable(title, ["Score", "Difference", "Verdict"], rows, note))
        return tables

    def build_drift_tables(self) -> list[TextTable]:
        if self.drift is None or not self.drift.columns:
            return []
        listed_drifts = self.drift.columns[: max(_MAX_LISTED_DRIFT_COLUMNS, len(self.drift.alarms))]
        rows = [
            [
                drift.column,
                ("Alarm: " * drift.alarm + drift.change) or "within chance",
                format_number(drift.distance, ".2f"),
                format_number(drift.importance, ".0%"),
            ]
            for drift in listed_drifts
        ]
        note = "Ranked by how far a column moved from training (0 to 1), times its importance."
        if omitted_count := len(self.drift.columns) - len(listed_drifts):
            note += f" Not shown: {omitted_count:,} of lower rank."
        return [TextTable("Drift", ["Column", "Change", "Distance", "Importance"], rows, note, 2)]

    def sentences(self) -> list[str]:
        """Return the summary's sentences: the data, the scores, the constraint and the drift."""
        if self.can_rank:
            sentences = [self._describe_data(), *self._describe_scores("On these rows")]
            sentences += self._describe_small_sample_bias()
        else:
            sentences = self._describe_partial_scores()
        if constraint_check := self.promise():
            sentences.append(str(constraint_check))
        elif self.has_labels and has_constraint(rule := self.predictions[self.best].rule):
            assert rule is not None
            sentences.append(f"The goal {rule.text} cannot be checked on these rows.")
        return [
            *sentences,
            *self._describe_calibration(),
            *self._describe_comparison(),
            *self._describe_drift(),
        ]

    def summary(self) -> str:
        """Return a paragraph that describes the data and the results, preceded by the notes."""
        return join_sentences([*self.notes, *self.sentences()])

    def alarms(self) -> list[str]:
        """Return those of the `sentences` that report a broken constraint or a drift alarm."""
        constraint_check = self.promise()
        is_broken = constraint_check and constraint_check.verdict == "broken"
        sentences = [str(constraint_check)] if is_broken else []
        return sentences + (self._describe_drift() if self.drift and self.drift.alarms else [])

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serialisable dict."""
        differences = {
            metric: {
                **difference._asdict(),
                "real": _is_significant(difference),
                "verdict": _classify_difference(metric, difference),
            }
            for metric, difference in self.differences().items()
        }
        return as_json_value(
            {
                "rows": self.n_rows,
                "labelled_rows": int(self.class_counts.sum()),
                "decision": self.models[self.best].decision,
                "scores": serialise_estimates(self.intervals()),
                "in_training": self.in_training,
                "differences": differences,
                "label_coverage": self.label_coverage,
                **self._serialise_common_fields(),
                "drift": self.drift and self.drift.to_dict(),
                "summary": self.summary(),
            }
        )

    def _build_predicted_class_table(self) -> TextTable:
        """Return the predicted class distribution, for multiclass rows without usable labels."""
        predictions, model = self.predictions[self.best], self.models[self.best]
        weight = predictions.weight
        fractions = np.bincount(predictions.predicted, weight, len(self.classes)) / weight.sum()
        columns = fractions, np.average(predictions.proba, 0, weight), model.class_prior_
        rows = [
            [label, *map(format_percent, values)]
            for label, *values in zip(self.class_names, *columns, strict=True)
        ]
        return TextTable("Classes", ["Class", "Predicted", "Mean probability", "In training"], rows)

    def _describe_partial_scores(self) -> list[str]:
        """Return sentences on the rows and the scores, if the labels cannot measure the ranking."""
        size_text = f"The table has {self.n_rows:,} row" + "s" * (self.n_rows > 1)
        if not self.has_labels:
            sentences = [f"{size_text} without labels, so accuracy cannot be measured."]
        elif self.predictions[self.best].measurable_metrics is None:
            reason = "whose labels are all of one class"
            sentences = [f"{size_text} {reason}, so the ranking cannot be measured."]
        else:
            sentences = [self._describe_data()]
        estimates, label = self.intervals(), f"“{self.class_names[self.get_minority_index()]}”"
        if "flagged" in estimates:
            flagged_text = format_percent(estimates["flagged"].value)
            sentences.append(f"The model flags {flagged_text} as {label}.")
        for metric, template in _PARTIAL_SCORE_TEMPLATES.items():
            if not np.isnan((estimate := estimates.get(metric, UNDEFINED_ESTIMATE)).value):
                sentences.append(template.format(format_estimate(estimate, format_percent), label))
        return sentences

    def _describe_small_sample_bias(self) -> list[str]:
        count = self.class_counts[self.get_minority_index()]
        estimate = self.intervals()["average_precision"]
        if count >= _MIN_UNBIASED_POSITIVES:
            return []
        return [
            f"With so few rare rows, {count}, average precision tends to be too high, by about "
            f"0.06 with ten of them. Read it with its interval: "
            f"{format_estimate(estimate, format_number)}."
        ]

    def _describe_calibration(self) -> list[str]:
        estimates = self.intervals()
        if not self.can_rank or self.positive_index is None:
            return []
        mean, base_rate = estimates["mean_probability"].value, estimates["base_rate"]
        relation = "agrees with"
        if mean < base_rate.low or mean > base_rate.high:
            is_close = abs(mean - base_rate.value) < _CALIBRATION_TOLERANCE * base_rate.value
            relation = "is a little" if is_close else "is"
            relation += " below" if mean < base_rate.low else " above"
        return [
            f"The mean probability, {format_percent(mean)}, {relation} the share of positive rows, "
            f"{format_estimate(base_rate, format_percent)}."
        ]

    def _describe_comparison(self) -> list[str]:
        difference = self.differences().get("average_precision")
        if difference is None or np.isnan(difference.value):
            return []
        verdict = _classify_difference("average_precision", difference)
        conclusion = f"is real: the model is {verdict}" if _is_significant(difference) else verdict
        difference_text = format_estimate(difference, partial(format_number, spec="+.3f"))
        return [
            f"Against {self.get_display_name(self.methods[1])}, average precision differs by "
            f"{difference_text}, which {conclusion}."
        ]

    def _describe_drift(self) -> list[str]:
        if self.drift is None:
            return []
        if self.n_rows < MIN_DRIFT_ROWS:
            return ["There are too few rows to show drift."]
        if not (alarms := self.drift.alarms):
            return ["No column has moved far enough from training to change the alerts."]
        names = ", ".join(repr(drift.column) for drift in alarms[:_MAX_LISTED_DRIFT_COLUMNS])
        omitted_count = len(alarms) - _MAX_LISTED_DRIFT_COLUMNS
        suffix = f" and {omitted_count} more" * (omitted_count > 0)
        return [f"Far from their training values: {names}{suffix}."]


def _is_significant(difference: Estimate) -> bool:
    return difference.low > 0 or difference.high < 0


def _classify_difference(metric: str, difference: Estimate) -> str:
    if not _is_significant(difference):
        return "could be chance"
    if metric in _NEUTRAL_METRICS:
        return "higher" if difference.value > 0 else "lower"
    return "better" if (difference.value > 0) != (metric in _LOWER_IS_BETTER_METRICS) else "worse"
