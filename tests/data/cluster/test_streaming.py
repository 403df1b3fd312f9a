"""Sources larger than memory, on one machine."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import fdus
from fdus.data.inputs import open_source
from fdus.data.sampling import build_stratified_sample, count_classes
from fdus.data.sources import MemoryMappedSource


def make_memory_map(values, path):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def test_memory_map_gives_same_model_as_array(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((70_000, 16), np.float32)
    X = X[np.argsort(X[:, 0])]  # The first block has no positives.
    y, weight = pd.Series(X[:, 0] > 2.5, index=X[:, 1]), rng.random(len(X))
    X_mapped = make_memory_map(X, tmp_path / "X.npy")
    assert isinstance(open_source(X_mapped, y), MemoryMappedSource)
    array_model, mapped_model = (
        fdus.BoundaryClassifier(0.1, random_state=0).fit(data, y, weight) for data in (X, X_mapped)
    )
    assert_array_equal(
        array_model.predict_proba(X[::50]), mapped_model.predict_proba(X_mapped[::50])
    )
    with pytest.raises(ValueError, match="X has 70000 rows, but `y` has 69999"):
        array_model.fit(X_mapped, y[1:])


@pytest.mark.parametrize("input_type", ["memory map", "parquet"])
def test_peak_memory_does_not_grow_with_row_count(input_type, tmp_path, monkeypatch):
    monkeypatch.setattr("fdus.data.files.readers.base.MAX_BLOCK_CELLS", 200_000)

    def measure_peak_bytes(n_rows):
        X = np.random.default_rng(0).random((n_rows, 3), np.float32)
        y = (np.arange(n_rows) % (n_rows // 100) == 0).astype(np.int64)
        if input_type == "parquet":
            pl.DataFrame(X).with_columns(y=y).write_parquet(tmp_path / "t.parquet")
            arguments = tmp_path / "t.parquet", "y"
        else:
            arguments = (
                make_memory_map(X, tmp_path / f"X{n_rows}.npy"),
                make_memory_map(y, tmp_path / f"y{n_rows}.npy"),
            )
        tracemalloc.start()
        source = open_source(*arguments)
        build_stratified_sample(source, count_classes(source), 1000, seed=0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert (
        measure_peak_bytes(1_400_000) - measure_peak_bytes(400_000) < 1_000_000
    )  # Less than one byte per added row.


def test_dask_frame_works_without_cluster(training_frame):
    model = fdus.FDUSClassifier(max_members=5).fit(dd.from_pandas(training_frame, 3), "y")
    assert_array_equal(
        model.predict(dd.from_pandas(training_frame, 5)).compute(), model.predict(training_frame)
    )


def test_labels_not_aligned_with_partitions_are_rejected(training_frame):
    X, model = dd.from_pandas(training_frame.drop(columns="y"), 3), fdus.FDUSClassifier()
    for y, message in [
        (dd.from_pandas(training_frame.y, 4), "Expected 3 partitions, got 4"),
        (training_frame.y, "in-memory values"),
        (dd.from_pandas(training_frame.y[::-1], 3, sort=False), "different row indices"),
        ("target", "no column 'target'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)


def test_partitions_that_change_between_passes_are_rejected(training_frame):
    dask_frame = dd.from_pandas(training_frame, 3).map_partitions(
        lambda partition: partition.sample(frac=1)
    )
    with pytest.raises(ValueError, match="persist"):
        fdus.WUCSampler().fit_resample(dask_frame, "y")
    X, y = fdus.WUCSampler().fit_resample(dask_frame.persist(), "y")
    assert (X.compute().y == "fraud").mean() == pytest.approx(0.4, abs=0.01) and y.npartitions == 3
