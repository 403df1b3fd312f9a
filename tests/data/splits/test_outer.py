import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.data.splits.copies import CopyFinder
from fdus.data.splits.outer import make_outer_folds, make_splitter_folds
from fdus.features.base import EncodedRows

RNG = np.random.default_rng(0)
Y = (RNG.random(1000) < 0.06).astype(np.uint8)
GROUPS, TIME = RNG.integers(60, size=1000), RNG.integers(40, size=1000)


def make_source_and_folds(n_folds, repeats, X, y, delay=0, **roles):
    source = open_source(X, y, **roles)
    duplicate_options = {
        "encode": lambda rows: EncodedRows(rows.values),
        "copy_finder": None
        if roles.get("time") is not None
        else CopyFinder.fit(EncodedRows(X), source.full_block.y, np.ones(len(y)), len(y)),
    }
    class_counts = count_classes(source)
    return source, make_outer_folds(
        source, class_counts, n_folds, repeats, 0, delay=delay, **duplicate_options
    )


def make_splits(cv, repeats, y, groups, time, delay=0):
    X = np.random.default_rng(1).random((len(y), 2))
    if not isinstance(cv, int):
        block = open_source(X, y, groups=groups, time=time).full_block
        return make_splitter_folds(cv, repeats, block, delay), ""
    source, folds = make_source_and_folds(cv, repeats, X, y, delay, groups=groups, time=time)
    return folds.make_index_splits(source), folds.describe_folds()


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_each_repeat_is_stratified_and_tests_every_row_once(groups):
    splits, _ = make_splits(5, 2, Y, groups, None, 0)
    for repeat_splits in (splits[:5], splits[5:]):
        assert_array_equal(
            np.sort(np.concatenate([split.test for split in repeat_splits])), np.arange(1000)
        )
        assert np.ptp([Y[split.test].sum() for split in repeat_splits]) <= 3
    assert not np.array_equal(splits[0].test, splits[5].test)
    assert_array_equal(make_splits(5, 1, Y, groups, None, 0)[0][3].test, splits[3].test)


@pytest.mark.parametrize("time", [None, TIME])
def test_no_group_is_in_both_training_and_test_rows(time):
    splits, _ = make_splits(5, 1, Y, GROUPS, time, 0)
    assert len(splits) == 5
    for split in splits:
        assert len(split.train) > len(split.test) > 0
        assert not set(GROUPS[split.train]) & set(GROUPS[split.test])


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_training_rows_strictly_precede_test_rows(groups):
    splits, _ = make_splits(4, 1, Y, groups, TIME, 0)
    assert [TIME[split.train].max() < TIME[split.test].min() for split in splits] == [True] * 4


def test_fold_count_is_limited_to_minority_count():
    splits, description = make_splits(5, 1, (np.arange(50) < 3).astype(int), None, None, 0)
    assert (len(splits), description) == (3, "3 folds")


@pytest.mark.parametrize(
    ("cv", "repeats", "groups", "time", "message"),
    [
        (KFold(3), 1, GROUPS, None, "divides a group"),
        (TimeSeriesSplit(3), 1, None, TIME, "no later than"),
        ([(np.arange(600), np.arange(500, 1000))], 1, None, None, "tests on a training row"),
        (GroupKFold(3), 2, GROUPS, None, "same rows again"),
        (5, 2, None, TIME, "same rows again"),
        (1, 1, None, None, "must be at least 2, got cv=1"),
        (5, 0, None, None, "must be at least 1, got repeats=0"),
        (5, 1, 0 * GROUPS, None, "one group"),
        (5, 1, None, 0 * TIME, "same time"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_leaking_or_invalid_folds_are_rejected(cv, repeats, groups, time, message):
    with pytest.raises(ValueError, match=message):
        make_splits(cv, repeats, Y, groups, time, 0)


def test_training_rows_respect_label_delay():
    splits, _ = make_splits(4, 1, Y, None, TIME, delay=4)
    assert [TIME[split.test].min() - TIME[split.train].max() for split in splits] == [4] * 4
    with pytest.raises(ValueError, match="not yet known"):
        make_splits([(TIME < 20, TIME > 22)], 1, Y, None, TIME, delay=7)
    with pytest.raises(ValueError, match="nearly as long as the log"):
        make_splits(4, 1, Y, None, TIME, delay=39)


def test_groups_within_one_period_are_all_tested():
    splits, _ = make_splits(4, 1, Y, TIME, TIME)
    assert len(splits[-1].train) + len(splits[-1].test) == 1000


@pytest.mark.parametrize(
    "max_stratified_rows", [10**6, 2000], ids=["all stratified", "majority hashed"]
)
def test_filter_and_index_splits_agree_and_keep_duplicates_together(
    max_stratified_rows, monkeypatch
):
    monkeypatch.setattr("fdus.data.splits.outer.MAX_STRATIFIED_ROWS", max_stratified_rows)
    monkeypatch.setattr("fdus.data.splits.outer._LARGE_CLASS_SAMPLE_ROWS", 500)
    rng = np.random.default_rng(0)
    duplicate_ids = rng.integers(100_000, size=130_000)  # Three blocks.
    y = duplicate_ids % 200 == 0
    source, folds = make_source_and_folds(5, 1, rng.random((100_000, 2))[duplicate_ids], y)
    for index_split, filter_split in zip(
        folds.make_index_splits(source), folds.make_filter_splits(), strict=True
    ):
        is_tested = np.concatenate(list(source.map_blocks(filter_split.test)))
        assert_array_equal(np.flatnonzero(is_tested), index_split.test)
        assert not np.isin(duplicate_ids[index_split.test], duplicate_ids[index_split.train]).any()
        assert y[index_split.test].sum() == pytest.approx(y.sum() / 5, abs=5)
        assert len(index_split.test) == pytest.approx(26_000, rel=0.03)
