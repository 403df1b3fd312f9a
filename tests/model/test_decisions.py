import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import balanced_accuracy_score, f1_score, precision_score, recall_score

from fdus import BoundaryClassifier


@pytest.fixture
def predictions(classifier, make_overlapping_classes):
    """A fitted classifier, its probabilities for new rows, and the labels of those rows."""
    X, y, _ = make_overlapping_classes(40_000, seed=1)
    model = classifier.fit(*make_overlapping_classes(12_000)[:2])
    return model, model.predict_proba(X), y


METRICS = {
    "recall": recall_score,
    "fpr": lambda y, y_pred: y_pred[y == 0].mean(),
    "flag": lambda y, y_pred: y_pred.mean(),
}


@pytest.mark.parametrize(("metric", "target"), [("recall", 0.8), ("fpr", 0.05), ("flag", 0.1)])
def test_constraints_are_met_on_new_rows(predictions, metric, target):
    model, proba, y = predictions
    y_pred = model.set_decision(f"{metric}={target}").decide(proba)
    assert METRICS[metric](y, y_pred) == pytest.approx(target, rel=0.1)


def test_precision_constraint_is_met_on_new_rows(predictions):
    model, proba, y = predictions
    assert 0.37 < precision_score(y, model.set_decision("precision=0.4").decide(proba)) < 0.55


def test_metric_rules_are_near_optimal_threshold(predictions):
    model, proba, y = predictions
    for rule, score in (("f1", f1_score), ("balanced_accuracy", balanced_accuracy_score)):
        best_score = max(
            score(y, proba[:, 1] >= threshold) for threshold in np.linspace(0.02, 0.5, 13)
        )
        assert score(y, model.set_decision(rule).decide(proba)) > best_score - 0.02


def test_cost_and_cut_rules_set_fixed_thresholds(predictions):
    model, proba, _ = predictions
    assert model.set_decision("cost=9").threshold_ == pytest.approx(0.1)
    assert_array_equal(model.set_params(decision="cut=0.3").decide(proba), proba[:, 1] >= 0.3)


def test_infeasible_constraint_raises_and_keeps_previous_rule():
    rng = np.random.default_rng(0)
    model = BoundaryClassifier(random_state=0).fit(rng.random((2000, 3)), rng.random(2000) < 0.05)
    with pytest.raises(ValueError, match=r"precision=0.9 cannot be met.*highest precision"):
        model.set_decision("precision=0.9")
    assert model.decision == "f1"


@pytest.mark.parametrize("rule", ["best", "recall", "recall=90", "cost=0", "cut=nan", "f1=2", 0.5])
def test_malformed_rule_is_rejected_before_training(rule):
    with pytest.raises(ValueError, match="decision="):
        BoundaryClassifier(decision=rule).fit(None, None)


def test_multiclass_rules_improve_their_metric_and_reject_constraints(classifier):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [3000, 300, 100])
    X, X_new = (np.eye(3)[y] * 1.5 + rng.normal(size=(len(y), 3)) for _ in range(2))
    proba = classifier.fit(X, y).predict_proba(X_new)
    y_argmax, y_f1 = proba.argmax(axis=1), classifier.decide(proba)
    assert f1_score(y, y_f1, average="macro") > f1_score(y, y_argmax, average="macro")
    y_balanced = classifier.set_decision("balanced_accuracy").decide(proba)
    assert balanced_accuracy_score(y, y_balanced) > balanced_accuracy_score(y, y_f1)
    with pytest.raises(ValueError, match="two classes"):
        classifier.set_decision("recall=0.9")
