"""Accuracy and time on real tables, against CatBoost and LightGBM with native categories.

    python benchmarks/real_tables.py DATA_DIRECTORY [--suite business] [--cache DIRECTORY]

CatBoost takes about 15 minutes, so its scores and times are saved in the cache directory.
Run this on an idle machine.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import StratifiedKFold
from suites import format_markdown

import fdus


def load_tables(data_directory, suite, declare_codes=True):
    """Yield (name, X, y, folds) for each table of `suite`. A large table has only one fold.

    With `declare_codes`, the columns that the catalogue lists as codes have a category dtype.
    """
    catalogue = pd.read_csv(Path(data_directory, "catalog.csv")).fillna("")
    for entry in catalogue[catalogue.suite == suite].itertuples():
        X = pd.read_parquet(Path(data_directory, suite, f"{entry.name}.parquet"))
        y = X.pop("target").to_numpy().astype(int)
        code_columns = entry.codes.split(";") if declare_codes and entry.codes else []
        X = X.astype(dict.fromkeys(code_columns, "category"))
        folds = list(StratifiedKFold(3, shuffle=True, random_state=7).split(y, y))
        yield entry.name, X, y, folds[: 1 if len(y) >= 16_000 else 3]


def prepare_peer(peer_name, X):
    """Return an unfitted peer, and `X` with categories in the format that the peer requires.

    The conversion is excluded from the peer's time.
    """
    categories = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    if peer_name == "lightgbm":
        from lightgbm import LGBMClassifier

        X = X.astype(dict.fromkeys(categories, "category"))
        return LGBMClassifier(reg_lambda=1, verbose=-1), X.set_axis(range(X.shape[1]), axis=1)
    from catboost import CatBoostClassifier

    X = X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in categories})
    return CatBoostClassifier(verbose=0, allow_writing_files=False, cat_features=categories), X


def measure_model(model, X, y, folds):
    """Return the means over `folds` of `ap`, `log_loss`, and the seconds of `fit` and `predict`."""
    records = []
    for train, test in folds:
        X_train, X_test = X.iloc[train], X.iloc[test]
        start = time.perf_counter()
        model.fit(X_train, y[train])
        fit_end = time.perf_counter()
        p = model.predict_proba(X_test)[:, 1]
        seconds = {"fit": fit_end - start, "predict": time.perf_counter() - fit_end}
        scores = {"ap": average_precision_score(y[test], p), "log_loss": log_loss(y[test], p)}
        records.append(scores | seconds)
    return pd.DataFrame(records).mean().to_dict()


def measure_catboost(cache_directory, table_name, X, y, folds):
    """Return `measure_model` for CatBoost, from `cache_directory` if it was saved there."""
    path = cache_directory / f"catboost-{table_name}.json"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure_model(*prepare_peer("catboost", X), y, folds)))
    return json.loads(path.read_text())


def measure_fdus(X, y, folds, **parameters):
    return measure_model(fdus.BoundaryClassifier(random_state=0, **parameters), X, y, folds)


def measure_suite(data_directory, suite, cache_directory):
    """Return a frame with a row per table and a column per (measurement, method).

    CatBoost is skipped if `cache_directory` is None.
    """
    results = {}
    for name, X, y, folds in load_tables(data_directory, suite):
        # fdus gets the same frame as LightGBM, with the column names restored.
        lightgbm, X_lightgbm = prepare_peer("lightgbm", X)
        results[name] = {
            "fdus": measure_fdus(X_lightgbm.set_axis(X.columns, axis=1), y, folds),
            "CatBoost": (
                measure_catboost(cache_directory, name, X, y, folds) if cache_directory else {}
            ),
            "LightGBM": measure_model(lightgbm, X_lightgbm, y, folds),
        }
        results[name]["table"] = {"rows": len(y)}
    rows = {name: pd.DataFrame(result).stack().dropna() for name, result in results.items()}
    return pd.DataFrame(rows).T.rename_axis("Table")


def warm_up():
    """Fit fdus and LightGBM once, so that later times exclude imports and compilation."""
    X = pd.DataFrame(np.random.default_rng(0).integers(20, size=(3000, 4)), columns=list("abcd"))
    X = X.astype({"c": "category", "d": "category"})
    y, folds = (X.a < X.b / 4).to_numpy(), [(np.arange(2000), np.arange(2000, 3000))]
    measure_fdus(X, y, folds)
    measure_model(*prepare_peer("lightgbm", X), y, folds)


def compute_speedup(seconds, peer, method="fdus"):
    """Return the geometric mean over tables of the time of `peer` divided by that of `method`."""
    return np.exp(np.log(seconds[peer] / seconds[method]).mean())


def print_results(results):
    table, fit_seconds = results["ap"].copy(), results["fit"]
    table[["fdus, s", "CatBoost, s", "LightGBM, s"]] = fit_seconds[["fdus", "CatBoost", "LightGBM"]]
    table.loc["Mean"] = [*results["ap"].mean(), *np.exp(np.log(table.iloc[:, -3:]).mean())]
    print(format_markdown(table, 3))
    losses = results["log_loss"].mean()
    print("Log loss:", ", ".join(f"{method} {loss:.4f}" for method, loss in losses.items()))
    for method in sorted(set(fit_seconds) - {"CatBoost", "LightGBM"}):
        speedup = compute_speedup(fit_seconds, "CatBoost", method)
        print(f"Fit, {method}: {speedup:.1f}x CatBoost's speed")


def benchmark_monotone(data_directory):
    """Print scores and violations on `credit`, where a late payment must never lower the risk."""
    tables = load_tables(data_directory, "unseen")
    _, X, y, [(train, test)] = next(table for table in tables if table[0] == "credit")
    constrained = [name for name in X if re.search("late|pastdue", name.replace("_", ""), re.I)]
    peer, _ = prepare_peer("lightgbm", X)
    models = {
        "fdus": fdus.BoundaryClassifier(monotone=dict.fromkeys(constrained, 1), random_state=0),
        "LightGBM": peer.set_params(monotone_constraints=[int(name in constrained) for name in X]),
    }
    for title, model in models.items():
        X_test = X.iloc[test]
        p = model.fit(X.iloc[train], y[train]).predict_proba(X_test)[:, 1]
        incremented = (X_test.assign(**{name: X_test[name] + 1}) for name in constrained)
        violation_count = sum((model.predict_proba(rows)[:, 1] < p).sum() for rows in incremented)
        score = average_precision_score(y[test], p)
        print(
            f"{title}, constrained on {constrained}: average precision {score:.4f}, "
            f"{violation_count} violations"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--suite", choices=["business", "unseen"], default="business")
    parser.add_argument("--cache", type=Path, default=Path(".benchmark-cache"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    warm_up()
    results = measure_suite(args.data_directory, args.suite, args.cache)
    if args.suite == "business":
        variants = (("codes as integers", False, 1), ("effort=4", True, 4))
        for title, declare_codes, effort in variants:
            for name, *dataset in load_tables(args.data_directory, args.suite, declare_codes):
                for key, value in measure_fdus(*dataset, effort=effort).items():
                    results.loc[name, (key, title)] = value
    print_results(results.sort_index(axis=1, level=0, sort_remaining=False))
    if args.suite == "unseen":
        benchmark_monotone(args.data_directory)


if __name__ == "__main__":
    main()
