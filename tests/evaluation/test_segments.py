"""`check` segments dates in local time, and categories by their column's key rule."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fdus
from fdus.data.cells import as_cells, factorise_cells
from fdus.evaluation.check_input import _concatenate_dictionaries

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")


@pytest.fixture(scope="module")
def frame():
    rng, row_count = np.random.default_rng(0), 900
    times = pd.date_range("2025-02-26", periods=row_count, freq="h", tz="America/Los_Angeles")
    code = rng.choice(["aB1", "Ab1", "7", "07"], row_count)
    colour = rng.choice(["red", "Red", "RED", "None", None], row_count)
    label = (rng.random(row_count) < np.where(code == "aB1", 0.6, 0.1)).astype(int)
    x = rng.normal(size=row_count) + label
    return pd.DataFrame({"at": times, "x": x, "code": code, "colour": colour, "label": label})


def fit_model(rows, **arguments):
    model = fdus.BoundaryClassifier(effort=0.1, random_state=0, n_jobs=1)
    return model.fit(rows, "label", **arguments)


def count_segment_rows(model, rows, by):
    (records,) = fdus.check(model, rows, by=by).by().values()
    return {record["name"]: record["rows"] for record in records}


@pytest.mark.parametrize("role", ["feature", "time", "unused"])
def test_periods_are_in_local_time(frame, role, tmp_path):
    columns = ["x", "label"] + ["at"] * (role != "unused")
    model = fit_model(frame[columns], time="at" if role == "time" else None)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    inputs = [frame, path]
    if role != "unused":  # The model converts to the zone of its training data.
        inputs.append(frame.assign(at=frame["at"].dt.tz_convert("Asia/Tokyo")))
    weeks = frame["at"].dt.tz_localize(None).dt.to_period("W").dt.start_time.dt.strftime("%F")
    months = frame["at"].dt.strftime("%Y-%m")
    for rows in inputs:
        assert count_segment_rows(model, rows, "at") == weeks.value_counts().to_dict()
        if role != "unused":
            assert count_segment_rows(model, rows, "month") == months.value_counts().to_dict()


def test_blocks_of_different_types_keep_utc_offsets(frame):
    chunks = [factorise_cells(as_cells(frame["at"][:1])), factorise_cells(pa.nulls(1))]
    values, _ = _concatenate_dictionaries(chunks)
    assert pd.Timestamp(values[0].as_py()).isoformat() == frame["at"][0].isoformat()


@pytest.mark.parametrize("columns", [["x"], ["x", "code", "colour"]])
def test_categories_follow_key_rule(frame, columns):
    model = fit_model(frame[[*columns, "label"]])
    assert count_segment_rows(model, frame, "code") == frame.code.value_counts().to_dict()
    counts = count_segment_rows(model, frame, "colour")
    expected = frame.colour.fillna("(missing)").str.lower().value_counts().to_dict()
    assert {name.lower(): count for name, count in counts.items()} == expected


def test_entities_follow_key_rule(frame):
    model = fdus.BoundaryClassifier(effort=0.1, entities=["colour"], label_delay="1h", n_jobs=1)
    rows = frame[frame.colour.str.lower() == "red"].drop(columns="code")
    model.fit(rows[:300], "label", time="at")
    (records,) = fdus.check(model, rows[300:], by="colour", history=rows).by().values()
    assert {record["name"] for record in records} == {"red", "Red", "RED"}
