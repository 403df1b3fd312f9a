"""Finding ids that fix the label: columns, or sets of them, whose equal values share a label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# An id fixes the label if at least this fraction of the rows that share a minority row's id are
# minority rows too. The margin below 1 allows for some wrong labels.
MIN_ID_PURITY = 0.8
MIN_MINORITY_IDS = 5  # Fewer repeated values of the minority class are no evidence of a rule.
MIN_ID_LOG_LIKELIHOOD_RATIO = 25.0  # Far more than chance gives in thousands of columns.
# A value is frequent if it has this many times the rows of the median value, and this fraction of
# all rows. It is then a default, such as 0 or "guest", if its labels differ or it is too large
# for a fold.
FREQUENT_VALUE_RATIO, FREQUENT_VALUE_FRACTION, MAX_COPY_FRACTION = 20, 0.005, 0.15
_MIN_MIXED_FRACTION = 0.02  # Fewer rows of another class are wrong labels.
# From the base rate towards 1. A smooth rule exceeds it, and a customer's income seldom does.
_MAX_NEIGHBOUR_AGREEMENT = 0.4
_MAX_SIZE_RATIO = 3  # Of a minority id's rows to a majority id's.
_SCREENING_ROWS = 1000  # Per class. They rule out nearly every column.
_PAIRED_ROWS, _MAX_PAIRED_COLUMNS = 256, 32  # Comparing all their pairs takes about a millisecond.
_MIN_AGREEING_PAIR_FRACTION = 0.9


@dataclass(frozen=True)
class ValueClassCounts:
    """The sorted distinct `values` of a column, with the rows and the weight of each."""

    values: np.ndarray
    counts: np.ndarray
    minority_counts: np.ndarray
    minority_weight: np.ndarray
    majority_weight: np.ndarray

    @staticmethod
    def from_rows(
        values: np.ndarray, is_minority: np.ndarray, weight: np.ndarray
    ) -> ValueClassCounts:
        values, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        summands = is_minority, weight * is_minority, weight * ~is_minority
        return ValueClassCounts(values, counts, *(np.bincount(codes, terms) for terms in summands))

    @property
    def is_frequent(self) -> np.ndarray:
        counts = self.counts
        return counts > max(
            FREQUENT_VALUE_RATIO * np.median(counts), FREQUENT_VALUE_FRACTION * counts.sum()
        )

    @property
    def default_values(self) -> np.ndarray:
        """The values that link no rows."""
        counts, minority_counts = self.counts, self.minority_counts
        is_mixed = (
            np.minimum(minority_counts, counts - minority_counts) > _MIN_MIXED_FRACTION * counts
        )
        return self.values[
            self.is_frequent & (is_mixed | (counts > MAX_COPY_FRACTION * counts.sum()))
        ]

    def compute_purity(self) -> float:
        """Return the minority's fraction of the other rows that have a minority row's value."""
        is_tested = (self.minority_counts > 0) & ~self.is_frequent
        same_weight = self.minority_weight[is_tested] @ (1 - 1 / self.minority_counts[is_tested])
        total_weight = same_weight + self.majority_weight[is_tested].sum()
        return float(same_weight / total_weight) if total_weight else np.nan

    def is_label_fixed(self, is_ordered: bool) -> bool:
        """Return whether equal values share their label, unlike neighbouring ones."""
        if not self.compute_purity() > MIN_ID_PURITY:
            return False
        counts = self.counts
        is_pure = (self.minority_counts == counts) & (counts > 1) & ~self.is_frequent
        minority_fraction = self.minority_counts.sum() / counts.sum()
        log_ratio = -(counts[is_pure] - 1).sum() * np.log(minority_fraction)
        if is_pure.sum() < MIN_MINORITY_IDS or log_ratio < MIN_ID_LOG_LIKELIHOOD_RATIO:
            return False
        # A threshold on a measurement also makes values pure, but then the next value agrees too.
        fractions = self.minority_weight / (self.minority_weight + self.majority_weight)
        base_rate = fractions.mean()
        agreement = (fractions[1:][is_pure[:-1]].mean() - base_rate) / (1 - base_rate)
        return not is_ordered or bool(agreement < _MAX_NEIGHBOUR_AGREEMENT)

    def has_similar_class_sizes(self) -> bool:
        """Return whether values repeat about equally in both classes, unlike attack signatures."""
        is_minority = 2 * self.minority_counts > self.counts
        # The majority may be sampled, and then each of its rows represents several.
        row_weight = self.minority_weight.sum() / self.minority_counts.sum()
        majority_size = np.median(self.majority_weight[~is_minority]) / row_weight
        return bool(np.median(self.counts[is_minority]) <= _MAX_SIZE_RATIO * majority_size)


def iter_candidate_ids(
    values: np.ndarray, minority: np.ndarray, majority: np.ndarray
) -> Iterator[tuple[int, ...]]:
    """Yield the column indices of each possible id: single columns, and then at most one set.

    `minority` and `majority` are row indices into `values`, of shape (n_rows, n_columns).
    """
    if not len(minority) or not len(majority):
        return
    rng = np.random.default_rng(0)
    majority = rng.choice(majority, min(len(majority), _SCREENING_ROWS), replace=False)
    # In a sample of n rows, the number of pairs of copies is proportional to n².
    size = min(len(minority), _SCREENING_ROWS + int(10 * len(minority) ** 0.5))
    minority = rng.choice(minority, size, replace=False)
    sorted_values = np.sort(values[minority].T, axis=1)
    is_repeat = sorted_values[:, 1:] == sorted_values[:, :-1]
    repeat_counts = is_repeat.sum(axis=1)
    is_repeat[:, 1:] &= ~is_repeat[:, :-1]
    for j in np.flatnonzero(is_repeat.sum(axis=1) >= MIN_MINORITY_IDS).tolist():
        repeated = sorted_values[j, 1:][is_repeat[j]]
        is_exclusive = ~np.isin(repeated, values[majority, j])
        if is_exclusive.sum() >= max(MIN_MINORITY_IDS, len(repeated) / 2):
            yield (j,)
    indices = np.flatnonzero((repeat_counts >= MIN_MINORITY_IDS) & (repeat_counts < size - 1))
    indices = indices[np.argsort(repeat_counts[indices], kind="stable")[:_MAX_PAIRED_COLUMNS]]
    if len(indices) > 1:
        is_shared = _find_shared_columns(values[np.ix_(minority[:_PAIRED_ROWS], indices)].T)
        if is_shared.sum() > 1:
            yield tuple(sorted(indices[is_shared].tolist()))


def _find_shared_columns(columns: np.ndarray) -> np.ndarray:
    """Return the mask of the `columns` (n_columns, n_rows) that similar rows nearly always share.

    Two rows are similar if independent columns would make no pair agree in as much. The attributes
    of a joined table, such as a customer's age and tenure, together make such pairs.
    """
    row_count = columns.shape[1]
    columns = np.where(columns == columns, columns, np.inf)
    is_equal = (columns[:, :, None] == columns[:, None, :]).reshape(len(columns), -1)
    pair_count = row_count * (row_count - 1)
    equal_counts = np.count_nonzero(is_equal, axis=1) - row_count
    surprisals = np.log(pair_count / np.maximum(equal_counts, 1)).astype(np.float32)
    pair_surprisals = np.einsum("j,jp->p", surprisals, is_equal)
    pair_surprisals[:: row_count + 1] = 0
    # A random pair passes with a probability of about 1 in 4 * row_count.
    is_similar = pair_surprisals > np.log(4 * row_count)
    if np.count_nonzero(is_similar) < 4 * MIN_MINORITY_IDS:
        return np.zeros(len(columns), bool)
    return is_equal[:, is_similar].mean(axis=1) >= _MIN_AGREEING_PAIR_FRACTION
