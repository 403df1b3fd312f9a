"""A table gives the same schema and values in every file format and container."""

from datetime import datetime, timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fdus
from fdus.data.inputs import Input, TableInput, as_table

N_ROWS = 150


def make_timestamps(rng, start=datetime(2021, 1, 1), days=900):
    return [
        start + timedelta(minutes=int(offset)) for offset in rng.integers(days * 1440, size=N_ROWS)
    ]


def make_date_texts(rng, date_format, **date_range):
    return [timestamp.strftime(date_format) for timestamp in make_timestamps(rng, **date_range)]


def insert_missing(rng, values, sentinel=None):
    return [sentinel if rng.random() < 0.15 else value for value in values]


# Each column's expected kind, and a function that generates its cells.
COLUMNS = {
    "size": ("number", lambda rng: insert_missing(rng, rng.normal(size=N_ROWS).round(4))),
    "visits": ("number", lambda rng: insert_missing(rng, rng.integers(9, size=N_ROWS).tolist())),
    "cents": ("number", lambda rng: rng.lognormal(15, 1, N_ROWS).astype(int)),
    "money": ("number", lambda rng: [f"${value:,.2f}" for value in rng.lognormal(7, 1, N_ROWS)]),
    "rate": ("number", lambda rng: [f"{value:.1f}%" for value in rng.random(N_ROWS) * 100]),
    "hours": (
        "number",
        lambda rng: insert_missing(rng, map(str, rng.integers(99, size=N_ROWS)), "?"),
    ),
    "active": ("number", lambda rng: insert_missing(rng, (rng.random(N_ROWS) < 0.5).tolist())),
    "at": ("number", lambda rng: [timestamp.time() for timestamp in make_timestamps(rng)]),
    "seen": ("date", lambda rng: insert_missing(rng, make_timestamps(rng))),
    "booked": ("date", lambda rng: make_date_texts(rng, "%m/%d/%y %H:%M")),
    "issued": ("date", lambda rng: make_date_texts(rng, "%b-%Y")),
    "joined": (
        "date",
        lambda rng: make_date_texts(rng, "%d-%b-%y", start=datetime(1950, 1, 1), days=12_000),
    ),
    "city": (
        "category",
        lambda rng: rng.choice(["Köln", " oslo", "Oslo", "NA", "?", "Lima"], N_ROWS),
    ),
    "insured": (
        "category",
        lambda rng: insert_missing(rng, rng.choice(["yes", "no"], N_ROWS).tolist()),
    ),
    "doors": ("category", lambda rng: rng.choice(["2", "3", "4", "5more"], N_ROWS)),
    "illness": (
        "category",
        lambda rng: rng.choice(["V57", "E88", "V45", *DIAGNOSIS_CODES], N_ROWS),
    ),
    "card": ("category", lambda rng: 10**17 + rng.integers(12, size=N_ROWS)),
    "claim_id": ("ignored", lambda rng: rng.permutation(N_ROWS) * 37),
    "reference": ("ignored", lambda rng: [f"R{i}" for i in rng.permutation(N_ROWS)]),
    "country": ("ignored", lambda rng: ["NO"] * N_ROWS),
    "unused": ("ignored", lambda rng: [None] * N_ROWS),
}
DIAGNOSIS_CODES = [f"{250 + i}.{i % 9 + 1}" for i in range(25)]


def make_table(seed, names):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: COLUMNS[name][1](rng) for name in names})
    x = rng.normal(size=N_ROWS).round(3)
    return frame.assign(x=x, y=(x + rng.normal(size=N_ROWS) > 1).astype(int))


def make_inputs(frame, directory):
    csv, parquet, workbook = (directory / f"t.{suffix}" for suffix in ("csv", "parquet", "xlsx"))
    frame.to_csv(csv, index=False)
    frame.to_parquet(parquet)
    # A workbook stores numbers as floats, so users enter large integers as text.
    frame.astype(dict.fromkeys({"card"} & set(frame), str)).to_excel(workbook, index=False)
    return {
        "frame": frame,
        "records": frame.to_dict("records"),
        "csv": csv,
        "parquet": parquet,
        "excel": workbook,
        "pandas csv": pd.read_csv(csv),
        "pandas excel": pd.read_excel(workbook, engine="calamine", dtype={"card": str}),
        "polars csv": pl.read_csv(csv, infer_schema_length=None),
        "polars parquet": pl.read_parquet(parquet),
        "dask": dd.read_parquet(parquet).repartition(npartitions=4),
    }


def encode_input(schema, X):
    blocks = (Input(X) if (table := as_table(X)) is None else TableInput(table)).iter_blocks()
    return np.vstack([schema.encode_rows(rows).values[:, schema.used_indices] for rows in blocks])


@settings(
    max_examples=6,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
)
@given(st.integers(0, 2**16), st.permutations(list(COLUMNS)), st.integers(8, len(COLUMNS)))
def test_kinds_and_values_do_not_depend_on_input_format(
    build_schema, tmp_path, seed, names, column_count
):
    frame = make_table(seed, names[:column_count])
    kinds = [*(COLUMNS[name][0] for name in names[:column_count]), "number"]
    inputs = make_inputs(frame, tmp_path)
    expected = encode_input(frame_schema := build_schema(frame, "y"), frame)
    for input_name, X in inputs.items():
        assert_allclose(encode_input(frame_schema, X), expected, err_msg=input_name)
    assert_allclose(encode_input(frame_schema, inputs["records"][:5]), expected[:5])
    inputs["shuffled"] = frame.sample(frac=1, random_state=seed)
    inputs |= {name: frame.sort_values(name) for name in {"cents", "y", "illness"} & set(frame)}
    for input_name, X in inputs.items():
        schema = build_schema(X, "y")
        assert [column.kind for column in schema.columns] == kinds, input_name
        assert_allclose(encode_input(schema, frame), expected, err_msg=input_name)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("training_input", ["csv", "pandas excel", "dask"])
def test_model_trained_on_one_format_scores_all_formats_equally(tmp_path, training_input):
    inputs = make_inputs(make_table(0, COLUMNS), tmp_path)
    fitted = fdus.BoundaryClassifier(random_state=0).fit(inputs[training_input], "y")
    fdus.save(fitted, tmp_path / "m.fdus")
    model, expected = fdus.load(tmp_path / "m.fdus"), fitted.predict_proba(inputs["frame"])
    assert expected[:, 1].std() > 0.01
    for input_name, X in inputs.items():
        assert_allclose(np.asarray(model.predict_proba(X)), expected, atol=1e-6, err_msg=input_name)
    assert_allclose(model.predict_proba(inputs["records"][7]), expected[7:8], atol=1e-6)
