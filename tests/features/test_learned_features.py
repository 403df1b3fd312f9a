"""BoundaryClassifier's learned features on synthetic business tables: accuracy and leakage."""

import numpy as np
import pandas as pd
import pytest
from libraries import open_onnx_session
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

import fdus
from fdus.boundary.search import choose_interactions
from fdus.columns.options import ColumnOptions
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.model.preparation import UniformSampling, prepare_training_set


def fit_classifier(X, y, **params):
    return fdus.BoundaryClassifier(random_state=0, **params).fit(X, y)


def predict_and_check_exports(model, X, directory):
    """Return the positive class's probabilities. Check the model file, ONNX and explanations."""
    proba = model.predict_proba(X)
    fdus.save(model, directory / "m.fdus")
    assert_array_equal(fdus.load(directory / "m.fdus").predict_proba(X), proba)
    fdus.export_onnx(model, directory / "m.onnx")
    session = open_onnx_session(directory / "m.onnx")
    onnx_inputs = {}
    for name in (graph_input.name for graph_input in session.get_inputs()):
        column = X[name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        onnx_inputs[name] = column.to_numpy(float if column.dtype.kind in "if" else object)
    assert_allclose(session.run(None, onnx_inputs)[1], proba, atol=1e-5)
    explanation = fdus.explain(model, X[:50])
    assert_allclose(explanation.base + explanation.values.sum(axis=1), explanation.score, atol=1e-4)
    return proba[:, 1]


def sample_category(rng, n_levels, n_rows):
    """Return a random categorical column as integer codes and as strings."""
    codes = rng.integers(n_levels, size=n_rows)
    return codes, np.char.add("n", codes.astype(str))


# Each of these returns a dict of columns, and a mask of the high-risk rows.


def make_category_cross(rng, n_rows):
    shop_codes, shop = sample_category(rng, 30, n_rows)
    item_codes, item = sample_category(rng, 20, n_rows)
    is_risky = np.random.default_rng(1).random((30, 20))[shop_codes, item_codes] < 0.1
    return {"shop": shop, "item": item}, is_risky


def make_category_threshold_cross(rng, n_rows):
    (shop_codes, shop), amount = sample_category(rng, 150, n_rows), rng.normal(size=n_rows)
    is_risky_level = np.random.default_rng(1).random((150, 2)) < [0.03, 0.3]
    return {"shop": shop, "amount": amount}, is_risky_level[shop_codes, (amount > 0.7) * 1]


def make_numeric_postcodes(rng, n_rows):
    codes = rng.integers(700, size=n_rows)
    postcode = np.where(rng.random(n_rows) < 0.02, np.nan, 900_000_000 + 7 * codes)
    return {"postcode": postcode}, np.random.default_rng(1).random(700)[codes] < 0.1


def make_debt_ratio(rng, n_rows):
    owed, income = rng.lognormal(size=(2, n_rows)) * rng.lognormal(0, 4, n_rows)
    income[::50] = 0
    age = np.where(np.arange(n_rows) % 40, rng.normal(40, 9, n_rows), -999)
    return {"owed": owed, "income": income, "age": age}, owed > 6 * income


def make_date_difference(rng, n_rows):
    opened = pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(4000, size=n_rows), "D")
    days = rng.integers(60, size=n_rows)
    return {"opened": opened, "claimed": opened + pd.to_timedelta(days, "D")}, days < 6


@pytest.mark.parametrize(
    "make_columns",
    [
        make_category_cross,
        make_category_threshold_cross,
        make_numeric_postcodes,
        make_debt_ratio,
        make_date_difference,
    ],
)
def test_interactions_are_learned_saved_and_exported(make_columns, tmp_path):
    rng = np.random.default_rng(0)
    columns, is_risky = make_columns(rng, 12_000)
    X = pd.DataFrame(columns | {f"noise{j}": rng.normal(size=12_000) for j in range(3)})
    y = rng.random(12_000) < np.where(is_risky, 0.6, 0.01)
    p = predict_and_check_exports(fit_classifier(X[:9000], y[:9000]), X[9000:], tmp_path)
    assert roc_auc_score(y[9000:], p) > roc_auc_score(y[9000:], is_risky[9000:]) - 0.035


@pytest.mark.parametrize("n_rows", [5000, 40_000])
def test_split_features_are_independent_of_validation_labels(n_rows):
    rng = np.random.default_rng(0)
    cross_columns, is_risky_cross = make_category_cross(rng, n_rows)
    ratio_columns, is_risky_ratio = make_debt_ratio(rng, n_rows)
    X = pd.DataFrame(cross_columns | ratio_columns)
    y = rng.random(n_rows) < 0.01 + 0.3 * (is_risky_cross | is_risky_ratio)
    source = open_source(X, y)
    sampling = UniformSampling(n_rows, 10, seed=0)
    training_set = prepare_training_set(
        source, count_classes(source), ColumnOptions(), sampling, rng
    )
    plan, matrices = [0, 1] if n_rows > 5000 else list(range(10)), []
    for labels in (y, y ^ training_set.splits.held(1)):
        search_rng = np.random.default_rng(0)
        interactions = choose_interactions(training_set, labels, plan, 1, search_rng)[1]
        assert interactions.formulas and interactions.crosses
        matrices.append(training_set.fit_features(labels, {1: interactions}, [1])[1].matrix(1))
    assert_array_equal(*matrices)


def test_recall_target_holds_on_noise_with_categories_of_any_cardinality():
    results = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({f"c{k}": sample_category(rng, k, 16_000)[1] for k in (8, 40, 300, 3000)})
        X = X.assign(
            code=rng.integers(200, size=16_000), a=rng.random(16_000), b=rng.random(16_000)
        )
        y = rng.random(16_000) < 0.05
        model = fit_classifier(X[:6000], y[:6000], decision="recall=0.8")
        proba = model.predict_proba(X[6000:])
        results.append([model.decide(proba)[y[6000:]].mean(), proba[:, 1].std()])
    recall, proba_std = np.mean(results, axis=0)
    assert recall == pytest.approx(0.8, abs=0.06)
    assert proba_std < 0.005


def test_infrequent_levels_are_calibrated_when_rows_are_subsampled():
    rng = np.random.default_rng(0)
    card_codes, card = sample_category(rng, 50_000, 200_000)
    y = rng.random(200_000) < np.where(card_codes < 500, 0.7, 0.002)
    X = pd.DataFrame({"card": card, "x": rng.normal(size=200_000)})
    p = fit_classifier(X[:150_000], y[:150_000]).predict_proba(X[150_000:])[:, 1]
    fraud_counts = np.bincount(card_codes[:150_000], y[:150_000], 50_000)
    row_counts = np.bincount(card_codes[:150_000], None, 50_000)
    mask = ((fraud_counts == 1) & (row_counts == 2))[card_codes[150_000:]]
    assert p[mask].mean() == pytest.approx(y[150_000:][mask].mean(), rel=0.4)


def test_repeated_levels_of_mostly_unique_column_are_learned():
    rng = np.random.default_rng(0)
    y = rng.random(16_000) < 0.015
    device = np.where(y, rng.integers(4, size=16_000), 10 + np.arange(16_000))
    X = pd.DataFrame({"device": np.char.add("d", device.astype(str)), "x": rng.random(16_000)})
    p = fit_classifier(X[:8000], y[:8000]).predict_proba(X[8000:])[:, 1]
    assert average_precision_score(y[8000:], p) > 0.95


def test_date_without_trend_does_not_shift_future_scores():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6000), "day": pd.Timestamp("2024-01-01")})
    X["day"] += pd.to_timedelta(rng.integers(52, size=6000) * 7, "D")
    model = fit_classifier(X, rng.random(6000) < expit(1.5 * X.x - 4))
    X_future = X.assign(day=pd.Timestamp("2025-02-03"))
    assert_allclose(model.predict_proba(X_future), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [400, 8000])
def test_monotonic_constraints_hold_on_every_row(n_rows, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"late": rng.poisson(2, n_rows) * 1.0, "income": rng.lognormal(0, 2, n_rows)})
    X = X.assign(shop=sample_category(rng, 30, n_rows)[1], x=rng.normal(size=n_rows))
    X.loc[::9, "income"] = np.nan
    # The true signal is not monotonic in `late`.
    signal = 0.7 * X.late + 2 * (X.late == 1) - np.log(X.income.fillna(1)) / 2 + X.x * (X.late - 2)
    y = rng.random(n_rows) < expit(signal - 4.5)
    model = fit_classifier(X, y, monotone={"late": 1, "income": -1})
    assert roc_auc_score(y, predict_and_check_exports(model, X, tmp_path)) > 0.8
    for name, sign in model.monotone.items():
        grid = [-np.inf, *np.unique(X[name].quantile(np.linspace(0, 1, 25))), 1e9, np.inf]
        differences = np.diff(
            [model.predict_proba(X[:400].assign(**{name: value}))[:, 1] for value in grid], axis=0
        )
        assert (sign * differences).min() == 0 < (sign * differences).max()


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"shop": 1}, "has no order"),
        ({"X": 1}, "no column 'X'"),
        ({"x": 2}, "must have the direction"),
        ([1], "must be a dict"),
    ],
)
def test_invalid_monotonic_constraint_raises(monotone, message):
    X = pd.DataFrame({"shop": ["a", "b", "c"] * 20, "x": np.linspace(0, 1, 60)})
    with pytest.raises(ValueError, match=message):
        fit_classifier(X, np.arange(60) % 5 == 0, monotone=monotone)
    with pytest.raises(ValueError, match="two classes"):
        fit_classifier(X, np.arange(60) % 4, monotone={"x": 1})
