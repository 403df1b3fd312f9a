"""The time column is parsed in new rows as it was in training."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fdus
from fdus.columns.time_column import TimeParser


@pytest.mark.parametrize(
    ("texts", "date_order", "expected"),
    [
        (["02/04/2025"], "dmy", np.array(["2025-04-02"], "M8[us]")),
        (["02/04/2025"], "mdy", np.array(["2025-02-04"], "M8[us]")),
        (["02/04/2025", "02/13/2025"], None, np.array(["2025-02-04", "2025-02-13"], "M8[us]")),
        (["2025-04-02 03:00"], "mdy", np.array(["2025-04-02T03"], "M8[us]")),
        (["900", "1,000", "39,900"], None, np.array([900.0, 1000, 39_900])),
        (["007", "12.5", "45322"], None, np.array([7, 12.5, 45322])),
    ],
)
def test_parse_times_returns_dates_or_numbers(texts, date_order, expected):
    assert_array_equal(
        TimeParser.from_date_order(date_order).parse_times(texts), expected, strict=True
    )


@pytest.mark.parametrize(
    ("texts", "date_order", "message"),
    [
        (["02/04/2025"], None, "whether the day, the month or the year"),
        (["02/13/2025"], "dmy", "has '02/13/2025'"),
        (["2025-01-01"] * 30 + ["soon"], None, "has 'soon'"),
        (["2025-01-01", None], None, "missing in 1 of"),
    ],
)
def test_parse_times_rejects_ambiguous_and_invalid_cells(texts, date_order, message):
    with pytest.raises(ValueError, match=message):
        TimeParser.from_date_order(date_order).parse_times(texts)


def write_csv(frame, directory):
    frame.to_csv(directory / "log.csv", index=False)
    return directory / "log.csv"


def write_parquet(frame, directory):
    frame.to_parquet(directory / "log.parquet", row_group_size=100)
    return directory / "log.parquet"


def make_dask_frame(frame, directory):
    import dask.dataframe as dd

    return dd.from_pandas(frame, npartitions=6)  # The first holds only ambiguous dates.


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize(
    "convert_frame",
    [
        lambda frame, _: frame,
        lambda frame, _: pl.from_pandas(frame),
        lambda frame, _: frame.to_dict("records"),
        write_csv,
        write_parquet,
        make_dask_frame,
    ],
    ids=["pandas", "polars", "records", "csv", "parquet", "dask"],
)
def test_new_rows_use_date_order_of_training(
    convert_frame, date_format, make_overlapping_classes, tmp_path
):
    X, y, _ = make_overlapping_classes(1200, offset=-2)
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(1200) // 20, "D")
    log = pd.DataFrame({"x": X[:, 0], "day": days.strftime(date_format), "label": y})
    model = fdus.BoundaryClassifier(decision="top=1/week", random_state=0)
    fdus.save(model.fit(convert_frame(log, tmp_path), "label", time="day"), tmp_path / "model")
    model = fdus.load(tmp_path / "model")
    # These are in one week, but would be a month apart in the other order.
    new_days = pd.to_datetime(["2025-04-02", "2025-04-03"] * 50).strftime(date_format)
    batch = log[:100].assign(day=new_days)
    assert model.predict(batch).sum() == 1
    assert fdus.check(model, batch).n_rows == 100


@pytest.mark.parametrize("pattern", ["%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"])
def test_text_resolves_its_date_order_after_training_on_timestamps(pattern):
    times = pd.date_range("2025-01-13 09:10", periods=40, freq="D", unit="us")
    parser = TimeParser.fit(lambda: [pa.array(times)], None)
    assert_array_equal(parser.parse_times(times.strftime(pattern).tolist()), times)
    assert_array_equal(parser.parse_times(times[:1].strftime(pattern).tolist()), times[:1])
    with pytest.raises(ValueError, match="contained dates in training"):
        parser.parse_times(["soon"])
