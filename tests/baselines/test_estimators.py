"""The baselines' public sampler and classifier interfaces."""

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fdus.baselines import (
    CLASSIFIERS,
    SAMPLERS,
    CBISSampler,
    CentersNNSampler,
    NBTomekSampler,
    RBUClassifier,
    RBUSampler,
    RUSClassifier,
    SelfPacedClassifier,
    UAKFSampler,
    USSSampler,
    affinity,
    cbis,
)

X, Y = make_classification(400, 5, weights=[0.85], class_sep=1.5, flip_y=0, random_state=1)
ignore_fallback_warnings = pytest.mark.filterwarnings("ignore::UserWarning")


def make_mixed_frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(n_rows) < 0.15
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(3 * is_fraud)),
            "channel": np.where(rng.random(n_rows) < 0.1 + 0.7 * is_fraud, "web", "shop"),
            "town": [f"town {number}" for number in rng.integers(30, size=n_rows)],
        },
        index=rng.permutation(n_rows) + 1000,
    )
    return frame, pd.Series(np.where(is_fraud, "fraud", "honest"), frame.index)


@ignore_fallback_warnings
@parametrize_with_checks([RUSClassifier(), RBUSampler(), SelfPacedClassifier(n_estimators=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_fit_raw_frames_independently_of_n_jobs(name):
    (frame, y), (test_frame, y_test) = make_mixed_frame(400, 0), make_mixed_frame(300, 1)
    serial_model, parallel_model = (
        CLASSIFIERS[name](random_state=0, n_jobs=n_jobs).fit(frame, y) for n_jobs in (1, 2)
    )
    proba = serial_model.predict_proba(test_frame)
    assert roc_auc_score(y_test == "fraud", proba[:, 0]) > 0.85
    assert (serial_model.predict(test_frame) == y_test).mean() > 0.75
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(parallel_model.predict_proba(test_frame[test_frame.columns[::-1]]), proba)
    assert serial_model.predict_proba(test_frame[:0]).shape == (0, 2)


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_return_input_rows_and_classifiers_use_same_sample(name):
    frame, y = make_mixed_frame(400, 0)
    sampler = SAMPLERS[name](random_state=0)
    resampled, labels = sampler.fit_resample(frame, y)
    pd.testing.assert_frame_equal(resampled, frame.iloc[sampler.sample_indices_])
    assert labels.index.equals(resampled.index)
    minority_count, majority_count = (labels == "fraud").sum(), (labels == "honest").sum()
    assert 0 < majority_count < (y == "honest").sum()
    assert name == "ua-kf" or minority_count == (y == "fraud").sum()
    assert name in ("nb-tomek", "cbis") or majority_count == minority_count
    model = CLASSIFIERS[name](random_state=0).fit(frame, y)
    assert_array_equal(model.sample_indices_, sampler.sample_indices_)


@pytest.mark.parametrize("name", SAMPLERS)
def test_scaling_and_sparsity_do_not_change_sample(name):
    inputs = X, X * [1000, 1, 0.001, 7, 1] + 5, sparse.csr_array(X)
    expected, *results = (
        SAMPLERS[name](random_state=0).fit(data, Y).sample_indices_ for data in inputs
    )
    for indices in results:
        assert_array_equal(indices, expected)


def test_file_and_frame_give_same_model(tmp_path):
    frame, y = make_mixed_frame(200, 0)
    frame.assign(label=y).to_csv(path := tmp_path / "rows.csv", index=False)
    expected = RUSClassifier(random_state=0).fit(frame, y).predict_proba(frame)
    assert_allclose(RUSClassifier(random_state=0).fit(path, "label").predict_proba(path), expected)


def test_sampler_works_in_pipeline():
    pipeline = make_pipeline(RBUSampler(), LogisticRegression()).fit(X, Y)
    expected = LogisticRegression().fit(*RBUSampler().fit_resample(X, Y))
    assert_allclose(pipeline.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("name", SAMPLERS)
def test_multiclass_target_raises(name):
    for estimator_class in SAMPLERS[name], CLASSIFIERS[name]:
        with pytest.raises(
            ValueError, match=r"Only binary classification is supported\. `y` has 3"
        ):
            estimator_class().fit(X, np.arange(len(X)) % 3)


@pytest.mark.parametrize("name", ["nb-tomek", "rbu", "centers-nn", "cbis", "ua-kf"])
def test_quadratic_methods_raise_above_documented_row_limit(name):
    limit = SAMPLERS[name].max_rows
    assert f"{limit:,} rows" in SAMPLERS[name].__doc__
    with pytest.raises(ValueError, match=f"takes at most {limit:,}"):
        CLASSIFIERS[name]().fit(np.zeros((limit + 1, 1)), np.arange(limit + 1) < 10)


@pytest.mark.parametrize(
    ("estimator_class", "parameter", "value"),
    [
        (RBUSampler, "gamma", 0),
        (RBUSampler, "gamma", np.nan),
        (RBUSampler, "ratio", 1.5),
        (NBTomekSampler, "variant", "link"),
        (NBTomekSampler, "n_neighbors", 0),
        (UAKFSampler, "n_neighbors", 0),
        (USSSampler, "perturbation", -1),
        (CBISSampler, "sample_size", 50_000),
        (SelfPacedClassifier, "n_estimators", 0),
    ],
)
def test_invalid_parameter_is_named_in_error(estimator_class, parameter, value):
    with pytest.raises(ValueError, match=parameter):
        estimator_class(**{parameter: value}).fit(X, Y)


@ignore_fallback_warnings
@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        ([[0.0], [1.0]], [0, 1]),
        (X[:30], np.arange(30) == 4),
        ([[0.0]] * 20 + [[1.0]] * 3, [0] * 20 + [1] * 3),
        ([[0.0]] * 22 + [[1.0]], [1] * 3 + [0] * 20),
        (np.random.default_rng(0).random((12, 60)), np.arange(12) < 3),
        (np.where(X > 2, np.inf, X)[:60], Y[:60]),
    ],
    ids=["two rows", "one positive", "equal rows", "classes coincide", "wide", "infinity"],
)
def test_degenerate_tables_give_valid_votes(name, rows, y):
    proba = CLASSIFIERS[name](random_state=0).fit(rows, y).predict_proba(rows)
    assert (proba >= 0).all()
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("name", ["rus", "uss", "rbu", "centers-nn", "ua-kf"])
def test_balanced_classes_keep_all_rows(name):
    rows, y = make_blobs(40, centers=2, random_state=0)
    assert SAMPLERS[name]().fit(rows, y).sample_indices_.tolist() == list(range(40))


def test_nb_keeps_farthest_majority_rows_if_all_overlap():
    with pytest.warns(UserWarning, match="2 farthest"):
        resampled = NBTomekSampler(n_neighbors=9).fit_resample(
            [[0], [4], [7], [20], [5], [6]], [*"aaaabb"]
        )
    assert resampled[0] == [[0], [20], [5], [6]]


def test_nb_keeps_all_rows_of_separated_classes():
    rows, y = make_blobs([60, 30], centers=[[0, 0], [50, 50]], random_state=0)
    assert len(NBTomekSampler().fit(rows, y).sample_indices_) == 90


def test_ua_kf_skips_filter_that_would_remove_minority_class():
    rows, y = np.linspace(0, 1, 60)[:, None], np.arange(60) % 20 == 5
    with pytest.warns(UserWarning, match="0 of 3 minority rows"):
        assert np.bincount(UAKFSampler(n_neighbors=3).fit_resample(rows, y)[1]).tolist() == [3, 3]


def test_uss_samples_near_class_boundary():
    rows = np.linspace(0, 1, 500)[:, None]
    resampled, y = USSSampler(random_state=0).fit_resample(rows, rows[:, 0] > 0.95)
    assert resampled[~y].min() > 0.7


def test_centers_nn_deduplicates_majority_with_few_distinct_rows():
    rows, y = np.array([0.5, 1.5] * 10 + [3, 4, 5])[:, None], np.arange(23) >= 20
    assert CentersNNSampler().fit(rows, y).sample_indices_.tolist() == [0, 1, 20, 21, 22]


def test_rbu_predicts_equal_votes_if_selected_rows_are_identical():
    model = RBUClassifier().fit([[0.5]] * 4 + [[9.5]] * 3, [1, 1, 0, 0, 0, 0, 0])
    assert model.sample_indices_.tolist() == [0, 1, 2, 3]
    assert_array_equal(model.predict_proba([[3.0]]), [[0.5, 0.5]])


@pytest.mark.parametrize("acceptable_only", [True, False])
def test_cbis_limits_sample_size_and_keeps_every_cluster(acceptable_only, monkeypatch):
    sample_sizes = []

    def find_exemplars(rows, rng):
        sample_sizes.append(len(rows))
        return affinity.find_exemplars(rows, rng)

    monkeypatch.setattr(cbis, "find_exemplars", find_exemplars)
    centres = [[0, 0], [0, 30], [30, 0], [30, 30], [15, 15]]
    rows, blob_labels = make_blobs([200, 200, 200, 200, 20], centers=centres, random_state=0)
    sampler = CBISSampler(sample_size=100, acceptable_only=acceptable_only, random_state=0)
    counts = np.bincount(blob_labels[sampler.fit(rows, blob_labels == 4).sample_indices_])
    assert sample_sizes == [100]
    assert ((counts[:4] > 0) & (counts[:4] < 40)).all()


def test_cbis_falls_back_to_k_means(monkeypatch):
    monkeypatch.setattr(cbis, "find_exemplars", lambda rows, rng: np.empty(0, np.int64))
    with pytest.warns(UserWarning, match="k-means"):
        y = CBISSampler(random_state=0).fit_resample(X, Y)[1]
    assert int(np.sqrt((Y == 0).sum())) <= (y == 0).sum() < (Y == 0).sum() / 2


def test_self_paced_undersamples_every_class_to_smallest():
    rows, y = make_blobs([300, 15, 100], cluster_std=2, random_state=0)
    model = SelfPacedClassifier(random_state=0).fit(rows, y)
    assert len(model.estimators_) == 50
    for tree in model.estimators_:
        class_counts = np.rint(tree.tree_.value[0, 0] * tree.tree_.n_node_samples[0])
        assert ((class_counts >= 15) & (class_counts <= 15 + 5)).all()


def test_self_paced_separates_three_classes_by_high_cardinality_column():
    shop = np.random.default_rng(0).integers(30, size=900)
    frame, y = pd.DataFrame({"shop": [f"s{number}" for number in shop]}), np.digitize(shop, [4, 12])
    model = SelfPacedClassifier(random_state=0).fit(frame[:700], y[:700])
    assert (model.predict(frame[700:]) == y[700:]).mean() > 0.95
