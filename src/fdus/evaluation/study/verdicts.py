"""The paper's claims, each evaluated by a fixed rule on the study's scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fdus.evaluation import statistics
from fdus.evaluation.statistics import SIGNIFICANCE_LEVEL
from fdus.evaluation.study.experiments import (
    BASELINE_TITLES,
    CLUSTERER_TITLES,
    HYPERPLANE_TITLES,
    PAPER_METHOD_TITLES,
    PAPER_METRIC_TITLES,
    TABLE_BY_METRIC,
    get_published_scores,
)
from fdus.evaluation.study.measurements import (
    StudyScores,
    compute_first_cycle_normality,
    compute_periodicity_p_value,
)

CLAIM_HELD = "held"
CLAIM_PARTLY_HELD = "partly held"
CLAIM_FAILED = "did not hold"
CLAIM_UNDECIDED = "undecided"
MEAN_SCORE_TOLERANCE = 0.01  # Means within this distance count as equal.
# With fewer data sets, seven Holm-corrected signed-rank tests cannot reach 5% for any scores.
MIN_DATASET_COUNT = 9


class Verdict(NamedTuple):
    """A claim of the paper. `verdict` is one of the `CLAIM_` constants."""

    claim: str
    verdict: str
    evidence: str


def evaluate_claims(study: StudyScores) -> Iterator[Verdict]:
    """Yield a verdict for each claim that the parts of `study` test."""
    for metric, table in TABLE_BY_METRIC.items():
        if study.has_any_part(table):
            yield _evaluate_published_score_claim(study, metric)
            yield _evaluate_baseline_claim(study, metric)
    if study.has_any_part("figure7"):
        yield _evaluate_stability_claim(study)
    if study.has_any_part("3"):
        yield _evaluate_clusterer_claim(study)
    if study.has_any_part("4"):
        yield from _evaluate_hyperplane_claims(study)
    if study.has_any_part("2", "figure6"):
        yield from _evaluate_ensemble_size_claims(study)


def _grade_claim(is_true: bool | np.bool_, is_partly_true: bool | np.bool_ = False) -> str:
    return CLAIM_HELD if is_true else CLAIM_PARTLY_HELD if is_partly_true else CLAIM_FAILED


def _build_significance_verdict(
    study: StudyScores, claim: str, verdict: str, evidence: str
) -> Verdict:
    """Return the verdict of a test across data sets, which is undecided if there are too few."""
    if len(study.sets) < MIN_DATASET_COUNT:
        return Verdict(
            claim, CLAIM_UNDECIDED, f"{evidence} The test needs {MIN_DATASET_COUNT} sets."
        )
    return Verdict(claim, verdict, evidence)


def _format_means(run_titles: dict[str, str], means: np.ndarray) -> str:
    return ", ".join(
        f"{title} {mean:.3f}" for title, mean in zip(run_titles.values(), means, strict=True)
    )


def _evaluate_published_score_claim(study: StudyScores, metric: str) -> Verdict:
    measured = study.compute_mean_scores(["fdus"], metric).mean()
    published = get_published_scores(TABLE_BY_METRIC[metric], "fdus", metric, study.sets).mean()
    return Verdict(
        f"FDUS reaches a mean {PAPER_METRIC_TITLES[metric]} of {published:.3f}",
        _grade_claim(measured >= published - MEAN_SCORE_TOLERANCE),
        f"Measured {measured:.3f}; up to {MEAN_SCORE_TOLERANCE} lower counts as reached.",
    )


def _evaluate_baseline_claim(study: StudyScores, metric: str) -> Verdict:
    fdus_scores, *baseline_scores = study.compute_mean_scores(PAPER_METHOD_TITLES, metric).T
    is_win = np.array([fdus_scores.mean() > scores.mean() for scores in baseline_scores])
    p_values = statistics.holm(
        [statistics.wilcoxon(fdus_scores, scores) for scores in baseline_scores]
    )
    is_significant_win = is_win & (p_values < SIGNIFICANCE_LEVEL)
    unbeaten_titles = [
        title
        for title, is_beaten in zip(BASELINE_TITLES.values(), is_win, strict=True)
        if not is_beaten
    ]
    evidence = (
        f"Its mean is above {is_win.sum()} of them, significantly for {is_significant_win.sum()}."
    )
    return _build_significance_verdict(
        study,
        f"FDUS beats all seven baselines in {PAPER_METRIC_TITLES[metric]}",
        _grade_claim(is_significant_win.all(), is_win.all()),
        evidence + (f" Not above {', '.join(unbeaten_titles)}." if unbeaten_titles else ""),
    )


def _evaluate_stability_claim(study: StudyScores) -> Verdict:
    claim = "FDUS is the most stable of the paper's methods"
    if study.repeats < 3:
        return Verdict(claim, CLAIM_UNDECIDED, "The spread between repeats needs 3 repeats.")
    deviations = study.compute_auc_standard_deviations()
    best_baseline = min(BASELINE_TITLES.values(), key=deviations.__getitem__)
    return Verdict(
        claim,
        _grade_claim(deviations["FDUS"] < deviations[best_baseline]),
        f"Its AUC varies by {deviations['FDUS']:.4f} between repeats, and that of the steadiest "
        f"baseline, {best_baseline}, by {deviations[best_baseline]:.4f}.",
    )


def _evaluate_clusterer_claim(study: StudyScores) -> Verdict:
    means = study.compute_mean_scores(CLUSTERER_TITLES, "roc_auc").mean(axis=0)
    return Verdict(
        "The clusterer makes little difference",
        _grade_claim(np.ptp(means) <= MEAN_SCORE_TOLERANCE),
        f"Mean AUC: {_format_means(CLUSTERER_TITLES, means)}; within {MEAN_SCORE_TOLERANCE} counts "
        "as alike.",
    )


def _evaluate_hyperplane_claims(study: StudyScores) -> Iterator[Verdict]:
    # The columns are the three fixed hyperplanes, the SVM first, and then the one Eq. 1 selects.
    scores = study.compute_mean_scores(HYPERPLANE_TITLES, "roc_auc")
    fixed_scores, selected_scores, means = scores[:, :3], scores[:, 3], scores.mean(axis=0)
    p = statistics.friedman(fixed_scores)[1]
    evidence = f"Mean AUC: {_format_means(HYPERPLANE_TITLES, means)}. Friedman's p is {p:.3f}."
    yield _build_significance_verdict(
        study, "The hyperplane affects the result", _grade_claim(p < SIGNIFICANCE_LEVEL), evidence
    )
    svm_win_count = np.count_nonzero(fixed_scores[:, 0] > fixed_scores[:, 1:].max(axis=1))
    yield Verdict(
        "The SVM's hyperplane is best on most sets",
        _grade_claim(svm_win_count > len(fixed_scores) / 2),
        f"It alone has the highest AUC on {svm_win_count} of {len(fixed_scores)}.",
    )
    gain = means[3] - means[:3].mean()
    p = statistics.wilcoxon(selected_scores, fixed_scores.mean(axis=1))
    yield _build_significance_verdict(
        study,
        "Choosing the hyperplane by Eq. 1 improves the result",
        _grade_claim(gain > 0 and p < SIGNIFICANCE_LEVEL),
        f"Against the mean of the three fixed ones, AUC changes by {gain:+.4f} (p = {p:.3f}).",
    )


def _evaluate_ensemble_size_claims(study: StudyScores) -> Iterator[Verdict]:
    curves = [study.get_size_curve(name) for name in study.sets]
    periodicity_p_values = statistics.holm([compute_periodicity_p_value(curve) for curve in curves])
    periodic_count = np.count_nonzero(periodicity_p_values < SIGNIFICANCE_LEVEL)
    yield Verdict(
        "AUC is not periodic in ensemble size",
        _grade_claim(periodic_count == 0, periodic_count < len(curves) / 2),
        f"Fisher's test finds a period on {periodic_count} of {len(curves)} sets.",
    )
    normality_p_values = np.array(
        [compute_first_cycle_normality(curve, study.patience)[2] for curve in curves]
    )
    tested_count = np.count_nonzero(~np.isnan(normality_p_values))
    normal_count = np.count_nonzero(normality_p_values >= SIGNIFICANCE_LEVEL)
    yield Verdict(
        "AUC in the first cycle is normally distributed on every set",
        _grade_claim(normal_count == tested_count, normal_count > tested_count / 2)
        if tested_count
        else CLAIM_UNDECIDED,
        f"{normal_count} of the {tested_count} sets with a cycle that is not flat pass the "
        "Shapiro–Wilk test.",
    )
    early_stop_aucs = study.compute_mean_scores(["fdus"], "roc_auc", first_repeat=True)[:, 0]
    max_size_aucs = np.array([curve[-1] for curve in curves])
    p = statistics.wilcoxon(early_stop_aucs, max_size_aucs)
    yield _build_significance_verdict(
        study,
        "There is a best ensemble size, past which more members do harm",
        _grade_claim(early_stop_aucs.mean() > max_size_aucs.mean() and p < SIGNIFICANCE_LEVEL),
        f"Mean AUC is {early_stop_aucs.mean():.3f} at Algorithm 2's size and "
        f"{max_size_aucs.mean():.3f} with {len(curves[0]):,} members (p = {p:.3f}).",
    )
