"""The study's raw scores, and the statistics that tables, plots and verdicts derive from them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import stats

from fdus.evaluation.statistics import Ranking, rank_methods
from fdus.evaluation.study.experiments import METHOD_TITLES


@dataclass(frozen=True, repr=False)
class StudyScores:
    """The raw scores of a study, and its settings.

    Attributes
    ----------
    scores : polars.DataFrame
        One row per data set, run, repeat and fold.
    size_curves : polars.DataFrame
        Test AUC by data set and ensemble size, averaged over the folds of the first repeat.
    sets, parts : list of str
    repeats, seed : int
    patience : int
        Algorithm 2's θ.
    """

    scores: pl.DataFrame
    size_curves: pl.DataFrame
    sets: list[str]
    parts: list[str]
    repeats: int
    seed: int
    patience: int

    def has_any_part(self, *parts: str) -> bool:
        """Return whether any of `parts` was run."""
        return any(part in self.parts for part in parts)

    def compute_mean_scores(
        self, runs: Iterable[str], metric: str, *, first_repeat: bool = False
    ) -> NDArray:
        """Return `metric` averaged over folds and repeats, with shape (n_datasets, n_runs)."""
        scores = self.scores.filter(pl.col("repeat") == 0) if first_repeat else self.scores
        rows = scores.group_by("dataset", "run").agg(pl.col(metric).mean()).rows()
        means = {(dataset, run): value for dataset, run, value in rows}
        return np.array([[means[dataset, run] for dataset in self.sets] for run in runs]).T

    def compute_auc_by_repeat(self, dataset: str) -> dict[str, NDArray]:
        """Return each method's mean AUC in each repeat on `dataset`, keyed by title."""
        scores = self.scores.filter(pl.col("dataset") == dataset)
        means = scores.group_by("run", "repeat", maintain_order=True).agg(pl.col("roc_auc").mean())
        return {
            title: means.filter(pl.col("run") == run)["roc_auc"].to_numpy()
            for run, title in METHOD_TITLES.items()
        }

    def compute_auc_standard_deviations(self) -> dict[str, float]:
        """Return each method's standard deviation of AUC between repeats, averaged over sets."""
        aucs_by_dataset = [self.compute_auc_by_repeat(dataset) for dataset in self.sets]
        return {
            title: float(np.mean([aucs[title].std(ddof=1) for aucs in aucs_by_dataset]))
            for title in METHOD_TITLES.values()
        }

    def get_size_curve(self, dataset: str) -> NDArray:
        """Return the test AUC on `dataset` with 1, 2, 3… members."""
        return self.size_curves.filter(pl.col("dataset") == dataset)["roc_auc"].to_numpy()

    def ranking(self, metric: str = "roc_auc") -> Ranking:
        """Return the `Ranking` of the methods across the data sets by `metric`."""
        return rank_methods(
            self.compute_mean_scores(METHOD_TITLES, metric), list(METHOD_TITLES.values())
        )


def compute_periodicity_p_value(curve: NDArray) -> float:
    """Return the p-value of Fisher's test for a dominant Fourier frequency in `curve`.

    The test uses first differences. Consecutive sizes share nearly all their members, so the curve
    drifts like a random walk, which the test would otherwise mistake for a long period.
    """
    differences = np.round(np.diff(curve), 12)
    power = np.abs(np.fft.rfft(differences)[1 : (len(differences) + 1) // 2]) ** 2
    if len(power) < 2 or np.ptp(differences) == 0:
        return 1.0
    # The first term of Fisher's series: an upper bound, and nearly exact where p is small.
    return float(min(1, len(power) * (1 - power.max() / power.sum()) ** (len(power) - 1)))


def find_stopping_point(curve: NDArray, patience: int) -> tuple[int, int]:
    """Return the ensemble size that Algorithm 2 selects on `curve`, and the size where it stops."""
    best_index = 0
    for i, value in enumerate(curve):
        if value > curve[best_index]:
            best_index = i
        if i - best_index > patience:
            break
    return best_index + 1, i + 1


def compute_first_cycle_normality(curve: NDArray, patience: int) -> tuple[int, float, float]:
    """Return the last size of the first cycle, and the cycle's Shapiro–Wilk W and p-value.

    The cycle runs from the second size, as in the paper, to where Algorithm 2 stops. W and p are
    NaN if the cycle is constant or has fewer than 3 sizes.
    """
    last_size = find_stopping_point(curve, patience)[1]
    cycle = np.round(curve[1:last_size], 12)
    if len(cycle) < 3 or np.ptp(cycle) == 0:
        return last_size, np.nan, np.nan
    statistic, p = stats.shapiro(cycle)
    return last_size, float(statistic), float(p)
