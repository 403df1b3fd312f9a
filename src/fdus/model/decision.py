"""The `decision` parameter, parsed into a `DecisionRule`."""

import math
import re
from dataclasses import dataclass

import numpy as np

from fdus.columns.schema import Schema
from fdus.history.durations import DAY, HOUR, format_duration, parse_duration
from fdus.history.timeline import Timeline
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.names import format_suggestion

_RULES_WITHOUT_VALUE = ("f1", "balanced_accuracy", "vote")
_RULES_WITH_FRACTION = ("recall", "precision", "fpr", "flag", "cut")
_ALERT_RATE_PATTERN = re.compile(
    r"(\d[\d_]*\.?\d*)\s*(?:/|per\s|a\s)\s*(.+?)(?:\s+by\s+(.+))?", re.IGNORECASE
)
_FIRST_MONDAY_TIMESTAMP = 4 * DAY  # Seconds from 1970-01-01, a Thursday.
# Rows hold a period if they span over this fraction of it. That accepts the office hours of a quiet
# day, but neither an hour of a day nor a day of a week.
_MIN_SPAN_FRACTION = 1 / 6
# So do rows that are this fraction of a period's rows in training, as those of a nightly job are.
_MIN_ROW_FRACTION = 1 / 2
# Dates without a time of day have no span within a day, so a quiet day must pass by its row count.
_MIN_ROW_FRACTION_WITHOUT_SPAN = 1 / 20
# A call may flag most of its rows only if its periods have this fraction of their rows in training.
_MIN_ROW_FRACTION_IF_MOST_FLAGGED = 1 / 5


class IncompletePeriodError(ValueError):
    """The rows of one call are too few to be ranked as a period of a "top" rule."""


@dataclass(frozen=True)
class DecisionRule:
    """A rule that turns probabilities into labels, such as "recall=0.9" or "top=100/day".

    Attributes
    ----------
    text : str
        The rule as the user wrote it.
    name : str
        The part before "=", in lower case.
    value : float
        The fraction, cost ratio or threshold. For "top" and "alerts" it is the alert count per
        period, and for a cost by `amount_column` the cost of a false positive. Otherwise NaN.
    period : float or None
        For "top" and "alerts": in seconds if `period_has_unit`, and else in the time's own unit.
    amount_column : str or None
        The column that holds the cost of each row's false negative.
    """

    text: str
    name: str
    value: float = math.nan
    period: float | None = None
    period_has_unit: bool = False
    amount_column: str | None = None

    @property
    def needs_rows(self) -> bool:
        """Whether labels depend on the rows' times or amounts, so that no threshold gives them."""
        return self.needs_times or self.amount_column is not None

    @property
    def needs_times(self) -> bool:
        return self.name == "top"

    @property
    def parameter(self) -> Parameter:
        """The rule as an error message names it."""
        return Parameter("decision", self.text)

    def flag_rows(
        self,
        proba: np.ndarray,
        times: np.ndarray | None,
        amounts: np.ndarray | None,
        utc_offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the mask of the rows that a rule which `needs_rows` flags.

        All arrays have shape (n_rows,), and `proba` is the positive class's probability. A missing
        or negative amount counts as zero. `times` are local times, which include `utc_offsets`.
        """
        expected_loss = proba if amounts is None else proba * np.fmax(amounts, 0)
        if not self.needs_times:
            return expected_loss >= (1 - proba) * self.value
        assert times is not None and self.period is not None
        period_index = get_period_indices(times, self.period)
        if utc_offsets is not None and self.period <= HOUR:
            # The hour that repeats when daylight saving ends has two offsets. Each term is in
            # (-0.5, 0.5), so different periods stay distinct.
            period_index += utc_offsets / (2 * DAY)
        order = np.lexsort((-proba, -expected_loss, period_index))
        sorted_periods = period_index[order]
        ranks = np.arange(len(proba)) - np.searchsorted(sorted_periods, sorted_periods)
        is_flagged = np.empty(len(proba), bool)
        is_flagged[order] = ranks < self.value
        return is_flagged

    def check_period_coverage(self, times: np.ndarray, event_rate: float) -> None:
        """Raise `IncompletePeriodError` unless rows at the local `times` can hold a period.

        `event_rate` is the rows per unit of time in training, or 0 if that is unknown.
        """
        assert self.period is not None
        row_count = len(times)
        if not row_count or self._can_hold_period(times, self.period, event_rate * self.period):
            return
        period = format_duration(self.period, self.period_has_unit)
        alerts = Parameter("decision", f"alerts={self.value:g}/{period}")
        rows = "one row" if row_count == 1 else f"{row_count:,} rows, a small part of a period"
        raise IncompletePeriodError(
            Message(
                t"{self.parameter} ranks all rows of a period, but this call has only {rows}. Pass "
                t"whole periods, or use {alerts} to decide rows as they arrive."
            )
        )

    def _can_hold_period(self, times: np.ndarray, period: float, expected_count: float) -> bool:
        """Return whether `times` can be whole periods, which had `expected_count` rows each."""
        row_count, span = len(times), np.ptp(times)
        counts = np.unique(get_period_indices(times, period), return_counts=True)[1]
        flagged_count = np.minimum(counts, self.value).sum()
        is_sparse = counts.mean() < _MIN_ROW_FRACTION_IF_MOST_FLAGGED * expected_count
        if is_sparse and 2 * flagged_count >= row_count:
            # A quiet period still has rows to rank, and they span at least a day's office hours.
            return bool(flagged_count < row_count and span > period / 4)
        if span > _MIN_SPAN_FRACTION * period:
            return True
        resolution = DAY if self.period_has_unit else 1
        if row_count > 1 and period <= resolution and not (times % resolution).any():
            return row_count >= _MIN_ROW_FRACTION_WITHOUT_SPAN * expected_count
        return row_count >= _MIN_ROW_FRACTION * expected_count > 0

    def check_inputs(self, schema: Schema, timeline: Timeline | None, class_count: int) -> None:
        """Raise ValueError if the rule needs a time or an amount that the model does not have."""
        decision = self.parameter
        if self.period is not None:
            if timeline is None or (self.needs_times and timeline.time_column is None):
                raise ValueError(
                    Message(
                        t"{decision} needs the time of each row. Train with the name of its "
                        t"column, as {Parameter('time', Placeholder('COLUMN'))}."
                    )
                )
            if self.period_has_unit != timeline.is_date:
                content = "dates" if timeline.is_date else "numbers"
                form = "with a unit, as in '100/day'" if timeline.is_date else "as a number"
                raise ValueError(
                    Message(
                        t"{decision} does not fit the time column, which holds {content}. Give "
                        t"the period {form}."
                    )
                )
        if self.needs_rows and class_count > 2:
            raise ValueError(
                Message(
                    t"{decision} is for two classes, but the model has {class_count}. Train one "
                    t"class against the rest."
                )
            )
        if self.amount_column is not None:
            numeric_names = [column.name for column in schema.columns if column.kind == "number"]
            if self.amount_column not in numeric_names:
                raise ValueError(
                    Message(
                        t"{decision} needs a number, or a column of numbers that the model was "
                        t"trained on, and {self.amount_column!r} is neither."
                        t"{format_suggestion(self.amount_column, numeric_names)}"
                    )
                )


def parse_decision(text: str) -> DecisionRule:
    """Return the rule that `text` states. Raise ValueError if it states none."""
    name, _, argument = (part.strip() for part in str(text).partition("="))
    name, value = name.lower().replace("-a", "_a"), _parse_number(argument)
    decision = Parameter("decision", text)
    if name in ("top", "alerts"):
        return _parse_budget(text, name, argument)
    if name == "cost" and argument and value is None:
        return _parse_cost_by_amount(text, argument)
    if name in _RULES_WITHOUT_VALUE and not argument:
        return DecisionRule(text, name)
    if name not in ("cost", *_RULES_WITH_FRACTION) or value is None or math.isnan(value):
        raise ValueError(
            Message(
                t"{decision} is not a rule. Use 'f1', 'balanced_accuracy', or a rule with a "
                t"value, such as 'recall=0.9', 'precision=0.8', 'fpr=0.01', 'flag=0.02', "
                t"'cost=10', 'cut=0.5', 'top=100/day', 'alerts=100/day' or 'cost=amount/5'."
            )
        )
    if name == "cost" and not 0 < value < math.inf:
        raise ValueError(
            Message(t"{decision} needs the cost of a false negative in false positives, above 0.")
        )
    if name != "cost" and not 0 <= value <= 1:
        raise ValueError(Message(t"{decision} needs a fraction from 0 to 1, such as {name}=0.5."))
    return DecisionRule(text, name, value)


def get_period_indices(times: np.ndarray, period: float) -> np.ndarray:
    """Return the index of each time's period. Days start at midnight, and weeks on Monday."""
    return np.floor((times - (0 if period % (7 * DAY) else _FIRST_MONDAY_TIMESTAMP)) / period)


def _parse_budget(text: str, name: str, argument: str) -> DecisionRule:
    decision, match = Parameter("decision", text), _ALERT_RATE_PATTERN.fullmatch(argument)
    count_text, period_text, amount_column = match.groups() if match else ("", "", None)
    alert_count, duration = _parse_number(count_text), parse_duration(period_text)
    period = duration or _parse_number(period_text)
    if not alert_count or not period or not 0 < period < math.inf:
        raise ValueError(
            Message(
                t"{decision} needs a number of alerts and a period, such as '{name}=100/day' or "
                t"'{name}=20/6h'."
            )
        )
    if amount_column and name != "top":
        raise ValueError(Message(t"{decision} needs 'top' for a budget by {amount_column!r}."))
    if alert_count % 1 and name == "top":
        raise ValueError(Message(t"{decision} needs an integer number of alerts."))
    return DecisionRule(text, name, alert_count, period, duration is not None, amount_column)


def _parse_cost_by_amount(text: str, argument: str) -> DecisionRule:
    column, _, cost_text = (part.strip() for part in argument.rpartition("/"))
    false_positive_cost = _parse_number(cost_text)
    if not column or false_positive_cost is None:  # A column's name may contain a slash.
        return DecisionRule(text, "cost", 1.0, amount_column=argument)
    if not 0 < false_positive_cost < math.inf or _parse_number(column) is not None:
        raise ValueError(
            Message(
                t"{Parameter('decision', text)} needs a column, and the cost of a false positive "
                t"in its unit, above 0, such as 'cost=amount/5'."
            )
        )
    return DecisionRule(text, "cost", false_positive_cost, amount_column=column)


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
