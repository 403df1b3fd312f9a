"""Every release loads format 1. Never regenerate the golden files in `format1/`: fix the reader.

Release 0.1.0 trained three models on generated rows like the frame in conftest.py: two binary
BoundaryClassifiers, which together have every kind of member, and a three-class FDUSClassifier.
`expected.json` has its predictions for `rows.csv`, and its thresholds for balanced accuracy.

It also trained `claims` on a messy European CSV file, `codes` on a frame whose categories resemble
numbers, booleans or missing values, and `wide` on sparse rows. `answers.json` has its predictions
for the inputs in golden_inputs.py and for the data files.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from serving.golden_inputs import open_input
from serving.reference_scorer import parse_document, predict_proba

import fdus

GOLDEN_DIRECTORY = Path(__file__).parent / "format1"
EXPECTED_BY_METHOD = json.loads((GOLDEN_DIRECTORY / "expected.json").read_text())
EXPECTED = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
ROWS = pl.read_csv(GOLDEN_DIRECTORY / "rows.csv", try_parse_dates=True)


@pytest.mark.parametrize("method", EXPECTED_BY_METHOD)
def test_golden_file_gives_recorded_predictions(method):
    model, expected = fdus.load(GOLDEN_DIRECTORY / f"{method}.fdus"), EXPECTED_BY_METHOD[method]
    assert_allclose(model.predict_proba(ROWS), expected["probabilities"], atol=1e-5)
    assert model.predict(ROWS).tolist() == expected["labels"]
    assert_allclose(model.set_decision("balanced_accuracy").threshold_, expected["balanced"])


@pytest.mark.parametrize(
    ("model_name", "input_name"),
    [(model_name, input_name) for model_name in EXPECTED for input_name in EXPECTED[model_name]],
)
def test_predictions_match_release_before_and_after_resaving(model_name, input_name, tmp_path):
    model = fdus.load(GOLDEN_DIRECTORY / f"{model_name}.fdus")
    expected = EXPECTED[model_name][input_name]
    fdus.save(model, tmp_path / "again.fdus")
    X = open_input(input_name, GOLDEN_DIRECTORY)
    for loaded in (model, fdus.load(tmp_path / "again.fdus")):
        assert_allclose(loaded.predict_proba(X), expected["probabilities"], rtol=1e-4, atol=1e-8)
        assert loaded.predict(X).tolist() == expected["labels"]


@pytest.mark.parametrize("method", EXPECTED_BY_METHOD)
def test_specification_reproduces_recorded_probabilities(method):
    document = parse_document((GOLDEN_DIRECTORY / f"{method}.fdus").read_bytes())
    reference_proba = np.array([predict_proba(document, row) for row in ROWS.iter_rows(named=True)])
    assert_allclose(reference_proba, EXPECTED_BY_METHOD[method]["probabilities"], atol=1e-5)
