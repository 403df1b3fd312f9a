import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fdus.columns.category import CategoryColumn, find_distinct_keys, normalise_category
from fdus.data.cells import from_strings
from fdus.data.formats import MISSING_TOKENS
from fdus.data.inputs import open_input
from fdus.data.rows import as_rows
from fdus.model.estimator import TableEstimator

RNG = np.random.default_rng(0)
CODES = RNG.integers(100, 160, 400).astype(str).tolist()
TEXTS = st.text("aAzZ07.?/ \t\n\0\x1c\xa0éÉ\uff4f", max_size=5) | st.sampled_from(
    sorted(token.upper() for token in MISSING_TOKENS)
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(TEXTS, max_size=30), st.lists(TEXTS, max_size=30))
def test_vectorised_keys_and_codes_match_scalar_ones(training_cells, new_texts):
    training_cells = training_cells + [f"Code {i}" for i in range(100)]
    keys = find_distinct_keys(from_strings(training_cells))
    assert keys == sorted(set(map(normalise_category, training_cells)))
    column, texts = CategoryColumn("v", levels=keys), [*training_cells, *new_texts, None]
    assert column.parse_cells(from_strings(texts)).tolist() == list(map(column.value, texts))


def test_slices_with_shared_dictionary_are_counted_together(build_schema):
    cells = pd.Categorical(["a"] * 70_000 + ["b"] * 60_000 + ["c"], ["unused", "c", "b", "a"])
    assert build_schema(pd.DataFrame({"v": cells})).columns[0].levels == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("training_cells", "code", "typo"),
    [
        (["?", *CODES[1:]], "FULFILMENT", "12;5"),
        (RNG.integers(10**6, size=400).astype(str), "2A004", "12;5"),
        (list(map(int, CODES)), "SKU40", "4O"),
        (list(map(int, CODES)), "V57", "about 12"),
    ],
)
def test_unseen_code_in_integer_column_is_missing(
    build_schema, tmp_path, training_cells, code, typo
):
    model = TableEstimator()
    model.schema_ = build_schema(pd.DataFrame({"v": training_cells, "x": RNG.random(400)}))

    def make_inputs(cell):
        frame = pd.DataFrame({"v": [cell, "101"] * 50, "x": 0.5})
        frame.to_csv(tmp_path / "new.csv", index=False)
        frame.to_parquet(tmp_path / "new.parquet")
        return frame, frame[:2], tmp_path / "new.csv", tmp_path / "new.parquet"

    def parse_input(X):
        return model.schema_.encode_rows(
            next(open_input(X, model.schema_).iter_feature_blocks(model.schema_))
        ).values[:2, 0]

    for X in make_inputs(code):
        with pytest.warns(UserWarning, match=f"'v'.*'{code}', which count as missing"):
            assert_array_equal(parse_input(X), [np.nan, 101])
    for X in make_inputs(typo):
        with pytest.raises(ValueError, match=f"'{typo}', which is not a number"):
            parse_input(X)


@pytest.mark.parametrize("types", [{}, {"v": "number"}])
def test_code_in_measurement_column_is_rejected(build_schema, types):
    training_cells = CODES if types else RNG.random(400)
    schema = build_schema(pd.DataFrame({"v": training_cells}), types=types)
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="'SKU40'"):
        schema.encode_rows(as_rows({"v": "SKU40"}))


def test_one_code_among_integers_makes_column_categorical(build_schema):
    assert build_schema(pd.DataFrame({"v": [*CODES, "V57"]})).columns[0].kind == "category"


def test_ambiguous_types_keep_kind_in_fold_with_fewer_codes(build_schema):
    frame = pd.DataFrame({"v": [*CODES[3:], "2A1", "2B1", "7C"], "w": ["a", "b"] * 200, "x": CODES})
    types = build_schema(frame).ambiguous_types
    assert types == {"v": "category"}
    assert build_schema(frame[:-1], types=types).columns[0].kind == "category"
