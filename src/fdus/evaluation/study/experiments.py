"""The paper's experiments: the runs that each part needs, and the published results.

A part is a table or figure of the study. A run is a method or a variant of FDUS, and is computed
once however many parts need it. The published results are from Zhou, Liu, Yuan and Jiang,
Applied Sciences 2024, 14(13), 5421.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdus import datasets
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_suggestion

N_FOLDS = 5

# Each run's title in the tables. A baseline's title is also its name in the published results.
BASELINE_TITLES = {
    "nb-tomek": "NB-Tomek",
    "uss": "USS",
    "rus": "RUS",
    "rbu": "RBU",
    "centers-nn": "Centers_NN",
    "cbis": "CBIS",
    "ua-kf": "UA-KF",
}
PAPER_METHOD_TITLES = {"fdus": "FDUS", **BASELINE_TITLES}
METHOD_TITLES = {"boundary": "Boundary", **PAPER_METHOD_TITLES}
CLUSTERER_TITLES = {"fdus": "k-means", "dbscan": "DBSCAN", "svc": "SVC"}
HYPERPLANE_TITLES = {
    "svm": "SVM",
    "linear": "Linear",
    "logistic": "Logistic",
    "fdus": "Eq. 1's choice",
}
SIZE_CURVE_RUN = "sizes"
SIZED_ON_TEST_RUN = "leaky-sized-on-test"
SAMPLED_BEFORE_SPLIT_RUN = "leaky-sampled-first"

PARTS: dict[str, list[str]] = {
    "1": [],
    "2": ["fdus", SIZE_CURVE_RUN],
    "3": [*CLUSTERER_TITLES],
    "4": [*HYPERPLANE_TITLES],
    "5": [*METHOD_TITLES],
    "6": [*METHOD_TITLES],
    "7": [*METHOD_TITLES],
    "figure6": ["fdus", SIZE_CURVE_RUN],
    "figure7": [*METHOD_TITLES],
    "leaks": ["fdus", SIZED_ON_TEST_RUN, SAMPLED_BEFORE_SPLIT_RUN],
}
# These runs are only illustrative, and the size curve is expensive.
FIRST_REPEAT_ONLY_RUNS = {SIZE_CURVE_RUN, SIZED_ON_TEST_RUN, SAMPLED_BEFORE_SPLIT_RUN}

# The paper's three scores. Its G-mean is Eq. 11's, the square root of precision times recall.
PAPER_METRIC_TITLES = {"roc_auc": "AUC", "f1": "F-measure", "g_mean_pr": "G-mean"}
TABLE_BY_METRIC = {"roc_auc": "5", "f1": "6", "g_mean_pr": "7"}

# Table 1's column count, row count and imbalance ratio, then Table 2's Shapiro–Wilk W and p.
# For one yeast set, Table 2 repeats Table 1's row in place of a result.
PUBLISHED_DATASET_STATISTICS = {
    "abalone-17_vs_7-8-9-10": (8, 2338, 39.31, 0.954, 0.766),
    "car-vgood": (6, 1728, 25.58, 0.795, 0.074),
    "dermatology-6": (34, 358, 16.9, 1, 1),
    "ecoli1": (7, 336, 3.36, 0.949, 0.156),
    "glass-0-1-2-3_vs_4-5-6": (9, 214, 3.2, 0.964, 0.636),
    "glass-0-1-6_vs_5": (9, 184, 19.44, 0.938, 0.081),
    "iris0": (4, 150, 2.0, 1, 1),
    "kr-vs-k-three_vs_eleven": (6, 2935, 35.23, 0.917, 0.508),
    "led7digit-0-2-4-5-6-7-8-9_vs_1": (7, 443, 10.97, 0.929, 0.442),
    "new-thyroid1": (5, 215, 5.14, 0.835, 0.05),
    "page-blocks0": (10, 5472, 8.79, 0.776, 0.051),
    "segment0": (19, 2308, 6.02, 0.858, 0.222),
    "shuttle-c0-vs-c4": (9, 1829, 13.87, 1, 1),
    "vehicle0": (18, 846, 3.25, 0.959, 0.315),
    "vehicle2": (18, 846, 2.88, 0.904, 0.429),
    "vowel0": (13, 988, 9.98, 0.872, 0.273),
    "winequality-white-3_vs_7": (11, 900, 44, 0.959, 0.284),
    "wisconsin": (9, 683, 1.86, 0.806, 0.091),
    "yeast-0-5-6-7-9_vs_4": (8, 528, 9.35, np.nan, np.nan),
    "yeast5": (8, 1484, 32.73, 0.847, 0.186),
}


class Job(NamedTuple):
    """The five folds of one run on one data set in one repeat."""

    dataset: str
    run: str
    repeat: int


def select_names(
    requested: Iterable[str | int] | str | int | None,
    choices: Iterable[str],
    noun: str,
    parameter: Parameter,
) -> list[str]:
    """Return the `requested` names in the order of `choices`, or all if none is requested.

    The ValueError for an unknown name calls it a `noun`, and refers to `parameter`.
    """
    choices = list(choices)
    requested = [requested] if isinstance(requested, str | int) else requested or choices
    names = [str(name) for name in requested]
    for name in names:
        if name not in choices:
            raise ValueError(
                Message(
                    t"The study has no {noun} {name!r}.{format_suggestion(name, choices)} "
                    t"Choose {parameter} from {', '.join(choices)}."
                )
            )
    return [name for name in choices if name in names]


def select_datasets(requested: Iterable[str] | None) -> list[str]:
    return select_names(requested, datasets.names(), "data set", Parameter("sets"))


def list_jobs(sets: list[str], parts: list[str], repeats: int) -> list[Job]:
    """Return the jobs ordered by repeat, so that an interrupted study has complete repeats."""
    runs = dict.fromkeys(run for part in parts for run in PARTS[part])
    return [
        Job(dataset, run, repeat)
        for repeat in range(repeats)
        for dataset in sets
        for run in runs
        if repeat == 0 or run not in FIRST_REPEAT_ONLY_RUNS
    ]


def get_published_scores(table: str, run: str, metric: str, sets: list[str]) -> NDArray:
    """Return the score in the paper's `table` for each of `sets`, or NaN where it has none."""
    method = {"3": {"fdus": "kmeans"}, "4": {}}.get(table, PAPER_METHOD_TITLES).get(run, run)
    published_metric = {"roc_auc": "auc", "g_mean_pr": "gmean"}.get(metric, metric)
    scores = _load_published_scores()
    return np.array(
        [scores.get((int(table), dataset, method, published_metric), np.nan) for dataset in sets]
    )


@cache
def _load_published_scores() -> dict[tuple, float]:
    """Return the published scores, keyed by (table, dataset, method, metric)."""
    rows = datasets.published().select("table", "dataset", "method", "metric", "value").rows()
    return {row[:4]: row[4] for row in rows}
