"""Each baseline, compared with recorded outputs, worked examples and other libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
from imblearn.under_sampling import ClusterCentroids
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import AffinityPropagation, KMeans
from sklearn.datasets import make_blobs, make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from fdus.baselines import (
    CentersNNSampler,
    NBTomekSampler,
    RUSClassifier,
    UAKFSampler,
    nb_tomek,
)
from fdus.baselines.affinity import find_exemplars
from fdus.baselines.centers_nn import find_rows_nearest_centroids
from fdus.baselines.ib3 import compute_wilson_bound, run_ib3
from fdus.baselines.rbu import compute_potentials, compute_removal_order
from fdus.baselines.self_paced import allocate_bin_samples
from fdus.baselines.ua_kf import find_noisy_minority_rows
from fdus.baselines.uss import compute_perturbation_sensitivity, sample_by_weight
from fdus.paper.classifier import DEFAULT_MAX_DEPTH

RBU_VECTORS, NB_VECTORS, KNN_FILTER_VECTORS, IB3_VECTORS, SELF_PACED_VECTORS = (
    json.loads((Path(__file__).parent / "vectors" / f"{name}.json").read_text())
    for name in ("rbu", "nb", "knn-filter", "ib3", "spe-bins")
)


def get_rows(vectors):
    return np.array(vectors["X"]), np.array(vectors["y"], bool)


def make_1d_rows(majority, minority):
    X = np.array([*majority, *minority], float)[:, None]
    return X, np.arange(len(X)) >= len(majority)


@pytest.mark.parametrize("case", RBU_VECTORS["cases"])
def test_rbu_removal_order_matches_original_implementation(case):
    X, y = get_rows(RBU_VECTORS)
    assert (
        compute_removal_order(X, y, case["gamma"], case["ratio"]).tolist()
        == case["removed_in_order"]
    )
    if expected := case.get("initial_potential_of_majority_rows"):
        assert_allclose(compute_potentials(X, y, case["gamma"]), expected, atol=1e-11)


def test_rbu_matches_worked_example():
    X, y = make_1d_rows([0, 1, 2, 4], [5])
    assert_allclose(compute_potentials(X, y, 1), [1.3862, 1.7359, 1.4044, 0.6506], atol=1e-4)
    assert compute_removal_order(X, y, 1, 1).tolist() == [1, 2, 0]


def test_rbu_potentials_of_duplicate_rows_tie_across_blocks():
    X = np.tile(np.random.default_rng(0).normal(size=(650, 3)), (2, 1))
    y = np.tile(np.arange(650) < 50, 2)
    potentials = compute_potentials(X, y, 0.7, n_jobs=2)
    assert_allclose(potentials, np.exp(-cdist(X[~y], X, "sqeuclidean") / 0.49) @ (1 - 2 * y))
    assert_array_equal(potentials[:600], potentials[600:])
    assert compute_removal_order(X, y, 0.7, 1)[0] < 650


@pytest.mark.parametrize("variant", nb_tomek.VARIANTS)
@pytest.mark.parametrize("case", NB_VECTORS["cases"])
def test_nb_variants_match_test_vectors(case, variant, monkeypatch):
    monkeypatch.setattr(nb_tomek, "_BLOCK_ROWS", 4)
    X, y = get_rows(NB_VECTORS)
    is_removed = nb_tomek.compute_overlap_mask(X, y, case["k"], variant)
    assert np.flatnonzero(is_removed).tolist() == case["removed"][variant]
    assert (nb_tomek.compute_default_neighbour_count(y) == case["k"]) == case["is_default_k"]


@pytest.mark.parametrize("variant", nb_tomek.VARIANTS)
def test_nb_variants_match_worked_example(variant):
    X, y = make_1d_rows([0, 1, 2.2, 3.6, 5.2, 7.4], [6, 8])
    X_resampled = NBTomekSampler(variant=variant, n_neighbors=3).fit_resample(X, y)[0]
    assert X_resampled.ravel().tolist() == [0, 1, 2.2, *([] if variant == "basic" else [3.6]), 6, 8]
    assert nb_tomek.compute_default_neighbour_count(y) == 4


@pytest.mark.parametrize("case", KNN_FILTER_VECTORS["cases"])
def test_ua_kf_filter_matches_test_vectors(case):
    assert (
        find_noisy_minority_rows(*get_rows(KNN_FILTER_VECTORS), case["K"]).tolist()
        == case["removed_minority"]
    )


def test_ua_kf_matches_worked_example():
    X, y = UAKFSampler(n_neighbors=3).fit_resample(*make_1d_rows([0, 1, 2, 3], [1.4, 8, 9]))
    assert X[y].ravel().tolist() == [8, 9]
    assert len(set(X[~y].ravel())) == 2


@pytest.mark.parametrize("case", IB3_VECTORS["cases"])
def test_ib3_store_matches_test_vectors_after_each_step(case):
    X = np.array(IB3_VECTORS["X"])
    labels = np.array(IB3_VECTORS["classes"])
    order = np.array(case["order"])
    for step, expected in enumerate(case["store_after_each_step"], 1):
        store = run_ib3(
            X, labels, order[:step], np.array(case["u"]), case["z_accept"], case["z_drop"]
        )
        assert store.row_indices.tolist() == sorted(expected)
    expected_records = sorted(zip(case["stored"], case["hits"], case["tries"], strict=True))
    assert (
        list(zip(store.row_indices, store.success_counts, store.trial_counts, strict=True))
        == expected_records
    )
    assert store.row_indices[store.is_acceptable].tolist() == sorted(case["acceptable"])


def test_wilson_bound_matches_worked_examples():
    cases = [(10, 20, 0.9), (10, 20, -0.7), (4, 4, -0.9), (1, 1, -0.9), (0, 1, 0.7)]
    expected = [0.5986, 0.4227, 0.8316, 0.5525, 0.3289]
    assert_allclose([compute_wilson_bound(*arguments) for arguments in cases], expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_exemplars_match_scikit_learn(seed):
    X = make_blobs(120, 3, centers=6, cluster_std=2, random_state=seed)[0]
    model = AffinityPropagation(damping=0.9, max_iter=1000, convergence_iter=50, random_state=0)
    expected = model.fit(X).cluster_centers_indices_
    assert_array_equal(find_exemplars(X, np.random.default_rng(0)), expected)


@pytest.mark.parametrize("case", SELF_PACED_VECTORS["cases"])
def test_self_paced_quotas_match_original_implementation(case):
    hardness = np.array(SELF_PACED_VECTORS["hardness"])
    bins, quotas = allocate_bin_samples(
        hardness, SELF_PACED_VECTORS["target"], case["alpha"], SELF_PACED_VECTORS["k_bins"]
    )
    assert bins.tolist() == SELF_PACED_VECTORS["bin_of_row"]
    assert quotas.tolist() == case["draws_per_bin"]


def test_uss_matches_worked_example():
    X, max_shifts = np.float32([[0.2], [0.45], [0.49], [0.9]]), np.float32([0.1])
    sensitivity = compute_perturbation_sensitivity(
        lambda rows: 1.0 * (rows[:, 0] > 0.5), X, max_shifts, 20_000, seed=0
    )
    assert_allclose(sensitivity, [0, 0.25, 0.45, 0], atol=0.01)
    rng = np.random.default_rng(0)
    selected = [sample_by_weight(sensitivity, 1, rng)[0] for _ in range(4000)]
    assert_allclose(np.bincount(selected, minlength=4) / 4000, [0, 0.36, 0.64, 0], atol=0.03)


def test_centers_nn_matches_worked_example():
    X, y = CentersNNSampler(random_state=0).fit_resample(
        *make_1d_rows([0, 1, 5, 20, 21, 25], [9, 10])
    )
    assert X[~y].ravel().tolist() == [1, 21]


def test_centers_nn_matches_cluster_centroids():
    X, y = make_classification(600, 5, weights=[0.97], flip_y=0, random_state=0)
    reference = ClusterCentroids(estimator=KMeans(n_init=1, random_state=3), voting="hard")
    expected, labels = reference.fit_resample(X, y)
    assert_array_equal(
        X[y == 0][find_rows_nearest_centroids(X[y == 0], y.sum(), 3)], expected[labels == 0]
    )


def test_final_classifier_matches_adaboost_with_five_cart_trees():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))  # One feature, so that splits cannot tie across columns.
    y = X[:, 0] + rng.normal(size=300) > 0.8
    model = RUSClassifier(random_state=0).fit(X, y)
    X, y = X[model.sample_indices_], y[model.sample_indices_]
    reference = AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=DEFAULT_MAX_DEPTH), n_estimators=5
    ).fit(X, y)
    votes = [tree.predict(X) for tree in reference.estimators_]
    expected = np.average(votes, axis=0, weights=reference.estimator_weights_)
    assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-5)
