import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

import fdus
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.data.sources import Block
from fdus.data.splits.outer import make_outer_folds
from fdus.evaluation import cross_validation, streamed_folds
from fdus.evaluation.predictions import FoldScorer
from fdus.evaluation.streamed_folds import StreamedFolds

N_ROWS = 130_000  # Three blocks.
SMALL_MODEL = fdus.FDUSClassifier(max_members=5, n_neighbors=0, n_jobs=1)


@pytest.fixture(scope="module")
def frame():
    X, y = make_classification(N_ROWS, 4, weights=[0.99], flip_y=0, random_state=0)
    rng = np.random.default_rng(0)
    role_columns = {"group": rng.integers(500, size=N_ROWS), "day": rng.integers(50, size=N_ROWS)}
    return pl.DataFrame(X).with_columns(y=y, **role_columns).sort("y")


def test_weighted_sample_approximates_scores_of_all_test_rows(frame, tmp_path, monkeypatch):
    path = tmp_path / "rows.parquet"
    frame.write_parquet(path)
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
    unsampled = fdus.evaluate({"m": SMALL_MODEL}, path, "y", cv=2)
    monkeypatch.setattr(streamed_folds, "TEST_SAMPLE_SIZE", 8000)
    sampled = fdus.evaluate({"m": SMALL_MODEL}, path, "y", cv=2)
    assert len(unsampled.predictions["m"].true) == N_ROWS
    assert len(sampled.predictions["m"].true) < 16_000
    assert sampled.predictions["m"].weight.sum() == pytest.approx(N_ROWS, rel=0.05)
    for name in fdus.metrics.TITLES:
        assert sampled.mean()[name] == pytest.approx(unsampled.mean()[name], rel=0.04)
    assert unsampled.mean()["roc_auc"] > 0.85


@pytest.mark.parametrize(("groups", "time"), [("group", None), (None, "day"), ("group", "day")])
def test_splits_respect_groups_and_time_across_blocks(frame, groups, time):
    source = open_source(frame, "y", groups=groups, time=time)
    class_counts = count_classes(source)
    folds = StreamedFolds(source, class_counts, FoldScorer(1), False)
    splits = make_outer_folds(source, class_counts, 2, 1, 0).make_filter_splits()
    assert len(splits) == 2
    for split in splits:
        train, test = (
            Block.from_blocks(list(folds.select_rows(row_filter).map_blocks(lambda block: block)))
            for row_filter in (split.train, split.test)
        )
        assert min(train.y.sum(), test.y.sum()) > 50
        assert not groups or not set(train.group) & set(test.group)
        assert not time or train.time.max() < test.time.min()


def test_streamed_and_in_memory_folds_are_identical(frame, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
    rows = frame.drop("group", "day")[::20].sample(fraction=1.2, with_replacement=True, seed=0)
    weight = np.arange(1.0, len(rows) + 1)  # Identifies each row in the predictions.
    streamed = fdus.evaluate({"m": SMALL_MODEL}, rows, "y", cv=3, sample_weight=weight)
    # A third-party estimator cannot be streamed, so it forces the table into memory.
    in_memory = fdus.evaluate(
        {"m": SMALL_MODEL, "peer": GaussianNB()}, rows, "y", cv=3, sample_weight=weight
    )
    assert streamed.predictions["m"].rows is None
    assert (
        streamed.predictions["m"].weight.tolist() == in_memory.predictions["peer"].weight.tolist()
    )
