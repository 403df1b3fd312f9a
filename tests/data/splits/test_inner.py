import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fdus.data.inputs import open_source
from fdus.data.splits.copies import CopyFinder
from fdus.data.splits.inner import make_inner_splits
from fdus.features.base import EncodedRows


def make_splits(X, y, **roles):
    block = open_source(X, y, **roles).full_block
    encoded = EncodedRows(X.astype(np.float32))
    copy_finder = CopyFinder.fit(encoded, block.y, np.ones(len(y)), len(y))
    copy_ids = copy_finder.assign_copy_ids(copy_finder.compute_keys(encoded))
    return make_inner_splits(
        block, None if "time" in roles else copy_ids, 5, np.random.default_rng(0)
    )


def test_folds_are_stratified():
    y = np.repeat([0, 1, 2], [500, 25, 5])
    fold_indices = make_splits(np.random.default_rng(0).random((530, 2)), y).fold
    assert_array_equal(np.bincount(y * 5 + fold_indices), np.repeat([100, 5, 1], 5))


def test_groups_and_duplicates_stay_in_one_fold():
    rng = np.random.default_rng(0)
    duplicate_ids, groups = rng.integers(2000, size=600), rng.integers(300, size=600)
    fold_indices = make_splits(
        rng.random((2000, 3))[duplicate_ids], duplicate_ids % 9 == 0, groups=groups
    ).fold
    assert len(set(fold_indices)) == 5
    for unit_ids in (duplicate_ids, groups):
        assert len(set(zip(unit_ids, fold_indices, strict=True))) == len(set(unit_ids))


def test_temporal_split_trains_on_strictly_earlier_rows():
    rng = np.random.default_rng(0)
    time, y = rng.integers(60, size=600), rng.random(600) < 0.1
    splits = make_splits(rng.random((600, 2)), y, time=time)
    trained_splits, kept_splits = splits.select_splits(5)
    for k in trained_splits[:-1]:
        assert time[splits.train(k)].max() < time[splits.held(k)].min()
        assert y[splits.held(k)].any()
    assert [splits.train(k).all() for k in kept_splits] == [True]


def test_equal_rows_with_independent_labels_may_span_folds():
    rng = np.random.default_rng(0)
    duplicate_ids = rng.integers(300, size=3000)
    fold_indices = make_splits(rng.random((300, 8))[duplicate_ids], rng.random(3000) < 0.05).fold
    assert len(set(zip(duplicate_ids, fold_indices, strict=True))) > 1000


def test_groups_are_not_merged_if_duplicates_connect_all_of_them():
    rng = np.random.default_rng(0)
    duplicate_ids, groups = rng.integers(300, size=600), rng.integers(20, size=600)
    fold_indices = make_splits(
        rng.random((300, 3))[duplicate_ids], duplicate_ids % 9 == 0, groups=groups
    ).fold
    assert (len(set(fold_indices)), len(set(zip(groups, fold_indices, strict=True)))) == (5, 20)


@pytest.mark.parametrize("n_groups", [None, 300])
def test_split_trains_only_on_labels_known_at_fold_start(n_groups):
    rng = np.random.default_rng(0)
    time, y = rng.integers(60, size=600), rng.random(600) < 0.1
    groups = n_groups and rng.integers(n_groups, size=600)
    splits = make_splits(rng.random((600, 2)), y, time=time, groups=groups).with_label_delay(
        time, 7
    )
    trained_splits, kept_splits = splits.select_splits(5)
    assert len(trained_splits) > 1
    for k in trained_splits[:-1]:
        is_train, is_validation = splits.train(k), splits.held(k)
        assert 7 <= time[is_validation].min() - time[is_train].max() <= 9
        assert groups is None or not np.isin(groups[is_validation], groups[is_train]).any()
    assert [splits.train(k).all() for k in kept_splits] == [True]


def test_delay_that_leaves_no_training_rows_is_rejected():
    rng = np.random.default_rng(0)
    time, y = rng.integers(60, size=600), rng.random(600) < 0.1
    with pytest.raises(ValueError, match="nearly as long"):
        make_splits(rng.random((600, 2)), y, time=time).with_label_delay(time, 58)


def test_temporal_encoding_mask_leaves_gap_before_fold():
    rng = np.random.default_rng(0)
    time, y = rng.random(600), rng.random(600) < 0.1
    splits = make_splits(rng.random((600, 2)), y, time=time)
    assert 0.1 < time[splits.held(4)].min() - time[splits.get_encoding_mask(4)].max() < 0.35
    assert splits.get_encoding_mask(5).all()
    random_splits = make_splits(rng.random((600, 2)), y)
    assert_array_equal(random_splits.get_encoding_mask(2), random_splits.train(2))
