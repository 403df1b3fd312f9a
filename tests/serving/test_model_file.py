"""Saving and loading models in the current format."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import fdus
from fdus.data.files import open_table
from fdus.model.decision import parse_decision
from fdus.utils.storage import container


def save_and_load(model, directory):
    fdus.save(model, directory / "model.fdus")
    return fdus.load(directory / "model.fdus")


def assert_deep_equal(loaded, original):
    """Assert recursive equality, and the array dtypes and flags that the kernels require."""
    if dataclasses.is_dataclass(original):
        assert type(loaded) is type(original)
        for field in dataclasses.fields(original):
            assert_deep_equal(getattr(loaded, field.name), getattr(original, field.name))
    elif isinstance(original, dict):
        assert loaded.keys() == original.keys()
        for key in original:
            assert_deep_equal(loaded[key], original[key])
    elif isinstance(original, list | tuple):
        for pair in zip(loaded, original, strict=True):
            assert_deep_equal(*pair)
    elif isinstance(original, np.ndarray):
        assert_array_equal(loaded, original, strict=True)
        assert loaded.flags.c_contiguous and loaded.flags.writeable and loaded.flags.aligned
    else:
        assert loaded == original


def test_round_trip_preserves_state_and_predictions(fitted_case, tmp_path):
    model, X, _ = fitted_case
    loaded = save_and_load(model, tmp_path)
    assert type(loaded) is type(model)
    assert_deep_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


def test_decision_of_loaded_model_can_be_changed_and_saved(fit_model, tmp_path):
    model, X, _ = fit_model("fdus", "frame", 2)
    changed = save_and_load(model, tmp_path).set_decision("recall=0.99")
    assert (
        changed.threshold_
        == model.model_.thresholds.get_thresholds(parse_decision("recall=0.99"))[0]
        < model.threshold_
    )
    assert save_and_load(changed, tmp_path).threshold_ == changed.threshold_
    assert_array_equal(changed.member_votes(X), model.member_votes(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array([0, 1], np.float32),
        np.array(["nein", "ja ✓"], object),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_round_trip_preserves_label_dtype(fit_model, labels, tmp_path):
    _, X, y = fit_model("fdus", "array", 2)
    model = fdus.FDUSClassifier(max_members=5, clusterer="dbscan").fit(X, labels[y])
    assert_array_equal(save_and_load(model, tmp_path).predict(X), model.predict(X), strict=True)


def test_loaded_model_parses_files_with_training_options(fit_model, tmp_path):
    _, X, y = fit_model("fdus", "frame", 2)
    X = X[["amount", "visits"]]
    X.assign(y=y).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    table = open_table(tmp_path / "t.csv", target="y", missing=["-9"])
    model = fdus.FDUSClassifier(max_members=5, random_state=np.random.RandomState(0)).fit(table)
    (tmp_path / "new.csv").write_text("amount;visits\n1.234;3\n-9;3\n")
    expected = model.predict_proba(pd.DataFrame({"amount": [1234, np.nan], "visits": 3}))
    misparsed = model.predict_proba(pd.DataFrame({"amount": [1.234, -8], "visits": 3}))
    assert (expected != misparsed).all()
    assert_array_equal(model.predict_proba({"amount": -9, "visits": 3}), expected[1:])
    assert_array_equal(save_and_load(model, tmp_path).predict_proba(tmp_path / "new.csv"), expected)


def test_round_trip_preserves_collection_and_path_parameters(fit_model, tmp_path):
    model = copy.copy(fit_model("boundary", "array", 2)[0])
    collection_parameters = {
        "types": {0: "number", "0": "date"},
        "monotone": {"a": -1},
        "entities": ["card"],
    }
    model.set_params(**collection_parameters, image_folder=tmp_path, positive=np.int8(1))
    model.set_params(label_delay=pd.Timedelta("2min"))
    expected = collection_parameters | {
        "image_folder": str(tmp_path),
        "positive": 1,
        "label_delay": "2min",
    }
    assert save_and_load(model, tmp_path).get_params() == model.get_params() | expected


@pytest.mark.parametrize(
    ("parameters", "pattern"),
    [
        ({"estimator": LogisticRegression()}, "members are LogisticRegression"),
        ({"clusterer": KMeans(2)}, "clusterer is a KMeans"),
    ],
)
def test_user_estimator_or_clusterer_raises_and_preserves_existing_file(
    fit_model, parameters, pattern, tmp_path
):
    _, X, y = fit_model("fdus", "array", 2)
    (tmp_path / "model.fdus").write_text("old")
    with pytest.raises(ValueError, match=pattern):
        save_and_load(fdus.FDUSClassifier(max_members=5, **parameters).fit(X, y), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_unsupported_models_raise_and_write_no_file(fit_model, tmp_path, monkeypatch):
    model, X, y = fit_model("fdus", "array", 2)
    with pytest.raises(NotFittedError):
        save_and_load(fdus.BoundaryClassifier(), tmp_path)
    with pytest.raises(ValueError, match="A LogisticRegression cannot be saved"):
        save_and_load(LogisticRegression(), tmp_path)
    labels = pd.Series(pd.to_datetime(y, unit="D")).astype("category")
    with pytest.raises(ValueError, match="labels are of type Timestamp"):
        save_and_load(fdus.FDUSClassifier(max_members=5).fit(X, labels), tmp_path)
    monkeypatch.setattr(container, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(ValueError, match=r"cannot be saved: its array section has .* limit"):
        save_and_load(model, tmp_path)
    assert not list(tmp_path.iterdir())
