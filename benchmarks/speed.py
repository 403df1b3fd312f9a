"""The speed of each code path against its closest peer, as one Markdown table.

    python benchmarks/speed.py DATA_DIRECTORY [PART ...]

Run this on an idle machine. Each time is the minimum of up to three calls after a warm-up, on all
cores. A figure after a time is average precision on test rows, or macro F1 for many classes.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import processes
import real_tables
from imblearn import under_sampling
from sklearn.metrics import average_precision_score, f1_score
from synthetic_tables import make_business_table, make_clusters, make_multiclass, make_word_counts
from timing import measure_work_and_span, print_comparison, print_header, print_row, time_call

import fdus
from fdus.evaluation.peers import make_peer

make_model = partial(fdus.BoundaryClassifier, random_state=0)


def fit_and_score(model, X, y, X_test, y_test):
    """Return the seconds of `fit`, and the test average precision or, if multiclass, macro F1."""
    seconds, _ = time_call(lambda: model.fit(X, y), time_budget=4)
    if y.max() > 1:
        return seconds, f1_score(y_test, model.predict(X_test), average="macro")
    return seconds, average_precision_score(y_test, model.predict_proba(X_test)[:, 1])


def convert_strings_to_categories(X, y, X_test, y_test):
    """Return the data with category dtypes for LightGBM, whose time excludes this conversion."""
    if isinstance(X, pd.DataFrame):
        dtypes = {name: pd.CategoricalDtype(X[name].unique()) for name in X if "string" in name}
        X, X_test = X.astype(dtypes), X_test.astype(dtypes)
    return X, y, X_test, y_test


def benchmark_real_tables():
    """Print geometric mean times over the suites `business` and `unseen`, each timed once."""
    results = pd.concat(
        [real_tables.measure_suite(sys.argv[1], suite, None) for suite in ("business", "unseen")]
    )
    is_large = results["rows", "table"] >= 50_000
    for title, seconds in [
        (f"Fit, {len(results)} real tables", results["fit"]),
        (f"… the {is_large.sum()} with 50,000 rows or more", results["fit"][is_large]),
        (f"Predict, {len(results)} real tables", results["predict"]),
    ]:
        means = np.exp(np.log(seconds).mean())
        print_comparison(title, means["fdus"], "LightGBM", means["LightGBM"])


def benchmark_bundled_sets():
    """Print geometric mean times to fit over the paper's 20 data sets."""
    seconds = []
    for name in fdus.datasets.names():
        X, y = fdus.datasets.load(name)
        X, y = pd.get_dummies(X.to_pandas()).to_numpy(np.float32), y == "positive"
        peers = [make_peer(peer, 0) for peer in ("catboost", "lightgbm", "easy-ensemble")]
        models = [make_model(), fdus.FDUSClassifier(random_state=0), *peers]
        seconds.append(
            [time_call(partial(model.fit, X, y), time_budget=0.3)[0] for model in models]
        )
    methods = ["boundary", "fdus", "CatBoost", "LightGBM", "EasyEnsemble"]
    means = dict(zip(methods, np.exp(np.log(seconds).mean(axis=0)), strict=True))
    for peer in ("CatBoost", "LightGBM"):
        print_comparison("Fit, the paper's sets", means["boundary"], peer, means[peer])
    print_comparison(
        "FDUS fit, the paper's sets", means["fdus"], "EasyEnsemble", means["EasyEnsemble"]
    )


def benchmark_table_shapes():
    for title, make_data in [
        ("1,000,000 × 30, 200:1", lambda: make_clusters(1_000_000, 0.005)),
        ("1,000,000 × 25 with strings, 25:1", lambda: make_business_table(1_000_000)),
        ("200,000 × 30, 100 rare rows", lambda: make_clusters(200_000, 5e-4, label_noise=0)),
        ("20,000 × 2,000, 20:1", lambda: make_clusters(20_000, 0.047, 2000, 30_000)),
        ("sparse, 100,000 × 100,000", lambda: make_word_counts(100_000)),
        ("20 classes, 100,000 × 30", lambda: make_multiclass(100_000)),
    ]:
        data, model, peer = make_data(), make_model(), make_peer("lightgbm", 0)
        peer_data = convert_strings_to_categories(*data)
        seconds, score = fit_and_score(model, *data)
        peer_seconds, peer_score = fit_and_score(peer, *peer_data)
        print_comparison(f"Fit, {title}", seconds, "LightGBM", peer_seconds, (score, peer_score))
        seconds = time_call(partial(model.predict_proba, data[2]), time_budget=2)[0]
        peer_seconds = time_call(partial(peer.predict_proba, peer_data[2]), time_budget=2)[0]
        print_comparison(f"… predict {len(data[3]):,} rows", seconds, "LightGBM", peer_seconds)


def benchmark_parallelism():
    """Print the work of a fit divided by its span, which bounds the speed-up from more cores."""
    for title, data in [
        ("1,000,000 × 30", make_clusters(1_000_000, 0.005, n_test=0)),
        ("20 classes", make_multiclass(100_000)),
    ]:
        work, span = measure_work_and_span(partial(make_model(n_jobs=1).fit, *data[:2]))
        cells = f"{work:.2f} s over {span:.2f} s", "", f"{work / span:.1f}"
        print_row(f"Work over the longest chain, {title} (an estimate)", *cells)


def benchmark_sampler():
    X, y, _, _ = make_clusters(200_000, 0.01, n_test=0)
    seconds = time_call(lambda: fdus.WUCSampler(random_state=0).fit_resample(X, y))[0]
    peer_seconds = time_call(partial(under_sampling.NearMiss(n_jobs=-1).fit_resample, X, y))[0]
    print_comparison("`WUCSampler`, 200,000 × 30, 100:1", seconds, "NearMiss", peer_seconds)


def benchmark_one_record():
    """Print the latency of one record. LightGBM gets a frame with categories and a numeric date."""
    X, y, X_test, _ = make_business_table(20_000)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)) % 700, "D")
    record = X_test.iloc[0].to_dict() | {"day": "2025-03-01"}
    seconds = time_call(partial(make_model().fit(X, y).predict_proba, record), 300)[0]
    X = convert_strings_to_categories(X.assign(day=X.day.astype("int64")), y, X, y)[0]
    peer = make_peer("lightgbm", 0).fit(X, y)
    peer_seconds = time_call(partial(peer.predict_proba, X[:1]), 300)[0]
    title = "One record with strings and a date, as a dict"
    print_comparison(title, seconds, "LightGBM, from a frame,", peer_seconds)


PARTS = {
    "real": benchmark_real_tables,
    "small": benchmark_bundled_sets,
    "shapes": benchmark_table_shapes,
    "one_record": benchmark_one_record,
    "sampler": benchmark_sampler,
    "cores": benchmark_parallelism,
    **processes.PARTS,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(PARTS):
        sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
    real_tables.warm_up()
    make_model().fit(*make_clusters(100_000, 0.01, n_test=0)[:2])
    print_header()
    for name in sys.argv[2:] or PARTS:
        PARTS[name]()
