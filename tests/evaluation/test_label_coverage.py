import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fdus
from fdus import report
from fdus.cli import main

ROW_COUNT = 20_000
UNIFORM = np.random.default_rng(2).random(ROW_COUNT)


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.normal(size=row_count)})
    return X, (rng.random(row_count) < expit(2 * X.x.to_numpy() - 4)).astype(int)


X, Y = make_table(ROW_COUNT, 1)


@pytest.fixture(scope="module")
def model():
    classifier = fdus.BoundaryClassifier(decision="recall=0.8", random_state=0, n_jobs=1)
    return classifier.fit(*make_table(5000, 0))


@pytest.fixture(scope="module")
def is_flagged(model):
    return model.predict(X) == 1


def check_rows(model, is_labelled, y=Y, **options):
    return fdus.check(model, X, np.where(is_labelled, y, np.nan), **options)


ALL_METRICS = {"recall", "precision", "average_precision", "base_rate"}
# Each has the mask of the labelled rows, given the flags, and the metrics that they can measure.
SELECTIONS = {
    "random": (lambda flags: UNIFORM < 0.3, ALL_METRICS),
    "flagged": (lambda flags: flags, {"precision"}),
    "half of the flagged": (lambda flags: flags & (UNIFORM < 0.5), {"precision"}),
    "flagged and a tiny audit": (lambda flags: flags | (UNIFORM < 0.005), {"precision"}),
    "flagged and an audit": (lambda flags: flags | (UNIFORM < 0.2), ALL_METRICS),
    "flagged and complaints": (lambda flags: flags | (Y == 1) & (UNIFORM < 0.3), {"precision"}),
    "beyond the threshold": (lambda flags: X.x > 0.5, {"precision"}),
    "top scores": (lambda flags: X.x > 2, set()),
    "not flagged": (lambda flags: ~flags, set()),
    "some positives": (lambda flags: (Y == 1) & (UNIFORM < 0.5), {"recall"}),
    "flagged positives": (lambda flags: flags & (Y == 1), set()),
    "mostly flagged positives": (lambda flags: (Y == 1) & (flags | (UNIFORM < 0.2)), set()),
    "pending misses": (lambda flags: flags | (Y == 0), {"precision"}),
    "most misses pending": (lambda flags: flags | (Y == 0) | (UNIFORM < 0.2), {"precision"}),
    "nearly all at random": (lambda flags: UNIFORM < 0.98, ALL_METRICS),
    "pending negatives": (lambda flags: (Y == 1) | (UNIFORM < 0.3), {"recall"}),
}


@pytest.mark.parametrize(("select_rows", "metrics"), SELECTIONS.values(), ids=SELECTIONS)
def test_only_measurable_metrics_are_reported_and_match_full_labels(
    model, is_flagged, select_rows, metrics
):
    expected, result = fdus.check(model, X, Y).mean(), check_rows(model, select_rows(is_flagged))
    estimates = result.intervals()
    assert estimates.keys() & ALL_METRICS == metrics
    for metric in [*metrics, "flagged"]:
        assert estimates[metric].low <= expected[metric] <= estimates[metric].high
    assert ("cannot be measured" in result.summary()) == (metrics != ALL_METRICS)
    assert (result.promise() is not None) == ("recall" in metrics)
    assert bool(result.calibration()) == (metrics == ALL_METRICS)
    assert "The table has 20,000 rows" in result.summary()
    json.dumps(result.to_dict(), allow_nan=False)


def test_audit_reveals_fall_in_recall(model, is_flagged):
    y = Y | (np.random.default_rng(3).random(ROW_COUNT) < 0.05)
    is_labelled = is_flagged | (UNIFORM < 0.1)
    for weight in (None, np.where(is_labelled & ~is_flagged, 10, 1)):
        result = check_rows(model, is_labelled, y, sample_weight=weight)
        assert result.mean()["recall"] == pytest.approx(is_flagged[y == 1].mean(), abs=0.04)
        assert result.promise().verdict == "broken"


def test_period_with_pending_labels_is_left_out(model):
    time = np.arange(ROW_COUNT)
    result = check_rows(model, (time < 12_000) | (Y == 1), time=time)
    expected = fdus.check(model, X[:12_000], Y[:12_000]).mean()
    assert result.mean() == pytest.approx(expected, abs=0.005)


def test_table_of_only_alerts_or_only_positives_gives_one_metric(model, is_flagged):
    alerts = fdus.check(model, X[is_flagged], Y[is_flagged])
    assert "recall" not in alerts.mean()
    assert alerts.mean()["precision"] == pytest.approx(Y[is_flagged].mean())
    positives = fdus.check(model, X[Y == 1], Y[Y == 1])
    assert positives.mean()["recall"] == pytest.approx(is_flagged[Y == 1].mean())


def test_alert_list_gives_no_recall(model, is_flagged):
    flagged_indices = np.flatnonzero(is_flagged)
    other_model_alerts = np.flatnonzero(X.x + X.z / 2 > 0.9)
    assert is_flagged[other_model_alerts].mean() < 0.9
    for indices in (
        flagged_indices[:25],
        np.append(flagged_indices, is_flagged.argmin()),
        other_model_alerts,
    ):
        result = fdus.check(model, X.iloc[indices], Y[indices])
        assert "recall" not in result.mean() and "alerts" in result.label_coverage
    expected = Y[other_model_alerts][is_flagged[other_model_alerts]].mean()
    assert result.mean()["precision"] == pytest.approx(expected)
    assert "average_precision" in result.mean()


@pytest.mark.parametrize("shift", [0.5, 1, 1.5, 2])
def test_drifted_table_with_complete_labels_is_measured(model, shift):
    X_shifted = X.assign(x=X.x + shift)
    for y in (Y, (expit(2 * X_shifted.x.to_numpy() - 4) > UNIFORM).astype(int)):
        result = fdus.check(model, X_shifted, y)
        expected = result.predictions["model"].predicted[y == 1].mean()
        assert result.mean()["recall"] == pytest.approx(expected)


def test_summary_states_bias_of_average_precision_only_with_few_positives(model):
    assert "tends to be too high" in fdus.check(model, X[:200], Y[:200]).summary()
    assert "too high" not in fdus.check(model, X, Y).summary()


def test_segments_comparison_and_report_omit_unmeasurable_metrics(model, is_flagged):
    other = fdus.FDUSClassifier(max_members=3, decision="flag=0.5", random_state=0, n_jobs=1)
    result = check_rows(model, is_flagged, by="z", against=other.fit(*make_table(2000, 0)))
    assert all("recall" not in record["scores"] for record in result.by()["z"])
    assert set(result.differences()) == {"flagged", "mean_probability"}
    assert "The goal recall=0.8 cannot be checked" in report.to_html(result)


def test_flag_goal_is_measured_on_unlabelled_rows_too():
    model = fdus.FDUSClassifier(max_members=3, decision="flag=0.1", random_state=0, n_jobs=1)
    flags = model.fit(*make_table(3000, 0)).predict(X) == 1
    assert check_rows(model, flags).promise().measured.value == pytest.approx(flags.mean())


def test_input_column_is_never_read_as_label(tmp_path):
    table = X[:1000].assign(overdue=Y[:1000])
    model = fdus.FDUSClassifier(max_members=3, random_state=0, n_jobs=1)
    model.fit(table, table.overdue.shift(-1, fill_value=0))
    table.rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    for rows in (table, tmp_path / "new.csv"):
        assert "is not read as the label" in fdus.check(model, rows).summary()
        with pytest.raises(ValueError, match="is an input of the model"):
            fdus.check(model, rows, "overdue")


@pytest.mark.parametrize("command", ["export m.fdus -o m.sql", "check m.fdus x.csv --report r.pdf"])
def test_commands_reject_extension_of_other_format(model, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fdus.save(model, "m.fdus")
    X[:50].to_csv("x.csv", index=False)
    with pytest.raises(SystemExit) as exit_info:
        main(command.split())
    assert exit_info.value.code != 0
    assert "would hold" in capsys.readouterr().err
    assert not (tmp_path / command.split()[-1]).exists()
