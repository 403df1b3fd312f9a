"""Binning, tree fitting and traversal, against reference implementations."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fdus.trees.binning import bin_features
from fdus.trees.boosting import fit_adaboost, fit_gradient_boosting
from fdus.trees.forest import _MAX_BOTTOM_UP_NODES, Forest
from fdus.trees.random_trees import fit_extra_tree


def make_dataset(seed, n_rows=200, missing_fraction=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) > 0.8
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, y


def find_leaf(tree, row):
    index = 0
    while tree[index]["left"] != index:
        x = row[tree[index]["feature"]]
        is_right = tree[index]["missing_right"] if np.isnan(x) else x > tree[index]["threshold"]
        index = int(tree[index]["left"]) + int(is_right)
    return index


def fit_newton_trees(X, y, weight, n_trees, depth, l2_regularization=1.0):
    rows, log_odds = np.arange(len(y)), np.zeros(len(y))
    binned = bin_features(X, y, 256)
    return fit_gradient_boosting(
        binned, rows, y, weight, log_odds, n_trees, depth, 1.0, l2_regularization, 0.0, 1.0, 1
    )


@pytest.mark.parametrize("n_bins", [4, 64, 256])
def test_bin_index_is_number_of_edges_below_value(n_bins):
    X, y = make_dataset(0, 700, missing_fraction=0.1)
    X[:, 3] = np.round(X[:, 3])
    binned = bin_features(X, y, n_bins)
    assert_array_equal(binned.bin_indices, (X[:, :, None] > binned.bin_edges).sum(axis=2))
    assert_array_equal(binned.bin_indices == 0, np.isnan(X))
    assert (binned.bin_indices.max(axis=0) < np.diff(binned.histogram_offsets)).all()


def test_frequent_value_does_not_reduce_bins_for_other_values():
    values = np.concatenate([np.zeros(900), np.arange(1, 101)]).astype(np.float32)
    bin_indices = bin_features(values[:, None], values > 50, 32).bin_indices
    assert len(np.unique(bin_indices)) >= 20


@pytest.mark.parametrize("n_rows", [0, 1, 65, 300])
def test_tiled_traversal_matches_row_by_row_traversal(n_rows):
    X, y = make_dataset(1, 4000, missing_fraction=0.2)
    large_forest = fit_extra_tree(X, np.arange(4000), y, np.ones(4000), 2, 5)
    small_forest = fit_newton_trees(X, y, y + 1.0, 3, 4)
    assert len(small_forest.nodes) < _MAX_BOTTOM_UP_NODES < len(large_forest.nodes)
    forest = Forest.from_forests([large_forest, small_forest])
    X = X[:n_rows].copy()
    X[:1, large_forest.nodes[0]["feature"]] = large_forest.nodes[0]["threshold"]
    X[1:2, small_forest.nodes[0]["feature"]] = small_forest.nodes[0]["threshold"]
    trees = [tree.nodes for tree in forest.split_into_groups(np.ones(len(forest), int))]
    expected = [sum(float(tree[find_leaf(tree, row)]["value"]) for tree in trees) for row in X]
    assert_allclose(forest.sum_leaf_values(X), expected)
    contributions, baseline = forest.compute_contributions(X)
    assert_allclose(contributions.sum(axis=1) + baseline, expected, atol=1e-9)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_adaboost_votes_match_scikit_learn(seed, depth):
    X, y = make_dataset(seed)
    weight = np.random.default_rng(seed).uniform(0.5, 2, len(y))  # Unequal, so that no gains tie.
    forest, _ = fit_adaboost(bin_features(X, y, 256), np.arange(len(y))[None], y, weight, depth)
    expected = reference.predict_vote(reference.fit_member(X, y, depth, weight), X)
    assert_allclose(forest.sum_leaf_values(X), expected, atol=1e-5)


def test_batched_adaboost_matches_separate_fits():
    X, y = make_dataset(0)
    binned, weight = bin_features(X, y, 256), np.ones(len(y))
    subsets = np.random.default_rng(0).integers(len(y), size=(6, 25))
    forest, tree_counts = fit_adaboost(binned, subsets, y, weight, 2, seed=1)
    models = [fit_adaboost(binned, subsets[[i]], y, weight, 2, seed=1 + 5 * i)[0] for i in range(6)]
    assert tree_counts.tolist() == list(map(len, models))
    assert_array_equal(
        forest.sum_leaf_values_by_group(X, tree_counts),
        [model.sum_leaf_values(X) for model in models],
    )


def test_feature_gain_of_stump_is_reduction_in_squared_error():
    X, y = make_dataset(0)
    stump, _ = fit_adaboost(
        bin_features(X, y, 256), np.arange(len(y))[None], y, y * 0 + 1.0, 1, 1, 1
    )
    expected = np.zeros(X.shape[1])
    expected[stump.nodes[0]["feature"]] = 2 * len(y) * stump.sum_leaf_values(X).var()
    assert expected.any()
    assert_allclose(
        Forest.from_forests([stump, stump]).compute_feature_gains(X.shape[1]), expected, rtol=1e-4
    )


def test_adaboost_stops_at_zero_training_error():
    X, _ = make_dataset(0)
    y = X[:, 2] > 0.3
    forest, _ = fit_adaboost(
        bin_features(X, y, 256), np.arange(len(y))[None], y, np.ones(len(y)), 3
    )
    assert len(forest) == 1
    assert_array_equal(forest.sum_leaf_values(X), y)


@pytest.mark.parametrize("seed", range(4))
def test_newton_stumps_match_exhaustive_search(seed):
    X, y = make_dataset(seed, missing_fraction=0.2)
    weight, log_odds = np.random.default_rng(seed).uniform(0.2, 3, len(y)), np.zeros(len(y))
    right_masks = [
        (column > threshold) | (np.isnan(column) & missing_right)
        for column in X.T
        for threshold in [-np.inf, *column[~np.isnan(column)]]
        for missing_right in (False, True)
    ]
    for _ in range(3):
        p = expit(log_odds)
        g, h = weight * (y - p), weight * p * (1 - p)
        gains = [
            sum(g[mask].sum() ** 2 / (h[mask].sum() + 1) for mask in (right_mask, ~right_mask))
            for right_mask in right_masks
        ]
        best_mask = right_masks[np.argmax(gains)]
        for leaf_mask in (best_mask, ~best_mask):
            log_odds[leaf_mask] += g[leaf_mask].sum() / (h[leaf_mask].sum() + 1)
    assert_allclose(fit_newton_trees(X, y, weight, 3, 1).sum_leaf_values(X), log_odds, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_extra_tree_leaf_value_is_weighted_fraction_of_positives(seed):
    X, y = make_dataset(seed, missing_fraction=0.2)
    weight = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    tree = fit_extra_tree(X, np.arange(len(y)), y, weight, 2, seed + 1).nodes
    leaves = np.array([find_leaf(tree, row) for row in X])
    assert set(leaves) == set(np.flatnonzero(tree["left"] == np.arange(len(tree))))
    for leaf in set(leaves):
        mask = leaves == leaf
        assert tree[leaf]["value"] == pytest.approx(np.average(y[mask], weights=weight[mask]))
        assert mask.sum() <= 2 or len(set(y[mask])) == 1


def test_trees_split_on_missingness():
    y = np.arange(100) < 20
    X = np.where(y, np.nan, 1).astype(np.float32)[:, None]
    assert_array_equal(
        fit_extra_tree(X, np.arange(100), y, np.ones(100), 1, 1).sum_leaf_values(X), y
    )
    assert_array_equal(fit_newton_trees(X, y, np.ones(100), 1, 1).sum_leaf_values(X) > 0, y)


@pytest.mark.parametrize("seed", range(3))
def test_deep_newton_tree_matches_recursive_search(seed):
    X, y = make_dataset(seed, 120)
    weight, expected = np.random.default_rng(seed).uniform(0.2, 3, len(y)), np.zeros(len(y))
    g, h = weight * (y - 0.5), weight / 4

    def compute_gain(mask):
        return g[mask].sum() ** 2 / (h[mask].sum() + 1)

    def grow_subtree(mask, depth):
        right_masks = [mask & (column > threshold) for column in X.T for threshold in column[mask]]
        best = max(right_masks, key=lambda right: compute_gain(right) + compute_gain(mask & ~right))
        if depth and compute_gain(best) + compute_gain(mask & ~best) > compute_gain(mask) + 1e-9:
            grow_subtree(best, depth - 1)
            grow_subtree(mask & ~best, depth - 1)
        else:
            expected[mask] = g[mask].sum() / (h[mask].sum() + 1)

    grow_subtree(np.ones(len(y), bool), 3)
    assert_allclose(fit_newton_trees(X, y, weight, 1, 3).sum_leaf_values(X), expected, atol=1e-5)


def test_bin_edges_are_midpoints_at_quantiles_of_masked_rows():
    values = np.arange(2000, dtype=np.float32)[:, None]
    binned = bin_features(values, np.arange(2000) % 2 == 0, 11, row_mask=np.arange(2000) < 1000)
    assert_array_equal(binned.bin_edges[0, 1:10], np.arange(100, 1000, 100) - 0.5)


def test_extra_tree_selects_best_candidate_split():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(300, 5)).astype(np.float32)  # All thresholds are then equivalent.
    y, weight = rng.random(300) < 0.2 + 0.1 * X[:, 1] + 0.3 * X[:, 3], rng.uniform(0.5, 2, 300)

    def compute_purity(mask):
        return (weight[mask] @ y[mask]) ** 2 / weight[mask].sum()

    best_feature = np.argmax(
        [compute_purity(column > 0) + compute_purity(column == 0) for column in X.T]
    )
    root_features = {
        fit_extra_tree(X, np.arange(300), y, weight, 5, seed).nodes[0]["feature"]
        for seed in (1, 2, 3)
    }
    assert root_features == {best_feature}


def test_adaboost_accepts_max_depth_beyond_what_rows_need():
    X, y = make_dataset(0)
    forest, _ = fit_adaboost(
        bin_features(X, y, 256), np.arange(len(y))[None], y, np.ones(len(y)), 70
    )
    assert_array_equal(forest.sum_leaf_values(X), y)
    assert_array_equal(forest.sum_leaf_values(np.asfortranarray(X)), y)
