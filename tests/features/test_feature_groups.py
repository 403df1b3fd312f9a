"""The feature groups and the interaction search's kernels, against reference implementations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fdus.boundary import crosses, formulas
from fdus.columns.options import ColumnOptions
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.features.arithmetic import (
    DIFFERENCE,
    PRODUCT,
    RATIO,
    ArithmeticFeatures,
    Formula,
    evaluate_formulas,
)
from fdus.features.base import EncodedRows, FeatureSet
from fdus.features.level_counts import CLASS_PSEUDOCOUNT
from fdus.features.scaled import ScaledFeatures
from fdus.features.target_encoding import CrossHasher, CrossTerm, KeyIndex
from fdus.features.trends import has_trend
from fdus.model.preparation import UniformSampling, prepare_training_set


def scale_values(values):
    encoded, column_count = EncodedRows(values), values.shape[1]
    group = ScaledFeatures.fit(encoded, np.arange(column_count), np.zeros(column_count))
    return FeatureSet([group]).transform(encoded)


@pytest.mark.parametrize("order", "CF")
def test_scaling_subtracts_median_and_divides_by_std(order):
    values = np.random.default_rng(0).normal([5, -3e9], [2, 1e7], (301, 2)).copy(order)
    values[:2] = np.nan
    expected = (values - np.nanmedian(values, axis=0)) / np.nanstd(values, axis=0)
    assert_allclose(scale_values(values), expected, atol=1e-5)


@pytest.mark.parametrize("n_rows", [500, 30_000])
@pytest.mark.parametrize(("outlier", "step"), [(1e300, 10**6), (-np.inf, 60)])
def test_scaling_with_outliers_preserves_inlier_variance_and_order(n_rows, outlier, step):
    values = np.random.default_rng(0).normal(size=(n_rows, 1))
    values[::step] = outlier
    scaled = scale_values(values)[:, 0]
    assert scaled[abs(values[:, 0]) < 9].std() > 0.7
    assert (np.diff(scaled[np.argsort(values[:, 0])]) >= 0).all()


@pytest.mark.parametrize("sentinel", [99999999, -999])
def test_sentinel_is_treated_as_missing_but_frequent_zero_is_not(sentinel):
    values = np.random.default_rng(0).normal(50, 10, size=(1500, 2))
    values[::60, 0], values[::3, 1] = sentinel, 0
    expected = scale_values(np.where(values == sentinel, np.nan, values))
    assert_array_equal(scale_values(values), expected)
    assert not np.isnan(scale_values(values)[:, 1]).any()


def test_scaling_is_unit_invariant_for_column_constant_in_sample():
    values = np.zeros((30_000, 1))
    values[[1, 7]] = 3
    assert_allclose(scale_values(values), scale_values(values * 1e9), rtol=1e-6)


def test_formulas_match_numpy_arithmetic():
    values = np.random.default_rng(0).integers(-2, 3, (200, 3)).astype(float)
    results = evaluate_formulas(
        EncodedRows(values), np.array([(DIFFERENCE, 0, 2), (RATIO, 1, 2), (PRODUCT, 0, 1)])
    )
    a, b, c = values.T
    with np.errstate(all="ignore"):
        assert_array_equal(results.values, np.column_stack([a - c, b / c, a * b]))


def test_formula_contribution_goes_to_operand_that_deviates_from_median():
    values = np.random.default_rng(0).normal(size=(501, 2))
    group = ArithmeticFeatures.fit(EncodedRows(values), [Formula(DIFFERENCE, 0, 1)])
    rows = np.median(values, axis=0) + np.array([[3.0, 0], [0, 2], [3, -1], [0, 0]])
    contributions = group.attribute_to_sources(np.full((4, 1), 8.0), EncodedRows(rows))
    assert_allclose(contributions, [[8, 0], [0, 8], [6, 2], [4, 4]], atol=1e-5)


def test_cross_keys_are_equal_if_and_only_if_levels_are_equal():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, -4, 2**52, 2**52 + 1, np.nan], (3000, 3))
    cross_keys = CrossHasher.from_crosses(
        [(CrossTerm(0),), (CrossTerm(0), CrossTerm(1), CrossTerm(2, 0.5))]
    ).compute_keys(EncodedRows(values))
    threshold_codes = np.where(np.isnan(values[:, 2]), 2, values[:, 2] > 0.5)
    cross_levels = values[:, :1], np.c_[values[:, :2], threshold_codes]
    for keys, levels in zip(cross_keys, cross_levels, strict=True):
        assert_array_equal(
            pd.factorize(keys)[0], pd.factorize(np.array(list(map(str, levels.tolist()))))[0]
        )
    assert not set(cross_keys[0]) & set(cross_keys[1])


def test_key_index_assigns_insertion_order_up_to_capacity():
    keys = np.random.default_rng(0).integers(300, size=2000) * 2**20
    index, expected = KeyIndex(200), pd.factorize(keys)[0]
    assert_array_equal(index.find_indices(keys, add=True), np.where(expected < 200, expected, -1))
    assert index.find_indices(np.array([5, keys[0]])).tolist() == [-1, 0]


def fit_target_encoder(n_rows, class_sample_size, **source_options):
    """Return a frame, its labels, its training set, and the target encoder of its column `shop`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": rng.integers(400, size=n_rows).astype(str), "x": rng.random(n_rows)}
    )
    frame["shop"] = "s" + frame.shop
    y = rng.random(n_rows) < 0.05
    source = open_source(frame.assign(z=rng.random(n_rows)), y, **source_options)
    sampling = UniformSampling(class_sample_size, seed=0)
    training_set = prepare_training_set(
        source, count_classes(source), ColumnOptions(), sampling, rng
    )
    encoder = training_set._make_target_encoder([(CrossTerm(0),)], training_set.y == 1)
    return frame, y, training_set, encoder


def compute_reference_encoding(levels, y, mask, row):
    """Return the two features of `row`, from the rows where `mask` is true."""
    level_mask = mask & (levels == levels[row])
    expected_positives = (level_mask & ~y).sum() * y[mask].sum() / (~y[mask]).sum()
    ratio = ((level_mask & y).sum() + CLASS_PSEUDOCOUNT) / (expected_positives + CLASS_PSEUDOCOUNT)
    return np.log(ratio), np.log1p(level_mask.sum() / mask.mean()) / 3


@pytest.mark.parametrize("source_options", [{}, {"time": np.arange(3000) // 7}])
def test_out_of_fold_encoding_uses_training_rows_of_both_fold_and_split(source_options):
    frame, y, training_set, encoder = fit_target_encoder(3000, 3000, **source_options)
    splits, shop, actual = training_set.splits, frame.shop.to_numpy(), encoder.encode_out_of_fold(3)
    for row in np.flatnonzero(splits.fold > 2)[::40]:
        mask = splits.get_encoding_mask(splits.fold[row]) & splits.get_encoding_mask(3)
        assert_allclose(actual[row], compute_reference_encoding(shop, y, mask, row), atol=1e-4)


def test_levels_are_counted_over_all_rows_not_only_sampled_rows():
    frame, y, training_set, encoder = fit_target_encoder(150_000, 1000)
    actual = FeatureSet([encoder.build_feature_group()]).transform(training_set.encoded)
    shop, source_indices = frame.shop.to_numpy(), training_set.sample.source_indices
    assert len(actual) < 2500
    for row in range(0, len(actual), 200):
        expected = compute_reference_encoding(shop, y, np.ones(len(y), bool), source_indices[row])
        assert_allclose(actual[row], expected, atol=1e-4)


def test_unsampled_rows_are_assigned_to_folds_by_time():
    frame, y, training_set, encoder = fit_target_encoder(150_000, 1000, time=np.arange(150_000))
    shop, source_indices = frame.shop.to_numpy(), training_set.sample.source_indices
    row = np.flatnonzero(training_set.splits.fold == 3)[0]
    mask = np.arange(len(y)) <= source_indices[training_set.splits.get_encoding_mask(3)].max()
    expected = compute_reference_encoding(shop, y, mask, source_indices[row])
    assert_allclose(encoder.encode_out_of_fold()[row], expected, atol=1e-4)


def test_formula_screening_score_is_chi_squared_statistic():
    rng = np.random.default_rng(0)
    values, g, h = rng.normal(size=(2, 500)), rng.normal(size=500), rng.random(500)
    values, g, h = (array.astype(np.float32) for array in (values, g, h))
    statistics = np.empty(3)
    formulas.compute_chi_squared(
        values,
        g,
        h,
        np.array([(DIFFERENCE, 0, 1), (RATIO, 0, 1), (PRODUCT, 0, 1)]),
        (DIFFERENCE, RATIO, PRODUCT),
        statistics,
    )
    a, b = values
    for result, statistic in zip((a - b, a / b, a * b), statistics, strict=True):
        bins = np.searchsorted(np.sort(result[1:13]), result)
        expected = (np.bincount(bins, g) ** 2 / (np.bincount(bins, h) + 1)).sum()
        assert statistic == pytest.approx(expected, rel=1e-3)


def test_cross_screening_encoding_is_out_of_fold():
    rng = np.random.default_rng(0)
    levels = rng.integers(20, size=300).astype(np.uint32)
    y = rng.integers(2, size=300, dtype=np.uint8)
    rows, fold_offsets = np.arange(200), np.array([0, 80, 200])
    table, out = np.zeros((64, 2), np.float32), np.empty((2, 200), np.float32)
    crosses.encode_out_of_fold(
        levels, y, np.ones(300, np.float32), np.float32([3, 1]), rows, fold_offsets, table, out
    )
    for row in rows:
        fold_rows = np.r_[0:80] if row < 80 else np.r_[80:200]
        level_labels = np.delete(y, fold_rows)[np.delete(levels, fold_rows) == levels[row]]
        negatives, positives = np.bincount(level_labels, minlength=2)
        expected = [
            (positives - negatives) / (positives + negatives + 1),
            1 - 5 / (3 * negatives + positives + 5),
        ]
        assert out[:, row] == pytest.approx(expected, abs=1e-6)
    assert not table.any()


def test_trend_test_detects_trends_with_low_false_positive_rate():
    rng = np.random.default_rng(0)
    day, weight = rng.random(4000), np.ones(4000)
    assert sum(has_trend(day, rng.random(4000) < 0.03, weight) for _ in range(300)) < 6
    assert has_trend(day, rng.random(4000) < 0.015 + 0.03 * day, weight)
    assert has_trend(day, rng.random(4000) < 0.02 + 0.06 * (abs(day - 0.5) < 0.1), weight)
    assert has_trend(
        np.where(day < 0.1, np.nan, day), rng.random(4000) < 0.02 + 0.08 * (day < 0.1), weight
    )
