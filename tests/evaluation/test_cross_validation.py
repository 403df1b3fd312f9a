import json
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, StratifiedKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import fdus
from fdus.cli import root_command
from fdus.cli.flags import FlagFormatter
from fdus.evaluation import cross_validation
from fdus.evaluation.comparison import compare
from fdus.utils.messages import Message, Parameter, use_parameter_format

X, y = make_classification(400, 6, weights=[0.88], random_state=0)
SMALL_MODEL = fdus.FDUSClassifier(max_members=5, n_jobs=1)
TIMING_COLUMNS = ["fit_seconds", "predict_seconds"]


def test_scores_match_scikit_learn_cross_validate():
    cv, model = StratifiedKFold(4), LogisticRegression()
    metric_names = ["roc_auc", "average_precision", "f1", "recall"]
    expected = cross_validate(model, X, y, cv=cv, scoring=metric_names)
    result = fdus.evaluate(model, X, y, cv=cv)
    for name in metric_names:
        assert_allclose(result.scores[name], expected[f"test_{name}"])
        assert result.std()[name] == pytest.approx(expected[f"test_{name}"].std(ddof=1))


def test_sample_weight_applies_to_pipeline_and_scores():
    weight = np.random.default_rng(0).exponential(size=400)
    train, test = np.arange(300), np.arange(300, 400)
    model = GaussianNB().fit(X[train], y[train], weight[train])
    expected = average_precision_score(
        y[test], model.predict_proba(X[test])[:, 1], sample_weight=weight[test]
    )
    pipeline = make_pipeline(GaussianNB())
    result = fdus.evaluate(pipeline, X, y, cv=[(train, test)], sample_weight=weight)
    assert result.mean()["average_precision"] == pytest.approx(expected)


def test_groups_time_and_weights_are_passed_to_native_classifier():
    frame = pl.DataFrame(X).with_columns(y=y, g=np.arange(400) // 4, t=np.arange(400), w=1.0 + y)
    roles = {"sample_weight": "w", "groups": "g", "time": "t"}
    method = fdus.FDUSClassifier(max_members=5, random_state=1)
    result = fdus.evaluate(method, frame, "y", cv=[(np.arange(300), np.arange(300, 400))], **roles)
    expected = method.fit(frame[:300], "y", **roles).predict_proba(frame[300:])
    assert_array_equal(result.predictions["FDUSClassifier"].proba, expected)


def test_third_party_estimator_receives_frame_without_role_columns():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(label=np.where(y, "fraud", "ok"))
    pipeline = make_pipeline(make_column_transformer(("passthrough", list("abc"))), GaussianNB())
    result = fdus.evaluate({"nb": pipeline}, frame, "label")
    assert list(result.models["nb"].feature_names_in_) == list("abcdef")
    assert result.to_dict()["positive_class"] == "fraud"


@pytest.mark.parametrize("max_cells", [0, 10_000], ids=["streamed", "in memory"])
def test_native_classifier_trains_on_fold_with_absent_class(max_cells, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", max_cells)
    result = fdus.evaluate({"m": fdus.FDUSClassifier(max_members=5)}, X, np.append(-1, y[1:]), cv=2)
    predictions = result.predictions["m"]
    assert predictions.proba[predictions.true == 0, 0] == 0
    assert predictions.get_curve(2).roc_auc > 0.8


def test_singleton_class_gets_zero_probability_in_its_test_fold():
    labels = np.where(X[:, 0] > 1, "b", np.where(y, "c", "d"))
    labels[0] = "a"
    result = fdus.evaluate(GaussianNB(), X[:, :3], labels)
    predictions = result.predictions["GaussianNB"]
    assert_array_equal(predictions.classes[predictions.true], labels[predictions.rows])
    assert predictions.proba[predictions.rows == 0, 0] == 0
    assert result.scores["f1"].count() == 5


def test_multiple_methods_produce_progress_summary_json_and_html():
    noise_only = make_pipeline(make_column_transformer(("passthrough", [5])), RidgeClassifier())
    noise = np.random.default_rng(0).random((400, 1))
    calls = []
    result = fdus.evaluate(
        {"<b>": LogisticRegression(), "noise": noise_only},
        np.hstack([X[:, :5], noise]),
        y,
        repeats=2,
        progress=lambda *call: calls.append(call),
    )
    assert calls == [(completed, 20) for completed in range(21)]
    assert "clearly ahead of noise" in result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["best"] == "<b>"
    assert np.isnan(result.mean("noise")["brier"])
    assert "<b>" not in result._repr_html_()


def test_folds_run_on_active_joblib_backend():
    threads = set()

    class ThreadRecordingClassifier(GaussianNB):
        def fit(self, X, y):
            threads.add(threading.current_thread())
            return super().fit(X, y)

    with joblib.parallel_config("threading", n_jobs=2):
        parallel = fdus.evaluate({"a": ThreadRecordingClassifier()}, X, y)
    assert threads
    assert threading.main_thread() not in threads
    sequential = fdus.evaluate({"a": GaussianNB()}, X, y, n_jobs=1)
    assert parallel.scores.drop(TIMING_COLUMNS).equals(sequential.scores.drop(TIMING_COLUMNS))


def test_one_vs_one_svm_is_scored_one_vs_rest():
    X, y = make_classification(300, n_informative=6, n_classes=3, class_sep=2, random_state=0)
    assert fdus.evaluate(SVC(decision_function_shape="ovo"), X, y).mean()["roc_auc"] > 0.9


BASE_ESTIMATORS = [("a", GaussianNB()), ("b", LogisticRegression())]


@pytest.mark.parametrize(
    "method",
    [
        StackingClassifier(BASE_ESTIMATORS),
        VotingClassifier(BASE_ESTIMATORS, voting="soft"),
        make_pipeline("passthrough", VotingClassifier(BASE_ESTIMATORS, voting="soft")),
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__C": [1]}),
    ],
    ids=["stack", "vote", "pipeline", "search"],
)
@pytest.mark.filterwarnings("ignore:.*sample_weight")
def test_sample_weight_is_routed_through_meta_estimators(method):
    def compute_mean_probability(weight):
        result = fdus.evaluate(method, X[:, :1], y, sample_weight=weight, cv=2)
        return result.get_test_predictions().proba[:, 1].mean()

    assert compute_mean_probability(1 + 2.0 * y) > 1.5 * compute_mean_probability(None)


def test_sample_weight_follows_metadata_routing():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(GaussianNB().set_fit_request(sample_weight=True))
        result = fdus.evaluate({"m": pipeline}, X, y, sample_weight=1 + 2.0 * y)
    assert result.models["m"][-1].class_prior_[1] > 0.25


def test_groups_are_routed_to_grid_search():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=LeaveOneGroupOut())
    result = fdus.evaluate({"m": search}, X, y, groups=np.arange(400) % 10)
    assert result.models["m"].n_splits_ == 8


def test_fitted_model_is_refitted_with_warning():
    model = GaussianNB().fit(X, 1 - y)
    with pytest.warns(UserWarning, match="trains fresh copies"):
        result = fdus.evaluate(model, X, y)
    assert result.mean()["roc_auc"] > 0.8
    assert "use fdus.check" in result.summary()
    with pytest.raises(ValueError, match="cannot be refitted"):
        fdus.evaluate(FrozenEstimator(model), X, y)


def test_positive_class_is_resolved_once_for_all_folds():
    labels = np.where(X[:, 0] > np.median(X[:, 0]), "red", "blue")
    with pytest.warns(UserWarning, match="nearly balanced") as records:
        result = fdus.evaluate({"m": SMALL_MODEL}, X, labels, cv=3)
    assert len(records) == 1
    assert result.models["m"].positive == result.to_dict()["positive_class"]
    for label in ("red", "blue"):
        result = fdus.evaluate({"m": SMALL_MODEL}, X, labels, cv=2, positive=label)
        assert result.models["m"].positive_class_ == result.to_dict()["positive_class"] == label
    model = clone(SMALL_MODEL).set_params(positive=0)
    assert fdus.evaluate([model, GaussianNB()], X, y, cv=2).to_dict()["positive_class"] == "0"


def test_types_override_inference_and_ignored_columns_are_reported():
    frame = pd.DataFrame({"x": X[:, 0], "zip": np.arange(400) % 7, "same": 1})
    result = fdus.evaluate([SMALL_MODEL, "rus"], frame, y, cv=2, types={"zip": "category"})
    assert [model.schema_.columns[1].kind for model in result.models.values()] == ["category"] * 2
    assert list(result.left_out) == ["same"]
    assert "left out: 'same'" in result.summary()


def test_leaking_column_is_reported():
    frame = pd.DataFrame({"x": X[:, 0], "refund": 20.0 * y})
    summary = fdus.evaluate(LogisticRegression(), frame, y).summary()
    assert "--drop refund" in FlagFormatter(root_command.commands, "evaluate").format_message(
        summary
    )
    assert not fdus.evaluate(LogisticRegression(), frame[["x"]], y).leaks


def test_notes_keep_their_parameters_in_summaries_and_dicts():
    comparison = compare(GaussianNB(), {"a": (X, y), "b": (X, y)}, cv=2)
    evaluation = comparison.evaluations["a"]
    evaluation.notes.append(Message(t"Pass {Parameter('cv', 3)}."))
    formatter = FlagFormatter(root_command.commands, "evaluate")
    for text in (evaluation.summary(), comparison.summary()):
        assert text.endswith("Pass cv=3.")
        assert formatter.format_message(text).endswith("Pass --folds 3.")
    assert evaluation.to_dict()["notes"][-1] == "Pass cv=3."
    with use_parameter_format(formatter.format_parameter):
        assert evaluation.to_dict()["notes"][-1] == "Pass --folds 3."


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("bondary", {}, "Did you mean 'boundary'"),
        (GaussianNB, {}, "classifier instance"),
        ([], {}, "No method"),
        (KNeighborsClassifier(), {"sample_weight": 1.0 + y}, "cannot train with `sample_weight`"),
        (GaussianNB(), {"groups": np.where(y, -1, np.arange(400))}, "fewer than two classes"),
    ],
)
def test_invalid_arguments_raise_value_error(method, options, message):
    with pytest.raises(ValueError, match=message):
        fdus.evaluate(method, X, y, **options)


def test_compare_ranks_methods_across_datasets():
    datasets = {
        seed: make_classification(150, weights=[0.8], random_state=seed) for seed in range(6)
    }
    methods = {"knn": KNeighborsClassifier(1), "logistic": LogisticRegression()}
    result = compare(methods, datasets | {"iris": "iris0"}, metric="brier", cv=2)
    assert result.ranking().methods[0] == "logistic"
    assert result.means()[0, 0] == fdus.evaluate(methods, *datasets[0], cv=2).mean("knn")["brier"]
    assert len(json.loads(json.dumps(result.to_dict()))["datasets"]) == 7


@pytest.mark.parametrize("convert", [dict, pa.table, lambda X: pl.DataFrame(X).to_dicts()])
def test_third_party_estimator_accepts_columns_and_records(convert, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(300, offset=-2)
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y}
    expected = fdus.evaluate(LogisticRegression(), X[:, :2], y).mean()["roc_auc"]
    actual = fdus.evaluate(LogisticRegression(), convert(columns), "y").mean()["roc_auc"]
    assert actual == pytest.approx(expected)


def test_warnings_are_attributed_to_caller(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(300, offset=-2)
    with pytest.warns(UserWarning, match="already fitted") as records:
        fdus.evaluate(LogisticRegression().fit(X, y), X, y)
    assert {warning.filename for warning in records} == {__file__}
