"""The exported ONNX graph, compared with `predict` and `predict_proba`."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from libraries import open_onnx_session
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fdus
from fdus.features.base import EncodedRows
from fdus.trees.forest import NODE_DTYPE, Forest


def convert_to_onnx_input(column):
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(float)
    return column.fillna("").to_numpy(object)


def assert_export_matches(model, X, directory):
    fdus.export_onnx(model, directory / "m.onnx")
    onnx.checker.check_model(directory / "m.onnx", full_check=True)
    session = open_onnx_session(directory / "m.onnx")
    if isinstance(X, pd.DataFrame):
        feed = {node.name: convert_to_onnx_input(X[node.name]) for node in session.get_inputs()}
    else:
        feed = {"X": (X.toarray() if sparse.issparse(X) else X).astype(float)}
    labels, proba = session.run(None, feed)
    assert_allclose(proba, model.predict_proba(X), atol=1e-5, rtol=0)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(session.run(None, fdus.onnx_inputs(model, X))[1], proba, atol=1e-5, rtol=0)
    return session


def test_onnx_inputs_parses_messy_file(tmp_path):
    model = fdus.BoundaryClassifier(effort=0.1, random_state=0).fit("claims", "fraud")
    fdus.export_onnx(model, tmp_path / "m.onnx")
    session = open_onnx_session(tmp_path / "m.onnx")
    proba = session.run(None, fdus.onnx_inputs(model, "claims"))[1]
    assert_allclose(proba, model.predict_proba("claims"), atol=1e-5, rtol=0)


def test_onnxruntime_matches_python_predictions(fitted_case, tmp_path):
    model, X, _ = fitted_case
    assert_export_matches(model, X, tmp_path)


@pytest.mark.parametrize("method", ["boundary", "fdus"])
def test_graph_handles_variant_spellings_unseen_levels_and_extreme_values(
    fit_model, method, tmp_path
):
    model, X, _ = fit_model(method, "frame", 2)
    X = X[:120].copy()
    X["label"] = [" RED ", "dark blue  ", "ÉCLAIR", "éclair", "DarkBlue", "new", " ", None] * 15
    X["shop"] = ["S1", "unseen", None] * 40
    X["amount"] = [np.nan, np.inf, -np.inf, 1e300, 0.0] * 24
    session = assert_export_matches(model, X, tmp_path)
    assert [node.name for node in session.get_inputs()] == list(X.columns[1:])
    assert [node.name for node in session.get_outputs()] == ["label_", "probabilities"]
    assert_export_matches(model, X[7:8], tmp_path)
    assert_export_matches(model, X[:0], tmp_path)


@pytest.mark.parametrize("method", ["boundary", "fdus"])
def test_graph_matches_at_and_near_split_thresholds(fit_model, method, tmp_path):
    model, X, _ = fit_model(method, "array", 2)
    features = model.heads_[0].features
    (scaled,) = features.groups
    forests = [member.forest for member in model.heads_[0].members if hasattr(member, "forest")]
    nodes = np.concatenate([forest.nodes[forest.tree_offsets[:-1]] for forest in forests])
    nodes = nodes[np.isfinite(nodes["threshold"])]
    feature_indices, thresholds = nodes["feature"], nodes["threshold"]
    next_floats = np.nextafter(thresholds, np.float32(np.inf))
    blocks = []
    for value in (
        thresholds,
        thresholds + (next_floats - thresholds).astype(float) / 4,
        next_floats,
    ):
        blocks.append(X[np.arange(len(thresholds)) % len(X)].astype(float))
        raw_values = value / scaled.scale[feature_indices] + scaled.center[feature_indices]
        blocks[-1][np.arange(len(thresholds)), scaled.column_indices[feature_indices]] = raw_values
    # The second block's values exceed the thresholds only before rounding to float32.
    for block in blocks[:2]:
        assert_array_equal(
            features.transform(EncodedRows(block))[np.arange(len(thresholds)), feature_indices],
            thresholds,
        )
    assert abs(model.predict_proba(blocks[0]) - model.predict_proba(blocks[2])).max() > 1e-3
    assert_export_matches(model, np.vstack(blocks), tmp_path)


@pytest.mark.parametrize("rule", ["recall=0.99", "vote", "cut=0"])
def test_graph_applies_decision_rule(fit_model, rule, tmp_path):
    model, X, _ = fit_model("fdus", "frame", 2)
    model = copy.copy(model).set_decision("cut=0.99")
    changed = copy.copy(model).set_decision(rule)
    assert (changed.predict(X) != model.predict(X)).any()
    assert_export_matches(changed, X, tmp_path)


def test_graph_handles_single_leaf_trees_and_boolean_labels(fit_model, tmp_path):
    _, X, y = fit_model("fdus", "array", 2)
    model = fdus.FDUSClassifier(max_members=5, random_state=0).fit(X, y == 0)
    (head,), leaf = model.heads_, np.array([(0, np.inf, 0, 0, 0.7, 1)], NODE_DTYPE)
    leaf_tree = Forest(leaf, np.array([0, 1]))
    forest = Forest.from_forests([leaf_tree, head.members[0].forest, leaf_tree], 1 / 3)
    head = replace(head, members=[replace(head.members[0], forest=forest), *head.members[1:]])
    model.model_ = replace(model.model_, heads=(head,))
    assert_export_matches(model, X, tmp_path)


def test_user_estimator_cannot_be_exported(fit_model, tmp_path):
    _, X, y = fit_model("fdus", "array", 2)
    model = fdus.FDUSClassifier(LogisticRegression(), max_members=5).fit(X, y)
    with pytest.raises(ValueError, match="cannot be exported: its members are LogisticRegression"):
        fdus.export_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
