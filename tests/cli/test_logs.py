"""Commands on an event log: history features, budget rules and daily alerts."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from libraries import open_onnx_session
from numpy.testing import assert_allclose

import fdus as library
from fdus.cli import main
from fdus.data.files.readers import base

BUDGET_RULE = "top=4/day by amount"


@pytest.fixture(scope="module")
def log_paths(tmp_path_factory):
    """Return the paths of a fitted model, of new rows, and of the log that precedes them.

    The data spans 40 days, and a terminal is compromised for ten. The latest labels are missing.
    """
    rng, n_rows, directory = np.random.default_rng(0), 4000, tmp_path_factory.mktemp("log")
    day, terminal = np.sort(rng.uniform(0, 40, n_rows)), rng.integers(20, size=n_rows)
    is_fraud = (terminal % 10 == day // 10) & (rng.random(n_rows) < 0.8)
    rows = pl.DataFrame(
        {
            "when": [
                datetime(2024, 3, 1) + timedelta(seconds=int(offset * 86_400)) for offset in day
            ],
            "terminal": [f"t{index}" for index in terminal],
            "amount": rng.gamma(2, 40, n_rows).round(2),
            "fraud": pl.Series(is_fraud * 1).scatter(np.flatnonzero(day > 36.9), None),
        }
    )
    rows.filter(day < 37).write_csv(directory / "log.csv")
    new_rows = rows.filter(day >= 37).drop("fraud").sample(fraction=1, shuffle=True, seed=0)
    new_rows.write_csv(directory / "new.csv")
    flags = ["--time", "when", "--entity", "Terminal", "--label-delay", "3d", "--effort", "0.2"]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", f"{directory}/log.csv", "-t", "fraud", "-o", f"{directory}/m", *flags])
    return directory / "m", directory / "new.csv", directory / "log.csv"


@pytest.mark.parametrize("rule", ["f1", BUDGET_RULE, "cut=1"])
def test_scoring_in_blocks_with_history_matches_library(fdus, log_paths, rule, monkeypatch):
    model_path, new_path, history_path = log_paths
    model = library.load(model_path).set_decision(rule)
    proba, labels = (
        model.predict_proba(new_path, history_path)[:, 1],
        model.predict(new_path, history_path),
    )
    monkeypatch.setattr(base, "MAX_BLOCK_CELLS", 200)
    arguments = [
        model_path,
        new_path,
        "--history",
        history_path,
        "--decision",
        rule,
        "-o",
        "out.csv",
    ]
    assert "Warning" not in fdus("predict", *arguments).err
    scored = pl.read_csv("out.csv")
    assert_allclose(scored["probability"], proba, rtol=1e-5)
    assert scored["prediction"].to_list() == labels.tolist()
    fdus("explain", *arguments, "--flagged", "--top", 2, "-k", "when", "-k", "terminal")
    alerts = pl.read_csv("out.csv", try_parse_dates=True)
    assert sorted(alerts["position"]) == np.flatnonzero(labels).tolist()
    if rule == BUDGET_RULE:
        assert alerts["when"].dt.day().value_counts()["count"].to_list() == [4, 4, 4]
        top_reasons = alerts.filter(pl.col("terminal").is_in(["t3", "t13"]))["reason_1"]
        assert len(top_reasons) > 5 and top_reasons.str.contains("terminal").all()
        expected = library.explain(model, new_path, history_path).to_frame(2, flagged=True)
        assert expected["position"].equals(alerts["position"])


def test_history_is_required_and_never_overwritten(fdus, log_paths, model_path, data_path):
    log_model_path, new_path, history_path = log_paths
    output = fdus("info", log_model_path).out
    assert "history of each terminal" in output and "left out" not in output
    assert "--history LOG" in fdus("predict", log_model_path, new_path, status=1).err
    error = fdus("predict", model_path, data_path, "--history", data_path, status=1).err
    assert "no use for a history" in error
    error = fdus(
        "predict", log_model_path, new_path, "--history", history_path, "-o", history_path, status=1
    ).err
    assert "would overwrite" in error


def test_budget_rule_is_exported_as_probabilities_only(fdus, log_paths):
    model_path, new_path, history_path = log_paths
    assert "no one threshold" in fdus("decide", model_path, BUDGET_RULE, "-o", "m").out
    assert "probabilities and no label" in fdus("export", "m", "-o", "m.onnx").err
    session, model = open_onnx_session(Path("m.onnx")), library.load("m")
    features = model.history_features(new_path, history_path) | {
        "amount": pl.read_csv(new_path)["amount"]
    }
    inputs = {node.name: np.array(features[node.name], float) for node in session.get_inputs()}
    (proba,) = session.run(None, inputs)
    assert_allclose(proba, model.predict_proba(new_path, history_path), atol=1e-5)
