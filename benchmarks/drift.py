"""The drift check's false positives, its detection of corrupted columns, and its overhead.

    python benchmarks/drift.py DATA_DIRECTORY [TABLE ...]

DATA_DIRECTORY holds `catalog.csv` and a directory `business` of Parquet tables whose label is
`target`. A model is fitted on a random half of each table, with codes and strings as categories.
It scores the other half in one call, in small batches, and with each of its three most important
columns corrupted in turn. The overhead is the CPU time of the drift check divided by that of the
rest of `predict_proba`, on one thread.
"""

import sys
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fdus
from fdus.columns.schema import LeftOutWarning
from fdus.model.monitoring.drift import DriftWarning

BATCH_SIZES = (10, 30, 100, 300, 1000)
BATCHES_PER_SIZE = 10
TIMED_BATCH_SIZES = (1, 100, 2000, None)  # None is all the test rows.


def capture_drift_warnings(model, X):
    """Return the joined text of the drift warnings that `model.predict_proba(X)` emits."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", DriftWarning)
        model.predict_proba(X)
    return " ".join(str(record.message) for record in records if record.category is DriftWarning)


def iter_corruptions(column):
    """Yield (description, corrupted copy of `column`)."""
    yield "emptied", column.where(np.zeros(len(column), bool))
    if pd.api.types.is_numeric_dtype(column):
        yield "times 100", column * 100.0
        yield "over 100", column / 100
    else:
        yield "renamed", "new " + column.astype("string")


def measure_cpu_time(func):
    """Return the CPU seconds per call of `func`, in the fastest of five rounds of about 20 ms."""
    start = time.process_time()
    func()
    call_count, durations = int(0.02 / max(time.process_time() - start, 1e-5)) + 1, []
    for _ in range(5):
        start = time.process_time()
        for _ in range(call_count):
            func()
        durations.append((time.process_time() - start) / call_count)
    return min(durations)


def measure_overhead(estimator, X):
    """Return the CPU time of the drift check as a fraction of `predict_proba` without it.

    The check is timed alone, because the difference between two full calls is mostly noise.
    """
    model = estimator.get_model()
    unmonitored_model, profile = replace(model, profile=None), model.profile
    scored_blocks = [
        (model.schema.encode_rows(rows), model.score_rows(rows)[0]) for rows in model.iter_blocks(X)
    ]

    def check_drift():
        first, *others = (profile.compute_histograms(*block) for block in scored_blocks)
        profile.warn_if_drifted(sum(others, first))

    baseline = partial(unmonitored_model.predict_proba, X)
    return measure_cpu_time(check_drift) / measure_cpu_time(baseline)


def measure_table(table, code_columns):
    """Return the text cells of a result row: false positives, detections, and overheads."""
    category_columns = [*code_columns, *table.select_dtypes(exclude=["number", "bool"])]
    X = table.sample(frac=1, random_state=0).astype(dict.fromkeys(category_columns, "string"))
    types = dict.fromkeys(category_columns, "category")
    y, n_train = X.pop("target"), len(X) // 2
    model = fdus.BoundaryClassifier(types=types, random_state=0, n_jobs=1)
    model.fit(X[:n_train], y[:n_train])
    X_test = X[n_train:]
    batches = [
        X_test.sample(size, random_state=seed)
        for size in BATCH_SIZES
        for seed in range(BATCHES_PER_SIZE)
    ]
    false_positives = sum(bool(capture_drift_warnings(model, rows)) for rows in [X_test, *batches])
    X_sample, undetected, corruption_count = X_test[:5000], [], 0
    for name in X.columns[np.argsort(-model.feature_importances_)[:3]]:
        for description, column in iter_corruptions(X_sample[name]):
            corruption_count += 1
            if repr(name) not in capture_drift_warnings(model, X_sample.assign(**{name: column})):
                undetected.append(f"{name} {description}")
    detections = f"{corruption_count - len(undetected)} of {corruption_count}"
    detections += "".join(f"; not {corruption}" for corruption in undetected)
    overheads = [f"{measure_overhead(model, X_test[:size]):.1%}" for size in TIMED_BATCH_SIZES]
    return [f"{false_positives} of {len(batches) + 1}", detections, *overheads]


def main(data_directory, *table_names):
    catalogue = pd.read_csv(Path(data_directory, "catalog.csv"), keep_default_na=False)
    warnings.simplefilter("ignore", LeftOutWarning)
    print("| Table | False alarms | Broken columns named | Cost: 1 row | 100 | 2,000 | The half |")
    print("| --- " * 7 + "|")
    for entry in catalogue[catalogue.suite == "business"].itertuples():
        if not table_names or entry.name in table_names:
            table = pd.read_parquet(Path(data_directory, "business", f"{entry.name}.parquet"))
            cells = measure_table(table, filter(None, entry.codes.split(";")))
            print(f"| {' | '.join([entry.name, *cells])} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
