"""A fit replaces the fitted state as a whole, or not at all."""

import inspect
import pickle
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

import fdus
from fdus.baselines import RUSClassifier, RUSSampler, SelfPacedClassifier
from fdus.evaluation.peers import EncodedClassifier
from fdus.members.boosted_trees import BoostedTrees

PACKAGE_DIRECTORY = str(Path(fdus.__file__).parent)


def make_table(row_count, level_count, seed=0):
    rng = np.random.default_rng(seed)
    amount = rng.normal(size=row_count)
    codes = [f"v{code}" for code in rng.integers(level_count, size=row_count)]
    X = pd.DataFrame({"amount": amount, "code": codes})
    return X, (amount + rng.normal(size=row_count) > 1.7).astype(int)


def count_calls(function, interrupt_at=None):
    """Return how many of the package's functions `function` calls, or interrupt at one of them."""
    call_count = 0

    def trace_call(frame, event, argument):
        nonlocal call_count
        code = frame.f_code
        # Python ignores an error while it closes a generator, and one that is raised on entry to
        # `__exit__` would leave the BLAS thread limit in place for other tests.
        is_cleanup = code.co_flags & inspect.CO_GENERATOR or code.co_name == "__exit__"
        if code.co_filename.startswith(PACKAGE_DIRECTORY) and not is_cleanup:
            call_count += 1
            if call_count == interrupt_at:
                raise KeyboardInterrupt

    previous_trace = sys.gettrace()
    sys.settrace(trace_call)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return call_count


def get_outputs(estimator, X):
    if hasattr(estimator, "predict_proba"):
        return estimator.schema_.names, estimator.predict_proba(X), estimator.predict(X)
    return estimator.schema_.names, estimator.sample_indices_


@pytest.mark.parametrize(
    "estimator",
    [
        fdus.BoundaryClassifier(random_state=0, n_jobs=1),
        fdus.FDUSClassifier(max_members=5, random_state=0, n_jobs=1),
        fdus.WUCSampler(random_state=0, n_jobs=1),
        RUSClassifier(random_state=0, n_jobs=1),
        RUSSampler(random_state=0, n_jobs=1),
        SelfPacedClassifier(random_state=0, n_jobs=1),
        EncodedClassifier(LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_interrupted_refit_keeps_previous_model(estimator):
    (X, y), (X_new, y_new) = make_table(400, 4), make_table(500, 60, seed=1)
    X_new = X_new[["code", "amount"]]
    warmed_up = clone(estimator).fit(X_new, y_new)  # Fills the caches, so that call counts repeat.
    call_count = count_calls(lambda: warmed_up.fit(X_new, y_new))
    estimator = clone(estimator).fit(X, y)
    expected = get_outputs(estimator, X)
    for interrupt_at in np.linspace(1, call_count, 40).astype(int):
        with pytest.raises(KeyboardInterrupt):
            count_calls(lambda: estimator.fit(X_new, y_new), interrupt_at)
        np.testing.assert_equal(get_outputs(estimator, X), expected)


@pytest.mark.parametrize(
    "parameters",
    [
        {"monotone": {"misspelled": 1}},
        {"decision": "precision=1"},
        {"decision": "top=5/day"},
        {"decision": "no rule"},
        {"types": "category"},
        {"member_kinds": ["radial"]},
        {"member_kinds": []},
        {"member_kinds": ["networks"], "monotone": {"amount": 1}},
    ],
    ids=str,
)
def test_rejected_refit_keeps_previous_probabilities(parameters):
    X, y = make_table(400, 4)
    model = fdus.BoundaryClassifier(random_state=0).fit(X, y)
    expected = model.predict_proba(X)
    X_new, y_new = make_table(500, 60, seed=1)
    with pytest.raises(ValueError, match="|".join([*parameters, "misspelled", "precision"])):
        model.set_params(**parameters).fit(X_new[["code", "amount"]], y_new[::-1])
    assert_array_equal(model.predict_proba(X), expected)


def test_failed_first_fit_leaves_classifier_unfitted():
    model = fdus.BoundaryClassifier(monotone={"misspelled": 1})
    with pytest.raises(ValueError, match="misspelled"):
        model.fit(*make_table(400, 4))
    assert not hasattr(model, "classes_")
    for call in (check_is_fitted, fdus.info, lambda model: fdus.onnx_inputs(model, [[0.0]])):
        with pytest.raises(NotFittedError):
            call(model)


def test_fitted_model_is_immutable_and_follows_decision_parameter(classifier):
    X, y = make_table(400, 4)
    explanation = fdus.explain(classifier.set_params(decision="cut=1").fit(X, y), X)
    with pytest.raises(FrozenInstanceError):
        classifier.model_.heads = ()
    classifier.decision = "cut=0"
    assert classifier.predict(X).all()
    assert pickle.loads(pickle.dumps(classifier)).predict(X).all()
    assert not explanation.prediction.any()


@pytest.mark.parametrize("kind", [BoostedTrees, "boosted_trees"])
def test_member_kinds_survive_cloning_and_saving(kind, tmp_path):
    X, y = make_table(400, 4)
    model = clone(fdus.BoundaryClassifier(member_kinds=[kind], random_state=0)).fit(X, y)
    assert [type(member) for member in model.heads_[0].members] == [BoostedTrees]
    fdus.save(model, tmp_path / "model.fdus")
    refitted = clone(fdus.load(tmp_path / "model.fdus")).fit(X, y)
    assert_array_equal(refitted.predict_proba(X), model.predict_proba(X))


def test_shap_kernel_explainer_accepts_predict_proba(make_overlapping_classes):
    import shap

    X, y, _ = make_overlapping_classes(500, offset=-2, feature_count=3)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    model = fdus.BoundaryClassifier(random_state=0).fit(X, y)
    explainer = shap.KernelExplainer(model.predict_proba, X[:10])
    values = explainer.shap_values(X[:1], silent=True)
    actual = explainer.expected_value + values[0].sum(axis=0)
    assert_allclose(actual, model.predict_proba(X[:1])[0], atol=1e-6)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


def test_member_votes_and_locate_accept_path(tmp_path):
    X, y = make_table(400, 4)
    X.to_csv(path := tmp_path / "rows.csv", index=False)
    model = fdus.FDUSClassifier(max_members=5, random_state=0).fit(X, y)
    assert_allclose(model.member_votes(path), model.member_votes(X))
    sampler = fdus.WUCSampler(random_state=0).fit(X, y)
    assert_allclose(sampler.locate(path)[1], sampler.locate(X)[1])


def test_predict_uses_predict_proba_of_subclass():
    class Certain(fdus.BoundaryClassifier):
        def predict_proba(self, X, history=None):
            return np.tile([0.0, 1.0], (len(X), 1))

    X, y = make_table(400, 4)
    assert Certain(random_state=0).fit(X, y).predict(X).all()
