"""Drift measurements, and their descriptions for warnings and reports."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fdus.model.monitoring.bins import FIRST_VALUE_BIN, MISSING_BIN, UNSEEN_BIN
from fdus.model.monitoring.proxies import DateForm

_MAX_REPORTED_COLUMNS = 5
_MIN_CONSTANT_FRACTION = 0.9  # Of texts in one bin.


class DriftWarning(UserWarning):
    """A column's distribution has shifted from training by enough to degrade predictions."""


@dataclass(frozen=True)
class ColumnDrift:
    """The drift of one column.

    `distance` is from 0 to 1, and `impact` is `importance` times the distance in excess of
    sampling noise. `change` describes the shift, and is empty if it is within the noise.
    """

    column: str
    distance: float
    importance: float
    impact: float
    alarm: bool
    change: str


@dataclass(frozen=True)
class Drift:
    """The drift of the columns and of the predicted probabilities, over `rows` new rows.

    `columns` has those with an alarm first, and is then sorted by impact. `training_risk` and
    `risk` are the mean probability of the positive class (or of all but the majority class) in
    training and in the new rows. `risk_distance` is the Kolmogorov-Smirnov distance between the
    two binned distributions of that probability.
    """

    rows: int
    columns: list[ColumnDrift]
    training_risk: float
    risk: float
    risk_distance: float

    @property
    def alarms(self) -> list[ColumnDrift]:
        return [column for column in self.columns if column.alarm]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def warning_message(self) -> str | None:
        """The message of the `DriftWarning`, or None if no column has an alarm."""
        if not (alarms := self.alarms):
            return None
        sentences = [
            f"Column {alarm.column!r}: {alarm.change}." for alarm in alarms[:_MAX_REPORTED_COLUMNS]
        ]
        if omitted_count := len(alarms[_MAX_REPORTED_COLUMNS:]):
            sentences.append(f"Other columns that drifted: {omitted_count}.")
        return (
            "These rows are unlike the training rows, so predictions may be wrong. "
            f"{' '.join(sentences)} Look for a changed unit or code. `check` ranks the "
            "columns."
        )


def describe_missing_or_unseen(training_fractions: np.ndarray, new_fractions: np.ndarray) -> str:
    """Return a description of the larger change: in missing values, or in unseen levels.

    Here and below, the fractions are one column's, of shape (N_HISTOGRAM_BINS,).
    """
    changes = new_fractions - training_fractions
    if abs(changes[MISSING_BIN]) >= changes[UNSEEN_BIN]:
        return _format_fraction_change(
            "its values are missing", new_fractions[MISSING_BIN], training_fractions[MISSING_BIN]
        )
    # A category with no missing values in training encodes a missing value as an unseen level.
    predicate = "unseen levels" if training_fractions[MISSING_BIN] else "unseen levels or missing"
    return _format_fraction_change(
        f"its values are {predicate}", new_fractions[UNSEEN_BIN], training_fractions[UNSEEN_BIN]
    )


def describe_categorical_shift(
    subject: str, training_fractions: np.ndarray, new_fractions: np.ndarray
) -> str:
    """Return a description of a shift between levels. `subject` is, for example, "its values"."""
    total_variation = abs(new_fractions - training_fractions).sum() / 2
    if new_fractions[UNSEEN_BIN] - training_fractions[UNSEEN_BIN] > total_variation / 2:
        return _format_fraction_change(
            f"{subject} are unseen levels or missing",
            new_fractions[UNSEEN_BIN],
            training_fractions[UNSEEN_BIN],
        )
    return f"{total_variation:.0%} of {subject} have moved to other levels"


def describe_numeric_shift(
    subject: str,
    training_fractions: np.ndarray,
    new_fractions: np.ndarray,
    edges: np.ndarray,
    is_date: bool,
) -> str:
    """Return a description of the change at the edge where the cumulative fractions differ most."""
    bin_index = int(abs(np.cumsum(new_fractions - training_fractions)).argmax())
    new_cdf = new_fractions[: bin_index + 1].sum()
    training_cdf = training_fractions[: bin_index + 1].sum()
    edge = float(edges[bin_index - FIRST_VALUE_BIN])
    edge_text = f"{0 if abs(edge) <= 1e-30 else edge:,.5g}" if abs(edge) < 1e4 else f"{edge:,.0f}"
    if is_date and abs(edge) < 1e15:
        edge_text = str(np.datetime64(round(edge), "s").astype("M8[D]"))
    # Both edges around a mode print as the mode, so the lower one is an exclusive bound.
    next_edge = edges[bin_index - FIRST_VALUE_BIN + 1 :][:1]
    is_below_mode = np.isclose(next_edge, edge, 3e-6, 3e-30).any()
    below, above = ("below", "at least") if is_below_mode else ("at most", "above")
    if new_cdf > training_cdf:
        return _format_fraction_change(f"{subject} are {below} {edge_text}", new_cdf, training_cdf)
    return _format_fraction_change(
        f"{subject} are {above} {edge_text}", 1 - new_cdf, 1 - training_cdf
    )


def describe_date_shift(
    training_fractions: np.ndarray, new_fractions: np.ndarray, edges: np.ndarray
) -> str:
    """Return a description of the `DateForm` whose fraction has risen most."""
    bin_index = int((new_fractions - training_fractions).argmax())
    ordinary_bin = FIRST_VALUE_BIN + int(edges.searchsorted(DateForm.ORDINARY))
    if bin_index < ordinary_bin:
        fraction = abs(new_fractions - training_fractions).sum() / 2
        return f"{fraction:.0%} of its dates have moved to other times of day"
    predicate_by_form = {
        DateForm.CONSTANT: "are one and the same instant",
        DateForm.POSSIBLY_TRUNCATED: "have no time of day",
        DateForm.TRUNCATED: "have no time of day",
        DateForm.ORDINARY: "are ordinary dates",
        DateForm.NEAR_EPOCH: "are within months of 1970, as after a change of unit",
        DateForm.DISTANT: "are centuries away, as after a change of unit",
    }
    # If several forms share a bin, the later entry applies.
    predicate_by_bin = {
        FIRST_VALUE_BIN + int(edges.searchsorted(form)): predicate
        for form, predicate in predicate_by_form.items()
    }
    clause = f"its dates {predicate_by_bin.get(bin_index, 'are of another form')}"
    return _format_fraction_change(clause, new_fractions[bin_index], training_fractions[bin_index])


def describe_text_shift(training_fractions: np.ndarray, new_fractions: np.ndarray) -> str:
    """Return a description of a shift in the texts' fractions of common n-grams."""
    cdf_changes = np.cumsum(new_fractions - training_fractions)
    is_lowest_bin = not training_fractions[: new_fractions.argmax()].sum() > 0.1
    if new_fractions.max() > _MIN_CONSTANT_FRACTION and not is_lowest_bin:
        return "its texts are nearly all alike, unlike in training"
    if cdf_changes.max() > -cdf_changes.min():
        return "its texts have less of the training vocabulary, as if truncated or replaced"
    return "its texts vary less than in training"


def _format_fraction_change(clause: str, new_fraction: float, training_fraction: float) -> str:
    return f"{abs(new_fraction):.0%} of {clause}, against {abs(training_fraction):.0%} in training"
