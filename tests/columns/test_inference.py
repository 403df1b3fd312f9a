from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fdus
from fdus.columns import summary
from fdus.columns.schema import LeftOutWarning
from fdus.data import formats
from fdus.data.cells import from_strings
from fdus.data.files.readers import base
from fdus.data.rows import as_rows

RNG = np.random.default_rng(0)
MEASUREMENTS = [f"{value:.2f}" for value in RNG.lognormal(5, 1, 600)]
AGES = RNG.integers(18, 90, 600).astype(str).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        [*AGES, *(f"QX {i}" for i in range(150))],
        [*AGES, "V57", "V45", "E88"],
        [*AGES, "SKU40"],
        [2**60 + i % 9 for i in range(100)],
        [f"{2001 + i % 19}-{2 + i % 19:02}" for i in range(100)],
    ],
    ids=["tickets", "illnesses", "one stock code", "long integers", "seasons"],
)
def test_codes_are_categories(fit_column, cells):
    assert fit_column(cells)[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "invalid_cells"),
    [
        (AGES, ["4O"]),
        (AGES, ["l8", "ten"]),
        (MEASUREMENTS, ["V57"]),
        (MEASUREMENTS, ["1O.5", "<2", "~3"]),
    ],
)
def test_invalid_cell_among_numbers_is_named_in_error(fit_column, cells, invalid_cells):
    with pytest.raises(ValueError, match=f"position 600 has '{invalid_cells[0]}'.*types="):
        fit_column(cells + invalid_cells)
    assert fit_column(cells + invalid_cells, types={"v": "category"})[0].kind == "category"


@pytest.mark.parametrize(
    ("training_cells", "equivalent_cells"),
    [
        (["007", "012"], [[7, 12], [7.0, 12.0], ["7.0", " 12"], [Decimal(7), Decimal(12)]]),
        (pd.Categorical([7, 12]), [["007", "12.00"], [7.0, 12.0]]),
        (["yes", "no"], [[1, 0], ["TRUE", "false"], [1.0, 0.0]]),
        (pd.Categorical([True, False]), [["Yes", "No"], [1, 0], [True, False]]),
        (["late fee", "ok"], [["Late\xa0 fee", "\uff4f\uff4b"], ["late fee", "OK."]]),
        (["a", "None"], [["a", None]]),
        (pd.Categorical(np.float32([0.1, 0.7])), [["0.1", "0.7"], [0.1, 0.7]]),
    ],
)
def test_equivalent_spellings_get_same_code(fit_column, training_cells, equivalent_cells):
    _, parse_cells = fit_column(pd.Series(training_cells).repeat(10).reset_index(drop=True))
    assert sorted(parse_cells(training_cells)) == [1, 2]
    for cells in equivalent_cells:
        assert parse_cells(cells) == parse_cells(training_cells)


def test_levels_distinct_in_training_stay_distinct(fit_column):
    column, parse_cells = fit_column(["007", "7", "07", "1.10", "1.100", "x"] * 10)
    assert sorted(parse_cells(["007", "7", "07", "1.10", "1.100"])) == [1, 2, 3, 4, 5]
    assert parse_cells([7, 1.1]) == [column.levels.index("7") + 1, 0]


def test_large_integers_are_not_rounded(fit_column):
    codes = [10**17 + 1, 10**17 + 2]
    _, parse_cells = fit_column(codes * 20)
    assert parse_cells(codes) == parse_cells(list(map(str, codes))) == [1, 2]
    assert parse_cells(pd.array([*codes, None], "Int64")) == [1, 2, 0]


@pytest.mark.parametrize(
    ("name", "cells", "is_identifier"),
    [
        ("v", np.r_[np.arange(799), 798], True),
        ("v", np.cumsum(RNG.integers(1, 8, 800)), True),
        (
            "customer_id",
            np.r_[RNG.choice(10**9, 799, replace=False), 5].repeat([1] * 799 + [2]),
            True,
        ),
        ("v", [f"C{i}" for i in [*range(799), 798]], True),
        ("v", np.sort(RNG.choice(10**8, 800, replace=False)), False),
        ("v", np.sort(RNG.integers(1000, size=800)), False),
        ("customer_id", np.arange(900) // 3, False),
        ("v", [f"C{i}" for i in range(790)] + ["ring"] * 10, False),
    ],
)
def test_identifier_detection_ignores_row_order(fit_column, name, cells, is_identifier):
    for ordered_cells in (cells, RNG.permutation(cells)):
        assert (fit_column(ordered_cells, name)[0].note == "a row identifier") == is_identifier


def test_singleton_levels_are_dropped_if_most_values_are_singletons(fit_column):
    assert fit_column([f"C{i}" for i in range(790)] + ["ring"] * 10)[0].levels == ["ring"]
    assert fit_column(["a", "b"] * 20 + ["once"])[0].levels == ["a", "b", "once"]


def test_types_override_inference_and_excluded_columns_are_reported():
    frame = pd.DataFrame({"id": np.arange(200), "shop": np.arange(200) % 7, "same": 1})
    frame["day"], y = 20240101 + frame.shop, np.arange(200) % 5 == 0
    with pytest.warns(LeftOutWarning, match=r"'id' \(a row identifier\), 'same' \(constant\)"):
        fdus.BoundaryClassifier().fit(frame, y)
    types = {"id": "number", "shop": "category", "day": "date"}
    model = fdus.BoundaryClassifier(types=types).fit(frame.drop(columns="same"), y)
    assert {column.name: column.kind for column in model.schema_.columns} == types
    for invalid_types, message in (
        ({"shops": "category"}, "no column 'shops'"),
        ({"id": "int"}, "one of"),
    ):
        with pytest.raises(ValueError, match=message):
            model.set_params(types=invalid_types).fit(frame, y)


def test_sentences_in_categorical_column_are_text(build_schema):
    words = ["the", "parcel", "never", "came", "and", "nobody", "answered", "my", "calls"]
    sentences = pd.Categorical([" ".join(RNG.choice(words, 12)) for _ in range(200)])
    assert build_schema(pd.DataFrame({"v": sentences})).columns[0].kind == "text"


def test_types_of_array_are_keyed_by_index(build_schema):
    X = np.column_stack([np.arange(60) % 3, np.arange(60) / 7])
    assert build_schema(X, types={0: "category"}).columns[0].levels == ["0", "1", "2"]


@pytest.mark.parametrize("types", [None, {"v": "category"}])
def test_codes_in_file_keep_spelling_in_every_block(build_schema, tmp_path, monkeypatch, types):
    monkeypatch.setattr(base, "MAX_BLOCK_CELLS", 400)
    cells = ["1.1", "1.10", "2.5"] * 300 + ["V1", "V2", "V3"] * 5
    path = tmp_path / "t.csv"
    pd.DataFrame({"v": cells, "y": np.arange(len(cells)) % 2}).to_csv(path, index=False)
    levels = build_schema(path, "y", types=types).columns[0].levels
    assert levels == ["1.1", "1.10", "2.5", "v1", "v2", "v3"]


def test_partitions_may_store_column_in_different_types(build_schema):
    partitions = [
        pd.DataFrame({"n": [None] * 50, "c": np.arange(50) % 2}),
        pd.DataFrame({"n": np.arange(50) % 9, "c": ["0", "other"] * 25}),
    ]
    partitions = [partition.assign(y=np.arange(50) % 2) for partition in partitions]
    dask_frame = dd.from_map(
        lambda i: partitions[i], [0, 1], meta=partitions[0], enforce_metadata=False
    )
    number, category = build_schema(dask_frame, "y").columns
    assert (number.kind, category.levels) == ("number", ["0", "1", "other"])


def test_most_frequent_levels_are_kept_beyond_max_levels(fit_column, monkeypatch):
    monkeypatch.setattr(summary, "MAX_LEVELS", 3)
    cells = [f"level {k}" for k in range(9) for _ in range(10 + k)]
    assert fit_column(RNG.permutation(cells))[0].levels == ["level 6", "level 7", "level 8"]


@pytest.mark.parametrize(
    ("name", "first_year", "last_year"),
    [
        ("v", 1935, 1979),
        ("v", 1975, 2024),
        ("v", 2024, 2054),
        ("v", 1941, 1960),
        ("dob", 1938, 2005),
    ],
)
def test_two_digit_years_map_to_contiguous_range(fit_column, name, first_year, last_year):
    days = [datetime(year, 3, 16, tzinfo=UTC) for year in range(first_year, last_year + 1)]
    cells = [day.strftime("%d-%b-%y") for day in days]
    assert fit_column(cells, name)[1](cells) == [day.timestamp() for day in days]


def test_new_dates_use_training_order_or_are_rejected_as_ambiguous(fit_column):
    noon = datetime(2024, 2, 1, 12, tzinfo=UTC).timestamp()
    _, parse_cells = fit_column(["25/01/2024", "26/01/2024"] * 5)
    cells = [
        "01/02/2024 12:00",
        "2024-02-01T12:00:00Z",
        "2024-02-01 12:00",
        "2024-02-01T17:30+05:30",
    ]
    assert parse_cells(cells) == [noon] * 4
    assert parse_cells(cells * 30) == [noon] * 120
    with pytest.raises(ValueError, match="position 1 has '01/02/2024'"):
        fit_column(["2024-01-25", "2024-01-26"] * 5)[1](["25/01/2024", "01/02/2024"])


INDIA_TIME_ZONE = timezone(timedelta(hours=5, minutes=30))


@pytest.mark.parametrize(
    ("cells", "kind", "expected_value"),
    [
        (pd.period_range("1970-01-01", periods=4, freq="D"), "date", 86_400),
        (pd.date_range("1970-01-01 05:30", periods=4, freq="h", tz=INDIA_TIME_ZONE), "date", 3600),
        (pd.period_range("1970-01-01", periods=4, freq="Q").astype(str), "date", 90 * 86_400),
        (pd.interval_range(0, 2).repeat(2), "category", 1),
        (pd.Series(np.arange(4) / 2, dtype=np.float16), "number", 0.5),
        (pd.Series(np.arange(4) / 2, dtype="Sparse[float]"), "number", 0.5),
        (pl.Series([0, 5, 7, 5], dtype=pl.Int128), "number", 5),
        (pa.array([0, 90, 5, 7], pa.time32("s")), "number", 90),
        (pa.array([Decimal("0.10"), Decimal("0.30")] * 2), "number", 0.3),
    ],
    ids=["period", "offset", "quarter", "interval", "half", "sparse", "int128", "time", "decimal"],
)
def test_uncommon_dtypes_get_expected_kind_and_value(build_schema, cells, kind, expected_value):
    constructors = {pl.Series: pl.DataFrame, pa.Array: pa.table}
    make_frame = next(
        (
            constructor
            for array_type, constructor in constructors.items()
            if isinstance(cells, array_type)
        ),
        pd.DataFrame,
    )
    X = make_frame({"^a$": cells})
    schema = build_schema(X)
    assert (schema.columns[0].kind, schema.encode_rows(as_rows(X)).values[1, 0]) == (
        kind,
        expected_value,
    )


@pytest.mark.parametrize(
    "text_format",
    [
        formats.NumberFormat(),
        formats.NumberFormat(",", "€"),
        formats.NumberFormat(".", "%"),
        formats.DateFormat(),
        formats.DateFormat("mdy", 1930, accepts_numbers=True),
    ],
)
def test_parse_array_matches_parse_text(text_format):
    fragments = [
        "1",
        "12",
        "2024",
        "345",
        "0",
        ".",
        ",",
        "-",
        "/",
        " ",
        "€",
        "%",
        "e",
        ":30",
        "T",
        "Jan",
    ]
    texts = ["".join(RNG.choice(fragments, RNG.integers(1, 7))) for _ in range(20_000)]
    expected = np.array([*map(text_format.parse_text, texts), np.nan])
    assert (expected == expected).sum() > 10
    assert_allclose(text_format.parse_array(from_strings([*texts, None])), expected, rtol=0)


def test_warning_is_attributed_to_caller():
    X = pd.DataFrame({"a": np.arange(40) % 7, "same": 1})
    with pytest.warns(LeftOutWarning) as recorded_warnings:
        fdus.FDUSClassifier().fit(X, np.arange(40) % 4 == 0)
    assert {warning.filename for warning in recorded_warnings} == {__file__}
