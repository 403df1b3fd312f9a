import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import fdus
from fdus.model.monitoring.drift import DriftWarning
from fdus.model.monitoring.histograms import Histograms

pytestmark = pytest.mark.filterwarnings("error::fdus.DriftWarning")


def make_table(n_rows, seed, first_day=0):
    rng = np.random.default_rng(seed)
    days = first_day + rng.uniform(0, 300, n_rows)
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, n_rows),
            "refund": rng.lognormal(3, 0.5, n_rows) * (rng.random(n_rows) < 0.15),
            "change": rng.normal(size=n_rows),
            "channel": rng.choice(["web", "shop", "phone"], n_rows, p=[0.6, 0.25, 0.15]),
            "customer": [f"c{k}" for k in rng.integers(3000, size=n_rows)],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(days.round(), "D"),
            "day": days.round(),
            "noise": rng.normal(size=n_rows),
        }
    )
    score = np.log(X.amount) + 2.5 * (X.refund > 0) + X.change + 2.5 * (X.channel == "phone")
    score += 3 * X.customer.str.endswith(("0", "5")) - 1  # Or the column would be left out.
    return X, (rng.random(n_rows) < expit(1.5 * score - 11)).astype(int)


def fit_model(X, y, **fit_params):
    return fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(X, y, **fit_params)


@pytest.fixture(scope="module")
def model():
    return fit_model(*make_table(4000, 0))


@pytest.fixture
def X_new():
    return make_table(3000, 1)[0]


def measure_drift(model, X):
    return model.model_.profile.measure_drift(model.model_.score_rows(X)[1])


def find_alarm_columns(model, X):
    return [alarm.column for alarm in measure_drift(model, X).alarms]


@pytest.mark.parametrize("size", [1, 29, 30, 100, 300, 3000])
def test_later_rows_with_unseen_customers_have_no_alarm(model, size):
    for seed in range(1, 9):
        X = make_table(size, seed, first_day=400)[0]
        assert find_alarm_columns(model, X) == []
        model.predict(X)


CORRUPTIONS = {
    "scaled up": ("amount", lambda cells: cells * 100, "are above"),
    "scaled down": ("amount", lambda cells: cells / 1000, "are at most"),
    "mostly zero, scaled up": ("refund", lambda cells: cells * 100, "other than the commonest"),
    "mostly zero, scaled down": ("refund", lambda cells: cells / 100, "are at most"),
    "scaled about the mean": ("change", lambda cells: cells * 5, "in training"),
    "all zero": ("amount", lambda cells: cells * 0, "100% of its values are at most"),
    "all missing": ("amount", lambda cells: cells * np.nan, "100% of its values are missing"),
    "partly missing": ("amount", lambda cells: cells.where(cells.index % 20 < 11), "missing"),
    "unimportant, all missing": ("noise", lambda cells: cells * np.nan, "missing"),
    "missing dates": ("when", lambda cells: cells.where(cells.index < 0), "missing"),
    "missing levels": ("channel", lambda cells: cells.where(cells.index < 0), "missing"),
    "renamed levels": ("channel", lambda cells: cells.str[0], "100% of its values are unseen"),
    "one renamed level": ("channel", lambda cells: cells.replace("phone", "call"), "unseen"),
    "swapped levels": (
        "channel",
        lambda cells: cells.replace({"web": "phone", "phone": "web"}),
        "other levels",
    ),
    "many renamed levels": ("customer", lambda cells: "x" + cells, "unseen"),
}


@pytest.mark.parametrize(
    ("name", "corrupt_column", "fragment"), CORRUPTIONS.values(), ids=CORRUPTIONS
)
def test_only_corrupted_column_has_alarm(model, X_new, name, corrupt_column, fragment):
    X_new[name] = corrupt_column(X_new[name])
    with pytest.warns(DriftWarning, match=f"Column '{name}': .*{fragment}"):
        model.predict(X_new)
    assert find_alarm_columns(model, X_new) == [name]


def test_alarms_require_minimum_row_counts(model, X_new):
    X_new["amount"] *= 100
    assert find_alarm_columns(model, X_new[:99]) == []
    X_new["channel"] = "post"
    assert find_alarm_columns(model, X_new[:29]) == []
    assert find_alarm_columns(model, X_new[:40]) == ["channel"]


def test_shift_of_unimportant_column_is_ranked_without_alarm(model, X_new):
    X_new["noise"] += 1.5
    top_drift = measure_drift(model, X_new).columns[0]
    assert (top_drift.column, top_drift.alarm) == ("noise", False)
    assert top_drift.distance == pytest.approx(0.55, abs=0.1)  # Of two normals 1.5 apart.


def test_equal_shifts_are_ranked_by_importance(model, X_new):
    X_new[["noise", "change"]] += 0.7
    result = measure_drift(model, X_new)
    assert [column.column for column in result.columns[:2]] == ["change", "noise"]
    assert result.risk > 1.3 * result.training_risk
    assert result.risk_distance > 0.08


def test_multiple_blocks_give_one_warning_attributed_to_caller(model):
    X = make_table(150_000, 2)[0].assign(amount=np.nan, channel="post")
    assert len(list(model.model_.iter_blocks(X))) > 1
    with pytest.warns(DriftWarning) as records:
        model.predict(X)
    assert [record.filename for record in records] == [__file__]
    assert "'amount'" in str(records[0].message) and "'channel'" in str(records[0].message)


def test_block_histograms_are_merged_by_row_count(model):
    X = make_table(6000, 3)[0].sort_values("amount")
    blocks = [X[:300], X[300:600], X[600:]]
    assert find_alarm_columns(model, blocks[0]) == ["amount"]
    total = sum(
        (pickle.loads(pickle.dumps(model.model_.score_rows(block)[1])) for block in blocks),
        Histograms(),
    )
    result = model.model_.profile.measure_drift(total)
    assert (result.rows, result.alarms) == (6000, [])


def test_histograms_of_all_rows_are_exact(model, X_new):
    X_new.loc[:749, "amount"] = np.nan
    (rows,), proba = model.model_.iter_blocks(X_new), model.model_.score_rows(X_new)[0]
    profile, encoded = model.model_.profile, model.schema_.encode_rows(rows)
    result = profile.measure_drift(profile.compute_histograms(encoded, proba, use_all_rows=True))
    assert result.columns[0].distance == pytest.approx(0.25)
    assert_allclose(result.risk, proba[:, 1].mean())


def test_column_correlated_with_time_has_no_alarm():
    X, y = make_table(2000, 0)
    X, y = X.drop(columns=["when", "customer"]), y | (X.day % 100 > 80)
    X_later = make_table(1000, 1, first_day=300)[0]
    assert "day" in find_alarm_columns(fit_model(X, y), X_later)
    assert find_alarm_columns(fit_model(X, y, time=X.day.to_numpy()), X_later) == []


def test_unseen_levels_have_no_alarm_if_training_levels_are_transient():
    def make_invoices(seed, first_day):
        X, y = make_table(2000, seed, first_day)
        return X.assign(invoice=[f"i{day}" for day in X.day]), y | (X.day % 20 == 0) & (X.noise > 0)

    (X, y), X_later = make_invoices(0, 0), make_invoices(1, 400)[0]
    assert find_alarm_columns(fit_model(X, y), X_later) == []
    assert find_alarm_columns(fit_model(X.drop(columns=["when", "day"]), y), X_later) == ["invoice"]


def test_unseen_level_rate_excludes_missing_values():
    def make_mostly_missing_codes(seed):
        rng = np.random.default_rng(seed)
        is_present = rng.random(8000) < 0.1
        codes = np.where(rng.random(8000) < 0.85, rng.integers(4, size=8000), np.arange(8000) + 4)
        cells = pd.Series([f"k{k}" if k < 4 else f"s{seed}-{k}" for k in codes]).where(is_present)
        return pd.DataFrame({"code": cells}), is_present & (
            rng.random(8000) < 0.3 + 0.4 * (codes < 2)
        )

    model = fit_model(*make_mostly_missing_codes(0))
    assert model.model_.profile.references[0].unseen_level_rates[0] == pytest.approx(0.15, abs=0.04)
    assert find_alarm_columns(model, make_mostly_missing_codes(1)[0]) == []


def test_class_weights_and_sampling_weights_cause_no_false_alarm(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 2))
    y = X[:, 0] + 0.3 * rng.normal(size=12_000) > 1.7
    is_sampled = y | (rng.random(12_000) < 0.05)
    class_weighted = fit_model(X[:3000], y[:3000], sample_weight=np.where(y[:3000], 19.0, 1.0))
    sampling_weighted = fit_model(
        X[is_sampled], y[is_sampled], sample_weight=np.where(y[is_sampled], 1.0, 20.0)
    )
    for model in class_weighted, sampling_weighted:
        fdus.save(model, tmp_path / "m.fdus")
        loaded = fdus.load(tmp_path / "m.fdus")
        assert find_alarm_columns(loaded, X[3000:]) == []
        assert find_alarm_columns(loaded, X[3000:] * [100, 1]) == ["x0"]


def test_profile_is_unbiased_by_importance_sampling():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(140_000, 2)).astype(np.float32)
    model = fit_model(X[:120_000], rng.random(120_000) < expit(4 * X[:120_000, 0] - 9))
    result = measure_drift(model, X[120_000:])
    assert max(column.distance for column in result.columns) < 0.12
    assert result.risk == pytest.approx(result.training_risk, rel=0.3)


def test_multiclass_model_monitors_sparse_columns():
    rng = np.random.default_rng(0)
    X = rng.random((900, 300)) * (rng.random((900, 300)) < 0.05)
    X[:, 7] = rng.random(900)
    model = fit_model(
        sparse.csr_array(X), np.digitize(X[:, 7] + rng.normal(0, 0.2, 900), [0.7, 0.95])
    )
    assert find_alarm_columns(model, sparse.csr_array(X)) == []
    X[:, 7] *= 100
    assert find_alarm_columns(model, sparse.csr_array(X)) == ["x7"]


def test_saved_model_measures_same_drift(model, X_new, tmp_path):
    fdus.save(model, tmp_path / "m.fdus")
    X_new["amount"] *= 100
    assert measure_drift(fdus.load(tmp_path / "m.fdus"), X_new) == measure_drift(model, X_new)


def test_extreme_values_emit_no_warning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = X[:, 0] + rng.normal(size=400) > 1.5
    X[::7, 1], X[::11, 1], X[:, 2] = np.inf, -1.7e308, X[:, 2] * 1e-200
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="fdus.model.monitoring")
        assert find_alarm_columns(fit_model(X, y), X) == []
