"""A precision goal is accepted only if the validation rows support it."""

import re

import numpy as np
import pytest
from scipy.stats import binomtest, norm

import fdus
from fdus.model import precision
from fdus.model.decision import parse_decision
from fdus.model.thresholds import fit_thresholds


def is_accepted(goal, p, y, weight, copy_counts=1):
    proba, prior = np.column_stack([1 - p, p]), np.array([0.9, 0.1])
    thresholds = fit_thresholds(proba, y.astype(int), weight, prior, 1, copy_counts)
    try:
        thresholds.get_thresholds(parse_decision(f"precision={goal}"))
    except ValueError:
        return False
    return True


def test_bounds_equal_wilson_intervals():
    p = np.linspace(1, 0, 60)
    y = np.random.default_rng(0).random(60) < p

    def compute_wilson_bounds(z):
        tests = (binomtest(int(y[:size].sum()), size) for size in range(1, 61))
        return np.array([test.proportion_ci(2 * norm.cdf(z) - 1, "wilson").low for test in tests])

    max_goal, mean_proba = compute_wilson_bounds(1.645).max() + 0.05, p.cumsum() / np.arange(1, 61)
    limits = np.minimum(np.maximum(mean_proba, compute_wilson_bounds(1.645)), max_goal)
    actual = precision.compute_precision_bounds(p, y, np.ones(60), 1)
    assert actual == pytest.approx(np.minimum(compute_wilson_bounds(0.3), limits))


@pytest.mark.parametrize("variant", ["plain", "sampled majority", "copies"])
def test_only_reachable_goal_is_accepted(variant):
    """No row's probability exceeds 0.2, although the highest scores claim 0.4."""
    accepted_counts = {0.3: 0, 0.12: 0}
    for seed in range(100):
        rng = np.random.default_rng(seed)
        p = 0.4 * rng.random(5000) ** 4
        y, rows, weight = rng.random(5000) < np.minimum(p, 0.2), np.arange(5000), np.ones(5000)
        if variant == "sampled majority":
            rows, weight = np.flatnonzero(y | (rows % 10 == 0)), np.where(y, 1.0, 10.0)
        elif variant == "copies":
            rows = rows.repeat(4)
        copy_counts = 4 if variant == "copies" else 1
        for goal in accepted_counts:
            accepted_counts[goal] += is_accepted(goal, p[rows], y[rows], weight[rows], copy_counts)
    assert accepted_counts[0.3] <= 10
    assert accepted_counts[0.12] >= 95


def test_suggested_goal_is_accepted_after_saving(make_overlapping_classes, tmp_path):
    model = fdus.BoundaryClassifier(random_state=0).fit(*make_overlapping_classes(3000)[:2])
    fdus.save(model, tmp_path / "model.fdus")
    model = fdus.load(tmp_path / "model.fdus")
    with pytest.raises(ValueError, match="allowing for sampling error") as error:
        model.set_decision("precision=0.99")
    goal = float(re.search(r"highest precision is ([\d.]+),", str(error.value))[1])
    assert model.set_decision(f"precision={goal}").threshold_ > 0.1
    with pytest.raises(ValueError, match="cannot be met"):
        model.set_decision(f"precision={goal + 0.002}")
