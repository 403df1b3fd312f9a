"""Validation scores are unbiased, so constraints and calibration hold on new rows."""

import importlib.util
import sys
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import fdus
from fdus import BoundaryClassifier, FDUSClassifier


@pytest.fixture(scope="module")
def constraint_benchmark():
    path = Path(__file__).parents[2] / "benchmarks" / "constraints.py"
    spec = importlib.util.spec_from_file_location("constraints", path)
    sys.modules["constraints"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def make_categories(rng, n_columns, n_levels):
    codes = rng.integers(n_levels, size=(600, n_columns))
    return pd.DataFrame(codes).map("k{}".format).add_prefix("c")


NOISE_FACTORIES = {
    "narrow": lambda rng: rng.normal(size=(600, 8)),
    "wide": lambda rng: rng.normal(size=(600, 100)),
    "few levels": lambda rng: make_categories(rng, 8, 8),
    "many levels": lambda rng: make_categories(rng, 5, 60),
}


@pytest.mark.parametrize("noise_name", NOISE_FACTORIES)
def test_validation_auc_of_each_member_kind_is_half_on_noise(classifier, noise_name, monkeypatch):
    strategy_type = type(classifier._make_strategy())
    train_members, aucs_by_kind = strategy_type.train_members, defaultdict(list)

    def train_and_record_aucs(self, task, *args):
        results, rows = train_members(self, task, *args), task.validation_indices
        for result in results:
            auc = roc_auc_score(task.y[rows], result.validation_scores[rows])
            aucs_by_kind[result.member.kind].append(auc)
        return results

    monkeypatch.setattr(strategy_type, "train_members", train_and_record_aucs)
    for seed in range(8):
        X = NOISE_FACTORIES[noise_name](np.random.default_rng(seed))
        classifier.set_params(random_state=seed).fit(X, np.arange(600) < 40)
    assert len(aucs_by_kind) == (2 if isinstance(classifier, FDUSClassifier) else 3)
    # The mean of eight has a standard error of about 0.02.
    assert {kind: np.mean(aucs) for kind, aucs in aucs_by_kind.items()} == pytest.approx(
        dict.fromkeys(aucs_by_kind, 0.5), abs=0.06
    )


CELL_NAMES = ["120 correlated columns", "15 categories of 8 levels", "majority weighted 20"]
CONSTRAINTS = [
    "recall=0.8",
    "recall=0.9",
    "precision=0.3",
    "flag=0.02",
    "fpr=0.02",
    "mean probability / base rate",
]


@cache
def measure_constraints(benchmark, classifier_type, scenario_name):
    """Return each constraint's mean value on new rows, over all of the benchmark's seeds."""
    scenario = benchmark.SCENARIOS[scenario_name]
    return benchmark.measure_scenario(classifier_type, scenario, scenario.n_seeds)[0]


@pytest.mark.parametrize(
    ("classifier_type", "scenario_name", "constraint"),
    list(product([BoundaryClassifier, FDUSClassifier], CELL_NAMES, CONSTRAINTS)),
)
def test_constraints_and_calibration_hold_on_new_rows(
    constraint_benchmark, classifier_type, scenario_name, constraint
):
    means = measure_constraints(constraint_benchmark, classifier_type, scenario_name)
    assert means.keys() == set(CONSTRAINTS)
    target, tolerance = constraint_benchmark.CONSTRAINTS[constraint]
    assert means[constraint] == pytest.approx(target, abs=tolerance)


def predict_with_weighted_majority(classifier):
    """Fit with a majority weight of 500. Return predicted and true probabilities of new rows."""
    rng, direction = np.random.default_rng(0), np.array([1.5, -1, 0.5, 0])
    y = np.arange(3300) < 300
    X = rng.normal(size=(3300, 4)) + np.outer(y, direction)
    classifier.fit(X, y, sample_weight=np.where(y, 1, 500))
    X_new = rng.normal(size=(100_000, 4))
    p_true = expit(X_new @ direction - direction @ direction / 2 + np.log(0.1 / 500))
    return classifier.predict_proba(X_new)[:, 1], p_true


def test_probabilities_discriminate_with_weighted_majority(classifier):
    p, p_true = predict_with_weighted_majority(classifier)
    is_top_percentile = p >= np.quantile(p, 0.99)
    assert p[is_top_percentile].mean() > 10 * p.mean()
    assert p.mean() == pytest.approx(p_true.mean(), rel=0.2)


def test_top_percentile_is_calibrated_with_weighted_majority(classifier):
    p, p_true = predict_with_weighted_majority(classifier)
    is_top_percentile = p >= np.quantile(p, 0.99)
    assert p[is_top_percentile].mean() == pytest.approx(p_true[is_top_percentile].mean(), rel=0.4)


def test_probabilities_are_invariant_to_weight_scale(classifier, make_overlapping_classes):
    X, y, _ = make_overlapping_classes(800, offset=-3)
    weight = np.random.default_rng(0).integers(1, 9, size=800)
    scaled_down, scaled_up = (
        classifier.fit(X, y, weight * scale).predict_proba(X) for scale in (2**-20, 64)
    )
    assert scaled_down == pytest.approx(scaled_up)


@pytest.mark.parametrize(("n_columns", "n_levels"), [(1, 2), (3, 4)])
def test_frequency_weights_match_repeated_rows(classifier, n_columns, n_levels):
    rng = np.random.default_rng(0)
    X = rng.integers(n_levels, size=(30_000, n_columns))
    y = rng.random(30_000) < expit(X[:, 0] + 0.5 * X[:, -1] - 5)
    rows, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    p_raw = classifier.fit(X, y).predict_proba(X)[:, 1]
    p_aggregated = classifier.fit(rows[:, :-1], rows[:, -1], counts).predict_proba(X)[:, 1]
    # FDUS's noise filter breaks ties by row index, so even the raw rows' order moves its result.
    order = rng.permutation(len(y))
    p_reordered = classifier.fit(X[order], y[order]).predict_proba(X)[:, 1]
    mean_difference = abs(p_aggregated - p_raw).mean()
    assert mean_difference < 1.5 * abs(p_reordered - p_raw).mean() + 0.03 * p_raw.mean()
    # The bound above grows with the classifier's own sensitivity to row order; this one is fixed.
    assert mean_difference < 0.1 * p_raw.mean()


def test_integer_amounts_are_not_treated_as_frequency_weights(classifier):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(1000, 5)), rng.random(1000) < 0.1
    p = classifier.fit(X, y, rng.integers(1, 500, size=1000)).predict_proba(X)[:, 1]
    assert p.std() < 0.04


def test_accuracy_on_bundled_datasets_has_not_regressed():
    scores = []
    for name in ("ecoli1", "vehicle0", "yeast5", "yeast-0-5-6-7-9_vs_4", "abalone-17_vs_7-8-9-10"):
        X, y = fdus.datasets.load(name)
        X, y = X.to_pandas(), np.asarray(y)
        for seed, (train, test) in enumerate(
            StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
        ):
            model = BoundaryClassifier(random_state=seed).fit(X.iloc[train], y[train])
            positive_index = model.classes_.tolist().index(model.positive_class_)
            y_true = y[test] == model.positive_class_
            p = model.predict_proba(X.iloc[test])[:, positive_index]
            scores.append((roc_auc_score(y_true, p), average_precision_score(y_true, p)))
    auc, average_precision = np.mean(scores, axis=0)
    # They were measured at 0.962 and 0.769. The margins allow for other random samples.
    assert auc > 0.955
    assert average_precision > 0.745
