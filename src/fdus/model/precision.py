"""The precision that validation rows support at each threshold, allowing for sampling error."""

import numpy as np

from fdus.utils.ranking import accumulate_by_score

# The precision of very few rows is noisy, so this many rows of their mean probability are added.
PRIOR_ROW_COUNT = 5
# A goal is accepted if, at some threshold, a lower confidence bound is within the tolerance of it.
# This one-sided 95% bound accepts an unreachable goal in about 1 fit of 30.
ACCEPTANCE_STANDARD_ERRORS = 1.645
ABSOLUTE_TOLERANCE = 0.05
RELATIVE_TOLERANCE = 0.1  # Applies where it is the smaller one.
# The fits that accept a marginal goal overestimate their precision. This margin in the threshold
# offsets that, as measured by `benchmarks/constraints.py`.
THRESHOLD_STANDARD_ERRORS = 0.3


def compute_smoothed_precision(curve: np.ndarray) -> np.ndarray:
    """Return the precision at each point of a `DecisionThresholds.curve`, shrunk if it is high."""
    _, true_positives, false_positives, expected_true_positives = curve.T
    flagged_weight = true_positives + false_positives
    with np.errstate(invalid="ignore"):
        prior_positives = PRIOR_ROW_COUNT * expected_true_positives / flagged_weight
        smoothed = (true_positives + prior_positives) / (flagged_weight + PRIOR_ROW_COUNT)
        return np.nan_to_num(np.minimum(true_positives / flagged_weight, smoothed + 0.005))


def compute_precision_bounds(
    p: np.ndarray, y: np.ndarray, weight: np.ndarray, copy_counts: np.ndarray | int
) -> np.ndarray:
    """Return the highest goal that each distinct value of `p` supports, in decreasing order of `p`.

    `y` is boolean. Each class's weight is converted to an effective row count, so that one heavy
    row, or the copies of one row, count as one observation.
    """
    variance = weight * weight * copy_counts
    thresholds, sums = accumulate_by_score(
        p, (weight * y, variance * y, weight * ~y, variance * ~y, weight * p)
    )
    if not len(p) or not sums[0][-1] or not sums[2][-1]:
        return np.zeros(len(thresholds))
    counts, row_weights = [], []
    for class_weight, class_variance in (sums[:2], sums[2:4]):
        # Above a class's first row, that row's weight is the best estimate of an unseen row's.
        indices = np.maximum(np.arange(len(thresholds)), np.argmax(class_weight > 0))
        row_weights.append(class_variance[indices] / class_weight[indices])
        counts.append(class_weight / row_weights[-1])

    def compute_wilson_bounds(z: float) -> np.ndarray:
        positives, total = counts[0], np.maximum(counts[0] + counts[1], 1e-12)
        half_width = z * np.sqrt(positives * counts[1] / total + z * z / 4)
        fraction = np.maximum(positives + z * z / 2 - half_width, 0) / (total + z * z)
        positive_weight = fraction * row_weights[0]
        return positive_weight / (positive_weight + (1 - fraction) * row_weights[1])

    strict_bounds = compute_wilson_bounds(ACCEPTANCE_STANDARD_ERRORS)
    highest = strict_bounds.max()
    max_goal = min(highest + ABSOLUTE_TOLERANCE, highest / (1 - RELATIVE_TOLERANCE))
    # The mean probability is less noisy than the observed precision, which may therefore exceed it
    # only as far as the strict bound does.
    mean_proba = sums[4] / np.maximum(sums[0] + sums[2], 1e-300)
    bounds = np.minimum(compute_wilson_bounds(THRESHOLD_STANDARD_ERRORS), max_goal)
    return np.minimum(bounds, np.maximum(mean_proba, strict_bounds))
