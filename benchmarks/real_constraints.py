"""Whether decision-rule constraints hold on the test rows of real tables and logs.

    python benchmarks/real_constraints.py DATA_DIRECTORY [--method fdus] [--suite events]

A table is tested on each of three folds, and a log on each of three later periods. Each
figure is a mean over the fits that accept the constraint, followed by their number if not all do.
A figure outside its tolerance is in bold.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from constraints import CALIBRATION_RATIO, CONSTRAINTS, METHODS
from events import read_logs
from real_tables import load_tables
from sklearn.model_selection import StratifiedKFold

PRECISION_TARGETS = (0.3, 0.5, 0.8)
LOG_TEST_PERIODS = ((0.55, 0.7), (0.7, 0.85), (0.85, 1))  # As fractions of the rows.
REAL_CONSTRAINTS = dict(
    sorted(
        (CONSTRAINTS | {f"precision={p}": (p, 0.05) for p in PRECISION_TARGETS}).items(),
        key=lambda item: item[0] == CALIBRATION_RATIO,
    )
)


def iter_fits(data_directory, suite, classifier_type):
    """Yield each fit's table name, fitted model, test probabilities and boolean test labels."""
    if suite == "events":
        for log in read_logs(data_directory):
            for start, stop in LOG_TEST_PERIODS:
                train, test = log.split(start, stop)
                model = classifier_type(
                    entities=log.entities, label_delay=log.label_delay, random_state=0
                ).fit(train, "target", time=log.time_column)
                proba = model.predict_proba(test, history=log.rows)
                yield log.name, model, proba, test["target"].to_numpy() == 1
        return
    for name, X, y, _ in load_tables(data_directory, suite):
        for train, test in StratifiedKFold(3, shuffle=True, random_state=7).split(y, y):
            model = classifier_type(random_state=0).fit(X.iloc[train], y[train])
            yield name, model, model.predict_proba(X.iloc[test]), y[test] == 1


def measure_fit(model, proba, y):
    """Return the test value of each constraint that `model` accepts."""
    values = {CALIBRATION_RATIO: proba[:, 1].mean() / y.mean()}
    for rule, (target, _) in REAL_CONSTRAINTS.items():
        metric = rule.partition("=")[0]
        # Flagging every row meets a precision below the base rate.
        if rule == CALIBRATION_RATIO or (metric == "precision" and target <= y.mean()):
            continue
        try:
            is_flagged = model.set_decision(rule).decide(proba) == 1
        except ValueError:
            continue
        values[rule] = {
            "recall": is_flagged[y].mean(),
            "precision": y[is_flagged].mean() if is_flagged.any() else np.nan,
            "flag": is_flagged.mean(),
            "fpr": is_flagged[~y].mean(),
        }[metric]
    return values


def format_row(title, results):
    cells = []
    for constraint, (target, tolerance) in REAL_CONSTRAINTS.items():
        values = results[constraint].dropna()
        text = f"{values.mean():.{4 if target < 0.1 else 2}f}" if len(values) else ""
        text = f"**{text}**" if abs(values.mean() - target) > tolerance else text
        cells.append(text + f" ({len(values)})" * (0 < len(values) < len(results)))
    return f"| {title} | {len(results)} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--method", choices=METHODS, default="boundary")
    parser.add_argument("--suite", action="append", choices=["business", "text", "events"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"| Table | Fits | {' | '.join(REAL_CONSTRAINTS)} |")
    print("| --- " * (len(REAL_CONSTRAINTS) + 2) + "|")
    for suite in args.suite or ["business", "text", "events"]:
        fits = iter_fits(args.data_directory, suite, METHODS[args.method])
        records = [{"name": name, **measure_fit(*fit)} for name, *fit in fits]
        results = pd.DataFrame(records, columns=["name", *REAL_CONSTRAINTS])
        for name, table_results in results.groupby("name"):
            print(format_row(f"`{name}`", table_results))
        print(format_row(f"All of `{suite}`", results), flush=True)


if __name__ == "__main__":
    main()
