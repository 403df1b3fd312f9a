"""End-to-end tests of training and scoring on event logs."""

import pickle
import warnings
from copy import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from libraries import import_library
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score

import fdus
from fdus.data.cells import as_cells
from fdus.history import event_reader
from fdus.history.hashing import hash_entity_column
from fdus.history.opened import HistoryWarning
from fdus.model.decision import parse_decision

LABEL_DELAY = pd.Timedelta("2D")


def compute_scores(model, X, history):
    return model.model_.score_rows(X, history)[0][:, 1]


def test_history_features_outperform_row_features(model, log, make_model):
    test = log[4700:]
    baseline_model = make_model(entities=None).fit(log[:4500], "fraud", time="when")
    assert average_precision_score(test.fraud, compute_scores(model, test, log)) > 0.7
    assert average_precision_score(test.fraud, compute_scores(baseline_model, test, None)) < 0.5
    assert set(model.schema_.left_out) >= {"card", "terminal"}
    assert model.model_.input_columns == ["when", "card", "terminal", "amount"]


def test_windows_adapt_to_event_rate(make_log, make_model):
    log = make_log(unit="min")
    model = make_model(label_delay="2min").fit(log[:4500], "fraud", time="when")
    assert model.history_.reach < 2 * 3600
    assert average_precision_score(log.fraud[4700:], compute_scores(model, log[4700:], log)) > 0.7


@pytest.mark.parametrize("seed", range(6))
def test_scores_ignore_future_rows_and_delayed_labels(model, log, seed):
    rng = np.random.default_rng(seed)
    timestamp = log.when[rng.integers(4500, 6000)]
    rows, modified_log = log[log.when == timestamp], log.copy()
    is_label_delayed, is_future = log.when > timestamp - LABEL_DELAY, log.when >= timestamp
    modified_log.loc[is_label_delayed, "fraud"] = 1 - log.fraud[is_label_delayed]
    for name in ("card", "terminal", "amount"):
        modified_log.loc[is_future, name] = rng.permutation(log[name][is_future])
    expected = compute_scores(model, rows, log)
    assert_array_equal(
        compute_scores(model, rows, modified_log.sample(frac=1, random_state=seed)), expected
    )
    modified_log.loc[log.when <= timestamp - LABEL_DELAY, "fraud"] = (
        1  # Labels that are known do matter.
    )
    assert (compute_scores(model, rows, modified_log) != expected).all()


def test_later_rows_extend_history_without_their_labels(model, log):
    split_time = log.when[5000]
    earlier_rows, new_rows = (
        log[log.when < split_time],
        log[log.when.between(split_time, split_time + LABEL_DELAY * 3)],
    )
    partly_labelled_log = pd.concat([earlier_rows, new_rows.drop(columns="fraud")])
    with pytest.warns(HistoryWarning, match="labels are stale"):
        assert_array_equal(
            compute_scores(model, new_rows, earlier_rows),
            compute_scores(model, new_rows, partly_labelled_log),
        )


def test_incremental_scores_match_batch_scores(model, log):
    earlier_rows, new_rows = log[:5000], log[5000:5250]
    history, incremental_scores, n_labelled = model.open_history(earlier_rows), [], 0
    for event in new_rows.drop(columns="fraud").to_dict("records"):
        newly_labelled = new_rows[n_labelled:][
            new_rows.when[n_labelled:] <= event["when"] - LABEL_DELAY
        ]
        history.add_labels(newly_labelled)
        n_labelled += len(newly_labelled)
        incremental_scores.append(compute_scores(model, event, history)[0])
        history.append(event)
    assert n_labelled > 50
    assert len(history) == 5250
    assert_allclose(incremental_scores, compute_scores(model, new_rows, log), rtol=1e-4)
    unpickled_history = pickle.loads(pickle.dumps(history))
    assert_allclose(
        compute_scores(model, new_rows, unpickled_history), incremental_scores, rtol=1e-4
    )


def test_files_frames_and_dask_give_same_scores(model, log, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    new_rows, expected = log[5000:], compute_scores(model, log[5000:], log)
    reformatted_log = log.assign(
        card=log.card.map("{:03}".format), terminal=log.terminal.str.lower()
    )
    reformatted_log.to_csv(tmp_path / "log.csv", index=False, date_format="%d/%m/%Y %H:%M:%S")
    new_rows.drop(columns="fraud").to_parquet(tmp_path / "new.parquet")
    assert_array_equal(
        compute_scores(model, tmp_path / "new.parquet", tmp_path / "log.csv"), expected
    )
    assert_array_equal(
        compute_scores(model, pl.from_pandas(new_rows), dd.from_pandas(log, 3)), expected
    )
    lazy_proba = model.predict_proba(dd.from_pandas(new_rows, 2), history=log)
    assert_allclose(
        lazy_proba.compute()[:, 1], expected, rtol=1e-5
    )  # Rounding depends on the blocks.
    history = model.open_history(log.drop(columns="fraud"), y=log.fraud.to_numpy())
    assert_array_equal(compute_scores(model, new_rows, history), expected)


@pytest.mark.parametrize("source_type", ["csv", "dask"])
def test_log_may_be_unsorted_streamed_and_partly_labelled(log, make_model, tmp_path, source_type):
    train = log[:4700].assign(fraud=log.fraud[:4500]).sample(frac=1, random_state=0)
    if source_type == "csv":
        train.to_csv(source := tmp_path / "log.csv", index=False)
    else:
        source = pytest.importorskip("dask.dataframe").from_pandas(train, 3, sort=False)
    model = make_model().fit(source, "fraud", time="when")
    assert model.model_.provenance.class_counts.sum() == 4500
    assert average_precision_score(log.fraud[4700:], compute_scores(model, log[4700:], log)) > 0.7


def test_unnamed_labels_are_read_from_only_extra_column(model, log, make_model):
    X, y = log[:4500].drop(columns="fraud"), log.fraud[:4500].to_numpy()
    unnamed_model = make_model().fit(X, y, time="when")
    assert_array_equal(
        compute_scores(unnamed_model, log[5000:], log), compute_scores(model, log[5000:], log)
    )
    with pytest.raises(ValueError, match="y='label'"):
        unnamed_model.open_history(log.assign(other=0))


def test_onnx_graph_takes_history_features(model, log, tmp_path):
    runtime = import_library("onnxruntime")
    fdus.export_onnx(model, tmp_path / "model.onnx")
    session, new_rows = runtime.InferenceSession(tmp_path / "model.onnx"), log[5000:]
    inputs = {"amount": new_rows.amount.to_numpy(), **model.history_features(new_rows, log)}
    proba = session.run(["probabilities"], inputs)[0]
    assert_allclose(proba[:, 1], compute_scores(model, new_rows, log), atol=1e-4)


def test_saved_model_contains_no_entity_and_gives_same_scores(model, log, tmp_path):
    fdus.save(model, tmp_path / "model.fdus")
    loaded = fdus.load(tmp_path / "model.fdus")
    assert b'"t17"' not in (tmp_path / "model.fdus").read_bytes().lower()
    assert all(column.n_levels == 0 for column in loaded.schema_.columns)
    history = model.open_history(log)
    assert_array_equal(
        compute_scores(loaded, log[5000:], history), compute_scores(model, log[5000:], history)
    )
    with pytest.raises(ValueError, match="history=LOG"):
        loaded.predict(log[5000:])


def test_only_short_or_stale_history_warns(model, log):
    new_rows = log[5000:5050]
    with pytest.warns(HistoryWarning, match="too short"):
        compute_scores(model, new_rows, log[4500:5000])
    with pytest.warns(HistoryWarning, match="history is stale"):
        compute_scores(model, new_rows[:1], log[:4500])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        compute_scores(model, new_rows, log[:5000])


def test_random_labels_select_few_features(log, make_model):
    random_label_log = log.assign(fraud=np.random.default_rng(0).random(len(log)) < 0.1)
    model = make_model().fit(random_label_log, "fraud", time="when")
    assert len(model.history_.names) <= 8
    validation_metrics = model.model_.thresholds.compute_validation_metrics(
        parse_decision("flag=0.2")
    )
    assert validation_metrics["precision"] < 0.14


def test_invalid_arguments_raise(model, log, make_model, monkeypatch):
    train = log[:1500]
    for message, call in {
        "need the time": lambda: make_model().fit(train, "fraud"),
        "name of a column": lambda: make_model().fit(train, "fraud", time=train.when.to_numpy()),
        "'crad'": lambda: make_model(entities=["crad"]).fit(train, "fraud", time="when"),
        "cannot be an entity": lambda: make_model(entities=["when"]).fit(
            train, "fraud", time="when"
        ),
        "nearly as long": lambda: make_model(label_delay="19d").fit(train, "fraud", time="when"),
        "no column 'fraud'": lambda: model.open_history(log.drop(columns="fraud")),
        "no column 'terminal'": lambda: model.predict(log.drop(columns="terminal"), log),
        "contained dates": lambda: model.predict(log.assign(when=1), log),
        "needs one for each": lambda: model.open_history(log, y=[0, 1]),
        "another model": lambda: model.predict(
            log, make_model(entities=["card"]).fit(train, "fraud", time="when").open_history(log)
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    monkeypatch.setattr(event_reader, "MAX_EVENTS", 1000)
    with pytest.raises(ValueError, match="over 1,000 rows"):
        model.open_history(log)


def test_numeric_time_many_amounts_and_date_columns_are_supported(log, make_model):
    rng = np.random.default_rng(0)
    wide_log = log.assign(**{f"noise{j}": rng.normal(size=len(log)) for j in range(10)})
    numeric_time_log = wide_log.assign(when=(log.when - log.when[0]).dt.total_seconds() / 3600)
    model = make_model(label_delay=48).fit(numeric_time_log[:4500], "fraud", time="when")
    assert "card: amount against usual" in model.history_.names
    assert (
        average_precision_score(
            log.fraud[4700:], compute_scores(model, numeric_time_log[4700:], numeric_time_log)
        )
        > 0.7
    )

    log_with_dates = log.assign(opened=log.when - pd.to_timedelta(log.card, "D"))
    model = make_model().fit(log_with_dates[:4500], "fraud", time="when")
    features = model.history_features(log_with_dates[4700:], log_with_dates)
    assert_allclose(features["when: days since opened"], log.card[4700:])


@pytest.mark.parametrize("n_keys", [3, 100])
def test_entity_keys_ignore_type_and_formatting(n_keys):
    def hash_values(values):
        return hash_entity_column(as_cells(values))

    numbers = np.arange(n_keys)
    for values in (numbers * 1.0, [f" {number:04}" for number in numbers], list(map(str, numbers))):
        assert_array_equal(hash_values(values), hash_values(numbers))
    assert_array_equal(
        hash_values([f"Ab-{number}" for number in numbers])[:2], hash_values(["ab-0 ", "AB-1"])
    )
    for boundary_values in (numbers - 2, numbers + 10**18 - 2):
        assert_array_equal(
            hash_values(boundary_values), hash_values(list(map(str, boundary_values)))
        )
        assert len(set(hash_values(boundary_values))) == n_keys
    assert_array_equal(hash_values([None, *numbers.tolist()])[1:], hash_values(numbers))
    assert hash_values([None, "", "NA", *map(str, numbers)])[:3].tolist() == [0, 0, 0]
    assert hash_values([1.0, np.nan])[1] == 0


def test_budget_and_cost_rules_use_time_and_amount(model, log):
    model, new_rows = copy(model), log[4700:].drop(columns="fraud")
    p, day = compute_scores(model, new_rows, log), new_rows.when.dt.date
    flags = model.set_decision("top=3/day").predict(new_rows, log) == 1
    assert_array_equal(flags, pd.Series(p, new_rows.index).groupby(day).rank("first", False) <= 3)
    flags = model.set_decision("cost=amount/5").predict(new_rows, log) == 1
    assert_array_equal(flags, p * new_rows.amount >= 5 * (1 - p))
    assert not hasattr(model, "threshold_")
    with pytest.raises(ValueError, match="needs the rows"):
        model.decide(np.column_stack([1 - p, p]))
    with pytest.raises(ValueError, match="'amount'"):
        model.set_decision("cost=amout/5")
    with pytest.raises(ValueError, match="with a unit"):
        model.set_decision("top=3/24")
    model.set_decision("alerts=15/day")
    metrics = model.model_.thresholds.compute_validation_metrics(model.model_.rule)
    assert metrics["flag"] == pytest.approx(15 / 75, rel=0.1)


def test_amount_as_sample_weight_warns_and_suggests_cost_rule(log, make_model):
    model = make_model(entities=None, label_delay=None)
    with pytest.warns(UserWarning, match="cost=amount/5"):
        model.fit(log[:2000], "fraud", sample_weight="amount")
