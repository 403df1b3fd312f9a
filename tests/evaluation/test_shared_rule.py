from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from libraries import import_library
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier

import fdus
from fdus.cli import main
from fdus.evaluation.methods import make_method

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 2)), columns=["a", "b"])
Y = (X.a.to_numpy() + RNG.normal(size=3000) > 2.2).astype(int)


def make_classifier(**parameters):
    return fdus.FDUSClassifier(max_members=5, n_jobs=1, **parameters)


def test_peers_and_third_party_estimators_get_rule_of_classifier():
    import_library("lightgbm")
    methods = {
        "peer": "lightgbm",
        "ours": make_classifier(decision="recall=0.9"),
        "logistic": LogisticRegression(),
        "ridge": RidgeClassifier(),
        "fixed": FixedThresholdClassifier(LogisticRegression(), threshold=0.5),
    }
    result = fdus.evaluate(methods, X, Y, cv=2, n_jobs=1)
    for name in ("peer", "logistic", "ridge"):
        assert result.mean(name)["recall"] == pytest.approx(0.9, abs=0.06)
        assert result.promise(name).rule == "recall=0.9"
    assert isinstance(result.models["logistic"], LogisticRegression)
    alone = fdus.evaluate(LogisticRegression(), X, Y, cv=2)
    assert result.mean("fixed")["recall"] == alone.mean()["recall"] < 0.3
    assert "fixed by its own predict" in result.summary()
    assert "deciding by its own predict" in alone.summary()


def test_estimator_that_cannot_reach_precision_flags_nothing():
    constant = LogisticRegression(C=1e-9, l1_ratio=1, solver="liblinear")
    methods = {"ours": make_classifier(decision="precision=0.6"), "linear": constant}
    result = fdus.evaluate(methods, X, abs(X.a) > 2, cv=2)
    assert result.mean("linear")["recall"] == 0
    assert "In 2 of 2 folds, linear catches no row" in result.summary()


def test_third_party_estimator_is_tuned_for_several_classes():
    labels = np.where(X.b + RNG.normal(size=3000) > 2.4, 2, Y)
    methods = {"ours": make_classifier(decision="balanced_accuracy"), "m": LogisticRegression()}
    assert fdus.evaluate(methods, X, labels, cv=2).mean("m")["recall"] > 0.65


@pytest.mark.parametrize("method", ["lightgbm", LogisticRegression()], ids=["peer", "third party"])
def test_scores_do_not_collapse_under_small_weights(method):
    import_library("lightgbm")
    weight = np.tile([0.5, 1.5], 1500)
    expected, actual = (
        fdus.evaluate(method, X, Y, sample_weight=weight * scale, cv=2, n_jobs=1).mean()
        for scale in (1, 2**-12)
    )
    for metric in ("average_precision", "f1", "brier"):
        assert actual[metric] == pytest.approx(expected[metric], abs=0.005)


@pytest.mark.parametrize("is_named", [True, False], ids=["peer", "third party"])
def test_scores_do_not_collapse_if_majority_is_subsampled(is_named):
    xgboost = import_library("xgboost")
    method = "xgboost" if is_named else xgboost.XGBClassifier(n_estimators=20, n_jobs=1)
    weight = np.where(Y, 1e-4, 2e-2)
    assert fdus.evaluate(method, X, Y, sample_weight=weight, cv=2, n_jobs=1).mean()["roc_auc"] > 0.7


def test_estimator_that_rejects_inner_fold_decides_by_own_predict():
    smote = import_library("imblearn.over_sampling").SMOTE()
    pipeline = import_library("imblearn.pipeline").make_pipeline(smote, LogisticRegression())
    y = X.a.rank(ascending=False) <= 12
    result = fdus.evaluate({"ours": make_classifier(), "smote": pipeline}, X, y, cv=2, n_jobs=1)
    assert result.mean("smote")["f1"] == fdus.evaluate(pipeline, X, y, cv=2).mean()["f1"]
    assert "In 2 of 2 folds, smote was not tuned" in result.summary()
    assert "tuning_error" not in result.scores.columns


def test_peer_gets_event_id(tmp_path, capsys):
    import_library("lightgbm")
    log = X.assign(day=np.arange(3000) / 50, card=np.arange(3000) % 40, ref=np.arange(3000), y=Y)
    ours = make_classifier(entities=["card"], label_delay=1, event_id="ref")
    result = fdus.evaluate([ours, "lightgbm"], log, "y", time="day", cv=2, n_jobs=1)
    assert result.models["lightgbm"].timeline_.event_reader.id_column == "ref"
    log.to_csv(path := tmp_path / "log.csv", index=False)
    flags = "-t y -m lightgbm --time day --entity card --label-delay 1 --event-id ref --folds 2"
    with suppress(SystemExit):
        main(["evaluate", str(path), *flags.split(), "--jobs", "1"])
    assert "Columns left out: 'ref'" in " ".join(capsys.readouterr().out.split())


def test_peer_gets_history_features_of_classifier():
    import_library("lightgbm")
    day, terminal = np.sort(RNG.uniform(0, 60, 4000)), RNG.integers(40, size=4000)
    log = pd.DataFrame({"day": day, "terminal": terminal, "x": RNG.normal(size=4000)})
    log["label"] = np.where(day < 58, abs(day - 1.5 * terminal) < 4, np.nan)
    ours = make_classifier(entities=["terminal"], label_delay=1, random_state=3)
    result = fdus.evaluate(
        {"ours": ours, "peer": "lightgbm"}, log, "label", time="day", cv=2, n_jobs=1
    )
    assert result.models["peer"].schema_.names == result.models["ours"].schema_.names
    assert result.mean("peer")["average_precision"] > 0.5
    assert not any("No history" in note for note in result.notes)
    labelled_count = log.label.count()
    assert f"has 4,000 rows. It has labels for {labelled_count:,} rows" in result.summary()
    assert "“1” rows" in result.summary()


def test_catboost_accepts_negative_thread_count():
    import_library("catboost")
    peer = make_method("catboost", 0, -2)
    peer.estimator.set_params(n_estimators=3)
    assert fdus.evaluate(peer, X, Y, cv=2, n_jobs=-2).mean()["roc_auc"] > 0.8
