"""Ablations of BoundaryClassifier or, with --fdus, a sweep of FDUSClassifier's parameters.

    python benchmarks/ablation.py DATA_DIRECTORY [--fdus]

Only the tuning suites are used. Each variant changes one component or parameter.
"""

import argparse
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_tables import load_tables
from suites import compute_scores, format_markdown, load_suite

from fdus import BoundaryClassifier, FDUSClassifier
from fdus.boundary import search
from fdus.boundary.classifier import DEFAULT_MEMBER_KINDS
from fdus.features import scaled
from fdus.members import mlp
from fdus.members.bagged_trees import VotingTrees
from fdus.members.importance_sampling import SplitIndices
from fdus.members.mlp import MLP


def remove_member_kind(member_type):
    """Return a patch that removes `member_type` from the default `member_kinds`."""
    kinds = [kind for kind in DEFAULT_MEMBER_KINDS if kind != member_type.kind]
    return patch.dict(BoundaryClassifier.__init__.__kwdefaults__, member_kinds=kinds)


def choose_no_features(pilot_model, effort):
    return []


def get_uniform_sampling_weights(split_indices, task, log_odds):
    """Return the majority rows' sample weights, which disables importance sampling."""
    return task.weight[split_indices.majority_indices]


PATCH_FACTORIES = {
    "as shipped": nullcontext,
    "no formulas": lambda: patch.object(search, "choose_formulas", choose_no_features),
    "no crosses or codes": lambda: patch.object(search, "choose_crosses", choose_no_features),
    "no tail compression": lambda: patch.object(scaled, "HEAVY_TAIL_STD_RATIO", 1e300),
    "no MLP": lambda: remove_member_kind(MLP),
    "no bagged trees": lambda: remove_member_kind(VotingTrees),
    "no whitening": lambda: patch.object(mlp, "MLP_MAX_WHITENED_FEATURES", 0),
    "uniform sampling": lambda: patch.object(
        SplitIndices, "compute_majority_sampling_weights", get_uniform_sampling_weights
    ),
}
BOUNDARY_PARAMETERS = [{"effort": 4}]
FDUS_PARAMETERS = [
    {},
    *({"alpha": alpha} for alpha in (0.2, 0.5)),
    *({"n_clusters": count} for count in (1, 8)),
    *({"max_depth": depth} for depth in (2, 6)),
    {"patience": 2},
    {"n_neighbors": 0},
]


def score_variant(classifier_type, variant, X, y, folds):
    """Return the mean average precision over `folds`.

    `variant` is a key of `PATCH_FACTORIES` or a dict of constructor parameters.
    """
    warnings.simplefilter("ignore")
    is_patch, scores = isinstance(variant, str), []
    parameters = {} if is_patch else variant
    with PATCH_FACTORIES[variant]() if is_patch else nullcontext():
        for fold_index, (train, test) in enumerate(folds):
            model = classifier_type(random_state=fold_index, n_jobs=1, **parameters)
            proba = model.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
            scores.append(compute_scores(y[test], proba, model.decide(proba))["average_precision"])
    return np.mean(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--fdus", action="store_true")
    args = parser.parse_args()
    classifier_type = FDUSClassifier if args.fdus else BoundaryClassifier
    datasets_by_suite = {
        suite: [
            (X, y, folds[:n_folds]) for _, X, y, folds in load_suite(args.data_directory, suite)
        ]
        for suite, n_folds in (("extended", 5), ("large", 1))
    }
    if not args.fdus:
        datasets_by_suite["business"] = [
            dataset for _, *dataset in load_tables(args.data_directory, "business")
        ]
    scores_by_variant = {}
    for variant in FDUS_PARAMETERS if args.fdus else [*PATCH_FACTORIES, *BOUNDARY_PARAMETERS]:
        title = variant
        if isinstance(variant, dict):
            title = "".join(f"`{key}={value}`" for key, value in variant.items()) or "defaults"
        scores_by_variant[title] = {}
        for suite, datasets in datasets_by_suite.items():
            jobs = (delayed(score_variant)(classifier_type, variant, *data) for data in datasets)
            scores_by_variant[title][suite] = np.mean(Parallel(-1)(jobs))
    print(format_markdown(pd.DataFrame(scores_by_variant).T.rename_axis("Variant")))


if __name__ == "__main__":
    main()
