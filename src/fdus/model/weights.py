"""Interpreting `sample_weight`: aggregated rows, and monetary amounts passed by mistake.

A weight may count cases that were aggregated into one row, or only emphasise one case. Folds must
divide the former: a fold with a pattern's positives but not its negatives learns nothing true. They
must not divide the latter, whose parts would reveal each other's label. The rows show which it is.
"""

import re
from dataclasses import replace

import numpy as np

from fdus.data.sampling import WeightedSample
from fdus.data.splits.units import (
    compute_collision_probability,
    compute_joint_ranks,
    get_row_bits,
    has_coincidental_duplicates,
    hash_rows,
)
from fdus.features.base import EncodedRows
from fdus.utils.messages import Message, Parameter
from fdus.utils.warning import emit_warning

MAX_EXPANDED_CLASS_ROWS = 40_000  # About as many as a training sample keeps of unweighted rows.
# The likelihood ratio of aggregated to independent rows. The latter reach it in 1 table of 300.
_MIN_LIKELIHOOD_RATIO = 1000
_CAPPED_PATTERN_FRACTION = 0.8  # Assumed for the heaviest patterns of an aggregated table.
# Fractions are written with four digits or more. Each relative tolerance needs this many values
# that it tests, so that no unit fits by chance.
_TESTED_COUNT_BY_TOLERANCE = {1e-3: 8, 5e-6: 2}
_MIN_MIXED_FRACTION = 0.1  # Of the rarest class's rows. Fewer pairs may be entry errors.
_MAX_TRUTH_TABLE_ROWS = 64
_COUNT_ABSOLUTE_TOLERANCE = 1e-3  # In cases.
_MAX_SMALLEST_COUNT = 2000  # A table with more cases in its smallest row is subsampled anyway.
_AMOUNT_NAME_PATTERN = re.compile(
    r"amount|amt|price|value|cost|total|loss|revenue|usd|eur", re.IGNORECASE
)
_WEIGHT_NAME_PATTERN = re.compile(r"weight|wg?t|freq|count|exposure|^s?w$", re.IGNORECASE)


def infer_case_counts(encoded: EncodedRows, sample: WeightedSample) -> np.ndarray | None:
    """Return the number of cases in each row, of shape (n_rows,), or None if none is aggregated.

    The counts are proportional to the weights. They are at most 1 if equal rows share one case.
    """
    weight, block = sample.user_weight, sample.block
    if weight is None or encoded.sparse is not None or weight.min() == weight.max():
        return None
    roles = [values for values in (block.group, block.time) if values is not None]
    pattern_ids = compute_joint_ranks([hash_rows(encoded), *roles])
    if not _has_capped_patterns(pattern_ids, block.y, weight):
        # A panel also has distinct rows, but only one for each pattern. A truth table is like a
        # panel, and is too small to learn from without its counts.
        is_mixed = np.bincount(pattern_ids) > 1
        rarest_count = max(int(np.bincount(block.y).min()), 1)
        has_mixed_patterns = is_mixed.sum() >= _MIN_MIXED_FRACTION * rarest_count
        is_truth_table = len(block) <= _MAX_TRUTH_TABLE_ROWS and 2 * len(set(weight)) > len(block)
        if not (has_mixed_patterns or is_truth_table) or not _lacks_expected_duplicates(
            encoded, [block.y, *roles], pattern_ids, block.y
        ):
            return None
        return None if (unit := _find_common_unit(weight)) is None else weight / unit
    pattern_weights = np.bincount(pattern_ids, weight)
    has_soft_labels = np.isclose(pattern_weights, pattern_weights.max(), rtol=1e-3).mean() > 0.5
    if encoded.objects or (has_soft_labels and np.isclose(pattern_weights.max(), 1)):
        return weight / pattern_weights.max()
    if (unit := _find_common_unit(weight)) is not None:
        return weight / unit
    # Each row has at least one case. That matters only if new rows will have the same patterns.
    has_few_patterns = has_coincidental_duplicates(encoded, 10 * len(block))
    return weight / (weight.min() if has_few_patterns else pattern_weights.max())


def _has_capped_patterns(pattern_ids: np.ndarray, y: np.ndarray, weight: np.ndarray) -> bool:
    """Return whether the patterns of minority rows have suspiciously equal majority row counts.

    Aggregation writes one majority row per pattern, for each part of the table. Independent rows
    give Poisson counts, which seldom equal any one number. The test is sequential from the
    heaviest pattern on, since light patterns are absent from some parts.
    """
    class_weights = np.bincount(y, weight)
    sizes = np.bincount(pattern_ids)
    majority_counts = np.bincount(pattern_ids, y == class_weights.argmax())
    relative_weight = weight * (np.bincount(y)[y] / class_weights[y])
    order = np.argsort(-np.bincount(pattern_ids, relative_weight) / sizes, kind="stable")
    counts = majority_counts[order[majority_counts[order] < sizes[order]]]
    if not len(counts):
        return False
    # A table of a few patterns is too small for the test, but they are then seldom all mixed.
    if (
        2 * len(counts) > len(sizes)
        and counts.all()
        and (np.ptp(majority_counts) == 0 or majority_counts.max() <= 3)
    ):
        return True
    cap = np.quantile(counts[:5], 0.5, method="higher")
    # A design with equally many rows per pattern has more majority rows in its other patterns.
    if cap < max(np.quantile(majority_counts, 0.9, method="lower"), 1):
        return False
    ratios = (counts == cap) * np.sqrt(2 * np.pi * cap)  # Over a bound on the Poisson probability.
    log_ratios = np.log1p(_CAPPED_PATTERN_FRACTION * (ratios - 1)).cumsum()
    return bool(log_ratios.max() > np.log(_MIN_LIKELIHOOD_RATIO))


def _lacks_expected_duplicates(
    encoded: EncodedRows, roles: list[np.ndarray], pattern_ids: np.ndarray, y: np.ndarray
) -> bool:
    """Return whether all rows are distinct, although independent columns would give duplicates."""
    row_count, collision_probability = len(y), 1.0
    for values in (*get_row_bits(encoded).T, *roles):
        collision_probability *= compute_collision_probability(values)
        # Require ten expected duplicate pairs or, with few rows, a duplicate for half of the rows.
        if row_count * collision_probability < min(20 / row_count, 0.5):
            return False
    return len(np.unique(pattern_ids * (int(y.max()) + 1) + y)) == row_count


def _find_common_unit(weight: np.ndarray) -> float | None:
    """Return the weight of one case, of which all weights are multiples, or None."""
    values = np.unique(weight)
    if not (values % 1).any() and len(values) < 10:
        return 1.0  # A common divisor of a few round numbers is no unit.
    smallest_counts = np.arange(1, _MAX_SMALLEST_COUNT + 1)[:, None]
    counts = smallest_counts * (values[:50] / values[0])
    for relative_tolerance, min_tested_count in _TESTED_COUNT_BY_TOLERANCE.items():
        tolerances = relative_tolerance * counts + _COUNT_ABSOLUTE_TOLERANCE
        is_unit = (abs(counts - counts.round()) <= tolerances).all(axis=1)
        is_unit &= (tolerances < 0.1).sum(axis=1) >= min_tested_count
        if is_unit.any():
            return float(values[0] / (is_unit.argmax() + 1))
    return None if (values % 1).any() else 1.0


def expand_cases(
    sample: WeightedSample, case_counts: np.ndarray
) -> tuple[WeightedSample, np.ndarray]:
    """Return `sample` with each row repeated by its count, and each new row's index in `sample`."""
    assert sample.user_weight is not None
    class_counts, y = sample.class_counts, sample.block.y
    # As in any training sample, a large class is subsampled, and its rows get larger weights.
    class_rates = np.minimum(
        MAX_EXPANDED_CLASS_ROWS / np.maximum(np.bincount(y, case_counts), 1), 1
    )
    repeat_counts = np.maximum(np.rint(case_counts * class_rates[y]), 1).astype(np.int64)
    rows = np.arange(len(y)).repeat(repeat_counts)
    # Unshuffled, a row's nearest duplicates would all be of one class. A sample that omits rows of
    # the source keeps its order, because its rows are looked up by index.
    if (sample.inclusion_probability >= 1).all():
        np.random.default_rng(0).shuffle(rows)
    class_cases = class_counts.weight_totals * (case_counts[0] / sample.user_weight[0])
    expanded_counts = replace(class_counts, nonzero_weight_counts=class_cases)
    weight_scale = expanded_counts.compute_weight_scale() / class_counts.compute_weight_scale()
    expanded = WeightedSample(
        sample.block.take(rows),
        (sample.weight * weight_scale / repeat_counts)[rows],
        sample.inclusion_probability[rows],
        sample.source_indices[rows],
        expanded_counts,
    )
    return expanded, rows


def warn_if_weights_are_amounts(column_name: object, weight: np.ndarray | None) -> None:
    """Warn if the name or the values of the weight column suggest monetary amounts.

    The weight column is not a feature, so the model would lose the amounts. `column_name` is the
    `sample_weight` argument, and is ignored unless it is a string.
    """
    if not isinstance(column_name, str) or _WEIGHT_NAME_PATTERN.search(column_name):
        return
    non_integers = np.empty(0) if weight is None else weight[weight % 1 > 0][:1000]
    if _AMOUNT_NAME_PATTERN.search(column_name) or len(np.unique(non_integers)) > 100:
        cost_rule = Parameter("decision", f"cost={column_name}/5")
        budget_rule = Parameter("decision", f"top=100/day by {column_name}")
        emit_warning(
            Message(
                t"With {Parameter('sample_weight', column_name)}, that column is the number of "
                t"cases that each row represents, and is not a feature. If it is the cost of a "
                t"false negative, omit {Parameter('sample_weight')}, and use {cost_rule} for "
                t"false positives that cost 5, or {budget_rule}."
            )
        )
