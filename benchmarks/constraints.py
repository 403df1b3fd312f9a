"""Whether decision-rule constraints and calibration hold on new rows, for tables of many shapes.

    python benchmarks/constraints.py [--method fdus] [--scenario NAME] [--seeds SCALE] [--jobs N]

The tables are synthetic, so the test sets can be large and their true probabilities are known.
Each figure is a mean over the training sets that accept the constraint, followed by their number if
not all do. A figure outside its tolerance is in bold.
"""

import argparse
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import brentq
from scipy.special import expit, softmax

from fdus import BoundaryClassifier, FDUSClassifier

METHODS = {"boundary": BoundaryClassifier, "fdus": FDUSClassifier}
# Each constraint's target, and the absolute tolerance of its mean.
DECISION_CONSTRAINTS = {
    "recall=0.8": (0.8, 0.05),
    "recall=0.9": (0.9, 0.05),
    "precision=0.3": (0.3, 0.05),
    "flag=0.02": (0.02, 0.004),
    "fpr=0.02": (0.02, 0.004),
}
CALIBRATION_RATIO = "mean probability / base rate"
CONSTRAINTS = DECISION_CONSTRAINTS | {CALIBRATION_RATIO: (1.0, 0.12)}


@dataclass(frozen=True)
class Scenario:
    """A distribution of tables. Class 0 is the majority.

    A minority class's log odds depend on three numeric columns and up to two category columns.
    """

    n_rows: int
    n_numeric_columns: int
    n_minority_rows: int
    n_seeds: int = 12
    is_correlated: bool = False
    n_category_columns: int = 0
    n_levels: int = 0
    majority_weight: int = 1  # One majority row in this many is kept, with this sample weight.
    group_size: int = 1
    n_classes: int = 2

    def generate_features(self, n_rows, rng, group_size=1):
        """Return X, the rows' groups, and each minority class's log odds without an intercept."""
        coefficient_rng, groups = np.random.default_rng(0), np.arange(n_rows) // group_size
        X = rng.standard_normal((n_rows, self.n_numeric_columns), np.float32)
        if group_size > 1:
            X = 0.3 * X + 0.91**0.5 * rng.standard_normal(X.shape, np.float32)[groups]
        if self.is_correlated:
            loadings = coefficient_rng.standard_normal((8, X.shape[1]), np.float32) / 8**0.5
            X = 0.5 * X + 0.75**0.5 * rng.standard_normal((n_rows, 8), np.float32) @ loadings
        x0, x1, x2 = (X[:, j : j + self.n_classes - 1] for j in range(3))
        signal = 1.7 * x0 + 1.1 * x1 - 0.9 * x2 + 0.5 * x1 * (x2 > 0)
        if self.group_size > 1:  # A random effect per group, which no column reveals.
            signal += rng.normal(size=(n_rows, 1))[groups]
        if self.n_category_columns:
            X = pd.DataFrame(X).add_prefix("x")
            level_weights = 1 / (np.arange(self.n_levels) + 10)
            levels = [f"k{i}" for i in range(self.n_levels)]
            for j in range(self.n_category_columns):
                codes = rng.choice(self.n_levels, n_rows, p=level_weights / level_weights.sum())
                X[f"c{j}"] = pd.Categorical.from_codes(codes, levels)
                signal += (j < 2) * coefficient_rng.normal(0, 0.8, (self.n_levels, 1))[codes]
        return X, groups, signal

    @cache  # noqa: B019  (Scenarios are few, and live as long as the process.)
    def generate_test_set(self):
        """Return X, its true probabilities, and the intercept that gives the base rate."""
        n_minority, weight = self.n_minority_rows, self.majority_weight
        n_rows = int(np.clip(150 * self.n_rows * weight / n_minority, 10_000, 200_000))
        X, _, signal = self.generate_features(n_rows, np.random.default_rng(10**6))
        base_rate = n_minority / (n_minority + (self.n_rows - n_minority) * weight)

        def compute_base_rate_error(intercept):
            return 1 - self.compute_true_proba(signal, intercept)[:, 0].mean() - base_rate

        intercept = brentq(compute_base_rate_error, -30, 10)
        return X, self.compute_true_proba(signal, intercept), intercept

    def compute_true_proba(self, signal, intercept):
        """Return probabilities of shape (n_rows, n_classes)."""
        if self.n_classes == 2:
            return expit((signal + intercept) * [-1.0, 1.0])
        class_offsets = 0.4 * np.arange(self.n_classes - 1)
        logits = np.column_stack([np.zeros(len(signal)), signal + intercept - class_offsets])
        return softmax(logits, axis=1)

    def generate_training_set(self, seed):
        """Return the positional arguments of `fit`: X, y, sample_weight and, optionally, groups."""
        rng, weight = np.random.default_rng(seed), self.majority_weight
        X, groups, signal = self.generate_features(self.n_rows * weight, rng, self.group_size)
        true_proba = self.compute_true_proba(signal, self.generate_test_set()[2])
        y = (rng.random((len(X), 1)) > true_proba.cumsum(axis=1)[:, :-1]).sum(axis=1)
        if weight > 1:
            is_kept = (y > 0) | (np.arange(len(y)) % weight == 0)
            return X[is_kept], y[is_kept], np.where(y[is_kept], 1, weight)
        return X, y, None, groups if self.group_size > 1 else None


SCENARIOS = {
    "500 rows, 20 rare": Scenario(500, 5, 20, n_seeds=60),
    "500 rows, 100 rare": Scenario(500, 20, 100, n_seeds=40),
    "500 rows, 200 columns": Scenario(500, 200, 50, n_seeds=24),
    "3,000 rows, 30 rare": Scenario(3000, 20, 30, n_seeds=40),
    "3,000 rows, 200 columns": Scenario(3000, 200, 100, n_seeds=16),
    "2,000 columns": Scenario(1500, 2000, 100, n_seeds=8),
    "120 correlated columns": Scenario(3000, 120, 60, n_seeds=24, is_correlated=True),
    "20,000 rows, 400 rare": Scenario(20_000, 30, 400),
    "100,000 rows, 200 rare": Scenario(100_000, 10, 200),
    "100,000 rows, 2,000 rare": Scenario(100_000, 20, 2000, n_seeds=8),
    "15 categories of 8 levels": Scenario(
        3000, 6, 60, n_seeds=24, n_category_columns=15, n_levels=8
    ),
    "5 categories of 100 levels": Scenario(
        5000, 6, 150, n_seeds=16, n_category_columns=5, n_levels=100
    ),
    "3 categories of 5,000 levels": Scenario(20_000, 6, 500, n_category_columns=3, n_levels=5000),
    "majority weighted 20": Scenario(3000, 6, 300, n_seeds=48, majority_weight=20),
    "groups of 8": Scenario(4000, 10, 160, n_seeds=24, group_size=8),
    "six classes": Scenario(4000, 10, 600, n_seeds=8, n_classes=6),
}


def measure_seed(classifier_type, scenario, seed):
    """Return the expected value of each constraint on the test set, after one fit.

    A decision constraint is keyed by its rule, and a calibration ratio by its class index.
    """
    model = classifier_type(random_state=seed, n_jobs=1).fit(*scenario.generate_training_set(seed))
    X_test, true_proba, _ = scenario.generate_test_set()
    proba = model.predict_proba(X_test)
    values = {k: proba[:, k].mean() / true_proba[:, k].mean() for k in range(1, scenario.n_classes)}
    for rule in DECISION_CONSTRAINTS if scenario.n_classes == 2 else ():
        try:
            is_flagged = model.set_decision(rule).decide(proba) == 1
        except ValueError:  # The model rejects a target that it cannot reach.
            continue
        false_positives, true_positives = true_proba[is_flagged].sum(axis=0)
        values[rule] = {
            "recall": true_positives / true_proba[:, 1].sum(),
            "precision": true_positives / is_flagged.sum() if is_flagged.any() else np.nan,
            "flag": is_flagged.mean(),
            "fpr": false_positives / true_proba[:, 0].sum(),
        }[rule.partition("=")[0]]
    return values


def measure_scenario(classifier_type, scenario, n_seeds):
    """Return each constraint's mean, and the number of seeds that accept it.

    The calibration ratio is the worst class's.
    """
    records = [measure_seed(classifier_type, scenario, seed) for seed in range(n_seeds)]
    frame = pd.DataFrame(records)
    means = frame.mean()
    ratios = [means.pop(k) for k in range(1, scenario.n_classes)]
    means[CALIBRATION_RATIO] = max(ratios, key=lambda ratio: abs(ratio - 1))
    return means.to_dict(), frame.count().to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=METHODS, default="boundary")
    parser.add_argument("--scenario", action="append", help="a substring of a scenario's name")
    parser.add_argument("--seeds", type=float, default=1, help="scales the number of training sets")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    classifier_type = METHODS[args.method]
    seed_counts = {
        name: max(round(scenario.n_seeds * args.seeds), 1)
        for name, scenario in SCENARIOS.items()
        if any(substring in name for substring in args.scenario or [""])
    }
    jobs = (
        delayed(measure_scenario)(classifier_type, SCENARIOS[name], n_seeds)
        for name, n_seeds in seed_counts.items()
    )
    print(f"| Table | Seeds | {' | '.join(CONSTRAINTS)} |\n{'| --- ' * (len(CONSTRAINTS) + 2)}|")
    results = Parallel(args.jobs, return_as="generator")(jobs)
    for (name, n_seeds), (means, counts) in zip(seed_counts.items(), results, strict=True):
        cells = dict.fromkeys(CONSTRAINTS, "")
        for constraint, value in means.items():
            text = f"{value:.4f}" if value < 0.1 else f"{value:.2f}"
            target, tolerance = CONSTRAINTS[constraint]
            cells[constraint] = text if abs(value - target) <= tolerance else f"**{text}**"
            if counts.get(constraint, n_seeds) < n_seeds:
                cells[constraint] += f" ({counts[constraint]})"
        print(f"| {name} | {n_seeds} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
