import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fdus
from fdus import BoundaryClassifier, FDUSClassifier
from fdus.features.base import EncodedRows


def get_expected_failures(estimator):
    reason = "Folds and samples are random by row, so a weight of 2 is not the same as two rows."
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(
    [BoundaryClassifier(), FDUSClassifier()], expected_failed_checks=get_expected_failures
)
@pytest.mark.filterwarnings("ignore::fdus.data.positive.TossUpWarning")
def test_scikit_learn_checks(estimator, check, monkeypatch):
    if check.func.__name__ == "check_classifiers_train":
        # This check expects the most probable class, which a rule gives only for two classes.
        estimator = clone(estimator).set_params(decision="cut=0.5")
        tags = estimator.__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        monkeypatch.setattr(type(estimator), "__sklearn_tags__", lambda _: tags)
    check(estimator)


@pytest.mark.parametrize("n_rows", [4000, 120_000])
def test_probabilities_are_calibrated(classifier, make_overlapping_classes, n_rows):
    (X, y, _), (X_new, _, p_true) = (
        make_overlapping_classes(n_rows),
        make_overlapping_classes(30_000, seed=1),
    )
    p = classifier.fit(X, y).predict_proba(X_new)[:, 1]
    assert p.mean() == pytest.approx(p_true.mean(), rel=0.15)
    assert p[p > 0.2].mean() == pytest.approx(p_true[p > 0.2].mean(), rel=0.25)


@pytest.mark.parametrize("n_rows", [4000, 120_000])
def test_roc_auc_is_near_bayes_optimal(classifier, make_overlapping_classes, n_rows):
    (X, y, _), (X_new, y_new, p_true) = (
        make_overlapping_classes(n_rows),
        make_overlapping_classes(30_000, seed=1),
    )
    p = classifier.fit(X, y).predict_proba(X_new)[:, 1]
    assert roc_auc_score(y_new, p) > roc_auc_score(y_new, p_true) - 0.02


@pytest.mark.parametrize(("n_copies", "n_features"), [(1, 8), (4, 8), (1, 300)])
def test_noise_gives_base_rate_despite_duplicate_rows(classifier, n_copies, n_features):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, n_features)), rng.random(1500) < 0.05
    classifier.fit(np.tile(X, (n_copies, 1)), np.tile(y, n_copies))
    p = classifier.predict_proba(rng.normal(size=(3000, n_features)))[:, 1]
    assert abs(p - y.mean()).mean() < 0.015


def test_only_shuffled_labels_give_nearly_constant_probabilities(
    classifier, make_overlapping_classes
):
    (X, y, _), X_new = make_overlapping_classes(3000), make_overlapping_classes(3000, seed=1)[0]
    targets = y, np.random.default_rng(0).permutation(y)
    p, p_shuffled = (classifier.fit(X, target).predict_proba(X_new)[:, 1] for target in targets)
    assert p_shuffled.std() < 0.015 < 0.05 < p.std()


def test_table_with_few_distinct_rows_is_learned(classifier):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(3000, 2))
    y = rng.random(3000) < np.where(X.all(axis=1), 0.6, 0.02)
    p = classifier.fit(X, y).predict_proba([[1, 1], [0, 1]])[:, 1]
    assert p == pytest.approx([0.6, 0.02], abs=0.07)


@pytest.mark.parametrize("n_rows", [600, 70_000])
def test_model_is_independent_of_n_jobs(classifier, make_overlapping_classes, n_rows):
    X, y, _ = make_overlapping_classes(n_rows, feature_count=20)
    serial, parallel = (clone(classifier).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(serial.predict_proba(X), parallel.predict_proba(X))


def test_weights_change_class_prior_and_zero_weights_exclude_rows(
    classifier, make_overlapping_classes
):
    X, y, _ = make_overlapping_classes(3000)
    y_with_flipped = np.concatenate([y, 1 - y])
    weight = np.concatenate([np.where(y, 5.0, 1.0), np.zeros(3000)])
    p = classifier.fit(np.tile(X, (2, 1)), y_with_flipped, weight).predict_proba(X)[:, 1]
    assert roc_auc_score(y, p) > 0.85
    base_rate = np.average(y, weights=weight[:3000])
    assert np.average(p, weights=weight[:3000]) == pytest.approx(base_rate, rel=0.15)


def test_groups_prevent_overconfidence_from_near_duplicates(classifier):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(300), 8)
    X = rng.normal(size=(300, 6))[groups] + rng.normal(scale=0.01, size=(2400, 6))
    y, X_new = (rng.random(300) < 0.15)[groups], rng.normal(size=(2000, 6))
    p_ungrouped = classifier.fit(X, y).predict_proba(X_new)[:, 1]
    p_grouped = classifier.fit(X, y, groups=groups).predict_proba(X_new)[:, 1]
    assert p_grouped.std() < 0.06 < p_ungrouped.std()


def test_temporal_splits_prevent_overconfidence_from_near_duplicates(classifier):
    rng = np.random.default_rng(0)
    day = rng.permutation(np.repeat(np.arange(300), 8))
    X = rng.normal(size=(300, 6))[day] + rng.normal(scale=0.01, size=(2400, 6))
    classifier.fit(X, (rng.random(300) < 0.15)[day], time=day)
    assert classifier.predict_proba(rng.normal(size=(2000, 6)))[:, 1].std() < 0.06


def test_temporal_fit_trains_on_latest_rows(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(3000)
    X[-60:, 4], y[-60:] = 8, 1
    model = BoundaryClassifier(random_state=0).fit(X, y, time=np.arange(3000))
    assert model.predict_proba([[0, 0, 0, 0, 8]])[0, 1] > 0.5


def test_multiclass_fit_handles_very_small_classes(classifier):
    rng = np.random.default_rng(0)
    names, sizes = np.array(["a", "b", "c", "d", "e"]), [900, 200, 30, 6, 1]
    class_indices = np.repeat(np.arange(5), sizes)
    X, X_new = (
        np.eye(5)[class_indices] * 6 + rng.normal(size=(len(class_indices), 5)) for _ in range(2)
    )
    proba = classifier.fit(X, names[class_indices]).predict_proba(X_new)
    assert_allclose(proba.sum(axis=1), 1)
    assert f1_score(names[class_indices], classifier.predict(X_new), average=None)[:4].min() > 0.7


def test_zero_weight_class_is_never_predicted(classifier, make_overlapping_classes, tmp_path):
    X, y, _ = make_overlapping_classes(500, offset=-2)
    y[:20] = 2
    assert 2 not in classifier.fit(X, y, sample_weight=y != 2).predict(X)
    fdus.save(classifier, tmp_path / "m.fdus")
    assert_array_equal(fdus.load(tmp_path / "m.fdus").predict(X), classifier.predict(X))


@pytest.mark.parametrize("clusterer", ["kmeans", "dbscan", "svc"])
def test_saved_clusters_contain_no_training_row(make_overlapping_classes, clusterer, tmp_path):
    X, y, _ = make_overlapping_classes(400, offset=-2)
    X[0], y[0] = 40, 0
    model = FDUSClassifier(clusterer=clusterer, n_neighbors=0, max_members=5, random_state=0)
    fdus.save(model.fit(X, y), tmp_path / "m.fdus")
    rows = model.heads_[0].features.transform(EncodedRows(X))
    anchors = fdus.load(tmp_path / "m.fdus").clusters_.anchors
    assert np.linalg.norm(rows[:, None] - anchors, axis=2).min() > 0.02


def test_minority_class_is_positive_regardless_of_label(classifier, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(1000)
    y_pred = classifier.fit(X, y).predict(X)
    assert_array_equal(classifier.fit(X, np.where(y, "bad", "good")).predict(X) == "bad", y_pred)
    assert classifier.positive_class_ == "bad"


@pytest.mark.parametrize("n_positives", [1, 2])
def test_one_or_two_positives_score_above_median(classifier, n_positives):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[:n_positives] += 6
    p = classifier.fit(X, np.arange(200) < n_positives).predict_proba(X)[:, 1]
    assert p[:n_positives].min() > np.median(p)
    assert p.mean() < 0.05


def test_fit_handles_constant_columns_and_more_columns_than_rows(classifier):
    rng = np.random.default_rng(0)
    y = np.arange(60) < 12
    X, X_new = (rng.normal(size=(60, 400)) + np.outer(y, np.arange(400) < 40) * 2 for _ in range(2))
    X[:, -5:] = 7
    assert roc_auc_score(y, classifier.fit(X, y).predict_proba(X_new)[:, 1]) > 0.95
    assert classifier.schema_.columns[-1].note == "constant"
    assert not classifier.feature_importances_[-5:].any()


def test_oblique_boundary_is_learned_despite_many_noise_columns():
    X = np.random.default_rng(0).normal(size=(9000, 300))
    y = X[:, :5].sum(axis=1) > 3.3
    p = BoundaryClassifier(random_state=0).fit(X[:3000], y[:3000]).predict_proba(X[3000:])[:, 1]
    assert average_precision_score(y[3000:], p) > 0.93


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (np.eye(6), [1] * 6, "only one class"),
        (np.ones((6, 2)), [0, 1] * 3, "identical"),
        (np.eye(4), ["yes", "Yes ", "no", "no"], "differ only in case or spaces"),
        (np.eye(4), [0, 1, np.nan, 1], "no label"),
        (np.eye(4), [0.5, 1, 0, 1], "continuous"),
        (np.eye(300), np.arange(300), "limit is 200"),
    ],
)
def test_invalid_training_data_error_names_cause(classifier, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        classifier.fit(X, y)


@pytest.mark.parametrize("member", [KNeighborsClassifier(), LinearSVC()])
def test_external_classifier_works_as_member(make_overlapping_classes, member):
    X, _, p_true = make_overlapping_classes(2000)
    y = p_true > 0.15
    model = FDUSClassifier(member, max_members=10, clusterer=AgglomerativeClustering(2))
    model.set_params(random_state=0).fit(X[:1000], y[:1000])
    assert roc_auc_score(y[1000:], model.predict_proba(X[1000:])[:, 1]) > 0.95
    assert len(model.clusters_) == 2


def test_importances_rank_informative_columns_first(classifier, make_overlapping_classes):
    importances = classifier.fit(*make_overlapping_classes(4000)[:2]).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[0] > importances[1] > importances[2:].max()


def test_unpickled_model_predicts_concurrently(classifier, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(1000)
    expected = classifier.fit(X, y).predict_proba(X)
    unpickled = pickle.loads(pickle.dumps(classifier))
    with ThreadPoolExecutor(8) as executor:
        chunk_probas = list(executor.map(unpickled.predict_proba, np.split(X, 50)))
    assert_allclose(np.concatenate(chunk_probas), expected, rtol=1e-6)


def test_grid_search_over_pipeline_works_in_processes(make_overlapping_classes):
    pipeline = make_pipeline(StandardScaler(), BoundaryClassifier(random_state=0))
    grid = {"boundaryclassifier__effort": [0.5, 1]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, n_jobs=2, error_score="raise")
    assert search.fit(*make_overlapping_classes(1500)[:2]).best_score_ > 0.8
