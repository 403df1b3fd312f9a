"""The parts of the speed benchmark that time entire processes, including their start-up."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score
from synthetic_tables import make_clusters
from timing import format_duration, print_comparison, print_row, run_process

FDUS_COMMAND = (sys.executable, "-m", "fdus")
PEER_FIT_SCRIPT = """
import sys, pandas, lightgbm
X = (pandas.read_csv if sys.argv[1].endswith("csv") else pandas.read_parquet)(sys.argv[1])
y = X.pop("y")
lightgbm.LGBMClassifier(reg_lambda=1, verbose=-1).fit(X, y).booster_.save_model("peer.txt")
"""
PEER_PREDICT_SCRIPT = """
import sys, pandas, lightgbm
p = lightgbm.Booster(model_file="peer.txt").predict(pandas.read_csv(sys.argv[1]).drop(columns="y"))
pandas.DataFrame({"prediction": (p > 0.5) * 1, "probability": p}).to_csv("peer.csv", index=False)
"""
PEER_FIT_COMMAND = (sys.executable, "-c", PEER_FIT_SCRIPT)
PEER_PREDICT_COMMAND = (sys.executable, "-c", PEER_PREDICT_SCRIPT)
PEER_NAME = "pandas, LightGBM"


def to_frame(X, y):
    return pl.DataFrame(X, [f"x{j}" for j in range(X.shape[1])], orient="row").with_columns(y=y)


def time_command(*command, cwd=None, repeats=2):
    """Return the minimum wall time in seconds of `repeats` runs of `command`."""
    return min(run_process(*command, cwd=cwd).seconds for _ in range(repeats))


def score_saved_models(directory, y):
    """Return the average precision on test.csv of the saved fdus model and of the peer."""
    run_process(*FDUS_COMMAND, "predict", "m.fdus", "test.csv", "-o", "fdus.csv", cwd=directory)
    run_process(*PEER_PREDICT_COMMAND, "test.csv", cwd=directory)
    outputs = (pl.read_csv(Path(directory, name)) for name in ("fdus.csv", "peer.csv"))
    return [average_precision_score(y, output["probability"]) for output in outputs]


def benchmark_csv():
    X, y, X_test, y_test = make_clusters(1_000_000, 0.005)
    with TemporaryDirectory() as directory:
        to_frame(X, y).write_csv(Path(directory, "train.csv"))
        to_frame(X_test, y_test).write_csv(Path(directory, "test.csv"))
        command = (*FDUS_COMMAND, "fit", "train.csv", "--target", "y", "-o", "m.fdus")
        fdus_seconds = time_command(*command, cwd=directory)
        peer_seconds = time_command(*PEER_FIT_COMMAND, "train.csv", cwd=directory)
        scores = score_saved_models(directory, y_test)
        title = "`fdus fit`, 1,000,000-row CSV"
        print_comparison(title, fdus_seconds, PEER_NAME, peer_seconds, scores)
        to_frame(X[:2000], y[:2000]).write_csv(Path(directory, "small.csv"))
        for n_rows, name, repeats in ((2000, "small.csv", 5), (1_000_000, "train.csv", 2)):
            command = (*FDUS_COMMAND, "predict", "m.fdus", name, "-o", "fdus.csv")
            fdus_seconds = time_command(*command, cwd=directory, repeats=repeats)
            peer_seconds = time_command(*PEER_PREDICT_COMMAND, name, cwd=directory, repeats=repeats)
            title = f"`fdus predict`, {n_rows:,} rows, whole process"
            print_comparison(title, fdus_seconds, PEER_NAME, peer_seconds)


def benchmark_startup():
    """Print the time of `--help`, and the extra time of a fit with an empty kernel cache."""
    help_seconds = time_command(*FDUS_COMMAND, "--help", repeats=5)
    print_row("`fdus --help`", format_duration(help_seconds), "", "")
    with TemporaryDirectory() as directory:
        for title, data in (("a table of numbers", "yeast5"), ("codes, dates and text", "claims")):
            target_flags = ["--target", "fraud"] if data == "claims" else []
            command = (*FDUS_COMMAND, "fit", data, *target_flags, "-o", Path(directory, "m.fdus"))
            cold_seconds, warm_seconds = (
                run_process(*command, NUMBA_CACHE_DIR=f"{directory}/{data}").seconds
                for _ in range(2)
            )
            compile_time = format_duration(cold_seconds - warm_seconds)
            print_row(f"The first fit's compiling: {title}", compile_time, "", "")


def benchmark_parquet():
    """Print the time and peak memory of a fit on a Parquet file that takes 3 GB of disk.

    The file holds 20 copies of one table, each with independent noise added.
    """
    X, y, _, _ = make_clusters(1_000_000, 0.005, n_test=0)
    with TemporaryDirectory() as directory:
        path, rng = Path(directory, "large.parquet"), np.random.default_rng(0)
        schema = to_frame(X[:1], y[:1]).to_arrow().schema
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for _ in range(20):
                writer.write_table(to_frame(X + rng.random(X.shape, np.float32), y).to_arrow())
        fit = run_process(
            *FDUS_COMMAND, "fit", path, "--target", "y", "-o", "m.fdus", cwd=directory
        )
    usage = f"{format_duration(fit.seconds)}, {fit.peak_bytes / 2**30:.2f} GiB"
    print_row("`fdus fit`, 20,000,000 × 30 Parquet", usage, "", "")


PARTS = {"csv": benchmark_csv, "startup": benchmark_startup, "parquet": benchmark_parquet}
