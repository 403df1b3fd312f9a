"""The base class of the results of `evaluate` and `check`, and the formatting of estimates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from fdus.columns.base import IgnoredColumn
from fdus.columns.schema import Schema
from fdus.data.sources import Block
from fdus.evaluation.constraint_check import ConstraintCheck, check_constraint
from fdus.evaluation.intervals import ESTIMATE_TITLES, CalibrationBin, Estimate, Jackknife
from fdus.evaluation.predictions import Predictions
from fdus.evaluation.segments import Segments, segment_by_period
from fdus.model.summary import format_label
from fdus.utils.messages import Message
from fdus.utils.text_tables import Result, TextTable, format_number, format_percent

# These fractions are usually small, and so are easier to read as percentages.
_PERCENTAGE_METRICS = ("false_positive_rate", "flagged", "base_rate", "mean_probability")
_SEGMENT_METRICS = ("flagged", "average_precision", "recall", "precision", "value_caught")
_MAX_LISTED_COLUMNS = 60


class SegmentRecord(TypedDict):
    """The results on one segment. `rows` and `positives` are total weights."""

    name: str
    rows: float
    positives: float
    scores: dict[str, Estimate]


@dataclass(frozen=True, repr=False, kw_only=True)
class Measurement(Result):
    """The predictions of one or more models for test rows, and the scores derived from them.

    Attributes
    ----------
    classes, class_counts : ndarray of shape (n_classes,)
    n_rows : int
        The number of rows, labelled or not.
    predictions : dict of str to Predictions
    models : dict of str to estimator
    schema : Schema or None
        How the columns were parsed.
    notes : list of str
        Warnings about the validity of the scores. One that names a parameter is a `Message`.
    unseen : dict of str to Block
        A sample of each model's test rows, with their history features, for reports.
    """

    classes: NDArray
    class_counts: NDArray
    n_rows: int
    predictions: dict[str, Predictions]
    models: dict[str, Any]
    schema: Schema | None = None
    notes: list[str] = field(default_factory=list)
    unseen: dict[str, Block] = field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        return list(self.predictions)

    @property
    def best(self) -> str:
        """The method that the summary describes, and the default for each `method` parameter."""
        raise NotImplementedError

    @cached_property
    def class_names(self) -> list[str]:
        """The text of each of `classes`."""
        return [format_label(label) for label in self.classes.tolist()]

    def get_display_name(self, method: str | None = None) -> str:
        """Return a method's name as it appears in a sentence."""
        return self._resolve_method_name(method)

    def mean(self, method: str | None = None) -> dict[str, float]:
        """Return a method's scores."""
        raise NotImplementedError

    @property
    def positive_index(self) -> int | None:
        return next(iter(self.predictions.values())).positive_index

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that no model uses, each with the reason."""
        columns = self.schema.columns if self.schema else []
        return {column.name: column.note for column in columns if type(column) is IgnoredColumn}

    @property
    def baseline_average_precision(self) -> float:
        """The average precision of a random ranking, which is the base rate."""
        predictions = self.get_test_predictions()
        weight_totals = np.bincount(predictions.true, predictions.weight, len(self.classes))
        return float(weight_totals[predictions.get_scored_classes()].mean() / weight_totals.sum())

    def get_test_predictions(self, method: str | None = None) -> Predictions:
        """Return a method's predictions for the labelled rows, or for all if none is labelled."""
        return self._get_jackknife(method).predictions

    def intervals(self, method: str | None = None) -> dict[str, Estimate]:
        """Return each score of the pooled predictions, with its 95% confidence interval."""
        return self._get_jackknife(method).estimates

    def calibration(self, method: str | None = None) -> list[CalibrationBin]:
        """Return bins of the positive or smallest class's probability, with its observed rate."""
        jackknife = self._get_jackknife(method)
        if "brier" not in jackknife.estimates or not jackknife.predictions.has_probabilities:
            return []
        return jackknife.compute_calibration_bins(self.get_minority_index(method))

    def promise(self, method: str | None = None) -> ConstraintCheck | None:
        """Return whether the decision rule met its constraint, or None if it has none."""
        return check_constraint(self._get_jackknife(method))

    def get_minority_index(self, method: str | None = None) -> int:
        """Return the index of the positive class or, if multiclass, of the smallest class."""
        if self.positive_index is None and not self._get_jackknife(method).has_labels:
            return int(self.models[self._resolve_method_name(method)].class_prior_.argmin())
        return min(
            self.get_test_predictions(method).get_scored_classes(),
            key=self.class_counts.__getitem__,
        )

    def get_segmentations(self, method: str | None = None) -> list[Segments]:
        """Return the partitions of the rows that `by` reports: by period, if rows have times."""
        time = self.predictions[method or self.best].time
        return [] if time is None else [segment_by_period(time)]

    def by(self, method: str | None = None) -> dict[str, list[SegmentRecord]]:
        """Return each segmentation's records, with `name`, `rows`, `positives` and `scores`."""
        method = self._resolve_method_name(method)
        if method not in self._segment_record_cache:
            self._segment_record_cache[method] = {
                segments.title: [
                    _score_segment(
                        name, self.predictions[method].take(rows), self.get_minority_index(method)
                    )
                    for name, rows in zip(segments.names, segments.split_row_indices(), strict=True)
                ]
                for segments in self.get_segmentations(method)
            }
        return self._segment_record_cache[method]

    def summary(self) -> str:
        """Return a paragraph that describes the data and the results, followed by the notes."""
        return join_sentences([*self.sentences(), *self.notes])

    def sentences(self) -> list[str]:
        raise NotImplementedError

    def build_column_table(self) -> TextTable:
        """Return a table of each column's kind, ignored columns first."""
        columns = self.schema.columns if self.schema else []
        ignored_columns = self.left_out
        listed_columns = sorted(columns, key=lambda column: column.name not in ignored_columns)
        note = ""
        if len(columns) > _MAX_LISTED_COLUMNS:
            listed_columns = [column for column in listed_columns if column.kind != "number"]
            omitted_count = len(columns) - len(listed_columns)
            note = f"{omitted_count:,} columns that are not listed are numbers."
        rows = [
            [
                column.name,
                "left out"
                if column.name in ignored_columns
                else column.kind.replace("ignored", "entity"),
                column.note,
            ]
            for column in listed_columns
        ]
        return TextTable("How columns were read", ["Column", "Read as", "Note"], rows, note, 3)

    def build_calibration_tables(self) -> list[TextTable]:
        rows = [
            [
                format_percent(calibration_bin["predicted"]),
                format_estimate(calibration_bin["observed"], format_percent),
                format_weighted_count(calibration_bin["rows"]),
            ]
            for calibration_bin in self.calibration()
        ]
        if not rows:
            return []
        label = self.class_names[self.get_minority_index()]
        note = (
            f"Rows in bins of the probability of “{label}”. If probabilities are true, nearly "
            "every interval holds its bin's mean."
        )
        title = "Calibration" + f" of {self.get_display_name()}" * (len(self.methods) > 1)
        return [TextTable(title, ["Mean probability", "Observed", "Rows"], rows, note, 0)]

    def build_segment_tables(self) -> list[TextTable]:
        tables = []
        for title, records in self.by().items():
            available = {metric for record in records for metric in record["scores"]}
            has_labels = not available.isdisjoint(("recall", "precision"))
            has_budget = "precision_at_budget" in available
            score_metrics = [
                f"{metric}_at_budget" if metric == "precision" and has_budget else metric
                for metric in _SEGMENT_METRICS
                if metric in available
            ]
            rate_metrics = [
                metric for metric in ("base_rate", "mean_probability") if metric in available
            ]
            rows = [
                [record["name"], format_weighted_count(record["rows"])]
                + [format_weighted_count(record["positives"])] * has_labels
                + [
                    format_score(metric, record["scores"].get(metric), False)
                    for metric in rate_metrics
                ]
                + [
                    format_score(metric, record["scores"].get(metric), metric != "flagged", 2)
                    for metric in score_metrics
                ]
                for record in records
            ]
            positives_title = (
                "Positives"
                if self.positive_index is not None
                else f"Class “{self.class_names[self.get_minority_index()]}”"
            )
            header = [
                title,
                "Rows",
                *[positives_title] * has_labels,
                *map(ESTIMATE_TITLES.__getitem__, rate_metrics + score_metrics),
            ]
            note = "In brackets: the 95% interval." * has_labels
            tables.append(TextTable(f"By {title}", header, rows, note))
        return tables

    def _describe_data(self) -> str:
        labelled_count = self.class_counts.sum()
        size_text = f"The table has {self.n_rows:,} rows"
        if labelled_count < self.n_rows:
            size_text += f". It has labels for {labelled_count:,} rows"
        minority_index = (
            self.class_counts.argmin() if self.positive_index is None else self.positive_index
        )
        label, count = f"“{self.class_names[minority_index]}”", self.class_counts[minority_index]
        count_text = f"{count:,} ({format_percent(count / labelled_count)})"
        if self.positive_index is None:
            return (
                f"{size_text} in {len(self.classes)} classes; the rarest, {label}, has "
                f"{count_text}."
            )
        return f"{size_text}, of which {count_text} are {label}."

    def _describe_scores(self, opening_phrase: str) -> list[str]:
        """Return one sentence on recall and precision, and one on average precision."""
        mean, subject = self.mean(), self.get_display_name()
        recall, precision = format_percent(mean["recall"]), format_percent(mean["precision"])
        if self.positive_index is None:
            decision_sentence = (
                f"Averaged over classes, {subject} finds {recall} of a class's rows, and "
                f"{precision} of the rows it names are right."
            )
        else:
            value_text = ""
            if "value_caught" in mean:
                value_text = f" and {format_percent(mean['value_caught'])} of their value"
            decision_sentence = (
                f"{opening_phrase}, {subject} catches {recall} of the "
                f"“{self.class_names[self.positive_index]}” rows{value_text}, and {precision} of "
                "the rows it flags are right."
            )
        ranking_sentence = (
            f"Its average precision is {format_number(mean['average_precision'])}, where guessing "
            f"gives {format_number(self.baseline_average_precision)} and a perfect ranking 1."
        )
        return [decision_sentence, ranking_sentence]

    def _serialise_common_fields(self) -> dict[str, Any]:
        labels, constraint_check = self.class_names, self.promise()
        columns = self.schema.columns if self.schema else []
        return {
            "classes": dict(zip(labels, self.class_counts.tolist(), strict=True)),
            "positive_class": None if self.positive_index is None else labels[self.positive_index],
            "intervals": {
                method: serialise_estimates(self.intervals(method)) for method in self.methods
            },
            "calibration": serialise_estimates(self.calibration()),
            "promise": constraint_check and constraint_check.to_dict(),
            "by": serialise_estimates(self.by()),
            "columns": [
                {"name": column.name, "kind": column.kind, "note": column.note}
                for column in columns
            ],
            "left_out": self.left_out,
            "notes": self.notes,
        }

    def _resolve_method_name(self, method: str | None) -> str:
        if method is not None and method not in self.predictions:
            raise ValueError(f"{method=} was not evaluated. Choose from {self.methods}.")
        return self.best if method is None else method

    def _get_jackknife(self, method: str | None) -> Jackknife:
        method = self._resolve_method_name(method)
        if method not in self._jackknife_cache:
            self._jackknife_cache[method] = self._make_jackknife(method)
        return self._jackknife_cache[method]

    def _make_jackknife(self, method: str) -> Jackknife:
        return Jackknife(self.predictions[method])

    @cached_property
    def _jackknife_cache(self) -> dict[str, Jackknife]:
        return {}

    @cached_property
    def _segment_record_cache(self) -> dict[str, dict[str, list[SegmentRecord]]]:
        return {}


def _score_segment(name: str, predictions: Predictions, minority_index: int) -> SegmentRecord:
    jackknife = Jackknife(predictions)
    minority_weight = predictions.weight[predictions.true == minority_index].sum()
    return {
        "name": name,
        "rows": float(predictions.weight.sum()),
        "positives": float(minority_weight) if jackknife.has_labels else np.nan,
        "scores": jackknife.estimates,
    }


def join_sentences(sentences: Iterable[str]) -> Message:
    """Join `sentences` with spaces. Unlike `str.join`, keep the parameters of each `Message`."""
    parts = [part for sentence in sentences for part in (" ", sentence)]
    return Message(*parts[1:])


def serialise_estimates(value: object) -> Any:
    """Return `value` with each `Estimate` in its nested lists and dicts converted to a dict."""
    if isinstance(value, Estimate):
        return value._asdict()
    if isinstance(value, dict):
        return {key: serialise_estimates(item) for key, item in value.items()}
    return [serialise_estimates(item) for item in value] if isinstance(value, list) else value


def format_score(
    metric: str, estimate: Estimate | None, with_interval: bool = True, digits: int = 3
) -> str:
    """Return the table cell for an estimate of `metric`, or a dash if `estimate` is None."""
    if estimate is None:
        return "–"
    format_value = (
        format_percent
        if metric in _PERCENTAGE_METRICS
        else partial(format_number, spec=f".{digits + (metric == 'brier')}f")
    )
    if with_interval:
        return format_estimate(estimate, format_value)
    return format_value(estimate.value)


def format_estimate(estimate: Estimate, format_value: Callable[[float], str]) -> str:
    """Return "value (low to high)", or only the value if the interval is undefined."""
    value, low, high = map(format_value, estimate)
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def format_weighted_count(weight: float) -> str:
    """Return a total row weight as text. A fractional total below 10 gets 2 significant digits."""
    return format_number(weight, ",.0f" if weight >= 10 or not weight % 1 else ".2g")
