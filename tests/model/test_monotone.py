import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from libraries import import_library
from numpy.testing import assert_allclose, assert_array_equal

import fdus

LEVELS = ["low", "Aa", "AA", "unused", "high", "severe"]


def make_classifier(monotone, **parameters):
    return fdus.BoundaryClassifier(0.3, monotone=monotone, random_state=0, n_jobs=1, **parameters)


@pytest.fixture(scope="module")
def grades():
    """The positive rate rises with the grade, except for a dip at "high"."""
    rng = np.random.default_rng(0)
    codes = rng.choice([0, 1, 2, 4, 5], 1500)
    y = rng.random(1500) < np.array([0.02, 0.1, 0.3, 0, 0.1, 0.5])[codes]
    grade = pd.Categorical.from_codes(codes, LEVELS, ordered=True)
    return pd.DataFrame({"grade": grade, "y": y})


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow", "parquet", "dask"])
def test_ordered_categorical_is_constrained(grades, container, tmp_path):
    grades.to_parquet(tmp_path / "grades.parquet")
    X = {
        "pandas": lambda: grades,
        "polars": lambda: pl.from_pandas(grades.astype({"grade": str})).cast(
            {"grade": pl.Enum(LEVELS)}
        ),
        "arrow": lambda: pa.table(grades),
        "parquet": lambda: tmp_path / "grades.parquet",
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(grades, 2),
    }[container]()
    proba = make_classifier({"grade": "up"}).fit(X, "y").predict_proba({"grade": LEVELS})[:, 1]
    assert (np.diff(proba) >= 0).all() and proba[0] < proba[1] < proba[2] < proba[-1]


def test_saved_model_and_graph_take_the_level_text(grades, tmp_path):
    model, X = make_classifier({"grade": 1}).fit(grades, "y"), {"grade": [*LEVELS, "new", ""]}
    expected = model.predict_proba(X)
    fdus.save(model, tmp_path / "model.fdus")
    assert_array_equal(fdus.load(tmp_path / "model.fdus").predict_proba(X), expected)
    assert_allclose(model.predict_proba({"grade": "high"})[0], expected[4])
    fdus.export_onnx(model, tmp_path / "model.onnx")
    session = import_library("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    for inputs in ({"grade": np.array(X["grade"], object)}, fdus.onnx_inputs(model, X)):
        assert_allclose(session.run(["probabilities"], inputs)[0], expected, atol=1e-5)


def test_unordered_category_and_unknown_direction_raise(grades):
    with pytest.raises(ValueError, match="ordered categorical"):
        make_classifier({"grade": 1}).fit(grades.astype({"grade": str}), "y")
    with pytest.raises(ValueError, match=r"'up'.*'down'"):
        make_classifier({"grade": "rising"}).fit(grades, "y")


def test_history_features_of_amounts_and_dates_are_constrained():
    rng, row_count = np.random.default_rng(0), 3000
    card, y = rng.integers(60, size=row_count), rng.random(row_count) < 0.1
    when = pd.date_range("2025-01-01", periods=row_count, freq="h")
    log = pd.DataFrame({"when": when, "card": card, "y": y})
    log["amount"] = rng.lognormal(3, 1, 60)[card] * rng.gamma(9, size=row_count) * (1 + 4 * y)
    log["opened"] = when - pd.to_timedelta(rng.integers(100, size=row_count) // (1 + 4 * y), "D")
    model = make_classifier({"amount": "down", "opened": "DOWN"}, entities=["card"])
    model.fit(log, "y", time="when")
    rows = log.loc[[row_count - 1] * 40]
    for changes in ({"amount": np.geomspace(1, 1e5, 40)}, {"opened": when[::75]}):
        assert np.diff(model.predict_proba(rows.assign(**changes), log)[:, 1]).max() <= 1e-9
    with pytest.raises(ValueError, match="an entity"):
        model.set_params(monotone={"card": 1}).fit(log, "y", time="when")
