"""`WUCSampler`, and the `sampling_strategy` that it shares with `RUSSampler`."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from imblearn.utils import estimator_checks as imblearn_checks
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fdus import WUCSampler
from fdus.baselines import RUSSampler


@parametrize_with_checks([WUCSampler(random_state=0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


# imbalanced-learn selects its checks by private base classes, so they are listed explicitly.
@pytest.mark.parametrize(
    "check",
    [
        "check_target_type",
        "check_samplers_one_label",
        "check_samplers_fit",
        "check_samplers_fit_resample",
        "check_samplers_sampling_strategy_fit_resample",
        "check_samplers_sparse",
        "check_samplers_pandas",
        "check_samplers_pandas_sparse",
        "check_samplers_string",
        "check_samplers_nan",
        "check_samplers_list",
        "check_samplers_multiclass_ova",
        "check_samplers_2d_target",
        "check_samplers_preserve_dtype",
        "check_sampler_get_feature_names_out",
        "check_sampler_get_feature_names_out_pandas",
    ],
)
def test_imbalanced_learn_checks(check):
    getattr(imblearn_checks, check)("WUCSampler", WUCSampler(random_state=0))


@pytest.mark.parametrize(
    "strategy",
    ["majority", "not minority", "not majority", "all", {0: 70, 1: 45}, lambda y: {0: y.sum()}],
)
def test_class_counts_match_imbalanced_learn(strategy):
    y = np.repeat([0, 1, 2], [400, 100, 30])
    X = np.random.default_rng(0).normal(size=(530, 3)) + 5 * y[:, None]
    sampler, reference_sampler = (
        sampler_class(sampling_strategy=strategy)
        for sampler_class in (WUCSampler, RandomUnderSampler)
    )
    assert Counter(sampler.fit_resample(X, y)[1]) == Counter(
        reference_sampler.fit_resample(X, y)[1]
    )


@pytest.mark.parametrize(("strategy", "ratio"), [("auto", 1.5), (0.25, 4)])
def test_ratio_uses_minority_count_after_noise_removal(make_overlapping_classes, strategy, ratio):
    X, y, _ = make_overlapping_classes(2000)
    sampler = WUCSampler(strategy, random_state=0)
    counts = np.bincount(sampler.fit_resample(X, y)[1])
    assert counts[1] == y.sum() - y[sampler.noise_indices_].sum() < y.sum()
    assert counts[0] == round(ratio * counts[1])


def test_dict_strategy_keeps_noise_to_reach_requested_count(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(2000)
    y_resampled = WUCSampler({0: 50, 1: int(y.sum())}).fit_resample(X, y)[1]
    assert_array_equal(np.bincount(y_resampled), [50, y.sum()])


@pytest.mark.parametrize("strategy", ["minority", 1.5, 0.001, {0: 10**6}, {7: 1}])
def test_invalid_strategy_raises(make_overlapping_classes, strategy):
    with pytest.raises(ValueError, match="sampling_strategy"):
        WUCSampler(strategy).fit(*make_overlapping_classes(500)[:2])


def test_multi_block_sample_is_within_bands_and_independent_of_n_jobs(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(130_000, offset=-6)
    sampler = WUCSampler(alpha=0.3, random_state=0, n_jobs=3).fit(X, y)
    majority_indices = sampler.sample_indices_[y[sampler.sample_indices_] == 0]
    _, distances, cluster_labels = sampler.locate(X[majority_indices])
    assert_array_equal(np.bincount(cluster_labels), sampler.bands_.quotas)
    assert (distances <= sampler.bands_.upper[cluster_labels]).all()
    assert sampler.bands_.sizes.sum() == (y == 0).sum() - (y[sampler.noise_indices_] == 0).sum()
    expected = sampler.sample_indices_
    assert_array_equal(sampler.set_params(n_jobs=1).fit(X, y).sample_indices_, expected)


def test_key_lower_bounds_do_not_change_sample(make_overlapping_classes, monkeypatch):
    X, y, _ = make_overlapping_classes(5000)
    expected = WUCSampler(random_state=0).fit(X, y).sample_indices_
    for lower_bound in (-np.inf, np.inf):
        monkeypatch.setattr(
            "fdus.paper.sampler.estimate_key_lower_bounds",
            lambda *_, lower_bound=lower_bound: np.full(3, lower_bound),
        )
        assert_array_equal(WUCSampler(random_state=0).fit(X, y).sample_indices_, expected)


@pytest.mark.parametrize("is_integer_valued", [False, True])
def test_rescaling_columns_does_not_change_sample(make_overlapping_classes, is_integer_valued):
    X, y, _ = make_overlapping_classes(1500)
    X = X.round() if is_integer_valued else X
    rescaled = X * [1e-9, 1000, 3.3, 1e40, 1] + [0, 0, -40, 0, 1e9]
    first, second = (WUCSampler(random_state=0).fit(data, y) for data in (X, rescaled))
    assert_array_equal(first.sample_indices_, second.sample_indices_)


def test_resampled_rows_preserve_values_dtypes_and_index(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(400, offset=-2)
    frame = pd.DataFrame(
        {
            "big": 2**53 + 1 + 2 * np.arange(400),
            "x": X[:, 0].astype(np.float32),
            "count": pd.array([None, *range(399)], dtype="Int16"),
            "kind": pd.Categorical(["a", "b"] * 200, categories=["b", "a", "unused"]),
            "when": pd.date_range("2024-01-01", periods=400, tz="Europe/Paris"),
        }
    ).set_axis([f"row{399 - i}" for i in range(400)])
    labels, weight = pd.Series(y, frame.index, name="y"), np.arange(400.0)
    sampler = WUCSampler(random_state=0)
    X_resampled, y_resampled, weight_resampled = sampler.fit_resample(frame, labels, weight)
    indices = sampler.sample_indices_
    assert len(indices) < 400 and (np.diff(indices) > 0).all()
    pd.testing.assert_frame_equal(X_resampled, frame.iloc[indices], check_exact=True)
    pd.testing.assert_series_equal(y_resampled, labels.iloc[indices])
    assert_array_equal(weight_resampled, indices)

    polars_frame, arrow_table = pl.from_pandas(frame), pa.table(frame.reset_index(drop=True))
    assert sampler.fit_resample(polars_frame, pl.Series(y))[0].equals(polars_frame[indices])
    assert sampler.fit_resample(arrow_table, pa.array(y))[0].equals(arrow_table.take(indices))


def test_sparse_format_is_preserved():
    X = sparse.random(300, 5000, density=0.01, format="csc", random_state=0)
    sampler = WUCSampler(random_state=0)
    X_resampled, _ = sampler.fit_resample(X, np.arange(300) < 30)
    assert type(X_resampled) is type(X)
    assert not (X_resampled != X[sampler.sample_indices_]).nnz


def test_sampler_works_in_imbalanced_learn_pipeline_and_bagging(make_overlapping_classes):
    X, y, _ = make_overlapping_classes(3000)
    pipeline = make_pipeline(WUCSampler(random_state=0), LogisticRegression())
    bagging = BalancedBaggingClassifier(sampler=WUCSampler(), n_estimators=30, random_state=0)
    rus_bagging = BalancedBaggingClassifier(sampler=RUSSampler(), random_state=0)
    for model in (pipeline, bagging, rus_bagging):
        proba = model.fit(X[:1500], y[:1500]).predict_proba(X[1500:])[:, 1]
        assert roc_auc_score(y[1500:], proba) > 0.8


def test_ratio_limits_every_class_relative_to_smallest():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [500, 70, 50])
    X = rng.normal(size=(620, 3)) + 6 * np.eye(3)[y]
    y_resampled = WUCSampler(0.5, random_state=0).fit_resample(X, y)[1]
    assert np.bincount(y_resampled).tolist() == [100, 70, 50]


@pytest.mark.parametrize("sampler_class", [WUCSampler, RUSSampler])
def test_ratio_above_one_raises_and_suggests_reciprocal(make_overlapping_classes, sampler_class):
    with pytest.raises(ValueError, match=r"minority rows over majority.*use 0\.25"):
        sampler_class(4.0).fit_resample(*make_overlapping_classes(500)[:2])


@pytest.mark.parametrize(
    ("strategy", "expected_counts"), [("auto", [30, 30]), (0.5, [60, 30]), ({0: 99}, [99, 30])]
)
def test_random_undersampling_applies_strategy(strategy, expected_counts):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), (np.arange(300) < 30).astype(int)
    assert np.bincount(RUSSampler(strategy).fit_resample(X, y)[1]).tolist() == expected_counts
