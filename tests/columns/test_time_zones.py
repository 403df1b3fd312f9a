"""Hours follow a column's own time zone, however its instants are written."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score

import fdus
from fdus.data.files import open_table
from fdus.data.time_zones import TimeZone, infer_zone, sample_offsets
from fdus.utils.storage.records import Record

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")

NEW_YORK = "America/New_York"
WINTER, SPRING = ("2024-11-04", "2025-03-05"), ("2025-03-01", "2025-04-12")


def make_table(period, zone, row_count=1500):
    """Positives occur at 03:00 local time."""
    timestamp = pd.date_range(*period, periods=row_count, tz=zone).floor("s", ambiguous=False)
    x = np.random.default_rng(0).normal(size=row_count)
    return pd.DataFrame({"at": timestamp, "x": x, "label": (timestamp.hour == 3).astype(int)})


def fit_model(X, **options):
    model = fdus.BoundaryClassifier(effort=0.1, random_state=0, n_jobs=1, **options)
    return model.fit(X, "label")


def score(model, X):
    return model.predict_proba(X)[:, 1]


def write_csv(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def convert_zone(frame, zone):
    return frame.assign(at=frame["at"].dt.tz_convert(zone))


def as_text(frame):
    return frame.assign(at=frame["at"].astype(str))


def as_epoch(frame, unit):
    return frame.assign(at=frame["at"].dt.as_unit(unit).astype("int64"))


@pytest.fixture(scope="module")
def zoned_model():
    return fit_model(make_table(WINTER, NEW_YORK))


@pytest.mark.parametrize("name", [NEW_YORK, "Australia/Lord_Howe", "Africa/Casablanca", "UTC"])
def test_offsets_match_zoneinfo(name):
    instants = np.random.default_rng(0).integers(0, 4e9, 2000)
    expected = [
        datetime.fromtimestamp(instant, ZoneInfo(name)).utcoffset().total_seconds()
        for instant in instants.tolist()
    ]
    assert_array_equal(TimeZone((name,)).find_offsets(instants), expected)


def test_offset_changes_at_exact_second():
    transition = datetime(2025, 3, 9, 7, tzinfo=UTC).timestamp()
    offsets = TimeZone((NEW_YORK,)).find_offsets(transition + np.array([-1e-3, 0]))
    assert offsets.tolist() == [-5 * 3600, -4 * 3600]


def test_offsets_of_no_single_zone_give_utc():
    instants = np.linspace(1.7e9, 1.72e9, 300)
    offsets = np.resize([-5 * 3600, 3600, 9 * 3600, 7200, 19_800], 300)
    assert infer_zone(sample_offsets(instants, offsets)).names == ("UTC",)


def test_same_instants_score_alike_in_every_container(zoned_model, tmp_path):
    fdus.save(zoned_model, tmp_path / "model")
    model, X = fdus.load(tmp_path / "model"), make_table(SPRING, NEW_YORK, 400)
    expected = score(zoned_model, X)
    assert average_precision_score(X.label, expected) > 0.9
    X.to_parquet(tmp_path / "rows.parquet")
    for rows in (
        X,
        convert_zone(X, "Asia/Tokyo"),
        convert_zone(X, "dateutil/Europe/Paris"),
        pl.from_pandas(convert_zone(X, "UTC")),
        pa.Table.from_pandas(X),
        X.to_dict("records"),
        as_text(X),
        as_epoch(X, "s"),
        as_epoch(X, "ns"),
        tmp_path / "rows.parquet",
        write_csv(X, tmp_path / "iso.csv"),
        write_csv(X, tmp_path / "us.csv", date_format="%m/%d/%Y %H:%M:%S %z"),
        write_csv(as_epoch(X, "ms"), tmp_path / "epoch.csv"),
    ):
        assert_allclose(score(model, rows), expected, atol=1e-6)
    for rows in (X, as_text(X), as_epoch(X, "ms")):
        actual = [score(model, record)[0] for record in rows[::20].to_dict("records")]
        assert_allclose(actual, expected[::20], atol=1e-6)


@pytest.mark.parametrize("zone", [NEW_YORK, "America/Lima", "Europe/London", "Australia/Sydney"])
def test_training_on_offsets_keeps_local_hour(zone, tmp_path):
    train, X = make_table(WINTER, zone), make_table(SPRING, zone, 400)
    expected = score(fit_model(train), X)
    fdus.save(fit_model(write_csv(train, tmp_path / "train.csv")), tmp_path / "model")
    model = fdus.load(tmp_path / "model")
    for rows in (X, write_csv(X, tmp_path / "rows.csv"), as_text(X).to_dict("records")):
        assert_allclose(score(model, rows), expected, atol=1e-6)
    assert_allclose(score(model, as_text(X).iloc[-1].to_dict()), expected[-1], atol=1e-6)
    assert_allclose(score(model, convert_zone(train, "Asia/Tokyo")), score(model, train))


def test_other_zone_is_converted_only_if_offsets_determine_daylight_saving():
    X = make_table(("2025-06-01", "2025-12-01"), NEW_YORK, 100)
    model = fit_model(as_text(make_table(("2025-02-20", "2025-03-30"), NEW_YORK)))
    assert_allclose(score(model, convert_zone(X, "UTC")), score(model, X))
    model = fit_model(as_text(make_table(WINTER, NEW_YORK)))
    with pytest.raises(ValueError, match="local time is unknown"):
        score(model, convert_zone(X, "UTC"))


def test_difference_of_dates_uses_instants():
    X = make_table(SPRING, NEW_YORK, 300)
    X["copy"] = X["at"].dt.tz_convert("Asia/Tokyo")
    inputs = fdus.onnx_inputs(fit_model(X), X)
    assert_array_equal(inputs["at"], inputs["copy"])


def test_naive_and_zoned_times_are_not_mixed(zoned_model, tmp_path):
    zoned, naive = make_table(SPRING, NEW_YORK, 200)[1:], make_table(SPRING, None, 200)[1:]
    for model, X in ((zoned_model, naive), (fit_model(make_table(WINTER, None)), zoned)):
        record, path = X.iloc[0].to_dict(), write_csv(X, tmp_path / "rows.csv")
        for rows in (X, as_text(X), record, as_text(X).iloc[0].to_dict(), path):
            with pytest.raises(ValueError, match="time zone"):
                score(model, rows)
    mixed = pd.concat([zoned, naive])
    for rows in (mixed, as_text(mixed), write_csv(mixed, tmp_path / "mixed.csv")):
        with pytest.raises(ValueError, match="no time zone, unlike other cells"):
            fit_model(rows)
        with pytest.raises(ValueError, match="no time zone"):
            score(zoned_model, rows)


def test_plain_date_is_local_midnight(zoned_model):
    expected = fdus.onnx_inputs(zoned_model, {"at": "2025-07-01 00:00-04:00", "x": 0})["at"]
    for cell in ("2025-07-01", datetime(2025, 7, 1).date(), 20250701):
        assert fdus.onnx_inputs(zoned_model, {"at": cell, "x": 0})["at"] == expected


def test_epoch_numbers_near_1970_keep_unit_of_training():
    X = make_table(("1950-01-01", "2005-01-01"), "UTC", 600)
    model = fit_model(as_epoch(X, "ms"), types={"at": "date"})
    assert_array_equal(fdus.onnx_inputs(model, as_epoch(X, "ms"))["at"], as_epoch(X, "s")["at"])
    with pytest.raises(ValueError, match="not a date"):
        score(model, as_epoch(X, "us"))


def test_table_read_keeps_zone(tmp_path):
    X = make_table(SPRING, NEW_YORK, 300)
    timestamps = open_table(write_csv(X, tmp_path / "rows.csv")).read()["at"]
    assert timestamps.dt.hour().to_list() == X["at"].dt.hour.tolist()
    assert timestamps.dt.epoch("s").to_list() == as_epoch(X, "s")["at"].tolist()


def test_unknown_zone_in_model_file_is_rejected():
    with pytest.raises(ValueError, match="zones must name time zones"):
        TimeZone.load(Record({"zones": ["../../Nowhere"]}, None), "zones")


@pytest.mark.parametrize(
    ("zone", "convert_frame"),
    [(NEW_YORK, pd.DataFrame), (NEW_YORK, as_text), ("Europe/London", as_text)],
)
def test_graph_follows_daylight_saving(zone, convert_frame, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = fit_model(convert_frame(make_table(WINTER, zone)))
    fdus.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    X = make_table(("2025-03-01", "2026-12-01"), zone, 999)
    X.loc[0, "at"] = pd.NaT
    (actual,) = session.run(["probabilities"], fdus.onnx_inputs(model, X))
    assert_allclose(actual, model.predict_proba(X), atol=1e-5)
    if zone == "Europe/London":  # "+00:00" needs no input of offsets, which are 0 by default.
        X = convert_zone(X[1:], "UTC")
        inputs = {"at": as_epoch(X, "s")["at"].to_numpy(float), "x": X.x.to_numpy()}
        assert_allclose(
            session.run(["probabilities"], inputs)[0], model.predict_proba(X), atol=1e-5
        )


@pytest.mark.parametrize("container_name", ["pandas", "arrow", "feather"])
@pytest.mark.parametrize("time", [None, "at"])
def test_categorical_timestamps_keep_zone(container_name, time, tmp_path):
    train, X = make_table(WINTER, NEW_YORK, 600), make_table(SPRING, NEW_YORK, 200)
    categorical = train.astype({"at": "category"})
    if container_name != "pandas":
        table = pa.Table.from_pandas(train)
        categorical = table.set_column(0, "at", table["at"].dictionary_encode())
    if container_name == "feather":
        with pa.ipc.new_file(tmp_path / "train.feather", categorical.schema) as writer:
            writer.write_table(categorical)
        categorical = tmp_path / "train.feather"
    expected_model, model = (
        fdus.BoundaryClassifier(effort=0.1, random_state=0, n_jobs=1).fit(rows, "label", time=time)
        for rows in (train, categorical)
    )
    for rows in (X, X.astype({"at": "category"})):
        assert_allclose(score(model, rows), score(expected_model, X), atol=1e-6)
    column = model.model_.timeline.parser.date_column if time else model.model_.schema.columns[0]
    assert column.zone == TimeZone((NEW_YORK,))
