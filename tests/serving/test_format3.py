"""The specification reproduces the predictions of models with the fields of format 3."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from serving import reference_scorer

import fdus
from fdus.columns.keys import DIFFERENCES, KeyRule

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")

ROW_COUNT = 800
KEY_FRAGMENTS = [*"+-007.. aA?é\u2460\u200b\t", "NA", "None", "Yes", "false", "<NA>", "\\N"]


def fit_document(X, y, directory, **parameters):
    model = fdus.BoundaryClassifier(effort=0.1, random_state=0, n_jobs=1, **parameters).fit(X, y)
    fdus.save(model, directory / "model.fdus")
    return model, reference_scorer.parse_document((directory / "model.fdus").read_bytes())


def assert_predictions_match(model, document, rows):
    expected = model.predict_proba(rows)
    assert np.ptp(expected[:, 1]) > 0.5
    actual = [reference_scorer.predict_proba(document, row) for row in rows]
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("zone", "is_text", "is_ambiguous"),
    [("America/New_York", False, False), ("America/New_York", True, True), ("+05:30", True, False)],
)
def test_specification_reproduces_time_zones(zone, is_text, is_ambiguous, tmp_path):
    times = pd.Series(pd.date_range("2024-11-04", periods=ROW_COUNT, freq="211min", tz=zone))
    X = pd.DataFrame({"at": times.astype(str) if is_text else times})
    model, document = fit_document(X, times.dt.hour < 4, tmp_path)
    zones = document["schema"]["columns"][0]["zones"]
    assert zones and (len(zones) > 1) == is_ambiguous
    summer_times = pd.date_range("2025-07-01", periods=48, freq="31min", tz=zone)
    cells = [*summer_times, *times[:24].dt.tz_convert("Asia/Tokyo"), None]
    assert_predictions_match(model, document, [{"at": cell} for cell in cells])
    if is_ambiguous:
        row = {"at": summer_times[0].tz_convert("UTC")}
        with pytest.raises(ValueError, match="local time is unknown"):
            model.predict_proba(row)
        with pytest.raises(ValueError, match="different offsets"):
            reference_scorer.predict_proba(document, row)


def test_specification_reproduces_key_rule(tmp_path):
    levels = ["aB1", "Ab1", "007", "7", "1.10", "1.1", "Shop.", "Yes", "no", "x  y"]
    codes = np.random.default_rng(0).integers(len(levels), size=ROW_COUNT)
    X = pd.DataFrame({"code": np.array(levels)[codes]})
    model, document = fit_document(X, codes % 2, tmp_path, types={"code": "category"})
    significant = document["schema"]["columns"][0]["key_rule"]["significant"]
    assert significant == ["case", "leading_zeros", "trailing_zeros"]
    cells = [*levels, "ab1", " Ab1. ", "07", "7.0", "007.0", "1.100", "Shop", "TRUE", "0", "x y"]
    assert_predictions_match(model, document, [{"code": cell} for cell in [*cells, None]])


def test_specification_reproduces_ordinal_column(tmp_path):
    levels = ["low", "Aa", "AA", "unused", "high"]
    codes = np.random.default_rng(0).choice([0, 1, 2, 4], ROW_COUNT)
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, levels, ordered=True)})
    model, document = fit_document(X, codes >= 2, tmp_path, monotone={"grade": 1})
    assert document["schema"]["columns"][0]["kind"] == "ordinal"
    cells = [*levels, " high.", "aa", None]
    assert_predictions_match(model, document, [{"grade": cell} for cell in cells])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.frozensets(st.sampled_from(DIFFERENCES)),
    st.frozensets(st.sampled_from(["na", "none"])),
    st.lists(st.lists(st.sampled_from(KEY_FRAGMENTS), max_size=5).map("".join), max_size=30),
)
def test_specification_reproduces_keys(significant, literal, texts):
    rule = KeyRule(significant, literal)
    for text in [*texts, "+007.50", "-0.00", "7.", "7.0", "100", "None.", "."]:
        key = reference_scorer.make_key(text, significant, literal)
        assert key == rule.normalise_text(text)
        assert reference_scorer.make_loose_key(key, significant, literal) == rule.make_key(text)
