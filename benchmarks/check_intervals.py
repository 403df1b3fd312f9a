"""The coverage of the intervals of `fdus.check`, and its time relative to `predict`.

    python benchmarks/check_intervals.py [--samples 1000] [--rows 1000000]

The data is synthetic, so that the true scores are known.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from suites import format_markdown

import fdus
from fdus.data.splits.units import hash_names
from fdus.evaluation.intervals import Jackknife
from fdus.evaluation.predictions import Predictions

BASE_RATE = 0.03
# The row count, the class separation in standard deviations, and the group size.
CASES = {
    "100 rare rows, AUC 0.86": (3400, 1.5, 1),
    "100 rare rows, AUC 0.98": (3400, 3.0, 1),
    "1,000 rare rows": (34_000, 2.0, 1),
    "100 rare rows in groups of 10": (3400, 2.0, 10),
    "180 rare rows in groups of 50": (6000, 2.0, 50),
}
METRICS = ["roc_auc", "average_precision", "f1", "recall", "precision", "brier", "flagged"]


def simulate_two_models(rng, n_rows, separation, group_size):
    """Yield a `Jackknife` for a simulated model, then one for a noisier model of the same rows.

    The rows of a group share their base rate and half of their noise variance.
    """
    groups = np.arange(n_rows) // group_size
    base_rate, noise = BASE_RATE, rng.normal(size=n_rows)
    if group_size > 1:
        base_rate = BASE_RATE * rng.gamma(0.3, 1 / 0.3, groups[-1] + 1)[groups]
        noise = (noise + rng.normal(size=groups[-1] + 1)[groups]) / np.sqrt(2)
    y = (rng.random(n_rows) < base_rate).astype(np.uint8)
    group_hashes = hash_names(np.arange(groups[-1] + 1))[groups] if group_size > 1 else None
    for score in (noise + separation * y, noise + separation * y + 0.5 * rng.normal(size=n_rows)):
        p = expit(separation * score - separation**2 / 2 + np.log(BASE_RATE / (1 - BASE_RATE)))
        predicted, proba = (p > 0.15).astype(int), np.column_stack([1 - p, p])
        yield Jackknife(
            Predictions(np.arange(2), 1, y, predicted, proba, np.ones(n_rows), group=group_hashes)
        )


def compute_estimates(first, second):
    """Return the estimates of `first`, and of its difference from `second` in average precision."""
    estimates = {metric: first.estimates[metric] for metric in METRICS}
    return estimates | {"AP difference": first.estimate_differences(second)["average_precision"]}


def measure_coverage(n_samples, n_rows, separation, group_size):
    """Return, per metric, the fraction of `n_samples` intervals that contain the true score."""
    rng = np.random.default_rng(0)
    population = compute_estimates(*simulate_two_models(rng, 3_000_000, separation, group_size))
    samples = (
        compute_estimates(*simulate_two_models(rng, n_rows, separation, group_size))
        for _ in range(n_samples)
    )
    is_covered = [
        {key: low <= population[key].value <= high for key, (_, low, high) in sample.items()}
        for sample in samples
    ]
    return pd.DataFrame(is_covered).mean()


def measure_best_time(func):
    """Return the minimum wall time in seconds of three calls of `func`."""
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        func()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_speed(n_rows, directory):
    """Return a frame of the seconds that `predict` and `check` take on `n_rows` rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 20)), columns=[f"x{j}" for j in range(20)])
    table["region"] = rng.choice(list("abcdefgh"), n_rows)
    table["y"] = table.x0 * table.x1 + table.x2 + rng.normal(size=n_rows) > 4
    model = fdus.BoundaryClassifier(random_state=0).fit(table[:100_000], "y")
    model_path, data_path, output_path = (
        str(Path(directory, name)) for name in ("model.fdus", "rows.parquet", "out.parquet")
    )
    fdus.save(model, model_path)
    table.to_parquet(data_path)
    groups = np.arange(n_rows) // 10

    def run_command(*arguments):
        subprocess.run([sys.executable, "-m", "fdus", *arguments], capture_output=True, check=True)

    def predict():
        return model.predict(table)

    function_pairs = {
        "Python": (predict, lambda: fdus.check(model, table).to_dict()),
        "Python, groups": (predict, lambda: fdus.check(model, table, groups=groups).to_dict()),
        "Command": (
            lambda: run_command("predict", model_path, data_path, "-o", output_path),
            lambda: run_command("check", model_path, data_path),
        ),
    }
    seconds = {title: list(map(measure_best_time, pair)) for title, pair in function_pairs.items()}
    frame = pd.DataFrame(seconds, ["predict (s)", "check (s)"]).T
    return frame.assign(ratio=frame["check (s)"] / frame["predict (s)"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000, help="0 skips the coverage.")
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 skips the timing.")
    args = parser.parse_args()
    if args.samples:
        coverage = {title: measure_coverage(args.samples, *case) for title, case in CASES.items()}
        print(f"Fraction of {args.samples:,} intervals that contain the true score:\n")
        print(format_markdown(pd.DataFrame(coverage).T, 3), flush=True)
    if args.rows:
        with tempfile.TemporaryDirectory() as directory:
            seconds = measure_speed(args.rows, directory)
            print(f"On {args.rows:,} rows:\n\n{format_markdown(seconds, 2)}")


if __name__ == "__main__":
    main()
