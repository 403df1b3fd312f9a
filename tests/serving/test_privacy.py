"""Model files and ONNX graphs hold no personal values, and still score as the fitted model."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from libraries import open_onnx_session
from numpy.testing import assert_allclose, assert_array_equal
from serving import reference_scorer

import fdus
from fdus.columns.category import CategoryColumn
from fdus.columns.options import ColumnOptions
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.features.base import EncodedRows
from fdus.features.ngrams import build_code_point_matrix
from fdus.features.scaled import ScaledFeatures
from fdus.features.target_encoding import HASH_BASE, HASH_MODULUS
from fdus.model.level_signal import MIN_LEVEL_Z_SCORE, compute_level_z_score
from fdus.model.monitoring.bins import _compute_bin_edges
from fdus.model.preparation import UniformSampling, prepare_training_set
from fdus.model.training import InteractionFeatures
from fdus.utils.storage.container import pack_document, unpack_document
from fdus.utils.storage.records import Record

CUSTOMER_COUNT, ROW_COUNT = 500, 2400
CLASSIFIERS = {
    "boundary": lambda seed=0: fdus.BoundaryClassifier(effort=0.3, random_state=seed, n_jobs=1),
    "fdus": lambda seed=0: fdus.FDUSClassifier(max_members=5, random_state=seed, n_jobs=1),
}
EMAILS = np.array([f"user{index}@example.com" for index in range(CUSTOMER_COUNT)], object)
NAMES = np.array([f"name{index}x" for index in range(CUSTOMER_COUNT)], object)


def make_table(customer_effect, values=EMAILS):
    """Return `(X, y)`, where a fifth of the customers add `customer_effect` to the log odds."""
    rng = np.random.default_rng(0)
    customers, amounts = rng.integers(CUSTOMER_COUNT, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    log_odds = amounts + customer_effect * (customers % 5 == 0) - 2.5
    y = rng.random(ROW_COUNT) < 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame({"amount": amounts, "customer": values[customers]}), y


def write_files(model, X, directory):
    """Return the loaded model and the bytes of both files, after comparing their scores of `X`."""
    fdus.save(model, directory / "m.fdus")
    loaded, proba = fdus.load(directory / "m.fdus"), model.predict_proba(X)
    assert_array_equal(loaded.predict_proba(X), proba)
    fdus.export_onnx(loaded, directory / "m.onnx")
    session = open_onnx_session(directory / "m.onnx")
    assert_allclose(session.run(None, fdus.onnx_inputs(loaded, X))[1], proba, atol=1e-5)
    content = (directory / "m.fdus").read_bytes()
    document = reference_scorer.parse_document(content)
    rows = X[:8].astype(object).where(X[:8].notna(), None).to_dict("records")
    expected = [reference_scorer.predict_proba(document, row) for row in rows]
    assert_allclose(proba[:8], expected, atol=1e-5)
    return loaded, content + (directory / "m.onnx").read_bytes()


def reload_column(column):
    record = Record(*unpack_document(io.BytesIO(pack_document(column.store()))))
    return CategoryColumn.load(column.name, "", record)


@pytest.fixture(scope="module", params=CLASSIFIERS)
def signal_case(request):
    X, y = make_table(4, NAMES)
    return CLASSIFIERS[request.param]().fit(X, y), X


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_large_category_without_signal_is_left_out(method, tmp_path):
    X, y = make_table(0)
    loaded, content = write_files(CLASSIFIERS[method]().fit(X, y), X, tmp_path)
    assert b"example.com" not in content
    assert "without signal" in loaded.schema_.left_out["customer"]
    assert_array_equal(loaded.predict_proba(X[["amount"]]), loaded.predict_proba(X))


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_only_column_without_signal_stores_no_level(method, tmp_path):
    X, y = make_table(0)
    X = X[["customer"]]
    loaded, content = write_files(CLASSIFIERS[method]().fit(X, y), X, tmp_path)
    assert b"example.com" not in content
    assert_allclose(loaded.predict_proba(X)[:, 1], y.mean(), atol=0.03)


def test_missing_values_keep_their_signal_without_the_levels(tmp_path):
    X, y = make_table(4, np.where(np.arange(CUSTOMER_COUNT) % 5, EMAILS, None))
    loaded, content = write_files(CLASSIFIERS["boundary"]().fit(X, y), X, tmp_path)
    assert b"example.com" not in content
    rows = pd.DataFrame({"amount": 0.0, "customer": [None, EMAILS[1], "new@example.com"]})
    missing, seen, unseen = loaded.predict_proba(rows)[:, 1]
    assert missing > 0.6 and seen == unseen < 0.15


def test_rare_levels_with_signal_are_digested(signal_case, tmp_path):
    model, X = signal_case
    with pytest.warns(UserWarning, match="takes 'customer' as codes"):
        loaded, content = write_files(model, X, tmp_path)
    counts = X.customer.value_counts()
    assert {name for name in NAMES if name.encode() in content} == set(counts[counts > 4].index)
    rows = pd.DataFrame({"amount": 0.0, "customer": counts[counts == 4].index})
    is_risky = rows.customer.isin(NAMES[::5])
    proba = loaded.predict_proba(rows)[:, 1]
    assert proba[is_risky].mean() > 3 * proba[~is_risky].mean()
    record = {"amount": 0.0, "customer": f" {rows.customer[0].upper()}"}
    assert_allclose(pickle.loads(pickle.dumps(loaded)).predict_proba(record)[0, 1], proba[0], 1e-5)
    fdus.save(loaded, tmp_path / "again.fdus")
    assert (tmp_path / "again.fdus").read_bytes() == (tmp_path / "m.fdus").read_bytes()
    with pytest.raises(ValueError, match=r"customer\.code"):
        open_onnx_session(tmp_path / "m.onnx").run(None, {name: X[name].to_numpy() for name in X})


def test_loaded_model_names_digested_values_of_given_rows(signal_case, tmp_path):
    import matplotlib.pyplot as plt

    model, X = signal_case
    fdus.save(model, tmp_path / "m.fdus")
    rows = X[X.groupby("customer").amount.transform("size") == 3][:6]
    explanation = fdus.explain(fdus.load(tmp_path / "m.fdus"), rows[["customer", "amount"]])
    ax = explanation.plot(column="customer")
    assert {label.get_text() for label in ax.get_yticklabels()} == set(rows.customer)
    plt.close(ax.figure)


def test_salt_differs_between_models_and_repeats_with_seed():
    X, y = make_table(4)
    X["customer"] = ["a", "b"] * (ROW_COUNT // 2 - 1) + ["rare"] * 2
    models = [CLASSIFIERS["boundary"](seed).fit(X[-300:], y[-300:]) for seed in (0, 0, 1)]
    first, second, third = (
        model.schema_.columns[1].store()["rare"]["levels"]["digests"] for model in models
    )
    assert first == second != third


@pytest.mark.parametrize("unseen_count", [0, 200])  # Many distinct texts take another path.
@pytest.mark.parametrize("rare_levels", [("007", "08", "yes", "é."), ("07", "1.50", "a", "no")])
def test_digested_levels_keep_their_aliases(rare_levels, unseen_count):
    levels = sorted(["", "007", "07", "08", "1.50", "a", "no", "yes", "é."])
    rare_codes = 1 + np.flatnonzero(np.isin(levels, rare_levels))
    column = CategoryColumn("v", "", levels, ["É."], rare_codes=rare_codes, salt=b"s" * 16)
    texts = [*levels, "7", "8", "8.0", "1.5", "A.", "true", "0", "É", "N/A", None, "new"]
    cells = pa.array(texts + [f"u{index}" for index in range(unseen_count)], pa.large_string())
    loaded = reload_column(column)
    assert not {*rare_levels, "É."} & {*loaded.levels, *loaded.spellings}
    assert [loaded.value(text) for text in ("7", "8", "true", None)] == [0, 4, 8, 1]
    assert_array_equal(loaded.parse_cells(cells), column.parse_cells(cells))
    assert_array_equal(reload_column(loaded).parse_cells(cells), column.parse_cells(cells))


def test_digested_first_level_is_not_the_missing_level():
    loaded = reload_column(CategoryColumn("v", "", ["a", "b"], rare_codes=np.array([1])))
    assert (loaded.missing_code, loaded.value(None), loaded.value("a")) == (0, 0, 1)


def test_reference_siphash_matches_published_vector():
    key0, key1 = 0x0706050403020100, 0x0F0E0D0C0B0A0908
    assert reference_scorer.compute_siphash(key0, key0, key1) == 0x93F5F5799A932462


@pytest.mark.parametrize("low", [2 * 10**9, 4 * 10**15])
def test_integer_identifiers_are_not_recoverable(low, tmp_path):
    numbers = np.random.default_rng(1).integers(low, 2 * low, CUSTOMER_COUNT)
    X, y = make_table(3, numbers)
    _, content = write_files(CLASSIFIERS["boundary"]().fit(X, y), X, tmp_path)
    for dtype in ("<f8", "<i8"):
        assert not any(number.tobytes() in content for number in numbers.astype(dtype)[:, None])
    groups = reference_scorer.parse_document(content)["heads"][0]["features"]
    (encoding,) = (group for group in groups if group["kind"] == "target_encoding")
    assert encoding["slot"][: encoding["starts"][1]].tolist() == [1]
    residues = (encoding["keys"] - pow(HASH_BASE, 10, HASH_MODULUS)) % HASH_MODULUS
    assert not np.isin(numbers % HASH_MODULUS, residues).any()


def test_scaling_and_bin_edges_disclose_no_long_integer():
    numbers = np.random.default_rng(0).integers(2 * 10**9, 3 * 10**9, 1000).astype(float)
    with_outlier = np.append(numbers[3:], [4_917_612_345_678.0] * 3)
    values = np.column_stack([np.where(np.arange(1000) % 5, numbers, 0), with_outlier])
    scaled = ScaledFeatures.fit(EncodedRows(values), np.arange(2), np.zeros(2))
    assert scaled.tail_compression.all()
    deviation = 1 / (3 * 1.4826 * scaled.tail_compression)
    edges = _compute_bin_edges(values[:, 0])[0]
    candidates = [scaled.center + sign * deviation for sign in (-1, 0, 1)]
    candidates += [scaled.missing_sentinel, edges, 2 * edges]
    assert not np.isin(np.concatenate(candidates).round(), with_outlier).any()
    assert_allclose(scaled.center, np.median(values, axis=0), rtol=0.005)


def test_level_test_accepts_signal_and_rejects_noise_and_copies():
    rng = np.random.default_rng(0)
    weight, z_scores = np.ones(3000), []
    for _ in range(100):
        codes, folds = rng.integers(600, size=1000), rng.integers(5, size=1000)
        arrays = (np.repeat(array, 3) for array in (codes, rng.random(1000) < 0.1, folds))
        codes, y, folds = arrays
        z_scores.append(compute_level_z_score(codes, y, weight, folds))
    assert np.mean(np.array(z_scores) >= MIN_LEVEL_Z_SCORE) <= 0.02
    codes, folds = rng.zipf(1.3, 3000) % 300, rng.integers(5, size=3000)
    for probability in (
        np.where(codes == 12, 0.9, 0.05),  # One level of about 30 rows.
        np.where(np.bincount(codes)[codes] < 5, 0.15, 0.05),  # Infrequent levels.
    ):
        y = rng.random(3000) < probability
        assert compute_level_z_score(codes, y, weight, folds) > MIN_LEVEL_Z_SCORE


def test_split_selects_category_without_its_validation_labels():
    X, y = make_table(0, EMAILS[np.arange(CUSTOMER_COUNT) % 100])
    source, rng = open_source(X, y), np.random.default_rng(0)
    training_set = prepare_training_set(
        source, count_classes(source, 1), ColumnOptions(), UniformSampling(ROW_COUNT), rng
    )
    # Only folds 0 and 1 together have evidence, so splits 0 and 1 must not use the column.
    is_risky = (training_set.encoded.values[:, 1] <= 20) & (training_set.splits.fold < 2)
    plan = [0, 1, 2]
    interactions = dict.fromkeys(plan, InteractionFeatures())
    task = training_set.fit_features(training_set.y.astype(bool) | is_risky, interactions, plan)[1]
    assert [task.matrix(k)[:, 1:].any() for k in plan] == [False, False, True]


def test_text_without_signal_stores_no_ngram(tmp_path):
    X, y = make_table(0, np.array([f"call {email} back today" for email in EMAILS]))
    model = CLASSIFIERS["boundary"]().set_params(types={"customer": "text"}).fit(X, y)
    loaded, _ = write_files(model, X, tmp_path)
    assert [len(group.buckets) for group in loaded.heads_[0].features.groups[1:2]] == [0]


def test_one_long_text_is_not_padded_in_every_row(tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(["late", "broken", "fine", "good", "parcel", "café", "box", "today"])
    X = pd.DataFrame({"note": [" ".join(rng.choice(words, 6)) for _ in range(1000)]})
    model = CLASSIFIERS["boundary"]().fit(X, X.note.str.count("broken") > 1)
    X.loc[[3, 0, 999], "note"] = ["broken box " * 3000, None, ""]
    inputs = fdus.onnx_inputs(model, X)
    assert inputs["note"].nbytes < 10**6
    fdus.export_onnx(model, tmp_path / "m.onnx")
    session = open_onnx_session(tmp_path / "m.onnx")
    assert_allclose(session.run(None, inputs)[1], model.predict_proba(X), atol=1e-5)
    for rows in (slice(10), slice(100, 110)):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, {"note": inputs["note"][rows]})
    assert build_code_point_matrix(["ab", ""]).tolist() == [[97, 98], [0, 0]]


@pytest.mark.parametrize(
    "template", ["user{}@example.com", "4000 1234 5678 {:04}", "0171555{:04}", "+44 20 7946-{:04}"]
)
def test_frequent_personal_levels_are_digested(template, tmp_path):
    values = np.array([template.format(index % 50) for index in range(CUSTOMER_COUNT)], object)
    X, y = make_table(3, values)
    model = CLASSIFIERS["boundary"]().set_params(types={"customer": "category"}).fit(X, y)
    assert "customer" in model.schema_.used_names
    _, content = write_files(model, X, tmp_path)
    assert not any(value.encode() in content for value in set(values))


def test_ranges_are_exported_as_strings():
    bands = np.array(["0-24999", "25000-49999", "50000-999999", "1000000+", "unknown"], object)
    X, y = make_table(3, bands[np.arange(CUSTOMER_COUNT) % 5])
    assert set(fdus.onnx_inputs(CLASSIFIERS["boundary"]().fit(X, y), X)) == {"amount", "customer"}
