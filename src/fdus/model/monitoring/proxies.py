"""Stationary proxies for dates and texts, which are monitored in place of the cells themselves.

An advancing date's proxy is its local hour or a `DateForm`, which do not change as it advances. A
text's proxy is the fraction of its first n-grams that were common in training. Their number is
fixed, so truncation lowers the proxy, and an appended signature does not.
"""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fdus.columns.base import Column
from fdus.columns.text import TextCells
from fdus.data.cells import from_strings
from fdus.features.base import EncodedRows
from fdus.features.ngrams import hash_ngrams, normalise_unicode
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.records import Record

_DAY, _QUARTER_HOUR = 86_400, 900  # In seconds. Every zone's midnight is on a quarter of an hour.
_MIN_DAY_LENGTH = 23 * 3600  # When daylight saving starts.
# Hours are compared only in a block whose central half spans this long. A shorter one covers some
# hours more often than others, or only a weekend.
_MIN_INTERQUARTILE_SPAN = 2 * _DAY
_HOUR_OFFSET = -25  # Added to an hour, so that it precedes every `DateForm`.
_HOUR_EDGES = [hour + _HOUR_OFFSET - 1e-6 for hour in range(2, 25, 2)]
_MIN_DISTINCT_FRACTION = 0.75  # With more ties in training, equal timestamps are ordinary.
_PREFIX_QUANTILE = 1 / 3  # Of the n-gram counts in training. Longer texts are read this far.
# A timestamp whose unit is 1000 times too small lies within months of 1970, and one whose unit is
# 1000 times too large lies centuries from it.
_MAX_SHRUNK_SECONDS, _MIN_INFLATED_SECONDS = 1e7, 1e10
# N-gram buckets are folded into this many slots. Each slot then stands for 128 buckets and for
# countless n-grams, so that the mask of the common slots discloses no word.
N_NGRAM_SLOTS = 8192
_MAX_COMMON_NGRAMS = 1024  # Any other n-gram then falls in a common slot at most 1 time in 8.
# A common n-gram occurs in this many rows of each part of the training rows, so it identifies none.
_MIN_COMMON_NGRAM_ROWS, _PART_COUNT = 3, 4
# Noise of this width, which is a function of the text, is added to its fraction. Otherwise a slight
# change to a template would move all rows to other bins. Equal texts get equal
# noise, so a column that has become constant fills one bin.
_TEXT_NOISE_WIDTH = 0.3


class DateForm(IntEnum):
    """The proxy of a date. Bin edges between two forms decide whether they are told apart."""

    ORDINARY = 0  # In a block that is too short to compare hours.
    CONSTANT = 1
    # No time of day, in a block that spans less than a day. Hourly data has such blocks anyway.
    POSSIBLY_TRUNCATED = 2
    TRUNCATED = 3
    NEAR_EPOCH = 4
    DISTANT = 5


@dataclass(frozen=True)
class ColumnProxies:
    """The monitored columns that have a proxy, as indices into the monitored columns.

    `ngram_masks` has shape (n_texts, N_NGRAM_SLOTS), with 1 for the slots of common n-grams.
    `prefix_lengths` has the number of n-grams that are read of each text. The dates of
    `stationary_date_indices` need no proxy.
    `ColumnProxies()` has no columns, as in a file of format 2.
    """

    date_indices: list[int] = field(default_factory=list)
    text_indices: list[int] = field(default_factory=list)
    ngram_masks: np.ndarray = field(default_factory=lambda: np.zeros((0, N_NGRAM_SLOTS), np.uint8))
    prefix_lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    stationary_date_indices: list[int] = field(default_factory=list)

    @staticmethod
    def fit(
        columns: list[Column],
        column_indices: np.ndarray,
        encoded: EncodedRows,
        rows: np.ndarray,
        is_stationary_date: np.ndarray,
    ) -> ColumnProxies:
        """Return the proxies of `columns`, which are at `column_indices`, from `rows`."""
        stationary_indices = np.flatnonzero(is_stationary_date).tolist()
        date_indices, text_indices = _find_proxy_indices(columns, stationary_indices)
        masks = np.zeros((len(text_indices), N_NGRAM_SLOTS), np.uint8)
        prefix_lengths = np.ones(len(text_indices), np.int64)
        for k, i in enumerate(text_indices):
            texts = _get_texts(encoded, column_indices[i])
            masks[k, _find_common_buckets(texts, rows) % N_NGRAM_SLOTS] = 1
            if (is_present := (counts := texts.ngrams.counts[rows]) > 1).any():
                prefix_lengths[k] = np.quantile(counts[is_present], _PREFIX_QUANTILE)
        return ColumnProxies(date_indices, text_indices, masks, prefix_lengths, stationary_indices)

    @cached_property
    def indices(self) -> np.ndarray:
        return np.array([*self.date_indices, *self.text_indices], np.intp)

    def compute_values(
        self, column_indices: np.ndarray, encoded: EncodedRows, rows: np.ndarray
    ) -> np.ndarray:
        """Return the proxies of `rows`, of shape (len(rows), len(indices)). NaN is missing."""
        values = np.empty((len(self.indices), len(rows)))
        for proxy, i in zip(values, self.date_indices, strict=False):
            offsets = encoded.utc_offsets.get(int(column_indices[i]))
            seconds = encoded.values[rows, column_indices[i]]
            proxy[:] = _classify_dates(seconds if offsets is None else seconds + offsets[rows])
        text_values = values[len(self.date_indices) :]
        for proxy, i, mask, length in zip(
            text_values, self.text_indices, self.ngram_masks, self.prefix_lengths, strict=True
        ):
            texts = _get_texts(encoded, column_indices[i])
            _compute_common_fractions(
                texts.ngrams.buckets, texts.ngrams.row_offsets, rows, mask, length, proxy
            )
            proxy += _TEXT_NOISE_WIDTH * _hash_to_unit_interval(texts.compute_digests()[rows])
        return values.T

    def store(self) -> dict[str, Any]:
        if not len(self.indices) and not self.stationary_date_indices:
            return {}
        return {
            "ngram_masks": self.ngram_masks,
            "prefix_lengths": self.prefix_lengths,
            "stationary_dates": np.array(self.stationary_date_indices, np.int64),
        }

    @staticmethod
    def load(record: Record, columns: list[Column]) -> ColumnProxies:
        if not record.has_value("ngram_masks"):
            return ColumnProxies()
        stationary_indices = record.array(
            "stationary_dates", "int64", low=0, high=len(columns) - 1
        ).tolist()
        date_indices, text_indices = _find_proxy_indices(columns, stationary_indices)
        prefix_lengths = record.array("prefix_lengths", "int64", (len(text_indices),), 1, 2**31)
        masks = record.array("ngram_masks", "uint8", (len(text_indices), N_NGRAM_SLOTS), 0, 1)
        return ColumnProxies(date_indices, text_indices, masks, prefix_lengths, stationary_indices)


def compute_date_edges(seconds: np.ndarray, proxies: np.ndarray) -> list[float]:
    """Return the bin edges for a column with these training dates, and their `proxies`."""
    seconds = seconds[np.isfinite(seconds)]
    if 2 * np.count_nonzero(proxies > DateForm.ORDINARY) >= len(seconds):
        first_form = DateForm.NEAR_EPOCH  # The column has no time of day to lose.
    elif np.mean(seconds % _QUARTER_HOUR == 0) > 0.5:
        first_form = DateForm.TRUNCATED
    elif len(np.unique(seconds)) < _MIN_DISTINCT_FRACTION * len(seconds):
        first_form = DateForm.POSSIBLY_TRUNCATED
    else:
        first_form = DateForm.CONSTANT
    has_hours = 2 * np.count_nonzero(proxies < DateForm.ORDINARY) > len(seconds)
    return _HOUR_EDGES * bool(has_hours) + [form - 0.5 for form in DateForm if form >= first_form]


def _classify_dates(seconds: np.ndarray) -> np.ndarray:
    """Return each local time's hour plus `_HOUR_OFFSET`, its `DateForm`, or NaN if missing."""
    forms = np.empty(len(seconds))
    sample = np.sort(seconds[np.isfinite(seconds)][:: len(seconds) // 128 + 1])
    span = sample[len(sample) * 3 // 4] - sample[len(sample) // 4] if len(sample) else 0
    has_hours = bool(span >= _MIN_INTERQUARTILE_SPAN)
    _classify_dates_kernel(np.ascontiguousarray(seconds, np.float64), has_hours, forms)
    return forms


@compile_kernel
def _classify_dates_kernel(seconds: np.ndarray, has_hours: bool, forms: np.ndarray) -> None:
    """Fill `forms`. This is compiled because `predict` calls it.

    A date has no time of day if it is at midnight, or if all dates are at one time of day to
    within an hour, which is midnight in some zone with daylight saving.
    """
    earliest, latest, first, is_time_fixed = np.inf, -np.inf, np.nan, True
    for row in range(len(seconds)):
        value = seconds[row]
        if value != value:
            forms[row] = np.nan
        elif abs(value) < _MAX_SHRUNK_SECONDS:
            forms[row] = DateForm.NEAR_EPOCH.value
        elif abs(value) > _MIN_INFLATED_SECONDS:
            forms[row] = DateForm.DISTANT.value
        else:
            forms[row] = DateForm.ORDINARY.value
            earliest, latest = min(earliest, value), max(latest, value)
            first = value if first != first else first
            is_time_fixed = (
                is_time_fixed
                and value % _QUARTER_HOUR == 0
                and (value - first + 3600) % _DAY <= 2 * 3600
            )
    spans_days = latest - earliest >= _MIN_DAY_LENGTH
    form = DateForm.TRUNCATED.value if spans_days else DateForm.POSSIBLY_TRUNCATED.value
    for row in range(len(seconds)):
        if forms[row] != DateForm.ORDINARY.value:
            continue
        time_of_day = seconds[row] % _DAY
        if is_time_fixed or time_of_day == 0:
            forms[row] = form
        elif earliest == latest:
            forms[row] = DateForm.CONSTANT.value
        elif has_hours:
            forms[row] = time_of_day / 3600 + _HOUR_OFFSET


def _find_proxy_indices(
    columns: list[Column], stationary_indices: list[int]
) -> tuple[list[int], list[int]]:
    kinds = [column.kind for column in columns]
    return (
        [i for i, kind in enumerate(kinds) if kind == "date" and i not in stationary_indices],
        [i for i, kind in enumerate(kinds) if kind == "text"],
    )


def _get_texts(encoded: EncodedRows[Any], column_index: int) -> TextCells:
    return encoded.objects[int(column_index)]


def _find_common_buckets(texts: TextCells, rows: np.ndarray) -> np.ndarray:
    """Return the n-gram buckets that are most frequent in every part of the non-empty `rows`.

    In a log, that excludes the n-grams of one period, such as a month's name. Digits are replaced
    with an unused letter, since dates and serial numbers within texts are expected to change.
    """
    strings = [re.sub(r"\d", "\u01c2", text) for text in texts.take(rows).strings if text.strip()]
    if len(strings) < _PART_COUNT:
        return np.empty(0, np.intp)
    ngrams, _ = hash_ngrams(normalise_unicode(from_strings(strings)))
    buckets, indices = np.unique(ngrams.buckets, return_inverse=True)
    boundaries = ngrams.row_offsets[np.arange(1, _PART_COUNT) * len(strings) // _PART_COUNT]
    part_counts = (
        np.bincount(part, minlength=len(buckets)) for part in np.split(indices, boundaries)
    )
    counts = reduce(np.minimum, part_counts)
    order = np.argsort(-counts, kind="stable")[:_MAX_COMMON_NGRAMS]
    return buckets[order[counts[order] >= _MIN_COMMON_NGRAM_ROWS]]


def _hash_to_unit_interval(digests: np.ndarray) -> np.ndarray:
    return (digests * np.uint64(0x9E3779B97F4A7C15)) / 2.0**64  # Fibonacci hashing.


@compile_kernel
def _compute_common_fractions(
    buckets: np.ndarray,
    row_offsets: np.ndarray,
    rows: np.ndarray,
    mask: np.ndarray,
    prefix_length: int,
    fractions: np.ndarray,
) -> None:
    """Fill `fractions` with the fraction of each row's prefix in `mask`, or NaN if it is empty."""
    for i in range(len(rows)):
        start, stop = row_offsets[rows[i]], row_offsets[rows[i] + 1]
        common_count = 0
        for position in range(start, min(stop, start + prefix_length)):
            common_count += mask[buckets[position] % N_NGRAM_SLOTS]
        fractions[i] = common_count / prefix_length if stop - start > 1 else np.nan
