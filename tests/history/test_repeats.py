"""Repeated events and labels, coarse timestamps and outlying timestamps."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fdus


@pytest.fixture(scope="module")
def precise_log(make_log):
    """A log with distinct timestamps in milliseconds, a row number and an event id."""
    log = make_log(3000)
    milliseconds = np.sort(np.random.default_rng(0).integers(110 * 86_400_000, size=len(log)))
    return log.assign(
        when=log.when[0] + pd.to_timedelta(milliseconds, "ms"),
        row=log.index,
        payment=[f"P{'aA'[i % 2]}{i // 2}" for i in log.index],
    )


@pytest.fixture(scope="module")
def precise_model(precise_log, make_model):
    with pytest.warns(UserWarning, match="row identifier"):
        return make_model(effort=0.1, label_delay=None).fit(precise_log, "fraud", time="when")


def compute_features(model, rows, history):
    return np.array(list(model.history_features(rows, history).values()))


def assert_same_features(model, rows, history, expected_history):
    assert_allclose(
        compute_features(model, rows, history),
        compute_features(model, rows, expected_history),
        atol=1e-6,
    )


@pytest.mark.parametrize("dropped_columns", [[], ["payment"]])
def test_labels_count_once_and_the_last_one_holds(precise_model, precise_log, dropped_columns):
    rng, log = np.random.default_rng(0), precise_log.copy()
    history = precise_model.open_history(log[:2800].assign(fraud=log.fraud[:2500]))
    history.append(log[2800:].drop(columns="fraud"))
    history.add_labels(log[2500:])
    for size in (1, 1, 300, 40, 1, 300):
        indices = rng.choice(np.arange(2200, 3000), size, replace=False)
        log.loc[indices, "fraud"] = rng.integers(2, size=size)
        for _ in range(2):
            history.add_labels(log.loc[indices].drop(columns=dropped_columns))
    assert len(history) == len(log)
    assert_same_features(precise_model, log[2600:], history, log)


def test_events_with_one_id_count_once(precise_model, precise_log, tmp_path):
    log = precise_log
    repeats = log[2000:2900].assign(row=-1, fraud=np.nan)
    pd.concat([log[:2900], repeats]).to_csv(tmp_path / "log.csv", index=False)
    fdus.save(precise_model, tmp_path / "model.fdus")
    history = fdus.load(tmp_path / "model.fdus").open_history(tmp_path / "log.csv")
    for record in log[2895:2905].to_dict("records") * 2:
        history.append(record)
    history.append(pd.concat([log[2800:], log[2800:]]))
    assert len(history) == len(log)
    assert_same_features(precise_model, log[2500:], history, log)
    batch, unlabelled = log[2850:], log.assign(fraud=log.fraud[:2900])
    with warnings.catch_warnings(action="ignore", category=fdus.HistoryWarning):
        actual = compute_features(precise_model, pd.concat([batch, batch]), log[:2900])
        assert_array_equal(actual[:, :150], compute_features(precise_model, batch, unlabelled))


@pytest.mark.parametrize("payments", [None, ["X1", "x1"]])
def test_distinct_events_with_equal_values_both_count(precise_model, precise_log, payments):
    twins = precise_log.loc[[2900, 2900]].assign(fraud=1, payment=payments)
    history = precise_model.open_history(precise_log)
    for index in range(2):
        history.append(twins.iloc[[index]].drop(columns="fraud"))
    for index in (0, 1, 1, 0):
        history.add_labels(twins.iloc[[index]])
    assert len(history) == len(precise_log) + 2
    assert_same_features(
        precise_model, precise_log[2900:], history, pd.concat([precise_log, twins])
    )


def test_event_id_names_a_column_that_repeats_in_training(precise_log, make_model):
    log = precise_log[:1000].drop(columns="row")
    log = pd.concat([log, log, log, log])
    model = make_model(effort=0.1, event_id="payment").fit(log, "fraud", time="when")
    assert len(model.open_history(log)) == 1000
    assert "payment" in model.schema_.left_out
    with pytest.raises(ValueError, match="needs `entities`"):
        make_model(entities=None, event_id="payment").fit(log, "fraud", time="when")


COARSENINGS = {
    "second": lambda time: time.dt.floor("s"),
    "rounded_minute": lambda time: time.dt.round("min"),
    "day": lambda time: time.dt.floor("D"),
    "local_day": lambda time: (
        time.dt.tz_localize("UTC").dt.tz_convert("US/Pacific").dt.floor("D").dt.tz_convert(None)
    ),
}


@pytest.mark.parametrize("coarsening", COARSENINGS)
def test_coarse_history_hides_own_event(precise_model, precise_log, coarsening):
    history = precise_log.assign(when=COARSENINGS[coarsening](precise_log.when))
    for index in (2900, 2950, 2999):
        row, others = precise_log.loc[[index]], history.drop(index)
        assert_same_features(precise_model, row, history, others)
        appended = precise_model.open_history(others)
        appended.append(history.loc[[index]])
        assert_same_features(precise_model, row, appended, others)


@pytest.mark.parametrize("method", ["floor", "round"])
def test_row_in_whole_seconds_does_not_see_own_event(precise_model, precise_log, method):
    for index in range(2990, 2998):
        row = precise_log.loc[[index]].assign(when=lambda rows: getattr(rows.when.dt, method)("s"))
        assert_same_features(precise_model, row, precise_log, precise_log.drop(index))


def test_rows_in_the_last_period_of_a_coarse_history_count_once(precise_model, precise_log):
    history = precise_log[:2900].assign(when=precise_log.when.dt.floor("D"))
    with warnings.catch_warnings(action="ignore", category=fdus.HistoryWarning):
        extended = precise_model.open_history(history).with_later_rows(precise_log[2800:])
    assert len(extended) == len(precise_log)


def add_outliers(log, *dates):
    return pd.concat([log, log[: len(dates)].assign(when=pd.to_datetime(dates), card=999)])


def test_outliers_do_not_hide_a_short_or_stale_history(model, log):
    rows = log[5000:5050]
    with pytest.warns(fdus.HistoryWarning, match="history is stale"):
        model.predict_proba(rows, add_outliers(log[:4500], "2052-01-01", "2099-01-01"))
    with pytest.warns(fdus.HistoryWarning, match="too short"):
        model.predict_proba(rows, add_outliers(log[4500:5000], "1970-01-01"))
    with pytest.warns(fdus.HistoryWarning, match="labels are stale"):
        history = log[:5000].assign(fraud=log.fraud[:4000])
        model.predict_proba(rows, add_outliers(history, "2052-01-01"))


def test_future_outlier_does_not_stop_rows_extending_the_history(model, log):
    rows, history = log[5000:5100], log[:5000]
    with warnings.catch_warnings(action="error"):
        assert_same_features(model, rows, add_outliers(history, "2052-01-01"), history)


def test_outliers_in_training_change_no_tolerance(model, log, make_model):
    train = add_outliers(log[:4500], "1970-01-01", "2052-01-01")
    train.iloc[-2:, train.columns.get_loc("fraud")] = None
    plan = make_model(effort=0.1).fit(train, "fraud", time="when").history_
    assert plan.time_span == model.history_.time_span
    assert plan.max_interarrival_time == model.history_.max_interarrival_time
