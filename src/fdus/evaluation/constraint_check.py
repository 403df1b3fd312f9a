"""Checking whether a decision rule met its constraint on test rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fdus.data.labels import as_numeric_times
from fdus.evaluation.intervals import Estimate, Jackknife
from fdus.model.decision import DecisionRule, parse_decision
from fdus.model.event_rate import compute_event_rate
from fdus.utils.text_tables import format_percent

# A threshold is estimated from a sample, so a constraint can be met only this closely.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.05, 0.2


class _Constraint(NamedTuple):
    """The metric that a rule bounds, and the text that follows its value in a sentence."""

    metric: str
    description: str
    is_lower_bound: bool
    is_upper_bound: bool


_CONSTRAINTS = {
    "recall": _Constraint("recall", "of the positive rows are caught", True, False),
    "precision": _Constraint("precision", "of the flags are right", True, False),
    "fpr": _Constraint("false_positive_rate", "of the negative rows are flagged", False, True),
    "flag": _Constraint("flagged", "of the rows are flagged", True, True),
    "alerts": _Constraint("flagged", "alerts are raised in each period", True, True),
}
_VERDICT_TEXTS = {
    "kept": "kept its promise",
    "nearly kept": "nearly kept its promise",
    "unclear": "missed its goal, though with so few rows that could be chance",
    "broken": "broke its promise",
}


@dataclass(frozen=True)
class ConstraintCheck:
    """The target value `goal` of a decision rule, and the value that was `measured`.

    `verdict` is "kept", "nearly kept", "unclear" or "broken".
    """

    rule: str
    goal: float
    measured: Estimate
    verdict: str

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"measured": self.measured._asdict()}

    def __str__(self) -> str:
        name = parse_decision(self.rule).name
        value, low, high = (
            f"{number:,.1f}" if name == "alerts" else format_percent(number)
            for number in self.measured
        )
        return (
            f"The rule {self.rule} {_VERDICT_TEXTS[self.verdict]}: {value} "
            f"{_CONSTRAINTS[name].description} ({low} to {high})."
        )


def has_constraint(rule: DecisionRule | None) -> bool:
    return rule is not None and rule.name in _CONSTRAINTS


def check_constraint(jackknife: Jackknife, alert_scale: float = 1.0) -> ConstraintCheck | None:
    """Return the check of the predictions' rule, or None if it has no measurable constraint.

    `alert_scale` multiplies the alerts per period, if the predictions omit rows of their periods.
    """
    rule = jackknife.predictions.rule
    if rule is None or rule.name not in _CONSTRAINTS:
        return None
    constraint, target = _CONSTRAINTS[rule.name], rule.value
    if constraint.metric == "flagged":  # Unlabelled rows raise alerts too.
        jackknife = jackknife.without_labels
    predictions = jackknife.predictions
    if constraint.metric not in jackknife.estimates:
        return None
    measured = jackknife.estimates[constraint.metric]
    if rule.period is not None:  # Convert the flagged fraction to alerts per period.
        if predictions.time is None:
            return None
        rate = compute_event_rate(as_numeric_times(predictions.time), predictions.weight.sum())
        rows_per_period = rule.period * rate * alert_scale or np.nan
        measured = Estimate(*(fraction * rows_per_period for fraction in measured))
    if np.isnan(measured.value):
        return None
    violation = max(
        (target - measured.value) * constraint.is_lower_bound,
        (measured.value - target) * constraint.is_upper_bound,
    )
    tolerance = _RELATIVE_TOLERANCE * target if constraint.is_upper_bound else _ABSOLUTE_TOLERANCE
    is_target_in_interval = measured.low <= target <= measured.high
    if violation <= tolerance:
        verdict = "kept" if violation <= 0 or is_target_in_interval else "nearly kept"
    else:
        verdict = "unclear" if is_target_in_interval else "broken"
    return ConstraintCheck(rule.text, target, measured, verdict)
