"""Measure the bias of cross-validated average precision, on simulated scores with a known value.

python benchmarks/average_precision.py
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from fdus.evaluation.average_precision import estimate_average_precisions
from fdus.evaluation.intervals import Jackknife
from fdus.evaluation.predictions import Predictions, concatenate_predictions

BASE_RATE, FOLD_COUNT = 0.03, 5
# The distance between the classes' mean scores in each fold, and the options of `sample_fold`.
SCENARIOS = {
    "Noise": ([0] * 5, {}),
    "Weak": ([1.2] * 5, {}),
    "Medium": ([2.2] * 5, {}),
    "Strong": ([3.5] * 5, {}),
    "Medium, folds on different scales": ([2.2] * 5, {"offset_deviation": 0.7}),
    "Periods from weak to strong": ([1.2, 1.7, 2.2, 2.7, 3.2], {}),
    "Weak, random weights": ([1.2] * 5, {"weight_deviation": 0.7}),
    "Weak, every row three times": ([1.2] * 5, {"copy_count": 3}),
    "Weak, three classes": ([1.2] * 5, {"class_count": 3}),
}


def compute_true_value(distance, base_rate):
    """Return the average precision of unit normal scores whose means differ by `distance`."""
    recall = (np.arange(4000) + 0.5) / 4000
    false_positive_rate = ndtr(ndtri(recall) - distance)
    return np.mean(recall / (recall + false_positive_rate * (1 - base_rate) / base_rate))


def sample_fold(
    rng,
    distance,
    positive_count,
    offset_deviation=0,
    weight_deviation=0,
    copy_count=1,
    class_count=2,
):
    """Return a stratified fold with `positive_count` rows of each class but class 0."""
    row_indices = np.arange(round(positive_count / BASE_RATE))
    y = np.maximum(class_count - 1 - row_indices // positive_count, 0)
    scores = rng.normal(offset_deviation * rng.normal(), 1, (len(y), class_count))
    scores += distance * (y[:, None] == np.arange(class_count))
    weight = rng.lognormal(0, weight_deviation, len(y))
    positive_index = 1 if class_count == 2 else None
    fold = Predictions(np.arange(class_count), positive_index, y, y, scores, weight, False)
    if copy_count > 1:  # As in `evaluate`, each set of copies is a group.
        fold = replace(fold, group=rng.integers(2**63, size=len(y), dtype=np.uint64))
    return fold.take(row_indices.repeat(copy_count))


def measure_errors(distances, options, positive_count, trial_count):
    """Return the true value, the bias of both estimates, and the coverage of the interval."""
    rng, base_rates = np.random.default_rng(0), [BASE_RATE]
    if options.get("class_count") == 3:
        base_rates = [BASE_RATE, BASE_RATE, 1 - 2 * BASE_RATE]
    truth = np.mean([compute_true_value(d, rate) for d in distances for rate in base_rates])
    trials = []
    for _ in range(trial_count):
        folds = [sample_fold(rng, d, positive_count // FOLD_COUNT, **options) for d in distances]
        standard = np.mean([fold.compute_scores()["average_precision"] for fold in folds])
        corrected = estimate_average_precisions(folds).mean()
        jackknife = Jackknife(concatenate_predictions(folds), {"average_precision": corrected})
        _, low, high = jackknife.estimates["average_precision"]
        trials.append((standard - truth, corrected - truth, low <= truth <= high))
    return truth, *np.mean(trials, axis=0)


if __name__ == "__main__":
    print("| Scores | Positives | True value | Standard bias | Corrected bias | Coverage |")
    print("| --- " * 6 + "|")
    for name, (distances, options) in SCENARIOS.items():
        for positive_count, trial_count in ((10, 300), (30, 200), (300, 30)):
            truth, standard, corrected, coverage = measure_errors(
                distances, options, positive_count, trial_count
            )
            print(
                f"| {name} | {positive_count} | {truth:.3f} | {standard:+.3f} | {corrected:+.3f} "
                f"| {coverage:.0%} |"
            )
