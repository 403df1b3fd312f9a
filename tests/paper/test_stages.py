"""Each stage of the published method, compared with the implementation in reference.py."""

from itertools import islice

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score

from fdus import FDUSClassifier
from fdus.paper.clusters import find_clusters
from fdus.paper.hyperplane import choose_hyperplane
from fdus.paper.noise import fit_noise_filter
from fdus.paper.sampling import (
    DistanceRanges,
    allocate_quotas,
    generate_sampling_keys,
    make_bands,
    select_top_keys,
)
from fdus.paper.sizing import compute_weighted_auc, search_ensemble_size
from fdus.utils.neighbours import find_nearest_neighbours


def generate_samples(distances, cluster_labels, total, alpha, sample_count, seed=0):
    bands = make_bands(
        DistanceRanges.from_distances(distances, cluster_labels, cluster_labels.max() + 1),
        total,
        alpha,
    )
    keys = generate_sampling_keys(
        distances, cluster_labels, bands, np.random.default_rng(seed), sample_count
    )
    return select_top_keys(keys, cluster_labels, bands.quotas)


@pytest.mark.parametrize("feature_count", [1, 4, 7])
def test_neighbour_ties_are_broken_by_row_index(feature_count):
    X = np.random.default_rng(0).integers(4, size=(600, feature_count)).astype(float)
    assert_array_equal(
        find_nearest_neighbours(X, X, 9, np.arange(600), 2)[0], reference.find_neighbours(X, 9)
    )


@pytest.mark.parametrize("k", [3, 15])
def test_noise_filter_matches_reference(make_overlapping_classes, k):
    X, y, _ = make_overlapping_classes(1500, offset=-3)
    X[y == 1] += (np.arange(y.sum()) % 2 * 6)[:, None]
    X[np.flatnonzero(y == 0)[0]] = X[y == 1][1::2].mean(axis=0)
    expected = reference.find_noise(X, y, k)
    assert expected[y == 0].any() and expected[y == 1].any()
    assert_array_equal(fit_noise_filter(X, y, k).get_noise_mask(), expected)


def test_noise_filter_ignores_validation_rows(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(1000)
    mask = np.arange(1000) % 5 > 0
    is_noise = fit_noise_filter(X, y, 15).get_noise_mask(mask)
    assert_array_equal(is_noise[mask], reference.find_noise(X[mask], y[mask]))
    assert not is_noise[~mask].any()


def test_noise_filter_never_empties_a_class():
    X, y = np.arange(200.0)[:, None], (np.arange(200) % 50 == 0).astype(int)
    assert reference.find_noise(X, y)[y == 1].all()
    assert not fit_noise_filter(X, y, 15).get_noise_mask().any()


def test_hyperplane_candidates_and_selection_match_reference(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(800, offset=-2)
    expected = reference.fit_hyperplanes(X, y)
    selected = choose_hyperplane(X, y == 1, np.ones(800), "auto")
    assert selected.errors == pytest.approx(
        {name: error for name, (_, _, error) in expected.items()}
    )
    assert selected.kind == min(expected, key=lambda name: expected[name][2])
    for name, (w, b, _) in expected.items():
        hyperplane = choose_hyperplane(X, y == 1, np.ones(800), name)
        assert_allclose(
            hyperplane.compute_distances(X), np.abs(X @ w + b) / np.linalg.norm(w), atol=0.02
        )


def test_tied_hyperplane_errors_select_svm():
    X, y = np.array([[-3.0], [-2], [2], [3]]), np.array([False, False, True, True])
    assert choose_hyperplane(X, y, np.ones(4), "auto").kind == "svm"


def test_default_clusters_match_k_means():
    X = np.random.default_rng(0).normal(size=(300, 2)) + np.arange(300)[:, None] % 3 * 9
    expected = KMeans(3, n_init=1, random_state=4).fit_predict(X)
    assert_array_equal(find_clusters(X, 3, None, 4).assign_clusters(X), expected)


def test_quotas_match_reference():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes, total = rng.integers(1, 60, size=rng.integers(1, 6)), int(rng.integers(120))
        assert_array_equal(allocate_quotas(sizes, total), reference.allocate_quotas(sizes, total))


@pytest.mark.parametrize("alpha", [0.02, 0.5, 1.0])
def test_sampling_frequencies_follow_equation_4_within_bands(alpha):
    rng = np.random.default_rng(1)
    distances, cluster_labels = rng.uniform(0.2, 3, 40), np.arange(40) % 3
    counts = np.bincount(
        generate_samples(distances, cluster_labels, 10, alpha, 4000).ravel(), minlength=40
    )
    reference_samples = [
        reference.sample_majority(distances, cluster_labels, 10, alpha, rng) for _ in range(4000)
    ]
    expected = np.bincount(np.ravel(reference_samples), minlength=40)
    assert_allclose(counts / 4000, expected / 4000, atol=0.04)
    assert not counts[expected == 0].sum() > 10


def test_selection_probability_of_two_rows_is_inverse_to_distance():
    selected_indices = generate_samples(np.array([1.0, 3.0]), np.array([0, 0]), 1, 1.0, 20_000)
    assert np.mean(selected_indices == 0) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("theta", [0, 2, 8])
def test_ensemble_size_search_matches_reference(theta):
    for scores in np.random.default_rng(0).random((50, 30)).round(1) + 0.1:
        remaining_scores = iter(zip(scores, strict=True))
        best_step, evaluated_scores = search_ensemble_size(
            lambda n, remaining=remaining_scores: islice(remaining, n), len(scores), theta
        )
        assert len(evaluated_scores) == min(best_step + theta + 2, len(scores))
        assert best_step + 1 == reference.search_ensemble_size(scores, theta)


def test_weighted_auc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores, y, weight = rng.integers(9, size=300), rng.random(300) < 0.2, rng.random(300)
    assert compute_weighted_auc(scores, y, weight) == pytest.approx(
        roc_auc_score(y, scores, sample_weight=weight)
    )


def test_ensemble_votes_correlate_with_reference(make_overlapping_classes):
    (X, y, _) = make_overlapping_classes(1500)
    (X_new, _, _) = make_overlapping_classes(1500, seed=1)
    model = FDUSClassifier(alpha=0.7, max_depth=3, patience=None, max_members=40)
    fitted_models = (model.set_params(random_state=seed).fit(X, y) for seed in range(4))
    votes = [fitted_model.member_votes(X_new).mean(axis=0) for fitted_model in fitted_models]
    reference_votes = reference.predict_fdus_votes(X, y, X_new, 0.7, 3, 40)
    # The bound is loose because each member of `model` trains on only four of the five folds.
    assert np.corrcoef(reference_votes, votes)[0, 1:].mean() > 0.85


def test_fitted_attributes_expose_each_stage(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(1500)
    model = FDUSClassifier(random_state=0).fit(X, y)
    is_noise = reference.find_noise((X - X.mean(axis=0)) / X.std(axis=0), y)
    assert_array_equal(model.noise_indices_, np.flatnonzero(is_noise))
    assert model.bands_.quotas.sum() == round(1.5 * (y[~is_noise] == 1).sum())
    assert model.n_members_ == model.sizes_[model.size_scores_.argmax()]
    assert len(model.member_votes(X)) == model.n_members_
    assert set(model.hyperplane_.errors) == {"svm", "linear", "logistic"}
    assert len(model.clusters_) == 3
