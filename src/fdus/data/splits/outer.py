"""The outer cross-validation folds that evaluate a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fdus.data.labels import as_numeric_times
from fdus.data.rows import Rows
from fdus.data.sampling import ClassCounts
from fdus.data.sources import Block, Source
from fdus.data.splits.copies import CopyFinder
from fdus.data.splits.units import (
    ParsedRows,
    assign_folds,
    assign_unit_ids,
    compute_dense_ranks,
    hash_names,
    mix_bits,
)
from fdus.utils.messages import Message, Parameter

# At most this many rows are assigned to folds explicitly, rarest classes first, which bounds
# memory. Larger classes are assigned by hash, which is as balanced to within about 1%.
MAX_STRATIFIED_ROWS = 1_000_000
_LARGE_CLASS_SAMPLE_ROWS = 100_000  # Enough rows of those classes to locate period boundaries.

type _KeyFunction = Callable[[Rows], np.ndarray]  # Returns `CopyFinder.compute_keys`.
# Row indices, or a function that returns a block's row mask.
type RowSelection = np.ndarray | Callable[[Block], np.ndarray]


class OuterSplit[T: RowSelection = Any](NamedTuple):
    """The training and test rows of one outer fold, both as indices or both as block filters."""

    repeat: int
    fold: int
    train: T
    test: T


@dataclass(frozen=True)
class _UnitKeyFunction:
    """Maps rows to uint64 unit keys: the group's hash, else a copy key, else the row's index."""

    block_starts: dict[tuple[int, ...], int]
    compute_copy_keys: _KeyFunction | None

    def __call__(self, block: Block) -> np.ndarray:
        if block.group is not None:
            return hash_names(block.group)
        if self.compute_copy_keys is not None:
            return self.compute_copy_keys(block.X)[:, 0]
        return np.arange(len(block), dtype=np.uint64) + np.uint64(self.block_starts[block.key])


@dataclass(frozen=True)
class OuterFolds:
    """A mapping from the rows of a source to folds, which works one block at a time.

    Attributes
    ----------
    assigned_keys : ndarray of shape (n_assigned,)
        The sorted keys of the explicitly assigned units. Other units are assigned by hash.
    fold_indices : ndarray of shape (n_repeats, n_assigned)
        The test fold of each of those units.
    period_starts : ndarray of shape (n_folds,) or None
        With times, the start of each fold's test period.
    label_delay : float
        The time until a label is known, in the unit of `as_numeric_times`.
    group_spans : ndarray of shape (2, n_assigned) or None
        With times and groups, each group's first and last period, if all rows were assigned
        explicitly. Period 0 precedes the first test period.
    usable_folds : list of int
        The folds that have test rows.
    copy_ids : ndarray of shape (n_assigned,) or None
        The set of copies of each assigned key. None if the rows have groups, or no copies.
    """

    compute_unit_keys: _UnitKeyFunction
    n_folds: int
    seed: int
    assigned_keys: np.ndarray
    fold_indices: np.ndarray
    period_starts: np.ndarray | None
    label_delay: float
    is_grouped: bool
    group_spans: np.ndarray | None
    usable_folds: list[int]
    copy_ids: np.ndarray | None = None

    @property
    def needs_features(self) -> bool:
        """Whether a row's fold depends on its features, which keeps copies together."""
        return self.compute_unit_keys.compute_copy_keys is not None

    def make_filter_splits(self) -> list[OuterSplit[Callable[[Block], np.ndarray]]]:
        """Return the splits as predicates for `Source.filter_rows`. See `needs_features`."""
        return [
            OuterSplit(
                repeat,
                k,
                *(
                    partial(self._compute_block_mask, repeat, k, is_test)
                    for is_test in (False, True)
                ),
            )
            for repeat in range(len(self.fold_indices))
            for k in self.usable_folds
        ]

    def make_index_splits(self, source: Source) -> list[OuterSplit[np.ndarray]]:
        """Return the splits as arrays of row indices into `source`."""
        block_results = list(
            source.map_blocks(self._compute_keys_and_times, needs_features=self.needs_features)
        )
        keys, time = map(_concatenate_optional, zip(*block_results, strict=True))
        return [
            OuterSplit(
                repeat,
                k,
                *map(np.flatnonzero, self._compute_train_test_masks(repeat, k, keys, time)),
            )
            for repeat in range(len(self.fold_indices))
            for k in self.usable_folds
        ]

    def compute_copy_hashes(self, block: Block) -> np.ndarray:
        """Return a uint64 hash of each row of an unfiltered `block`, which is equal for copies."""
        assert self.copy_ids is not None
        keys = self.compute_unit_keys(block)
        indices, is_assigned = self._find_assigned_keys(keys)
        return mix_bits(np.where(is_assigned, self.copy_ids[indices].astype(np.uint64), keys))

    def compute_alert_scale(self, source: Source) -> float:
        """Return the factor from the test rows' alerts per period to those of the entire `source`.

        With times and groups, a fold omits rows from its test period, which lowers the count. It
        also omits rows from its training period, which raises the fraction that a budget flags.
        """
        if self.period_starts is None or not self.is_grouped:
            return 1.0
        counts = list(source.map_blocks(self._count_period_rows, needs_features=False))
        train, test, train_period, test_period = np.sum(counts, axis=0).T
        return float((train / train_period) @ test_period / test.sum())

    def describe_folds(self) -> str:
        """Return a description for reports, as in "5 folds, each keeping groups whole"."""
        text = f"{len(self.usable_folds)} fold" + "s" * (len(self.usable_folds) > 1)
        if len(self.fold_indices) > 1:
            text += f" repeated {len(self.fold_indices)} times"
        constraints = ["tested after its training rows"] * (self.period_starts is not None)
        constraints += ["keeping groups whole"] * self.is_grouped
        return f"{text}, each {' and '.join(constraints)}" if constraints else text

    def _count_period_rows(self, block: Block) -> list[list[int]]:
        """Return each fold's training and test row counts, and then those without groups."""
        keys, time = self._compute_keys_and_times(block)
        return [
            [
                int(mask.sum())
                for folds in (self, replace(self, is_grouped=False))
                for mask in folds._compute_train_test_masks(0, k, keys, time)
            ]
            for k in self.usable_folds
        ]

    def _compute_keys_and_times(self, block: Block) -> tuple[np.ndarray, Any]:
        return self.compute_unit_keys(block), as_numeric_times(block.time)

    def _compute_block_mask(self, repeat: int, k: int, is_test: bool, block: Block) -> np.ndarray:
        keys, time = self._compute_keys_and_times(block)
        train_mask, test_mask = self._compute_train_test_masks(repeat, k, keys, time)
        return test_mask if is_test else train_mask

    def _compute_train_test_masks(
        self, repeat: int, k: int, keys: np.ndarray, time: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of the training rows and the test rows of fold `k`."""
        if self.period_starts is None:
            is_in_fold = self._get_fold_indices(repeat, keys) == k
            return ~is_in_fold, is_in_fold
        assert time is not None
        is_train = (time < self.period_starts[k]) & (
            time + self.label_delay <= self.period_starts[k]
        )
        is_test = np.searchsorted(self.period_starts, time, side="right") == k + 1
        if not self.is_grouped:
            return is_train, is_test
        # A group that spans the start of the test period is used only for testing if it is
        # assigned to fold `k`, and otherwise only for training.
        is_in_fold = self._get_fold_indices(repeat, keys) == k
        is_spanning = np.ones(len(keys), bool)
        if self.group_spans is not None:
            indices, is_assigned = self._find_assigned_keys(keys)  # Only labelled groups are.
            first_period, last_period = self.group_spans[:, indices]
            is_spanning = ~is_assigned | ((first_period <= k) & (k < last_period))
        return is_train & ~(is_spanning & is_in_fold), is_test & ~(is_spanning & ~is_in_fold)

    def _find_assigned_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each of `keys` in `assigned_keys`, and the mask of those found."""
        indices = np.searchsorted(self.assigned_keys, keys).clip(max=len(self.assigned_keys) - 1)
        return indices, self.assigned_keys[indices] == keys

    def _get_fold_indices(self, repeat: int, keys: np.ndarray) -> np.ndarray:
        indices, is_assigned = self._find_assigned_keys(keys)
        salt = np.random.default_rng([self.seed, repeat]).integers(2**63, dtype=np.uint64)
        hashed_folds = (mix_bits(keys ^ salt) % np.uint64(max(self.n_folds, 2))).astype(np.int64)
        return np.where(is_assigned, self.fold_indices[repeat, indices], hashed_folds)


def make_outer_folds(
    source: Source,
    class_counts: ClassCounts,
    n_folds: int,
    repeats: int,
    seed: int,
    *,
    encode: Callable[[Rows], ParsedRows] | None = None,
    copy_finder: CopyFinder | None = None,
    delay: float = 0,
    n_jobs: int | None = 1,
) -> OuterFolds:
    """Return at most `n_folds` folds, from one pass. A repeat's folds do not depend on `repeats`.

    The copies that `copy_finder` finds among the rows that `encode` parses share a fold. `delay` is
    the label delay, in the unit of `as_numeric_times`.
    """
    compute_copy_keys: _KeyFunction | None = None
    if encode is not None and copy_finder is not None and copy_finder.needs_keys:
        compute_copy_keys = partial(_compute_copy_keys, copy_finder, encode)
    rates = _compute_assignment_rates(class_counts.counts)
    sample_block = partial(_sample_assignment_rows, class_counts, rates, compute_copy_keys)
    block_results = source.map_blocks(
        sample_block, n_jobs, needs_features=compute_copy_keys is not None
    )
    y, source_indices, group_hashes, copy_keys, time = map(
        _concatenate_optional, zip(*block_results, strict=True)
    )
    check_folds(n_folds, repeats, time is not None)
    n_folds = _limit_fold_count(n_folds, class_counts.counts)
    has_all_rows = len(y) == class_counts.n_rows

    copy_ids = copy_finder.assign_copy_ids(copy_keys) if copy_finder and compute_copy_keys else None
    if group_hashes is not None:
        keys, compute_copy_keys = group_hashes, None
    elif compute_copy_keys and not has_all_rows:
        keys = copy_keys[:, 0]  # Only a key can link the rows that are assigned by hash.
    else:
        keys, compute_copy_keys = source_indices, None
    assigned_keys, first_row_indices = np.unique(keys, return_index=True)
    unit_ids = assign_unit_ids(len(y), group_hashes, copy_ids)
    if unit_ids.max() < 1:
        raise ValueError(
            Message(
                t"All rows are in one group, so none is left to test on. Check "
                t"{Parameter('groups')}."
            )
        )
    unit_by_key = unit_ids[first_row_indices]

    period_starts = group_spans = None
    if time is None:
        n_folds = min(n_folds, int(unit_ids.max()) + 1)
    else:
        minority_times = time[y != class_counts.counts.argmax()]
        period_starts = _compute_period_starts(n_folds, minority_times, delay)
        n_folds = len(period_starts)
        if group_hashes is not None and has_all_rows:
            period_indices = np.searchsorted(period_starts, time, side="right")
            group_spans = _compute_unit_spans(unit_ids, period_indices)[:, unit_by_key]
    rngs = (np.random.default_rng([seed, repeat]) for repeat in range(repeats))
    fold_indices = np.array(
        [assign_folds(unit_ids, y, max(n_folds, 2), rng)[unit_by_key] for rng in rngs]
    )
    has_copies = group_hashes is None and (copy_ids is not None or compute_copy_keys is not None)
    folds = OuterFolds(
        compute_unit_keys=_UnitKeyFunction(class_counts.block_starts, compute_copy_keys),
        n_folds=n_folds,
        seed=seed,
        assigned_keys=assigned_keys,
        fold_indices=fold_indices,
        period_starts=period_starts,
        label_delay=delay,
        is_grouped=group_hashes is not None,
        group_spans=group_spans,
        usable_folds=list(range(n_folds)),
        copy_ids=unit_by_key if has_copies else None,
    )
    if time is None:
        return folds
    usable_folds = [
        k for k in range(n_folds) if folds._compute_train_test_masks(0, k, keys, time)[1].any()
    ]
    return replace(folds, usable_folds=usable_folds)


def make_splitter_folds(
    cv: Any, repeats: int, block: Block, delay: float = 0
) -> list[OuterSplit[np.ndarray]]:
    """Return the splits of `cv`, a scikit-learn splitter or an iterable of (train, test) pairs.

    Raise ValueError if a split leaks through shared rows, groups, time order or the label `delay`.
    """
    from sklearn.model_selection import check_cv

    check_folds(cv, repeats, block.time is not None)
    indices, time = np.arange(len(block)), as_numeric_times(block.time)
    groups = None if block.group is None else compute_dense_ranks(block.group.astype(str))
    index_pairs = [
        (indices[train], indices[test])
        for train, test in check_cv(cv).split(indices[:, None], block.y, groups)
    ]
    advice = Message(t"Pass a number of folds or another splitter as {Parameter('cv')}.")
    if not index_pairs:
        raise ValueError(Message(t"The splitter returned no folds. {advice}"))
    for train, test in index_pairs:
        if np.isin(test, train).any():
            problem = "tests on a training row"
        elif groups is not None and np.isin(groups[test], groups[train]).any():
            problem = "divides a group between training and test rows"
        elif time is not None and time[test].min() <= time[train].max():
            problem = "tests on a row that is no later than a training row"
        elif time is not None and time[test].min() < time[train].max() + delay:
            problem = "trains on a label that is not yet known when its test rows begin"
        else:
            continue
        raise ValueError(Message(t"The splitter {problem}. {advice}"))
    return [OuterSplit(0, fold_index, *pair) for fold_index, pair in enumerate(index_pairs)]


def check_folds(cv: Any, repeats: int, has_times: bool) -> None:
    """Raise ValueError if `cv` or `repeats` is too small, or if the repeats would be identical."""
    is_fold_count = isinstance(cv, int | np.integer)
    if is_fold_count and cv < 2:
        raise ValueError(
            Message(t"{Parameter('cv')} must be at least 2, got {Parameter('cv', int(cv))}.")
        )
    parameter = Parameter("repeats", repeats)
    if repeats < 1:
        raise ValueError(Message(t"{Parameter('repeats')} must be at least 1, got {parameter}."))
    if repeats > 1 and (has_times or not is_fold_count):
        cause = "time order" if is_fold_count else "the splitter"
        raise ValueError(
            Message(
                t"{parameter} would test the same rows again, because {cause} determines the "
                t"folds. Use {Parameter('repeats', 1)}."
            )
        )


def _limit_fold_count(n_folds: int, counts: np.ndarray) -> int:
    """Return `n_folds`, reduced so that each fold can test two classes."""
    second_largest_count = int(np.sort(counts)[-2])
    if second_largest_count < 2:
        raise ValueError(
            Message(
                t"The classes have {counts.tolist()} rows, but two classes need at least 2 each: "
                t"one for training and one for testing. Add rows, or check {Parameter('y')}."
            )
        )
    return min(int(n_folds), second_largest_count)


def _compute_assignment_rates(counts: np.ndarray) -> np.ndarray:
    """Return the fraction of each class that is assigned to folds explicitly."""
    order, is_within_limit = np.argsort(counts, kind="stable"), np.empty(len(counts), bool)
    is_within_limit[order] = np.cumsum(counts[order]) <= MAX_STRATIFIED_ROWS
    return np.where(
        is_within_limit, 1.0, _LARGE_CLASS_SAMPLE_ROWS / max(counts[~is_within_limit].sum(), 1)
    )


def _compute_copy_keys(
    copy_finder: CopyFinder, encode: Callable[[Rows], ParsedRows], rows: Rows
) -> np.ndarray:
    return copy_finder.compute_keys(encode(rows))


def _sample_assignment_rows(
    class_counts: ClassCounts,
    rates: np.ndarray,
    compute_copy_keys: _KeyFunction | None,
    block: Block,
) -> tuple[np.ndarray | None, ...]:
    """Return the class, source index, group hash, copy keys and time of rows sampled at `rates`."""
    block = block.with_classes(class_counts.classes)
    indices = np.flatnonzero(block.make_rng(0).random(len(block)) < rates[block.y])
    source_indices = (indices + class_counts.block_starts[block.key]).astype(np.uint64)
    block = block if len(indices) == len(block) else block.take(indices)
    group_hashes = None if block.group is None else hash_names(block.group)
    copy_keys = None if compute_copy_keys is None else compute_copy_keys(block.X)
    return block.y, source_indices, group_hashes, copy_keys, as_numeric_times(block.time)


def _compute_period_starts(n_folds: int, minority_times: np.ndarray, delay: float) -> np.ndarray:
    """Return the ascending start times of at most `n_folds` test periods.

    The initial training period and each test period have about equally many minority rows. A period
    includes its start, so equal times stay together. With a `delay`, the first test period starts
    only when the labels of the initial training period are known.
    """
    first_start = np.quantile(minority_times, 1 / (n_folds + 1), method="higher")
    if delay:
        # The inner splits of a fit also skip one `delay`. Its training rows must therefore span
        # more than one `delay`, and about five to score like a model of the entire log.
        min_time, usable_span = minority_times.min(), np.ptp(minority_times) - delay
        training_span = np.clip(0.75 * usable_span, 1.5 * delay, 5 * delay)
        first_start = max(first_start, min_time + training_span) + delay
    test_times = minority_times[minority_times >= first_start]
    if not len(test_times):
        raise ValueError(
            Message(
                t"The label delay is nearly as long as the log, so no row can be tested after "
                t"enough labels are known. Use a longer log, or check {Parameter('label_delay')}."
            )
        )
    starts = np.unique(np.quantile(test_times, np.arange(n_folds) / n_folds, method="higher"))
    starts = starts[starts > minority_times.min()]
    if not len(starts):
        raise ValueError(
            Message(
                t"Nearly all minority rows have the same time, so none can be tested after the "
                t"others. Pass a column of higher resolution as {Parameter('time')}, or omit it."
            )
        )
    return starts


def _compute_unit_spans(unit_ids: np.ndarray, period_indices: np.ndarray) -> np.ndarray:
    """Return each unit's first and last period, shape (2, n_units)."""
    first_periods = np.full(unit_ids.max() + 1, period_indices.max())
    last_periods = np.zeros(unit_ids.max() + 1, np.int64)
    np.minimum.at(first_periods, unit_ids, period_indices)
    np.maximum.at(last_periods, unit_ids, period_indices)
    return np.array([first_periods, last_periods])


def _concatenate_optional(arrays: Sequence[Any]) -> Any:
    """Return `arrays` concatenated, or None if they are None."""
    return None if arrays[0] is None else np.concatenate(arrays)
