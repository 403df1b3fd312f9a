"""The estimators work in scikit-learn's tools, although they do not inherit from its classes."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_html_repr

import fdus


def test_nested_parameters_are_set_cloned_and_printed():
    model = fdus.FDUSClassifier(DecisionTreeClassifier(), max_members=5)
    model.set_params(estimator__max_depth=2, estimator=DecisionTreeClassifier(random_state=1))
    assert model.get_params()["estimator__max_depth"] == 2
    assert "estimator__max_depth" not in model.get_params(deep=False)
    member_repr = "DecisionTreeClassifier(max_depth=2, random_state=1)"
    assert repr(model) == f"FDUSClassifier(estimator={member_repr}, max_members=5)"
    assert repr(clone(model)) == repr(model) and clone(model).estimator is not model.estimator
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        model.set_params(depth=3)
    assert "FDUSClassifier" in estimator_html_repr(make_pipeline(StandardScaler(), model))


def test_metadata_is_routed_through_grid_search_and_pipeline(make_overlapping_classes):
    X = make_overlapping_classes(400)[0]
    y = (X[:, 0] > 1).astype(int)
    model, weight = fdus.FDUSClassifier(max_members=5, n_jobs=1), np.where(y, 1.0, 9.0)
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        model.set_fit_request(sample_weight=True)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        search = GridSearchCV(
            pipeline, {"fdusclassifier__max_depth": [2]}, cv=2, error_score="raise"
        )
        with pytest.raises(UnsetMetadataPassedError):
            search.fit(X, y, sample_weight=weight)
        with pytest.raises(TypeError, match="fit takes no 'weights'"):
            model.set_fit_request(weights=True)
        model.set_fit_request(sample_weight="w").set_score_request(sample_weight=True)
        search = pickle.loads(pickle.dumps(search)).fit(X, y, w=weight)
    assert is_classifier(search) and search.best_score_ > 0.8
    assert search.best_estimator_[-1].class_prior_[1] == pytest.approx(y.sum() / weight.sum())
