import numpy as np
import polars as pl
import pytest
from libraries import import_library
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score, recall_score

import fdus
from fdus.evaluation.methods import make_method
from fdus.evaluation.peers import PEERS

X, y = make_classification(400, 6, weights=[0.88], random_state=0)


def make_small_peer(name, n_estimators=3):
    """Return a peer whose ensemble, unless it is a sampler, has only `n_estimators` members."""
    import_library(PEERS[name][0].rpartition(".")[0])
    model = make_method(name, 0, 1)
    if "_sampling" not in PEERS[name][0]:
        model.estimator.set_params(n_estimators=n_estimators)
    return model


@pytest.mark.parametrize("name", PEERS)
def test_peers_accept_strings_and_missing_values(name):
    kind = np.where(y, "x", np.where(X[:, 0] > 0, "y", "z")).tolist()
    frame = pl.DataFrame({"n": np.where(X[:, 1] > 1, np.nan, X[:, 1]), "kind": [None, *kind[1:]]})
    result = fdus.evaluate(
        make_small_peer(name), frame, np.where(y, "yes", "no"), cv=[(slice(200), slice(200, 400))]
    )
    assert result.mean()["roc_auc"] > 0.9


@pytest.mark.parametrize(
    ("name", "get_categorical_indices"),
    [
        ("lightgbm", lambda peer: peer.booster_.params["categorical_column"]),
        ("xgboost", lambda peer: [j for j, kind in enumerate(peer.feature_types) if kind == "c"]),
        ("catboost", lambda peer: peer.get_cat_feature_indices()),
    ],
)
def test_boosters_handle_categories_and_missing_values_natively(name, get_categorical_indices):
    shop = [f"shop {i % 15}" for i in range(400)]
    frame = pl.DataFrame({"n": np.where(y, np.nan, X[:, 1]), "shop": shop})
    model = make_small_peer(name).fit(frame, y)
    assert get_categorical_indices(model.estimator_) == [1]
    assert f1_score(y, model.predict(frame.with_columns(shop=pl.lit("new")))) > 0.9


def test_peer_tunes_threshold_and_meets_recall_constraint():
    X, y = make_classification(12_000, 6, weights=[0.95], class_sep=0.5, random_state=1)
    model = make_small_peer("balanced-forest", 30).fit(X[:6000], y[:6000])
    proba, y_test = model.predict_proba(X[6000:]), y[6000:]
    best_f1 = max(
        f1_score(y_test, proba[:, 1] >= threshold) for threshold in np.arange(0.3, 0.95, 0.05)
    )
    assert (
        f1_score(y_test, model.decide(proba)) > best_f1 - 0.03 > f1_score(y_test, proba[:, 1] > 0.5)
    )
    model.set_params(decision="recall=0.8")
    assert recall_score(y_test, model.decide(proba)) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("name", ["smote", "adasyn"])
def test_oversampler_accepts_few_separable_minority_rows(name):
    labels = np.arange(400) < 4
    model = make_small_peer(name).fit(X + 20 * labels[:, None], labels)
    assert model.predict_proba(X[:1] + 20)[0, 1] > model.predict_proba(X[4:])[:, 1].mean()


def test_peer_receives_every_column_of_sparse_matrix():
    X_sparse = sparse.hstack([sparse.random(400, 300, 0.3, random_state=0), y[:, None] * 1.0])
    assert make_small_peer("extra-trees").fit(X_sparse, y).estimator_.n_features_in_ == 301
