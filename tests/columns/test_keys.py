import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fdus
from fdus.columns.keys import DIFFERENCES, KeyRule, infer_entity_rule
from fdus.data.cells import from_strings

TEXTS = st.text("aA07.+- \t\xa0É", max_size=5) | st.sampled_from(["NA", "None", "Yes", "true", "?"])
RULES = st.builds(
    KeyRule,
    st.frozensets(st.sampled_from(DIFFERENCES)),
    st.frozensets(st.sampled_from(["na", "none"])),
)
CASE_SENSITIVE_IDS = [f"001A06V{i:02d}{letter}" for i in range(10) for letter in "aA"]


def infer_rule(texts, counts=1):
    return infer_entity_rule(from_strings(texts), np.broadcast_to(counts, len(texts)))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(RULES, st.lists(TEXTS, max_size=40))
def test_vectorised_keys_match_scalar_keys(rule, texts):
    texts = [*texts, None, *(f"Shop{i}." for i in range(70))]
    assert rule.make_keys(from_strings(texts)).to_pylist() == list(map(rule.make_key, texts))


@pytest.mark.parametrize(
    "texts",
    [
        ["abc", "ABC"],
        ["007", "7", "+7"],
        ["1.1", "1.10"],
        ["Shop12.", "Shop12", "12.", "12"],
        ["yes", "true", "1"],
        ["a b", "a  b", "x²", "x2"],
        ["NA", "none", "DE", ""],
    ],
)
def test_entity_rule_separates_training_values(texts):
    assert len(set(map(infer_rule(texts).make_key, texts))) == len(texts)


def test_entity_rule_ignores_differences_that_training_lacks():
    make_key = infer_rule(["aB3", "Ab3", "7", "7.0", " 7"]).make_key
    assert {make_key(text) for text in ["7", "7.0", "007", " 7 "]} == {"7"}
    assert infer_rule(["007", "7", "Shop"]).make_key("SHOP.") == "shop"


@pytest.mark.parametrize(("texts", "counts"), [(["NA", "1", "2"], 5), (["NA", "C1"], [90, 5])])
def test_missing_token_among_numbers_or_in_many_rows_is_missing(texts, counts):
    assert infer_rule(texts, counts).make_key("NA") == ""


@pytest.mark.parametrize(
    ("cells", "level_count"),
    [
        (["Paris", "PARIS ", "paris", "New York", "NEW YORK", "New york"], 2),
        (["McDonald", "MCDONALD", "mcdonald", "y", "Y"], 2),
        ([f"{word}{i}" for i in range(12) for word in ("Shop", "SHOP", "shop")], 12),
        (["red", "green", "NA", None], 3),
        (["aB3", "Ab3", "x"], 3),
        (CASE_SENSITIVE_IDS, 20),
        ([f"{letter}{i}" for i in range(12) for letter in "tT"], 24),
        (["US", "DE", "NA", None], 4),
    ],
)
def test_category_merges_typed_variants_and_separates_ids(fit_column, cells, level_count):
    column, parse_cells = fit_column(cells * 10)
    assert set(parse_cells(cells)) == set(range(1, level_count + 1))
    assert parse_cells(cells) == list(map(column.value, cells))


def test_unseen_id_does_not_match_a_similar_level(fit_column):
    assert fit_column(["aB3", "Ab3", "cD4"] * 10)[1](["Cd4"]) == [0]
    assert fit_column(["007", "7", "012", "x"] * 10)[1](["12"]) == [0]


def test_case_sensitive_category_survives_saving_and_export(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=1000)
    X = pd.DataFrame({"account": np.array(CASE_SENSITIVE_IDS)[codes]})
    y = rng.random(1000) < 0.4 * (codes % 2)
    fdus.save(fdus.BoundaryClassifier(0.1, random_state=0).fit(X, y), tmp_path / "m.fdus")
    model = fdus.load(tmp_path / "m.fdus")
    texts = [*CASE_SENSITIVE_IDS, CASE_SENSITIVE_IDS[1].lower(), "NULL", ""]
    proba = model.predict_proba({"account": texts})
    assert proba[1:20:2, 1].min() > 3 * proba[:20:2, 1].max()
    onnxruntime = pytest.importorskip("onnxruntime")
    fdus.export_onnx(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (actual,) = session.run(["probabilities"], {"account": np.array(texts, object)})
    assert_allclose(actual, proba, atol=1e-5)
