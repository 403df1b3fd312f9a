import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fdus
from fdus.columns.format1 import Format1CategoryColumn
from fdus.columns.time_column import TimeParser
from fdus.data.cells import as_cells, decode_dictionary
from fdus.data.inputs import open_source
from fdus.data.labels import UNLABELLED, match_labels
from fdus.data.rows import as_rows

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "amount": RNG.normal(size=400),
        "city": RNG.choice(["Oslo", "Lima", None], 400),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300, size=400), "D"),
    }
)
Y = np.where((FRAME.amount > 0.5) & (FRAME.city == "Lima"), "fraud", "ok")


@pytest.fixture(scope="module")
def model():
    return fdus.BoundaryClassifier(random_state=0).fit(FRAME, Y)


@pytest.mark.parametrize("n_rows", [1, 50])
def test_json_records_score_like_typed_frame(model, n_rows):
    record = {"city": "Lima", "amount": "1.5", "day": "2024-05-01T00:00:00Z", "tags": ["a"]}
    typed_frame = pd.DataFrame(
        {"amount": 1.5, "city": ["Lima", None], "day": pd.Timestamp("2024-05-01")}
    )
    expected = model.predict_proba(typed_frame)
    assert_array_equal(model.predict_proba(record), expected[:1])
    incomplete_record = {key: value for key, value in record.items() if key != "city"}
    assert_array_equal(model.predict_proba([record] * n_rows + [incomplete_record])[-2:], expected)
    with pytest.raises(ValueError, match="no column 'city'"):
        model.predict_proba([incomplete_record] * n_rows)
    with pytest.raises(ValueError, match=f"position {n_rows} has 'lots'"):
        model.predict_proba([record] * n_rows + [record | {"amount": "lots"}])
    with pytest.raises(ValueError, match="'city' holds collections"):
        model.predict_proba([record | {"city": ["Lima"]}] * n_rows)


def test_float_array_is_not_copied(build_schema):
    X = RNG.random((100, 3), np.float32)
    assert build_schema(X).encode_rows(as_rows(X)).values is X


def test_masked_cells_and_nan_text_labels_are_missing():
    assert np.isnan(as_rows(np.ma.masked_equal([[1, 2]], 2)).values).tolist() == [[False, True]]
    with pytest.raises(ValueError, match="no label"):
        open_source(np.eye(3), ["a", np.nan, "b"])


def test_format1_category_matches_dates_and_periods():
    column = Format1CategoryColumn("v", "", ["2024-01", "2024-03-05 00:00:00.000000"])
    months = pd.Series(pd.period_range("2024-01", periods=2, freq="M"))
    days = pd.Series(pd.to_datetime(["2024-03-05"]), dtype="category")
    assert column.parse_cells(as_cells(months)).tolist() == [1, 0]
    assert column.parse_cells(decode_dictionary(as_cells(days))).tolist() == [2]


def test_missing_labels_are_allowed_only_if_requested(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 3], "y": ["no", None, "yes"]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for X in (frame, tmp_path / "t.csv", dd.from_pandas(frame, npartitions=1)):
        source = open_source(X, "y", unlabelled=True)
        assert next(source.map_blocks(lambda block: block.y.tolist())) == [0, UNLABELLED, 1]
        assert sum(source.filter_labelled_rows().map_blocks(len)) == 2
        with pytest.raises(ValueError, match="no label"):
            list(open_source(X, "y").map_blocks(len))
    assert match_labels(["1", "0.0", "", "true"], np.array([0, 1])).tolist() == [
        1,
        0,
        UNLABELLED,
        1,
    ]
    with pytest.raises(ValueError, match="'2' is not among"):
        match_labels(["1", "2"], np.array([0, 1]))


def test_times_are_parsed_like_date_columns():
    parse_times = TimeParser.from_date_order(None).parse_times
    assert parse_times(["1/2/24", "1/24/24 7:12"])[0] == np.datetime64("2024-01-02")
    with pytest.raises(ValueError, match="day, the month or the year"):
        parse_times(["1/2/24"])


@pytest.mark.filterwarnings("ignore")
def test_dask_input_supports_size_partitions_and_text_labels():
    dask_frame = dd.from_pandas(FRAME.assign(y=Y), npartitions=8).repartition(partition_size="6kB")
    model = fdus.BoundaryClassifier(random_state=0).fit(dask_frame, "y")
    assert_array_equal(model.predict(dask_frame).compute(), model.predict(FRAME))
    X = da.from_array(FRAME[["amount"]].to_numpy(), 100)
    assert model.fit(X, Y.astype(object)).classes_.tolist() == ["fraud", "ok"]


def run_script(script, directory):
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, timeout=240
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def test_scoring_imports_no_frame_library(model, tmp_path):
    fdus.save(model, tmp_path / "m.fdus")
    FRAME.to_csv(tmp_path / "t.csv", index=False, date_format="%d/%m/%Y")
    FRAME.to_parquet(tmp_path / "t.parquet")
    script = """
import sys, fdus
model = fdus.load("m.fdus")
record = {"amount": 1, "city": "Lima", "day": "2024-05-01"}
for X in ("t.csv", "t.parquet", record, [record] * 100):
    model.predict_proba(X)
print(*{"pandas", "polars", "sklearn"} & set(sys.modules))
"""
    assert run_script(script, tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
def test_forked_worker_succeeds_or_raises_without_deadlock(model, tmp_path):
    fdus.save(model, tmp_path / "m.fdus")
    FRAME.assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    script = """
import os, signal, pandas as pd, polars as pl, fdus
model, frame, table = fdus.load("m.fdus"), pd.read_csv("t.csv"), pl.read_csv("t.csv")
table = pl.concat([table] * 2, rechunk=False).with_columns(pl.col("city").cast(pl.Categorical))
model.predict("t.csv")
if pid := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(200)
print(*(len(model.predict(X)) for X in (frame, "t.csv", table)))
print(*fdus.BoundaryClassifier().fit(frame, "y").classes_)
for operation in (lambda: model.predict(table.lazy()), lambda: fdus.datasets.load("ecoli1")):
    try:
        operation()
    except RuntimeError as error:
        print("spawn" in str(error))
"""
    assert run_script(script, tmp_path) == ["400", "400", "800", "fraud", "ok", "True", "True"]
