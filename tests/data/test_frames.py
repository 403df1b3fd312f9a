import tracemalloc
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fdus import BoundaryClassifier
from fdus.data.rows import Rows, as_rows

ROW_COUNT = 1200


def get_column_kinds(model):
    return {column.name: column.kind for column in model.schema_.columns}


def predict_scores(model, X):
    return model.predict_proba(X)[:, 1]


@pytest.fixture
def mixed_type_data():
    """Return a frame with every column type and with missing values, and its labels."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.normal(size=ROW_COUNT)),
            "count": pd.array(rng.choice([None, 1, 2, 3], ROW_COUNT), dtype="Int64"),
            "city": rng.choice(["Oslo", "Lima", "Pune", None], ROW_COUNT),
            "plan": pd.Categorical(rng.choice(["free", "paid"], ROW_COUNT)),
            "active": pd.array(rng.choice([None, True, False], ROW_COUNT), dtype="boolean"),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(700, size=ROW_COUNT), "D"),
            "wait": pd.to_timedelta(rng.integers(50, size=ROW_COUNT), "m"),
        }
    )
    frame.loc[5, "seen"] = pd.NaT
    return frame, ((frame.city == "Lima") & (frame.amount > 0.3)).to_numpy(bool)


def test_all_frame_types_give_same_model(classifier, mixed_type_data):
    frame, y = mixed_type_data
    expected = predict_scores(classifier.fit(frame, y), frame)
    assert list(get_column_kinds(classifier).values()) == [
        *("number", "number", "category", "category", "number", "date", "number")
    ]
    assert roc_auc_score(y, expected) > 0.99
    converted_frames = [
        pl.from_pandas(frame),
        pl.from_pandas(frame).lazy(),
        pa.table(frame),
        frame.astype(object),
        frame.convert_dtypes(dtype_backend="pyarrow"),
    ]
    for converted in converted_frames:
        assert_allclose(predict_scores(classifier.fit(converted, y), frame), expected)
        assert_allclose(predict_scores(classifier, converted), expected)
    assert_allclose(predict_scores(classifier.fit(frame.to_numpy(), y), frame.to_numpy()), expected)


def test_single_row_scores_match_batch_scores(classifier, mixed_type_data):
    frame, y = mixed_type_data
    expected = predict_scores(classifier.fit(frame, y), pd.concat([frame] * 4))[:12]
    assert_allclose(
        [predict_scores(classifier, frame[i : i + 1])[0] for i in range(12)], expected, 1e-6
    )
    row_frames = [pd.DataFrame([record]) for record in frame[:12].to_dict("records")]
    assert_allclose([predict_scores(classifier, row)[0] for row in row_frames], expected, 1e-6)


def test_target_weights_and_groups_accept_column_names(classifier, mixed_type_data):
    frame, y = mixed_type_data
    weight, group = 1.0 + np.arange(ROW_COUNT) % 3, np.arange(ROW_COUNT) // 4
    expected = predict_scores(classifier.fit(frame, y, weight, group), frame)
    full_frame = frame.assign(y=y, w=weight, g=group)
    assert_array_equal(
        predict_scores(classifier.fit(full_frame, "y", "w", "g"), full_frame), expected
    )
    with pytest.raises(ValueError, match=r"no column 'Y'. Is 'y'"):
        classifier.fit(full_frame, "Y")


def test_columns_are_matched_and_validated_by_name(classifier, mixed_type_data):
    frame, y = mixed_type_data
    expected = predict_scores(classifier.fit(frame, y), frame)
    assert_array_equal(predict_scores(classifier, frame.iloc[:, ::-1].assign(extra="x")), expected)
    with pytest.raises(ValueError, match=r"no column 'city'. Is 'City'"):
        classifier.predict(frame.rename(columns={"city": "City"}))
    with pytest.raises(ValueError, match=r"'amount' held numbers in training.*'lots'"):
        classifier.predict(frame.assign(amount="lots"))
    with pytest.raises(ValueError, match="'seen' held dates"):
        classifier.predict(frame.assign(seen=3))
    with pytest.raises(ValueError, match="column name 'city' is duplicated"):
        classifier.predict(frame.rename(columns={"plan": "city"}))


def test_numeric_frame_columns_are_matched_by_name(classifier, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(500)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(c=1.0)
    expected = predict_scores(classifier.fit(frame, y), frame)
    assert_array_equal(predict_scores(classifier, frame[list("edba")]), expected)
    assert_array_equal(predict_scores(classifier, frame.to_numpy()), expected)


def test_integer_column_labels_are_names_not_indices(classifier, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(500)
    frame = pd.DataFrame(X)
    expected = predict_scores(classifier.fit(frame, y), frame)
    assert_array_equal(predict_scores(classifier, frame[[4, 3, 2, 1, 0]]), expected)


@pytest.mark.parametrize("repeats", [1, 4])
def test_level_matching_ignores_only_case_and_whitespace(classifier, mixed_type_data, repeats):
    frame, y = mixed_type_data
    classifier.fit(frame, y)
    frame = pd.concat([frame.assign(amount=1.5)] * repeats)
    lima_scores = predict_scores(classifier, frame.assign(city="Lima"))
    assert_array_equal(predict_scores(classifier, frame.assign(city=" LIMA")), lima_scores)
    assert predict_scores(classifier, frame.assign(city="Atlantis")).mean() < lima_scores.mean() / 2


def test_numeric_levels_match_across_dtypes(classifier):
    code = np.random.default_rng(0).integers(5, size=500)
    classifier.fit(pd.DataFrame({"code": pd.Categorical(code)}), code == 3)
    assert_array_equal(classifier.predict(pd.DataFrame({"code": [3.0, 2.0]})), [True, False])


@pytest.mark.parametrize("has_signal", [False, True])
def test_high_cardinality_column_has_few_features_and_does_not_leak(classifier, has_signal):
    rng = np.random.default_rng(0)
    shop = rng.integers(3000, size=40_000)
    y = rng.random(40_000) < np.where(has_signal & (shop % 10 == 0), 0.5, 0.04)
    frame = pl.DataFrame({"shop": np.char.add("s", shop.astype(str)), "x": rng.random(40_000)})
    p = predict_scores(classifier.fit(frame[:20_000], y[:20_000]), frame[20_000:])
    assert classifier.heads_[0].features.feature_count == (3 if has_signal else 1)
    assert roc_auc_score(y[20_000:], p) > 0.72 if has_signal else p.std() < 0.01


def test_row_identifiers_are_excluded(classifier):
    rng = np.random.default_rng(0)
    y, permutation = np.arange(ROW_COUNT) < 100, rng.permutation(ROW_COUNT)
    frame = pd.DataFrame(
        {
            "row": np.arange(ROW_COUNT),
            "code": [f"C{i:05}" for i in range(ROW_COUNT)],
            "order_id": np.cumsum(rng.integers(1, 900, ROW_COUNT)),
            "cents": rng.choice(10**9, ROW_COUNT, replace=False),
        }
    )
    classifier.fit(frame.iloc[permutation], y[permutation])
    assert [column.note for column in classifier.schema_.columns] == ["a row identifier"] * 3 + [""]


def test_weekday_of_date_is_learned(classifier):
    days = [date(2020, 1, 1) + timedelta(int(day)) for day in np.arange(1500)]
    y = np.array([day.weekday() == 6 for day in days])
    classifier.fit(pl.DataFrame({"day": days[:1000]}), y[:1000])
    text_frame = pd.DataFrame({"day": [day.isoformat() for day in days[1000:]]})
    assert_array_equal(classifier.predict(text_frame), y[1000:])


def test_text_is_parsed_as_numbers_or_dates_except_for_codes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": rng.random(300).astype(str),
            "exact": [Decimal(int(value)) / 10 for value in rng.integers(99, size=300)],
            "day": rng.choice(["2024-01-05", "2024-03-09"], 300),
            "zip": rng.choice(["02134", "94103"], 300),
            "doors": rng.choice(["2", "3", "4", "5more"], 300),
        }
    )
    model = BoundaryClassifier().fit(frame, np.arange(300) < 30)
    assert list(get_column_kinds(model).values()) == [
        "number",
        "number",
        "date",
        "category",
        "category",
    ]
    frame.loc[41, "price"] = "1O.5"
    with pytest.raises(ValueError, match=r"'price' holds numbers.*position 41 has '1O.5'"):
        model.fit(frame, np.arange(300) < 30)


def test_signal_is_learned_despite_large_offset_outliers_and_infinities(classifier):
    x = np.random.default_rng(0).random(1000)
    column = 1.7e12 + x
    column[:3] = [1e30, np.inf, -np.inf]
    p = predict_scores(classifier.fit(column[:, None], x > 0.9), column[:, None])
    assert roc_auc_score(x > 0.9, p) > 0.98


def test_wide_sparse_input_stays_sparse(classifier):
    rng = np.random.default_rng(0)
    y, token_ids = rng.random(4000) < 0.1, rng.zipf(1.3, (4000, 30)) % 100_000
    token_ids[y, :3] = 50_000 + rng.integers(60, size=(y.sum(), 3))  # Each of these tokens is rare.
    X = sparse.csr_matrix(
        (np.ones(token_ids.size), (np.repeat(np.arange(4000), 30), token_ids.ravel()))
    )
    X.resize(4000, 100_000)
    tracemalloc.start()
    p = predict_scores(classifier.fit(X[:3000], y[:3000]), X[3000:])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 150e6  # A dense matrix would take 1.2 GB.
    assert roc_auc_score(y[3000:], p) > 0.97
    assert classifier.feature_importances_[50_000:50_060].sum() > 0.2
    permuted_label_scores = predict_scores(
        classifier.fit(X[:3000], rng.permutation(y[:3000])), X[3000:]
    )
    assert permuted_label_scores.std() < 0.03


def test_square_array_and_frame_are_concatenated_by_row():
    square, frame = np.array([[1.0, 2.0], [3.0, 4.0]]), pl.DataFrame({"a": [5], "b": [6.0]})
    concatenated = Rows.from_parts([Rows(square, ["a", "b"]), as_rows(frame)])
    assert [concatenated.get_column(name).to_pylist() for name in "ab"] == [[1, 3, 5], [2, 4, 6]]


def test_scored_file_uses_read_options_of_training_file(tmp_path):
    lines = [f"{13 + i % 15}/03/2024;{i % 7},5;{'NA' if i % 9 else 'EU'}" for i in range(90)]
    (tmp_path / "train.csv").write_text("day;size;region\n" + "\n".join(lines))
    (tmp_path / "new.csv").write_text("day;size\n02/01/2024;1,500\n")
    model = BoundaryClassifier(random_state=0).fit(tmp_path / "train.csv", "region")
    assert model.classes_.tolist() == ["EU", "NA"]
    expected = predict_scores(model, pl.DataFrame({"day": [date(2024, 1, 2)], "size": [1.5]}))
    assert_array_equal(predict_scores(model, tmp_path / "new.csv"), expected)
