import numpy as np
import pandas as pd
import pytest

import fdus
from fdus import report
from fdus.cli import root_command
from fdus.cli.flags import FlagFormatter
from fdus.evaluation import cross_validation

SMALL_MODEL = fdus.FDUSClassifier(max_members=5, n_jobs=1)


def make_log(burst_days, n_rows=6000):
    """Return a log in which each terminal has `burst_days` consecutive days of mostly fraud."""
    rng = np.random.default_rng(0)
    day, terminal = rng.integers(120, size=n_rows), rng.integers(30, size=n_rows)
    days_since_compromise = day - rng.permutation(30)[terminal] * 4
    return pd.DataFrame(
        {
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "terminal": [f"T{number}" for number in terminal],
            "amount": rng.lognormal(3, 1, n_rows),
            "fraud": (days_since_compromise >= 0)
            & (days_since_compromise < burst_days)
            & (rng.random(n_rows) < 0.9),
        }
    )


@pytest.mark.parametrize("max_cells", [0, 10**7], ids=["streamed", "in memory"])
def test_label_delay_separates_periods_and_allows_missing_labels(max_cells, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", max_cells)
    log = make_log(12)
    log["fraud"] = log.fraud.astype(float).where(log.when < "2024-04-20")
    result = fdus.evaluate({"m": SMALL_MODEL}, log, "fraud", time="when", label_delay="3d", cv=2)
    delays = [
        pd.Timestamp(period["test_from"]) - pd.Timestamp(period["train_to"])
        for period in result.periods
    ]
    assert delays == [pd.Timedelta("3D")] * 2
    assert result.periods[-1]["test_to"] == "2024-04-19"
    assert result.models["m"].label_delay == "3d"


@pytest.mark.parametrize("max_cells", [0, 10**7], ids=["streamed", "in memory"])
def test_folds_are_scored_with_entire_log_as_history(max_cells, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", max_cells)

    def compute_average_precision(delay):
        options = {"time": "when", "entities": ["terminal"], "label_delay": delay}
        result = fdus.evaluate("boundary", make_log(6), "fraud", cv=2, n_jobs=1, **options)
        assert "Strongest reasons" in report.to_html(result)
        return result.mean()["average_precision"]

    assert compute_average_precision("1d") > 0.4
    assert compute_average_precision("8d") < 0.2  # Bursts end before their labels arrive.


def test_check_uses_and_requires_history():
    log = make_log(12)
    train, test = log[log.when < "2024-04-01"], log[log.when >= "2024-04-01"]
    model = fdus.BoundaryClassifier(entities=["terminal"], label_delay="1d", n_jobs=1)
    model.fit(train, "fraud", time="when")
    result = fdus.check(model, test, history=log)
    assert np.allclose(result.get_test_predictions().proba, model.predict_proba(test, history=log))
    assert result.mean()["average_precision"] > 0.4
    assert "Strongest reasons" in report.to_html(result)
    with pytest.raises(ValueError, match="history"):
        fdus.check(model, test)


@pytest.mark.parametrize("max_cells", [0, 10**7], ids=["streamed", "in memory"])
def test_test_rows_share_budget_with_untested_groups(max_cells, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", max_cells)
    model = fdus.FDUSClassifier(max_members=5, n_jobs=1, decision="top=5/day")
    log = make_log(12).assign(customer=np.arange(6000) % 300)
    result = fdus.evaluate(model, log, "fraud", time="when", groups="customer", cv=3)
    assert result.intervals()["flagged"].value == pytest.approx(5 / 50, abs=0.025)


def test_budget_applies_to_every_method_and_amounts_are_scored():
    log = make_log(12)
    model = fdus.FDUSClassifier(max_members=5, n_jobs=1, decision="top=3/day by amount")
    result = fdus.evaluate({"m": model, "rus": "rus"}, log, "fraud", time="when", cv=2)
    for name, predictions in result.predictions.items():
        test_rows = log.iloc[predictions.rows].assign(flag=predictions.predicted == 1)
        assert set(test_rows.groupby("when").flag.sum()) == {3}
        fraud_amount = test_rows.amount * test_rows.fraud
        scores = result.intervals(name)
        assert scores["value_caught"].value == pytest.approx(
            fraud_amount[test_rows.flag].sum() / fraud_amount.sum()
        )
        assert scores["precision_at_budget"].value == test_rows.fraud[test_rows.flag].mean()
    assert "Share of value caught" in result.build_segment_tables()[0].columns


@pytest.mark.parametrize("max_cells", [0, 10**7], ids=["streamed", "in memory"])
def test_temporal_leakage_is_reported_only_for_non_stationary_data(max_cells, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", max_cells)
    log = make_log(12)
    summary = fdus.evaluate("boundary", log, "fraud", cv=3, n_jobs=1).summary()
    assert "time='when'" in summary
    assert "--time when" in FlagFormatter(root_command.commands, "evaluate").format_message(summary)
    stationary_log = log.assign(fraud=log.amount * np.random.default_rng(1).random(len(log)) > 50)
    assert not fdus.evaluate("boundary", stationary_log, "fraud", cv=3, n_jobs=1).notes
