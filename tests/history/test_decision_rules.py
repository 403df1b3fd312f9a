"""Decision rules that depend on each row's time or amount."""

import numpy as np
import pandas as pd
import pytest

from fdus.history.durations import DAY
from fdus.model.decision import parse_decision


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("top=100/day", (100, DAY, None)),
        ("Top = 20 / 6h by Net Amount", (20, DAY / 4, "Net Amount")),
        ("top=5/24", (5, 24.0, None)),
        ("cost=Amount/2.5", (2.5, None, "Amount")),
        ("cost=EUR/item", (1, None, "EUR/item")),
        ("cost=10", None),
        ("recall=0.9", None),
    ],
)
def test_row_dependent_rules_are_parsed(text, expected):
    rule = parse_decision(text)
    assert ((rule.value, rule.period, rule.amount_column) if rule.needs_rows else None) == expected


@pytest.mark.parametrize("text", ["top=100", "top=0/day", "top=1.5/day", "cost=a/0", "cost=1/2"])
def test_incomplete_rule_raises(text):
    with pytest.raises(ValueError, match="needs"):
        parse_decision(text)


@pytest.mark.parametrize(("period", "frequency"), [("day", "D"), ("week", "W")])
def test_budget_flags_highest_expected_amounts_per_period(period, frequency):
    rng = np.random.default_rng(0)
    p, amount, time = rng.random(300), rng.lognormal(size=300), rng.uniform(0, 60 * DAY, 300)
    flags = parse_decision(f"top=4/{period} by amount").flag_rows(p, time, amount)
    periods = pd.to_datetime(time, unit="s").to_period(frequency)
    rank = pd.Series(p * amount).groupby(periods).rank(ascending=False)
    assert flags.tolist() == (rank <= 4).tolist()


def test_cost_rule_flags_rows_whose_expected_loss_exceeds_expected_cost():
    p, amount = np.array([0.01, 0.01, 0.5, 0.5, 0.9]), np.array([400, 600, 4, 6, np.nan])
    flags = parse_decision("cost=amount/5").flag_rows(p, None, amount)
    assert flags.tolist() == [False, True, False, True, False]
