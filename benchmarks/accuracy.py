"""The accuracy of both classifiers and the peers, on the same folds of the public data sets.

    python benchmarks/accuracy.py DATA_DIRECTORY [--suite paper] [--peer NAME] [--cache DIRECTORY]

The peers take hours, nearly all of it in CatBoost, so their predictions are saved in the cache
directory and an interrupted run resumes. The predictions of fdus are never cached.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from peers import PEERS, make_estimator
from suites import SUITES, compute_scores, format_markdown, load_suite

FDUS_METHODS = ["boundary", "fdus"]


def predict_fold(method, seed, X, y, train, test):
    """Return a dict of the `proba` and `labels` that `method` predicts for the `test` rows.

    A class that is absent from the `train` rows has probability zero.
    """
    model = make_estimator(method, seed).fit(X.iloc[train], y[train])
    model_proba = model.predict_proba(X.iloc[test])
    proba = np.zeros((len(test), y.max() + 1))
    proba[:, model.classes_] = model_proba
    return {"proba": proba, "labels": model.decide(model_proba)}


def score_fold(dataset, X, y, fold_index, train, test, peers, cache_directory):
    """Return a record of scores per method. `fold_index` is also the seed."""
    warnings.simplefilter("ignore")
    predictions_by_method = {
        method: predict_fold(method, fold_index, X, y, train, test) for method in FDUS_METHODS
    }
    for peer in peers:
        path = cache_directory / dataset / f"{peer}-fold{fold_index}.npz"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **predict_fold(peer, fold_index, X, y, train, test))
        predictions_by_method[peer] = np.load(path)
    return [
        {"set": dataset, "method": method, **compute_scores(y[test], **predictions)}
        for method, predictions in predictions_by_method.items()
    ]


def print_results(suite, scores, peers):
    """Print each method's mean scores, then one metric per data set beside the best peer's."""
    dataset_means = scores.groupby(["set", "method"], sort=False).mean()
    print(f"### {suite}\n\n{format_markdown(dataset_means.groupby('method', sort=False).mean())}")
    metric = "f1" if suite == "multiclass" else "average_precision"
    by_method = dataset_means[metric].unstack()[FDUS_METHODS + peers]
    boosters = [peer for peer in peers if peer in ("catboost", "lightgbm")]
    table = by_method[["boundary", *boosters]].copy()
    table["best peer"] = by_method[peers].idxmax(axis=1)
    table["its score"] = by_method[peers].max(axis=1)
    table["boundary − best"] = (by_method["boundary"] - table["its score"]).round(3) + 0.0
    print(f"By set, {metric}:\n\n{format_markdown(table, 3)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--suite", choices=SUITES, action="append")
    parser.add_argument("--peer", action="append", help="By default every peer in peers.py.")
    parser.add_argument("--cache", type=Path, default=Path(".benchmark-cache"))
    args = parser.parse_args()
    peers = args.peer or PEERS
    for suite in args.suite or SUITES:
        jobs = (
            delayed(score_fold)(dataset, X, y, fold_index, *fold, peers, args.cache)
            for dataset, X, y, folds in load_suite(args.data_directory, suite)
            for fold_index, fold in enumerate(folds)
        )
        scores = pd.DataFrame([record for records in Parallel(-1)(jobs) for record in records])
        print_results(suite, scores, peers)


if __name__ == "__main__":
    main()
