"""The zone and the unit of `time` are those of training, in rows to score and in a history."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fdus

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")


@pytest.fixture(scope="module")
def log():
    """Positives occur from 03:00 to 08:00 in Berlin. Daylight saving starts in the last rows."""
    rng = np.random.default_rng(0)
    time = pd.date_range("2025-02-01", "2025-04-04", periods=2500, tz="Europe/Berlin").floor("s")
    columns = {"card": rng.integers(20, size=2500), "x": rng.normal(size=2500)}
    return pd.DataFrame({"time": time, **columns, "label": (abs(time.hour - 5) <= 2).astype(int)})


def fit_model(log, **options):
    model = fdus.BoundaryClassifier(entities=["card"], effort=0.1, random_state=0, **options)
    return model.fit(log, "label", time="time")


def as_epoch(log, unit):
    return log.assign(time=log.time.dt.as_unit(unit).astype("int64"))


def reload_model(model, directory):
    fdus.save(model, directory / "model")
    return fdus.load(directory / "model")


@pytest.mark.parametrize("container", ["frame", "csv", "parquet", "dask"])
def test_hour_feature_is_local(log, container, tmp_path):
    train = log[:2000]
    if container == "dask":
        train = pytest.importorskip("dask.dataframe").from_pandas(train, npartitions=2)
    elif container != "frame":
        getattr(train, f"to_{container}")(train := tmp_path / f"log.{container}", index=False)
    model, rows = reload_model(fit_model(train), tmp_path), log[2000:]
    history = log.assign(time=log.time.dt.tz_convert("Asia/Tokyo"))
    features = model.history_features(rows, history)
    (hours,) = (values for name, values in features.items() if "hour" in name)
    assert_array_equal(np.floor(hours), rows.time.dt.hour)
    expected = model.predict_proba(rows, log)
    assert_allclose(fdus.check(model, rows, history=log).predictions["model"].proba, expected)


def test_naive_rows_or_history_raise(log):
    model, naive_log = fit_model(log), log.assign(time=log.time.dt.tz_localize(None))
    for rows, history in ((naive_log[-50:], log), (log[-50:], naive_log)):
        with pytest.raises(ValueError, match="no time zone"):
            model.predict_proba(rows, history)
    with pytest.raises(ValueError, match="had no zone"):
        fit_model(naive_log).predict_proba(naive_log[-50:], as_epoch(log, "s"))


@pytest.mark.parametrize("types", [None, {"time": "date"}])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_epoch_unit_is_converted(log, unit, types, tmp_path):
    train = as_epoch(log, unit)
    model = reload_model(fit_model(train, types=types), tmp_path)
    assert model.history_.is_date == bool(types)
    expected = model.predict_proba(train[-50:], train)
    as_epoch(log, "us").to_csv(tmp_path / "history.csv", index=False)
    actual = model.predict_proba(as_epoch(log, "ms")[-50:], tmp_path / "history.csv")
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("time_format", ["%Y%m%d", "%s"])
def test_types_applies_to_time_in_files_and_evaluate(log, time_format, tmp_path):
    log = log.assign(time=log.time.dt.strftime(time_format).astype(int))
    log.to_csv(tmp_path / "log.csv", index=False)
    options = {"types": {"time": "date"}, "label_delay": "1d"}
    assert fit_model(tmp_path / "log.csv", **options).history_.is_date
    model = fdus.BoundaryClassifier(effort=0.1, decision="top=2/day")
    result = fdus.evaluate(model, log, "label", time="time", cv=2, **options)
    assert result.periods[-1]["test_to"].startswith("2025-04-0")


def test_other_scale_of_numeric_time_raises(log):
    log = log.assign(time=(log.time - log.time[0]).dt.total_seconds())
    with pytest.raises(ValueError, match="unit of the training data"):
        fit_model(log).predict_proba(log[-50:].assign(time=log.time * 1000), log)


def test_mixed_epoch_units_in_training_raise(log):
    with pytest.raises(ValueError, match="mixes epoch numbers"):
        fit_model(pd.concat([as_epoch(log[:2000], "s"), as_epoch(log[2000:], "ms")]))


def test_blank_label_is_missing(log):
    labels = np.where(log.index > 2400, " ", np.where(log.label, "yes", "no"))
    assert fit_model(log.assign(label=labels)).classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="no label"):
        fdus.BoundaryClassifier().fit(log[["x"]], labels)
