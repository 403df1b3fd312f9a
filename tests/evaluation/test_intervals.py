import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from fdus.data.splits.units import hash_names
from fdus.evaluation import intervals
from fdus.evaluation.constraint_check import check_constraint
from fdus.evaluation.intervals import Jackknife
from fdus.evaluation.predictions import Predictions
from fdus.model.decision import parse_decision


def make_predictions(y, p, **fields):
    arrays = y.astype(np.uint8), (p > 0.15).astype(int), np.column_stack([1 - p, p])
    return Predictions(np.arange(2), 1, *arrays, np.ones(len(y)), **fields)


def sample_predictions(rng, n_rows, group_size=1):
    """Return predictions in which a group's rows share a base rate and half the noise variance."""
    group, n_groups = np.arange(n_rows) // group_size, n_rows // group_size
    y = rng.random(n_rows) < 0.05 * rng.gamma(0.5, 2, n_groups)[group]
    noise = (rng.normal(size=n_rows) + rng.normal(size=n_groups)[group]) / np.sqrt(2)
    group_hashes = hash_names(np.arange(n_groups))[group] if group_size > 1 else None
    return make_predictions(
        y, expit(2 * (noise + 2 * y) - 2 + np.log(0.05 / 0.95)), group=group_hashes
    )


@pytest.mark.parametrize("group_size", [1, 10])
def test_intervals_have_nominal_coverage(group_size):
    rng = np.random.default_rng(0)
    population_scores = sample_predictions(rng, 500_000, group_size).compute_scores()
    trials = [Jackknife(sample_predictions(rng, 2000, group_size)).estimates for _ in range(250)]
    coverage = [
        np.mean([trial[metric].low <= value <= trial[metric].high for trial in trials])
        for metric, value in population_scores.items()
    ]
    assert 0.93 <= np.mean(coverage) <= 0.97
    assert min(coverage) > 0.9


def test_replicates_equal_scores_without_their_jackknife_group(monkeypatch):
    monkeypatch.setattr(intervals, "_JACKKNIFE_GROUP_COUNT", 5)
    rng = np.random.default_rng(0)
    predictions = sample_predictions(rng, 1000)
    tied_proba = predictions.proba[:, 1].round(2)
    predictions = make_predictions(predictions.true, tied_proba, amount=rng.random(1000))
    jackknife = Jackknife(predictions)
    for group_index in range(5):
        for name, value in (
            predictions.take(jackknife._group_indices != group_index).compute_scores().items()
        ):
            assert jackknife._replicates[name][1 + group_index] == pytest.approx(value)


def test_perfect_score_has_binomial_wilson_interval():
    y = np.arange(1000) < 20
    recall = Jackknife(make_predictions(y, 0.9 * y)).estimates["recall"]
    assert recall == pytest.approx((1, *binomtest(20, 20).proportion_ci(method="wilson")))


def test_calibration_bins_distinguish_true_from_doubled_probabilities():
    rng = np.random.default_rng(0)
    p = rng.beta(0.3, 9, 200_000).clip(max=0.5)
    y = rng.random(len(p)) < p
    for factor in (1, 2):
        for calibration_bin in Jackknife(make_predictions(y, factor * p)).compute_calibration_bins(
            1
        ):
            assert calibration_bin["predicted"] == pytest.approx(
                factor * calibration_bin["observed"].value, rel=0.1
            )


@pytest.mark.parametrize(
    ("rule", "n_rows", "verdict"),
    [
        ("recall=0.7", 10_000, "kept"),
        ("recall=0.84", 10_000, "nearly kept"),
        ("recall=0.9", 10_000, "broken"),
        ("recall=0.9", 100, "unclear"),
        ("fpr=0.01", 10_000, "kept"),
        ("flag=0.08", 10_000, "kept"),
        ("flag=0.04", 10_000, "broken"),
        ("flag=0.2", 10_000, "broken"),
        ("alerts=80/day", 10_000, "kept"),
        ("alerts=40/day", 10_000, "broken"),
    ],
)
def test_verdict_depends_on_tolerance_and_confidence_interval(rule, n_rows, verdict):
    row_indices = np.arange(n_rows)
    days = (row_indices * 10 // n_rows).astype("M8[D]")
    predictions = make_predictions(
        row_indices % 50 < 5, 0.9 * (row_indices % 50 < 4), rule=parse_decision(rule), time=days
    )
    assert check_constraint(Jackknife(predictions)).verdict == verdict
