import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import fdus
from fdus.cli import main, root_command
from fdus.cli.flags import FlagFormatter
from fdus.evaluation.segments import segment_by_number, segment_by_period


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n_rows), "amount": rng.lognormal(3, 1, n_rows)})
    rows["region"] = rng.choice(["north", "south"], n_rows, p=[0.7, 0.3])
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(91, size=n_rows), "D")
    risk = rows.x + np.log(rows.amount) + rng.normal(size=n_rows)
    return rows.assign(label=np.where(risk > 5.7, "fraud", "ok"))


NEW_ROWS = make_table(5000, 1)
IS_FRAUD = (NEW_ROWS.label == "fraud").to_numpy()


def fit_model(columns, **parameters):
    model = fdus.BoundaryClassifier(random_state=0, n_jobs=1, **parameters)
    return model.fit(make_table(4000, 0)[[*columns, "label"]], "label")


@pytest.fixture(scope="module")
def model():
    return fit_model(["x", "amount", "region"], decision="recall=0.8")


@pytest.fixture(scope="module")
def weak_model():
    return fit_model(["x"])


def test_scores_match_scikit_learn_on_model_predictions(model):
    result, p = fdus.check(model, NEW_ROWS), model.predict_proba(NEW_ROWS)[:, 0]
    scores = result.intervals()
    assert scores["roc_auc"].value == pytest.approx(roc_auc_score(IS_FRAUD, p))
    assert scores["average_precision"].value == pytest.approx(average_precision_score(IS_FRAUD, p))
    assert scores["recall"].value == recall_score(IS_FRAUD, model.predict(NEW_ROWS) == "fraud")
    assert all(low < value < high for value, low, high in scores.values())
    assert sum(calibration_bin["rows"] for calibration_bin in result.calibration()) == 5000
    assert result.promise().verdict != "broken"
    assert not result.drift.alarms


def test_file_input_and_separate_labels_match_frame_input(model, tmp_path):
    NEW_ROWS.to_csv(tmp_path / "new.csv", index=False)
    expected = fdus.check(model, NEW_ROWS, by=["region", "day"])
    from_file = fdus.check(model, tmp_path / "new.csv", by=["region", "day"])
    assert from_file.tables()[:-1] == expected.tables()[:-1]
    assert (
        fdus.check(model, NEW_ROWS.drop(columns="label"), NEW_ROWS.label).mean() == expected.mean()
    )


def test_rescaled_column_breaks_constraint_and_raises_drift_alarm(model):
    result = fdus.check(model, NEW_ROWS.assign(amount=NEW_ROWS.amount / 100))
    assert result.promise().verdict == "broken"
    assert [drift.column for drift in result.drift.alarms] == ["amount"]
    assert "is below the share of positive rows" in result.summary()


def test_unlabelled_rows_give_flagged_fraction_and_drift(model):
    result = fdus.check(model, NEW_ROWS.drop(columns="label").assign(x=NEW_ROWS.x + 3), by="region")
    assert set(result.mean()) == {"flagged", "mean_probability"}
    assert result.drift.columns[0].column == "x"
    assert "no column 'label'" in result.summary()
    formatter = FlagFormatter(root_command.commands, "check")
    assert "--target COLUMN" in formatter.format_message(result.summary())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["labelled_rows"] == 0


def test_unlabelled_rows_are_excluded_from_scores(model):
    result = fdus.check(model, NEW_ROWS.assign(label=NEW_ROWS.label.where(NEW_ROWS.index < 3000)))
    assert result.mean() == pytest.approx(fdus.check(model, NEW_ROWS[:3000]).mean())
    assert "left out of the scores: 2,000." in result.summary()


def test_single_class_labels_give_false_positive_rate(model):
    result = fdus.check(model, NEW_ROWS[~IS_FRAUD])
    assert result.mean()["false_positive_rate"] == np.mean(
        model.predict(NEW_ROWS[~IS_FRAUD]) != "ok"
    )
    assert "all of one class" in repr(result)


def test_results_are_segmented_by_column_and_period(model):
    records = fdus.check(model, NEW_ROWS, by=["region", "month"], time="day").by()
    south = fdus.check(model, NEW_ROWS[NEW_ROWS.region == "south"])
    assert [record["name"] for record in records["region"]] == ["north", "south"]
    assert records["region"][1]["scores"] == {
        metric: pytest.approx(estimate) for metric, estimate in south.intervals().items()
    }
    months = NEW_ROWS.day.dt.strftime("%Y-%m")[IS_FRAUD].value_counts().to_dict()
    assert {record["name"]: record["positives"] for record in records["month"]} == months


def test_spellings_of_one_level_share_a_segment(model):
    misspelt_rows = NEW_ROWS.assign(
        region=NEW_ROWS.region.where(NEW_ROWS.index % 5 > 0, " " + NEW_ROWS.region.str.upper())
    )
    row_counts = {
        record["name"]: record["rows"]
        for record in fdus.check(model, misspelt_rows, by="region").by()["region"]
    }
    assert row_counts == NEW_ROWS.region.value_counts().to_dict()


def test_segment_names_show_periods_and_ranges():
    days = np.array(["2024-03-31", "2024-04-01", "NaT", "2024-04-07"], "M8[us]")
    weeks = segment_by_period(days, "week")
    assert (weeks.names, weeks.index.tolist()) == (
        ["2024-03-25", "2024-04-01", "(missing)"],
        [0, 1, 2, 1],
    )
    assert segment_by_period(days, "quarter").names[:2] == ["2024 Q1", "2024 Q2"]
    assert segment_by_number("n", np.arange(100.0)).names[::9] == ["0 to 9", "90 to 99"]


def test_difference_is_significant_only_for_better_model(model, weak_model):
    result = fdus.check(model, NEW_ROWS, against=weak_model)
    difference = result.differences()["average_precision"]
    weak_score = fdus.check(weak_model, NEW_ROWS).mean()["average_precision"]
    assert difference.value == pytest.approx(result.mean()["average_precision"] - weak_score)
    assert "is real: the model is better" in result.summary()
    assert "could be chance" in fdus.check(model, NEW_ROWS, against=model).summary()


def test_grouped_duplicates_do_not_narrow_intervals(model):
    def compute_interval_width(rows, **options):
        _, low, high = fdus.check(model, rows, **options).intervals()["average_precision"]
        return high - low

    duplicates = pd.concat([NEW_ROWS] * 4).reset_index(names="customer")
    assert compute_interval_width(duplicates, groups="customer") == pytest.approx(
        compute_interval_width(NEW_ROWS), rel=0.15
    )
    assert compute_interval_width(duplicates) == pytest.approx(
        compute_interval_width(NEW_ROWS) / 2, rel=0.15
    )


def test_integer_weights_are_equivalent_to_repeated_rows(model):
    weight = 1 + np.arange(5000) % 3
    repeated = fdus.check(model, NEW_ROWS.loc[NEW_ROWS.index.repeat(weight)])
    weighted = fdus.check(model, NEW_ROWS, sample_weight=weight)
    # Rounding breaks some ties between the duplicates of a row.
    assert weighted.mean() == pytest.approx(repeated.mean(), rel=1e-3)


def test_multiclass_model_is_checked_with_and_without_labels():
    rows = NEW_ROWS[["x", "amount"]].assign(label=np.where(NEW_ROWS.x < -1, "low", NEW_ROWS.label))
    model = fdus.FDUSClassifier(max_members=5, random_state=0, n_jobs=1).fit(rows[:2000], "label")
    test = rows[2000:]
    expected = fdus.metrics.score(test.label, model.predict(test), model.predict_proba(test))
    result = fdus.check(model, test, by="amount")
    assert result.mean() == pytest.approx(expected)
    assert all(low < value < high for value, low, high in result.intervals().values())
    assert len(result.tables()[2].rows) == 10
    unlabelled = fdus.check(model, test.drop(columns="label"), by="amount").tables()[0]
    assert unlabelled.rows[1][:2] == ["low", f"{np.mean(model.predict(test) == 'low'):.0%}"]


def test_records_give_same_scores_as_frame(model):
    records = NEW_ROWS[:500].to_dict("records")
    assert fdus.check(model, records).mean() == pytest.approx(
        fdus.check(model, NEW_ROWS[:500]).mean()
    )


def test_checking_training_rows_adds_a_note(model):
    assert "If these are the training rows" in fdus.check(model, make_table(4000, 0)).summary()
    assert not fdus.check(model, NEW_ROWS).notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "lable"}, "Is 'label' meant"),
        ({"y": NEW_ROWS.label[:10]}, "more rows than the 10"),
        ({"y": [*NEW_ROWS.label, "ok"]}, "has 5,001 values"),
        ({"y": "region"}, "not among the model's classes"),
        ({"by": "month"}, "needs each row's time"),
        ({"amount": "region"}, "column of numbers"),
        ({"against": GaussianNB()}, "not a GaussianNB"),
    ],
)
def test_invalid_arguments_raise_value_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        fdus.check(model, NEW_ROWS, **options)


def test_check_command_prints_json_and_writes_report(
    model, weak_model, tmp_path, monkeypatch, capsys
):
    def run_command(command):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        assert exit_info.value.code == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    fdus.save(model, "a.fdus")
    fdus.save(weak_model, "b.fdus")
    NEW_ROWS.to_csv("new.csv", index=False)
    output = json.loads(run_command("check a.fdus new.csv --against b.fdus --by region --json"))
    assert output["scores"]["recall"]["value"] == fdus.check(model, NEW_ROWS).mean()["recall"]
    assert output["differences"]["roc_auc"]["real"]
    assert "2024 Q1" in run_command("check a.fdus new.csv --by quarter --time day --report r.html")
    assert "Drift" in (tmp_path / "r.html").read_text("utf-8")
