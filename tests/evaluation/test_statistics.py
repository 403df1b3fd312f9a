import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fdus.evaluation import statistics


def test_friedman_matches_scipy_on_tied_scores():
    scores = np.random.default_rng(0).integers(4, size=(12, 4)) + np.array([0, 0, 1, 1])
    assert_allclose(statistics.friedman(scores), tuple(stats.friedmanchisquare(*scores.T)))


def test_tied_methods_have_no_significant_difference():
    ranking = statistics.rank_methods(np.ones((5, 2)), ["a", "b"])
    assert (ranking.friedman_p, ranking.find_cliques()) == (1, [(0, 1)])
    assert_allclose(ranking.ranks, 1.5)


def test_holm_correction_is_monotonic_and_ignores_nan():
    corrected = statistics.holm([0.04, 0.01, np.nan, 0.03, 0.9])
    assert_allclose(corrected, [0.09, 0.04, np.nan, 0.09, 0.9])


def test_cliques_contain_only_methods_without_significant_difference():
    scores = np.random.default_rng(1).normal([0, 9, 0.1], 1, size=(15, 3))
    ranking = statistics.rank_methods(scores, ["a", "best", "c"])
    assert (ranking.methods[0], ranking.ranks[0]) == ("best", 1)
    assert ranking.p_values[0, 1] == ranking.p_values[1, 0] == pytest.approx(3 * 2 / 2**15)
    assert ranking.find_cliques() == [(1, 2)]


def test_corrected_t_test_inflates_variance_by_test_to_train_ratio():
    differences = np.random.default_rng(2).normal(0.5, 1, size=20)
    uncorrected = stats.ttest_1samp(differences, 0)
    assert_allclose(
        statistics.corrected_t_test(differences, 0), (uncorrected.statistic, uncorrected.pvalue)
    )
    t, _ = statistics.corrected_t_test(differences, 1 / 4)
    assert t == pytest.approx(uncorrected.statistic / np.sqrt(1 + 20 / 4))
