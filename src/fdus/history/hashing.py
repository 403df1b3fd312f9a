"""64-bit hashes of entity keys and event ids, equal for every storage type of one value."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from fdus.columns.keys import DEFAULT_KEY_RULE, KeyRule
from fdus.data import cells as arrow
from fdus.utils.jit import compile_kernel

MISSING_KEY = 0  # The key of a missing entity. Queries for it match no events.

_MAX_INTEGER_DIGITS = 18  # An integer of up to this many digits is hashed by value, not as text.
_HASH_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


def hash_entity_column(cells: pa.Array, rule: KeyRule = DEFAULT_KEY_RULE) -> np.ndarray:
    """Return the uint64 hash of each cell's key, which is `MISSING_KEY` for a missing value."""
    if pa.types.is_integer(cells.type) and not cells.null_count:
        integers = arrow.to_numpy(cells)
        if integers.min(initial=0) >= 0 and int(integers.max(initial=0)) < 10**_MAX_INTEGER_DIGITS:
            return _mix_bits(integers.astype(np.uint64) + np.uint64(1))
    values, codes = arrow.factorise_cells(cells)
    return _hash_strings(rule.make_keys(format_key_cells(values)))[codes]


def hash_entity_values(cells: Iterable[Any], rules: Iterable[KeyRule]) -> np.ndarray:
    """Return `hash_entity_column` of a few Python values, applying each of `rules` in rotation."""
    keys = [rule.make_key(_format_key(cell)) for cell, rule in zip(cells, cycle(rules))]
    return _hash_strings(arrow.from_strings(keys))[:-1]


def format_key_cells(cells: pa.Array) -> pa.Array:
    """Return `cells` as text. Unlike `as_text`, it keeps distinct bytes distinct."""
    if pa.types.is_large_binary(cells.type):
        return arrow.from_strings(list(map(_format_key, cells.to_pylist())))
    return arrow.as_text(cells)


def _format_key(cell: Any) -> str | None:
    if not isinstance(cell, bytes):
        return arrow.format_cell(cell)
    if (text := cell.decode(errors="replace")).isprintable() and "\ufffd" not in text:
        return text
    return str(UUID(bytes=cell)) if len(cell) == 16 else f"0x{cell.hex()}"


@compile_kernel
def combine_hashes(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a hash of each of `hashes` and its row of `values`. Both are uint64."""
    combined = np.empty(len(hashes), np.uint64)
    for row in range(len(hashes)):
        key = hashes[row] * _HASH_MULTIPLIER
        for value in values[row]:
            key = ((key ^ (key >> np.uint64(29))) + value) * _HASH_MULTIPLIER
        combined[row] = key ^ (key >> np.uint64(32)) | np.uint64(1)  # Never `MISSING_KEY`.
    return combined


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
        is_integer = is_integer and (size == 1 or data[offsets[i]] != 48)  # 007 is not 7.
        for offset in range(offsets[i], offsets[i + 1]):
            key = (key * np.uint64(257) + data[offset]) * _HASH_MULTIPLIER
            key ^= key >> np.uint64(29)
            is_integer &= 48 <= data[offset] <= 57
            integer = 10 * integer + (int(data[offset]) - 48) * is_integer
        keys[i] = np.uint64(integer + 1) if is_integer else key
