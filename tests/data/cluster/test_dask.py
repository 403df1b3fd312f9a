"""Fits on a real cluster of two worker processes, on this machine's loopback address."""

import os
import socket
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import average_precision_score

import fdus
from fdus.cli import main
from fdus.data.cluster import connect
from fdus.data.inputs import open_source
from fdus.data.sampling import build_stratified_sample, count_classes
from fdus.evaluation import cross_validation

METHODS = {
    "boundary": partial(fdus.BoundaryClassifier, effort=0.1, random_state=0),
    "fdus": partial(fdus.FDUSClassifier, max_members=15, random_state=0),
}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def client(cluster):
    with connect(cluster.scheduler_address) as connected_client:
        yield connected_client


@pytest.fixture(autouse=True)
def small_sample_sizes(monkeypatch):
    """Reduce the sample sizes, so that these small frames are subsampled as large ones are."""
    monkeypatch.setattr("fdus.paper.geometry.CLASS_SAMPLE_SIZES", (10_000, 3000))


def split_frame(frame, partition_count=6):
    return [
        frame.iloc[indices] for indices in np.array_split(np.arange(len(frame)), partition_count)
    ]


def make_dask_frame(frame):
    """Return a Dask frame of six partitions, plus an empty one at the start and in the middle."""
    partitions = split_frame(frame)
    return dd.from_map(
        lambda partition: partition, [frame[:0], *partitions[:3], frame[:0], *partitions[3:]]
    )


def write_partitions(frame, directory, suffix="parquet"):
    directory.mkdir()
    for index, partition in enumerate(split_frame(frame)):
        getattr(partition, f"to_{suffix}")(directory / f"{index}.{suffix}", index=False)
    return directory


def compute_average_precision(model, holdout_frame):
    return average_precision_score(
        holdout_frame.y == "fraud", model.predict_proba(holdout_frame)[:, 0]
    )


@pytest.mark.parametrize("row_order", ["time", "class"])
@pytest.mark.parametrize("method", METHODS)
def test_all_sources_agree_within_seed_variance(
    cluster, training_frame, holdout_frame, method, row_order, tmp_path
):
    make_model = METHODS[method]
    if row_order == "class":
        training_frame = training_frame.sort_values("y", kind="stable")
    seed_scores = [
        compute_average_precision(
            make_model(random_state=seed).fit(training_frame, "y"), holdout_frame
        )
        for seed in range(5)
    ]
    training_frame.to_csv(tmp_path / "t.csv", index=False)
    directory = write_partitions(training_frame, tmp_path / "parts")
    models = [make_model().fit(X, "y") for X in (tmp_path / "t.csv", directory)]
    with connect(cluster.scheduler_address):
        models += [
            make_model().fit(X, "y")
            for X in (make_dask_frame(training_frame), dd.read_parquet(directory))
        ]
    late_rows = holdout_frame[holdout_frame.kind == "late"]
    for model in models:
        # Five seeds can understate the standard deviation, which is 0.01 over many.
        tolerance = max(4 * np.std(seed_scores, ddof=1), 0.04)
        score = compute_average_precision(model, holdout_frame)
        assert abs(score - np.mean(seed_scores)) < tolerance
        assert_allclose(model.class_prior_[0], (training_frame.y == "fraud").mean())
        late_proba, plain_proba = (
            model.predict_proba(X)[:, 0] for X in (late_rows, late_rows.assign(kind="plain"))
        )
        assert late_proba.mean() > 2 * plain_proba.mean()
    assert np.std(seed_scores) < 0.03 and np.mean(seed_scores) > 0.6


def test_workers_read_directory_and_fit_same_model(cluster, training_frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers keep a different working directory.
    directory = write_partitions(training_frame, tmp_path / "parts", "csv").name
    local_model = METHODS["boundary"]().fit(directory, "y")
    with connect(cluster.scheduler_address):
        worker_pids = set(open_source(directory, "y").map_blocks(lambda block: os.getpid()))
        cluster_model = METHODS["boundary"]().fit(directory, "y")
    assert os.getpid() not in worker_pids
    assert_array_equal(
        cluster_model.predict_proba(training_frame), local_model.predict_proba(training_frame)
    )


def test_large_partitions_are_split_and_sampled_on_workers(client):
    X = da.random.default_rng(0).normal(size=(200_000, 4), chunks=(100_000, 2))
    source = open_source(X, X[:, 0].rechunk(30_000) > 3)
    block_sizes, worker_pids = zip(
        *source.map_blocks(lambda block: (len(block), os.getpid())), strict=True
    )
    assert block_sizes == (62_500, 37_500) * 2 and os.getpid() not in worker_pids
    class_counts = count_classes(source)
    sample = build_stratified_sample(source, class_counts, 1000, seed=0)
    assert len(sample.block) < 1500 and sample.block.y.sum() == class_counts.counts[1]
    assert_array_equal(sample.block.X.values, X.compute()[sample.source_indices])


def test_roles_accept_column_names_or_collections(client, training_frame):
    dask_frame = make_dask_frame(
        training_frame.assign(w=1 + training_frame.index % 3, shop=training_frame.index % 50)
    )
    model_from_names = METHODS["fdus"]().fit(dask_frame, "y", sample_weight="w", groups="shop")
    X = dask_frame.drop(columns=["y", "w", "shop"])
    model_from_values = METHODS["fdus"]().fit(
        X, dask_frame.y, sample_weight=dask_frame.w, groups=dask_frame.shop
    )
    assert_array_equal(
        model_from_names.predict_proba(training_frame),
        model_from_values.predict_proba(training_frame),
    )


def test_prediction_is_lazy(client, training_frame, tmp_path):
    model = METHODS["fdus"]().fit(training_frame, "y")
    touch_file = partial(lambda path, partition: (path.touch(), partition)[1], tmp_path / "read")
    dask_frame = make_dask_frame(training_frame).map_partitions(touch_file, meta=training_frame[:0])
    proba, labels, expected = (
        model.predict_proba(dask_frame),
        model.predict(dask_frame),
        model.predict(training_frame),
    )
    assert proba.numblocks == (8, 1) and not (tmp_path / "read").exists()
    assert_array_equal(model.decide(proba).compute(), expected)
    model.set_decision("cut=0")
    assert_array_equal(labels.compute(), expected)
    assert_array_equal(
        dask_frame.assign(p=proba[:, 0]).compute().p, model.predict_proba(training_frame)[:, 0]
    )
    assert_allclose(
        fdus.explain(model, dask_frame).score, fdus.explain(model, training_frame).score
    )
    with pytest.raises(ValueError, match="no column 'a'"):
        model.predict(dask_frame.drop(columns="a"))


def test_resampling_returns_original_rows_as_dask_collections(client, training_frame):
    training_frame = (
        training_frame.assign(big=2**60 + training_frame.index)
        .set_axis(training_frame.index * 2)
        .sort_values("y")
    )
    sampler = fdus.WUCSampler(random_state=0)
    X, y, weight = sampler.fit_resample(make_dask_frame(training_frame), "y", sample_weight="a")
    assert isinstance(X, dd.DataFrame) and isinstance(y, dd.Series)
    expected = make_dask_frame(training_frame).compute().iloc[sampler.sample_indices_]
    assert_frame_equal(X.compute(), expected)
    assert_series_equal(y.compute(), expected.y)
    assert_series_equal(weight.compute(), expected.a)
    assert (expected.y == "ok").sum() == round(1.5 * (expected.y == "fraud").sum())

    values, labels = training_frame[["a", "b"]].to_numpy(), (training_frame.y == "ok").to_numpy()
    X, y = sampler.fit_resample(da.from_array(values, (5000, 1)), da.from_array(labels, 700))
    assert X.shape == (len(sampler.sample_indices_), 2)
    assert_array_equal(X.compute(), values[sampler.sample_indices_])
    assert_array_equal(y.compute(), labels[sampler.sample_indices_])


@pytest.mark.parametrize("input_type", ["frame", "streamed frame", "streamed directory"])
def test_evaluate_runs_on_cluster(client, training_frame, input_type, tmp_path, monkeypatch):
    if "streamed" in input_type:
        monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
    X = (
        write_partitions(training_frame, tmp_path / "parts")
        if "directory" in input_type
        else make_dask_frame(training_frame)
    )
    result = fdus.evaluate({"ours": METHODS["fdus"]()}, X, "y", cv=3)
    assert len(result.scores) == 3 and result.mean("ours")["average_precision"] > 0.55


@pytest.mark.parametrize(
    "command",
    [
        "fit parts -t y -m fdus -o out",
        "predict model parts -k kind -o out",
        "explain model parts -o out",
        "resample parts -t y -o out",
        "evaluate parts -t y -m rus --folds 2",
        "reproduce --set iris0 --table 7 --repeats 1 -o study",
    ],
    ids=lambda command: command.split()[0],
)
def test_commands_run_on_cluster(cluster, training_frame, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_partitions(training_frame[::10], tmp_path / "parts", "csv")
    fdus.save(METHODS["fdus"]().fit(training_frame[::10], "y"), "model")

    def run_command(*extra_arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), *extra_arguments])

    initial_task_count = cluster.scheduler.n_tasks
    run_command("--scheduler", cluster.scheduler_address)
    assert cluster.scheduler.n_tasks > initial_task_count + 1  # One task only checks the workers.
    if command.endswith("-o out"):
        cluster_output = (tmp_path / "out").read_bytes()
        run_command()
        assert (tmp_path / "out").read_bytes() == cluster_output


def test_fits_that_occupy_all_workers_do_not_deadlock(client, training_frame):
    def fit_classes(frame):
        return (
            fdus.FDUSClassifier(max_members=5).fit(dd.from_pandas(frame, 4), "y").classes_.tolist()
        )

    futures = [client.submit(fit_classes, training_frame[::4], pure=False) for _ in range(3)]
    assert [future.result(timeout=300) for future in futures] == [["fraud", "ok"]] * 3


def test_connect_raises_if_no_scheduler_listens(monkeypatch):
    monkeypatch.setattr("fdus.data.cluster.SCHEDULER_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        # Bound but not listening, so no other process has the port.
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(OSError, match="Cannot connect to a Dask scheduler"), connect(address):
            pass


def test_worker_failure_during_fit_does_not_change_model(client, training_frame, tmp_path):
    log_path = tmp_path / "worker_pids"

    def kill_worker_once(partition):
        if len(partition) and partition.index[0] == 7500:
            with log_path.open("a") as stream:
                print(os.getpid(), file=stream)
            if len(log_path.read_text().split()) == 2:  # In the second pass.
                os._exit(1)
        return partition

    expected_model = METHODS["boundary"]().fit(make_dask_frame(training_frame), "y")
    recovered_model = METHODS["boundary"]().fit(
        make_dask_frame(training_frame).map_partitions(kill_worker_once, meta=training_frame[:0]),
        "y",
    )
    _, killed_pid, *later_pids = log_path.read_text().split()
    assert later_pids and killed_pid not in later_pids
    assert_array_equal(
        recovered_model.predict_proba(training_frame), expected_model.predict_proba(training_frame)
    )
