"""Event logs: accuracy and speed against Polars with LightGBM, and the bias of `evaluate`.

    python benchmarks/events.py DATA_DIRECTORY [accuracy] [speed] [estimate]

DATA_DIRECTORY holds catalog.csv and the logs in events/. Each log is tested on its last quarter,
and training stops one label delay earlier. Both methods get the entire log as history.
"""

import sys
import time
import warnings
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, recall_score
from timing import format_duration, print_comparison, print_header, print_row, time_call

import fdus

PEER_WINDOW_DAYS = (1, 7, 30, 365)
SEEDS = range(3)


@dataclass(frozen=True)
class EventLog:
    """A table of events, sorted by `time_column`, whose label is the column `target`."""

    name: str
    rows: pl.DataFrame
    time_column: str
    entities: list[str]
    label_delay: timedelta

    def select_period(self, start, end):
        """Return the rows from `start` up to but excluding `end`."""
        return self.rows.filter(pl.col(self.time_column).is_between(start, end, closed="left"))

    def split(self, start=0.75, stop=1):
        """Return the training rows, and the test rows between these fractions of the log."""
        times, timestamp = self.rows[self.time_column], pl.col(self.time_column)
        test_start, test_end = times[int(len(times) * start)], times[int(len(times) * stop) - 1]
        return (
            self.rows.filter(timestamp < test_start - self.label_delay),
            self.rows.filter(timestamp.is_between(test_start, test_end)),
        )

    def make_model(self, seed=0, **parameters):
        return fdus.BoundaryClassifier(
            entities=self.entities, label_delay=self.label_delay, random_state=seed, **parameters
        )

    def fit_model(self, train, seed=0, **parameters):
        return self.make_model(seed, **parameters).fit(train, "target", time=self.time_column)

    def score_model(self, model, test):
        """Return the average precision on `test`, with the entire log as history."""
        p = model.predict_proba(test, history=self.rows)[:, 1]
        return average_precision_score(test["target"], p)


def read_logs(data_directory):
    """Yield an `EventLog` for each table of the suite `events`."""
    catalogue = pl.read_csv(data_directory / "catalog.csv")
    for entry in catalogue.filter(suite="events").iter_rows(named=True):
        rows = pl.read_parquet(data_directory / "events" / f"{entry['name']}.parquet")
        rows = rows.sort(entry["time"], maintain_order=True)
        delay = timedelta(int(entry["label_delay"].removesuffix("d")))
        yield EventLog(entry["name"], rows, entry["time"], entry["entities"].split(";"), delay)


def build_peer_features(log, rows):
    """Return a pandas frame of `rows` with rolling features for each entity column.

    The features are the event count and the delayed, smoothed label rate in each window, and each
    amount divided by its 30-day mean.
    """
    prior, features = rows["target"].mean(), []
    amount_columns = [name for name, dtype in rows.schema.items() if dtype.is_float()]

    def sum_over_window(column, window, entity):
        total = pl.col(column).rolling_sum_by(log.time_column, window, closed="left")
        return total.over(entity).fill_null(0)

    for entity in log.entities:
        for days in PEER_WINDOW_DAYS:
            labelled_count, positive_count = (
                sum_over_window(column, timedelta(days) + log.label_delay, entity)
                - sum_over_window(column, log.label_delay, entity)
                for column in ("one", "target")
            )
            event_count = sum_over_window("one", timedelta(days), entity)
            label_rate = (positive_count + prior) / (labelled_count + 1)
            features.append(event_count.alias(f"{entity}_count_{days}"))
            features.append(label_rate.alias(f"{entity}_rate_{days}"))
        for name in amount_columns:
            mean = pl.col(name).rolling_mean_by(log.time_column, "30d", closed="left").over(entity)
            features.append((pl.col(name) / mean).alias(f"{entity}_{name}"))
    rows = rows.lazy().with_columns(pl.col("target").cast(pl.Int32), one=1).with_columns(features)
    rows = rows.drop("one", "target", *log.entities)
    rows = rows.with_columns(
        pl.col(pl.Datetime).dt.epoch("s"), pl.col(pl.String).cast(pl.Categorical)
    )
    return rows.collect().to_pandas()


def fit_peer(features, train):
    return lightgbm.LGBMClassifier(reg_lambda=1, verbose=-1).fit(
        features, train["target"].to_numpy()
    )


def benchmark_accuracy(logs):
    print("| Log | fdus | Polars and LightGBM | Difference |\n" + "| --- " * 4 + "|")
    for log in logs.values():
        train, test = log.split()
        score = np.mean([log.score_model(log.fit_model(train, seed), test) for seed in SEEDS])
        features = build_peer_features(log, log.rows)
        p = fit_peer(features[: len(train)], train).predict_proba(features[-len(test) :])[:, 1]
        peer_score = average_precision_score(test["target"], p)
        print_row(
            f"`{log.name}`", f"{score:.3f}", f"{peer_score:.3f}", f"{score - peer_score:+.3f}"
        )
    log = logs["handbook_fraud"]
    train, test = split_like_handbook(log)
    score = np.mean([log.score_model(log.fit_model(train, seed), test) for seed in SEEDS])
    print(f"| The Handbook's split, {len(test):,} test rows | {score:.3f} | | |\n", flush=True)


def split_like_handbook(log):
    """Return the training rows up to 31 July, and the Fraud Detection Handbook's test rows.

    These are the week from 8 August, excluding cards already known to be compromised.
    """
    test_days = []
    for day in (datetime(2018, 8, 8) + timedelta(offset) for offset in range(7)):
        frauds = log.select_period(datetime(2018, 7, 25), day - log.label_delay).filter(target=1)
        rows = log.select_period(day, day + timedelta(1))
        test_days.append(rows.join(frauds, "CUSTOMER_ID", how="anti"))
    return log.select_period(datetime(2018, 1, 1), datetime(2018, 8, 1)), pl.concat(test_days)


def replicate_entities(log, rows, copy_count):
    """Return `copy_count` copies of `rows` over the same period, each with distinct entity IDs."""
    copies = [rows.with_columns(pl.col(log.entities) + k * 10**6) for k in range(copy_count)]
    return pl.concat(copies).sort(log.time_column)


def benchmark_speed(logs):
    def build_and_fit_peer(log, train):
        return fit_peer(build_peer_features(log, train), train)

    print_header()
    for log in logs.values():
        train = log.split()[0]
        log.fit_model(train)  # Compile the kernels before timing.
        fdus_seconds = time_call(partial(log.fit_model, train))[0]
        peer_seconds = time_call(partial(build_and_fit_peer, log, train))[0]
        title = f"Features and fit, `{log.name}`"
        print_comparison(title, fdus_seconds, "Polars and LightGBM", peer_seconds)

    log = logs["handbook_fraud"]
    train = log.split()[0]
    large_train = replicate_entities(log, train, 10)
    baseline_seconds, model = time_call(partial(log.fit_model, train))
    large_seconds = time_call(partial(log.fit_model, large_train))[0]
    print_row(
        f"Fit on ten times the rows, {len(large_train):,}",
        format_duration(large_seconds),
        "",
        f"{large_seconds / baseline_seconds:.1f}x the time",
    )

    rows = replicate_entities(log, log.rows, 2)
    history, predict_seconds, append_seconds = model.open_history(rows[:1_000_000]), [], []
    for event in rows[1_000_000:1_002_000].drop("target").iter_rows(named=True):
        start = time.perf_counter()
        model.predict_proba(event, history=history)
        predict_seconds.append(time.perf_counter() - start)
        history.append(event)
        append_seconds.append(time.perf_counter() - start - predict_seconds[-1])
    median, p99 = map(format_duration, np.quantile(predict_seconds, [0.5, 0.99]))
    print_row("One event against 1,000,000 rows", f"{median}; 99% in {p99}", "", "")
    print_row("Appending it", format_duration(np.median(append_seconds)), "", "")
    print()


def benchmark_estimate(logs):
    """Print the scores that `evaluate` estimates, beside those of the following test period."""
    log = logs["handbook_fraud"]
    train, test = log.split()
    model = log.make_model(decision="recall=0.7")
    fold_scores = fdus.evaluate(model, train, "target", time=log.time_column).scores
    estimates = {metric: fold_scores[metric].mean() for metric in ("average_precision", "recall")}
    model.fit(train, "target", time=log.time_column)
    test_ap = log.score_model(model, test)
    test_recall = recall_score(test["target"], model.predict(test, history=log.rows))
    print("| `handbook_fraud` | `evaluate` | The weeks that follow |\n" + "| --- " * 3 + "|")
    print(f"| Average precision | {estimates['average_precision']:.3f} | {test_ap:.3f} |")
    print(f"| Recall under `recall=0.7` | {estimates['recall']:.3f} | {test_recall:.3f} |\n")


PARTS = {"accuracy": benchmark_accuracy, "speed": benchmark_speed, "estimate": benchmark_estimate}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    logs = {log.name: log for log in read_logs(Path(sys.argv[1]))}
    for name, run_part in PARTS.items():
        if name in sys.argv[2:] or not sys.argv[2:]:
            run_part(logs)
