import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import GaussianNB

import fdus
from fdus.evaluation import statistics
from fdus.evaluation.average_precision import estimate_average_precisions
from fdus.evaluation.predictions import Predictions


def make_fold(y, scores, weight=None):
    y = np.asarray(y, np.uint8)
    weight = np.ones(len(y)) if weight is None else weight
    return Predictions(np.arange(2), 1, y, y, np.column_stack([-scores, scores]), weight, False)


@pytest.mark.parametrize("distance", [0, 1.2, 2.2])
@pytest.mark.parametrize("decimals", [0, 8], ids=["tied", "distinct"])
def test_estimate_matches_large_sample_despite_weights_and_fold_offsets(distance, decimals):
    rng = np.random.default_rng(0)

    def sample_fold(row_count):
        y = np.arange(row_count) < 0.03 * row_count
        scores = (rng.normal(size=row_count) + distance * y).round(decimals) + rng.normal()
        return make_fold(y, scores, rng.uniform(0.8, 1.2, row_count) * 1e-3)

    expected = sample_fold(400_000).compute_scores()["average_precision"]
    trials = [estimate_average_precisions([sample_fold(200) for _ in range(5)]) for _ in range(200)]
    assert np.mean(trials) == pytest.approx(expected, rel=0.07, abs=0.005)


@pytest.mark.parametrize("distance", [1.5, 2.5])
def test_estimate_matches_large_sample_if_negatives_are_subsampled(distance):
    rng = np.random.default_rng(0)

    def sample_fold(positive_count):
        y = np.arange(11 * positive_count) < positive_count
        return make_fold(y, rng.normal(size=len(y)) + distance * y, np.where(y, 1.0, 10.0))

    expected = sample_fold(20_000).compute_scores()["average_precision"]
    trials = [estimate_average_precisions([sample_fold(6) for _ in range(5)]) for _ in range(200)]
    assert np.mean(trials) == pytest.approx(expected, abs=0.04)


def test_perfect_and_constant_rankings_are_exact_in_unequal_folds():
    labels = [np.arange(size) < count for size, count in [(50, 1), (80, 7), (20, 3), (30, 0)]]
    perfect = [make_fold(y, -np.arange(len(y), dtype=float)) for y in labels]
    assert estimate_average_precisions(perfect) == pytest.approx([1, 1, 1, np.nan], nan_ok=True)
    constant = [make_fold(y, np.zeros(len(y))) for y in labels[:3]]
    assert estimate_average_precisions(constant) == pytest.approx([0.02, 0.0875, 0.15], rel=0.15)


def test_cross_validation_matches_new_rows_with_few_positives():
    rng = np.random.default_rng(0)

    def sample_table(row_count):
        y = np.arange(row_count) < 0.03 * row_count
        return rng.normal(size=(row_count, 1)) + 1.2 * y[:, None], y

    X_new, y_new = sample_table(200_000)
    results = [fdus.evaluate(GaussianNB(), *sample_table(1000), n_jobs=1) for _ in range(30)]
    expected = average_precision_score(y_new, X_new[:, 0])
    actual = np.mean([result.mean()["average_precision"] for result in results])
    assert actual == pytest.approx(expected, abs=0.025)
    assert (
        np.mean([result.scores["average_precision"].mean() for result in results]) > actual + 0.05
    )


def test_every_output_shows_same_average_precision():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 25 // 23 * (1 + np.arange(600) % 2)
    X = rng.normal(size=(600, 2)) + y[:, None]
    result = fdus.evaluate({"a": GaussianNB(), "b": LogisticRegression()}, X, y, repeats=2)
    value, document = result.mean()["average_precision"], result.to_dict()
    rows = result.scores.filter(method=result.best)
    assert value == rows["corrected_average_precision"].mean() < rows["average_precision"].mean()
    assert result.intervals()["average_precision"].value == value
    assert document["intervals"][result.best]["average_precision"]["value"] == value
    assert f"average precision is {value:.3f}" in result.summary()
    assert result.tables()[0].rows[1][1 + result.methods.index(result.best)][:5] == f"{value:.3f}"
    (test,) = result.differences()
    other_value = result.mean(test["method"])["average_precision"]
    assert test["difference"] == pytest.approx(other_value - value)
    assert result.build_calibration_tables()[0].title == f"Calibration of {result.best}"


def test_holm_correction_covers_all_pairs_of_methods():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    y = X.sum(axis=1) + rng.normal(size=900) / 2 > 2
    weak_methods = {f"weak {i}": GaussianNB(var_smoothing=1e300) for i in range(3)}
    result = fdus.evaluate({"strong": GaussianNB(), **weak_methods}, X, y)
    weak, strong = (result.scores.filter(method=name)["roc_auc"] for name in ("weak 0", "strong"))
    _, p = statistics.corrected_t_test(weak - strong, result.test_to_train)
    assert [test["p"] for test in result.differences("roc_auc")] == pytest.approx([6 * p] * 3)
