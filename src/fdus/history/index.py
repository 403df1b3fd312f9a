"""Entity key hashing, and an event index that sums any time range of an entity in O(log n).

A key is a 64-bit hash of the normalised entity name: as for a category, 7, 7.0 and "007" are equal.
All sums are integer sums, so they are exact: they depend neither on the order of the events, nor
on how the events are partitioned among indexes, nor on any event outside the range.
"""

import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from fdus.columns.keys import DEFAULT_KEY_RULE
from fdus.data import cells as arrow
from fdus.data.formats import match_pattern
from fdus.data.rows import MAX_PYTHON_LOOP_ROWS
from fdus.utils.jit import compile_kernel

MISSING_KEY = 0  # The key of a missing entity. Queries for it match no events.
# The channels are the columns of `Events.values`. Each amount has two: a count and a sum.
EVENT_CHANNEL, NEGATIVE_CHANNEL, POSITIVE_CHANNEL, FIRST_AMOUNT_CHANNEL = range(4)
MAX_IN_MEMORY_BYTES = 2**29  # A larger array is memory-mapped to a temporary file.

# Names that need only lower-casing to be normalised: integers, and codes with a letter and a digit.
_NORMALISED_NAME_PATTERN = r"^([1-9]\d*|[\w.@-]*([a-zA-Z][\w.@-]*\d|\d[\w.@-]*[a-zA-Z])[\w.@-]*)$"
_MAX_INTEGER_DIGITS = 18  # An integer of up to this many digits is hashed by value, not as text.
_HASH_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


@dataclass(frozen=True)
class Events:
    """The timestamp, entity keys and channel values of each row of a log."""

    time: np.ndarray  # (n_events,), float64
    keys: np.ndarray  # (n_events, n_entities), uint64
    values: np.ndarray  # (n_events, n_channels), int32

    def __len__(self) -> int:
        return len(self.time)

    def take(self, indices: np.ndarray) -> Events:
        """Return the events at `indices`."""
        return Events(
            *(array.take(indices, axis=0) for array in (self.time, self.keys, self.values))
        )

    @staticmethod
    def from_chunks(chunks: Sequence[Events]) -> Events:
        """Return the events of all `chunks` in order. Large arrays are memory-mapped."""

        def concatenate_field(name: str) -> np.ndarray:
            arrays = [getattr(chunk, name) for chunk in chunks]
            shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
            return np.concatenate(arrays, out=_allocate_zeros(shape, arrays[0].dtype))

        if len(chunks) == 1:
            return chunks[0]
        return Events(*map(concatenate_field, ("time", "keys", "values")))


@dataclass(frozen=True)
class WindowQueries:
    """Queries over an entity's events, relative to a row's timestamp `t`.

    Edge `i` is the timestamp `t - lags[i]`. An event at exactly that timestamp is before the edge
    only if `is_closed[i]`.
    """

    lags: np.ndarray
    is_closed: np.ndarray
    # Rows of (channel, start edge, end edge). The result is the channel's sum between the edges.
    sum_queries: np.ndarray
    # Rows of (channel, edge). The result is the time of the channel's last event before the edge.
    last_time_queries: np.ndarray

    def allocate_results(self, n_rows: int) -> np.ndarray:
        """Return the results for no events, of shape (n_queries, n_rows).

        The sums come first and are 0. The last times follow and are -inf.
        """
        results = np.zeros((len(self.sum_queries) + len(self.last_time_queries), n_rows))
        results[len(self.sum_queries) :] = -np.inf
        return results


@dataclass(frozen=True)
class EntityIndex:
    """Events sorted by key and time. Those of `keys[i]` are at `offsets[i]:offsets[i + 1]`."""

    keys: np.ndarray  # Unique and sorted.
    offsets: np.ndarray
    time: np.ndarray
    prefix_sums: np.ndarray  # Row `i` is the sum of the values of the first `i` events.

    @staticmethod
    def from_events(events: Events, keys: np.ndarray, time_order: np.ndarray) -> EntityIndex:
        """Return an index of `events` by `keys`. `time_order` is the argsort of `events.time`."""
        sorted_keys = np.sort(keys)
        is_boundary = np.ones(len(keys) + 1, bool)
        np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_boundary[1:-1])
        offsets = np.flatnonzero(is_boundary)
        unique_keys = sorted_keys[offsets[:-1]]
        del sorted_keys
        sorted_time = _allocate_zeros((len(keys),), np.float64)
        prefix_sums = _allocate_zeros((len(keys) + 1, events.values.shape[1]), np.int64)
        _sort_and_accumulate(
            unique_keys, offsets[:-1].copy(), time_order,
            keys, events.time, events.values, sorted_time, prefix_sums,
        )  # fmt: skip
        return EntityIndex(unique_keys, offsets, sorted_time, prefix_sums)

    def accumulate_results(
        self, queries: WindowQueries, keys: np.ndarray, time: np.ndarray, results: np.ndarray
    ) -> None:
        """Update `results` with this index's events, for the rows with `keys` and `time`.

        It is fastest if `keys` is sorted.
        """
        _execute_queries(
            self.keys, self.offsets, self.time, self.prefix_sums,
            queries.lags, queries.is_closed, queries.sum_queries, queries.last_time_queries,
            keys, time, results,
        )  # fmt: skip

    def sample_interarrival_times(self, max_count: int) -> np.ndarray:
        """Return up to `max_count` non-zero intervals between consecutive events of one key."""
        indices = np.arange(1, len(self.time), len(self.time) // max_count + 1)
        key_indices = np.searchsorted(self.offsets, indices, "right") - 1
        indices = indices[
            (indices > self.offsets[key_indices]) & (self.keys[key_indices] != MISSING_KEY)
        ]
        intervals = self.time[indices] - self.time[indices - 1]
        return intervals[intervals > 0]


def _allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= MAX_IN_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:  # The disk space is freed when the mapping is.
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


@compile_kernel
def _find_key_index(unique_keys: np.ndarray, key: np.uint64) -> int:
    """Return the index of `key`, or -1, by interpolation search: hashes are nearly uniform."""
    size = len(unique_keys)
    if not size:
        return -1
    index = min(int(key * (size / 2.0**64)), size - 1)
    index += int((float(key) - float(unique_keys[index])) * (size / 2.0**64))
    index = min(max(index, 0), size - 1)
    while index < size - 1 and unique_keys[index] < key:
        index += 1
    while index > 0 and unique_keys[index] > key:
        index -= 1
    return index if unique_keys[index] == key else -1


@compile_kernel
def _sort_and_accumulate(
    unique_keys: np.ndarray,
    cursors: np.ndarray,
    time_order: np.ndarray,
    keys: np.ndarray,
    time: np.ndarray,
    values: np.ndarray,
    sorted_time: np.ndarray,
    prefix_sums: np.ndarray,
) -> None:
    """Fill `sorted_time` and `prefix_sums` by a counting sort of the events by key.

    `cursors` starts as each key's offset in the output, and is modified.
    """
    for row in time_order:
        key_index = _find_key_index(unique_keys, keys[row])
        index = cursors[key_index]
        cursors[key_index] = index + 1
        sorted_time[index] = time[row]
        for channel in range(values.shape[1]):
            prefix_sums[index + 1, channel] = values[row, channel]
    for index in range(len(time_order)):
        for channel in range(values.shape[1]):
            prefix_sums[index + 1, channel] += prefix_sums[index, channel]


@compile_kernel
def _execute_queries(
    unique_keys: np.ndarray,
    offsets: np.ndarray,
    event_time: np.ndarray,
    prefix_sums: np.ndarray,
    lags: np.ndarray,
    is_closed: np.ndarray,
    sum_queries: np.ndarray,
    last_time_queries: np.ndarray,
    row_keys: np.ndarray,
    row_time: np.ndarray,
    results: np.ndarray,
) -> None:
    """Update `results` from the fields of an `EntityIndex` and of `WindowQueries`."""
    edge_indices, edge_times, key_index = np.empty(len(lags), np.int64), np.empty(len(lags)), 0
    for row in range(len(row_keys)):
        if not row or row_keys[row] != row_keys[row - 1]:
            key_index = _find_key_index(unique_keys, row_keys[row])
        if row_keys[row] == MISSING_KEY or key_index < 0:
            continue
        start, stop = offsets[key_index], offsets[key_index + 1]
        for edge in range(len(lags)):
            timestamp = row_time[row] - lags[edge]
            edge_times[edge] = np.nextafter(timestamp, np.inf) if is_closed[edge] else timestamp
            edge_indices[edge] = start
        size = stop - start
        while size:  # The edges' binary searches are interleaved, so that memory loads overlap.
            half = max(size >> 1, 1)
            for edge in range(len(lags)):
                edge_indices[edge] += half * (
                    event_time[np.uint64(edge_indices[edge] + half - 1)] < edge_times[edge]
                )
            size -= half
        for i in range(len(sum_queries)):
            channel = sum_queries[i, 0]
            window_start = edge_indices[sum_queries[i, 1]]
            window_stop = edge_indices[sum_queries[i, 2]]
            results[i, row] += (
                prefix_sums[window_stop, channel] - prefix_sums[window_start, channel]
            )
        for i in range(len(last_time_queries)):
            channel = last_time_queries[i, 0]
            low, high = start, edge_indices[last_time_queries[i, 1]]
            # The channel's last event is where its prefix sum reaches the value at the edge.
            total = prefix_sums[high, channel]
            if prefix_sums[low, channel] == total:
                continue
            if prefix_sums[high - 1, channel] < total:
                low = high - 1
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (
                    (middle, high) if prefix_sums[middle, channel] < total else (low, middle)
                )
            result_index = len(sum_queries) + i
            results[result_index, row] = max(results[result_index, row], event_time[low])


def hash_entity_column(cells: pa.Array) -> np.ndarray:
    """Return the uint64 key of each cell, which is `MISSING_KEY` for a missing value."""
    if pa.types.is_integer(cells.type) and not cells.null_count:
        integers = arrow.to_numpy(cells)
        if integers.min(initial=0) >= 0 and int(integers.max(initial=0)) < 10**_MAX_INTEGER_DIGITS:
            return _mix_bits(integers.astype(np.uint64) + np.uint64(1))
    values, codes = arrow.factorise_cells(cells)
    texts = arrow.as_text(values)
    if len(texts) <= MAX_PYTHON_LOOP_ROWS:
        return _hash_strings(_normalise_names(texts.to_pylist()))[codes]
    keys = _hash_strings(pc.ascii_lower(texts))
    irregular_indices = np.flatnonzero(~match_pattern(texts, _NORMALISED_NAME_PATTERN))
    keys[irregular_indices] = hash_entity_values(
        arrow.take_cells(texts, irregular_indices).to_pylist()
    )
    return keys[codes]


def hash_entity_values(cells: Iterable[Any]) -> np.ndarray:
    """Return the same keys as `hash_entity_column` for Python values. It is faster for a few."""
    return _hash_strings(_normalise_names(map(arrow.format_cell, cells)))[:-1]


def _normalise_names(texts: Iterable[str | None]) -> pa.Array:
    return arrow.from_strings([DEFAULT_KEY_RULE.make_key(text) for text in texts])


def _hash_strings(texts: pa.Array) -> np.ndarray:
    """Return the key of each of `texts`, followed by `MISSING_KEY`."""
    keys = np.full(len(texts) + 1, MISSING_KEY, np.uint64)
    if len(texts):
        _, offset_buffer, data_buffer = texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
        _hash_byte_ranges(np.frombuffer(data_buffer or b"", np.uint8).copy(), offsets.copy(), keys)
    return _mix_bits(keys)


def _mix_bits(keys: np.ndarray) -> np.ndarray:
    """Return a bijective hash of `keys` that is nearly uniform and preserves `MISSING_KEY`."""
    keys = keys * _HASH_MULTIPLIER
    return (keys ^ (keys >> np.uint64(29))) * _HASH_MULTIPLIER


@compile_kernel
def _hash_byte_ranges(data: np.ndarray, offsets: np.ndarray, keys: np.ndarray) -> None:
    """Write a key for each string: n + 1 for the digits of an integer n, otherwise a byte hash."""
    for i in range(len(offsets) - 1):
        size = offsets[i + 1] - offsets[i]
        key, integer, is_integer = np.uint64(size), 0, 0 < size <= _MAX_INTEGER_DIGITS
        for offset in range(offsets[i], offsets[i + 1]):
            key = (key * np.uint64(257) + data[offset]) * _HASH_MULTIPLIER
            key ^= key >> np.uint64(29)
            is_integer &= 48 <= data[offset] <= 57
            integer = 10 * integer + (int(data[offset]) - 48) * is_integer
        keys[i] = np.uint64(integer + 1) if is_integer else key
