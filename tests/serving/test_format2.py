"""Every release loads format 2. Never regenerate the golden files in `format2/`: fix the reader.

The models were trained on generated rows, and together have every kind of column, feature and
member. `answers.json` has the predictions of the release that wrote them, for the data files and
the inputs in golden_inputs.py. `again` is a format 1 model that was resaved in format 2.
"""

import json
from pathlib import Path

import polars as pl
import pytest
from libraries import import_library
from numpy.testing import assert_allclose
from serving.golden_inputs import open_input
from serving.reference_scorer import parse_document, predict_proba

import fdus

GOLDEN_DIRECTORY = Path(__file__).parent / "format2"
EXPECTED = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())


@pytest.mark.parametrize(
    ("model_name", "input_name"),
    [(model_name, input_name) for model_name in EXPECTED for input_name in EXPECTED[model_name]],
)
def test_golden_file_gives_recorded_predictions(model_name, input_name, monkeypatch):
    if model_name == "photos":
        import_library("onnxruntime")
    monkeypatch.chdir(GOLDEN_DIRECTORY)  # The model stores a relative path to its encoder.
    monkeypatch.setenv("FDUS_CACHE", "")
    model, expected = fdus.load(f"{model_name}.fdus"), EXPECTED[model_name][input_name]
    X = open_input(input_name, GOLDEN_DIRECTORY)
    history = model.history_ and "history.parquet"
    proba = model.predict_proba(X, history)
    assert_allclose(proba, expected["probabilities"], rtol=1e-4, atol=1e-8)
    assert model.decide(proba, X).tolist() == expected["labels"]


@pytest.mark.parametrize("model_name", ["table", "small", "classes"])
def test_specification_reproduces_recorded_probabilities(model_name):
    document = parse_document((GOLDEN_DIRECTORY / f"{model_name}.fdus").read_bytes())
    rows = pl.read_parquet(GOLDEN_DIRECTORY / "rows.parquet").iter_rows(named=True)
    reference_proba = [predict_proba(document, row) for row in rows]
    assert_allclose(
        reference_proba, EXPECTED[model_name]["rows.parquet"]["probabilities"], atol=1e-5
    )
