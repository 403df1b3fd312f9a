"""Target and frequency encoding of the levels of one column, or of a cross of several columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fdus.features.base import EncodedRows, FeatureGroup, OnnxCellsLike, SchemaLike
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

# A level's key is a polynomial hash modulo a prime, small enough that no step overflows int64.
HASH_MODULUS, HASH_BASE = 2**40 - 87, 4_194_301
# The code for NaN, and for a value too large for float64 to represent every integer near it.
MISSING_TERM_CODE = -(2**53)
NO_THRESHOLD = -np.inf  # The `threshold` of a term whose code is its value as an integer.
# The initial state of SipHash (Aumasson and Bernstein, 2012), and the last word of 8 bytes.
_SIP_STATE = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_SIP_LAST_WORD = 8 << 56


class CrossTerm(NamedTuple):
    """One column of a cross. Its code is its integer value, or whether it exceeds `threshold`."""

    column_index: int
    threshold: float = NO_THRESHOLD


FeatureCross = tuple[CrossTerm, ...]


@dataclass(frozen=True)
class CrossHasher:
    """Feature crosses as arrays. Cross `i` has the terms `term_offsets[i]:term_offsets[i + 1]`.

    The polynomial hash is invertible. A term with a non-zero `term_salts`, such as a card number,
    therefore enters it as the upper 40 bits of its SipHash-2-4, which ONNX can compute too.
    """

    column_indices: np.ndarray  # (n_terms,)
    thresholds: np.ndarray  # (n_terms,)
    term_offsets: np.ndarray  # (n_crosses + 1,)
    term_salts: np.ndarray  # (n_terms,)

    @staticmethod
    def from_crosses(
        crosses: Sequence[FeatureCross], salts: Mapping[CrossTerm, int] | None = None
    ) -> CrossHasher:
        column_indices, thresholds = zip(
            *(term for cross in crosses for term in cross), strict=True
        )
        term_offsets = np.cumsum([0, *map(len, crosses)])
        term_salts = np.array([(salts or {}).get(term, 0) for cross in crosses for term in cross])
        return CrossHasher(np.array(column_indices), np.array(thresholds), term_offsets, term_salts)

    def __len__(self) -> int:
        return len(self.term_offsets) - 1

    @cached_property
    def salts(self) -> np.ndarray:
        """Return each cross's initial hash value, which lets all crosses share one table."""
        return np.array(
            [pow(HASH_BASE, 9 + 7 * i, HASH_MODULUS) for i in range(len(self))], np.int64
        )

    def compute_keys(self, encoded: EncodedRows) -> np.ndarray:
        """Return the int64 key of each row's level, of shape (n_crosses, n_rows)."""
        out = np.empty((len(self), len(encoded)), np.int64)
        _hash_crosses(
            *encoded.flat_view,
            self.column_indices,
            self.thresholds,
            self.term_offsets,
            self.term_salts,
            self.salts,
            out,
        )
        return out


class KeyIndex:
    """A hash table with linear probing, from up to `capacity` keys to their insertion order."""

    def __init__(self, capacity: int) -> None:
        self._keys, self._key_count = np.empty(capacity, np.int64), np.zeros(1, np.int64)
        self._table = np.full(1 << (2 * capacity).bit_length(), -1, np.int32)

    @staticmethod
    def from_keys(keys: np.ndarray) -> KeyIndex:
        key_index = KeyIndex(len(keys))
        key_index.find_indices(keys, add=True)
        return key_index

    @property
    def keys(self) -> np.ndarray:
        """Return the distinct keys in insertion order."""
        return self._keys[: self._key_count[0]]

    def find_indices(self, keys: np.ndarray, add: bool = False) -> np.ndarray:
        """Return the index of each of `keys`, or -1 if it is absent, in an array of their shape.

        With `add`, absent keys are inserted until the capacity is reached.
        """
        out = np.empty(keys.shape, np.int64)
        _find_or_insert_keys(
            self._table, self._keys, self._key_count, keys.reshape(-1), add, out.reshape(-1)
        )
        return out


@dataclass(frozen=True)
class TargetEncoding(FeatureGroup):
    """Two features for each cross: the row of `table` for the level's key, or 0 if it is unseen."""

    kind = "target_encoding"
    crosses: CrossHasher
    keys: np.ndarray  # (n_levels,), over all crosses.
    table: np.ndarray  # (n_levels, 2): the target encoding and the frequency encoding.

    @cached_property
    def _key_index(self) -> KeyIndex:
        return KeyIndex.from_keys(self.keys)

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        cross_columns = np.split(self.crosses.column_indices, self.crosses.term_offsets[1:-1])
        return [tuple(indices.tolist()) for indices in cross_columns for _ in range(2)]

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        level_indices = self._key_index.find_indices(self.crosses.compute_keys(encoded))
        _gather_encodings(level_indices, self.table, out, feature_offset)

    def store(self) -> dict[str, Any]:
        return {
            "slot": self.crosses.column_indices,
            "cut": self.crosses.thresholds,
            "starts": self.crosses.term_offsets,
            "salts": self.crosses.term_salts if self.crosses.term_salts.any() else None,
            "keys": self.keys,
            "table": self.table,
        }

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> TargetEncoding:
        column_indices = record.array("slot", "int64", low=0, high=len(schema.input_indices) - 1)
        thresholds = record.array("cut", "float64", column_indices.shape, NO_THRESHOLD)
        offsets = record.array("starts", "int64")
        is_increasing = len(offsets) > 1 and not offsets[0] and (np.diff(offsets) > 0).all()
        record.check_field(
            is_increasing and offsets[-1] == len(column_indices),
            "starts",
            "increase strictly from 0 to the number of terms",
        )
        keys = record.array("keys", "int64", low=0, high=HASH_MODULUS)
        table = record.array("table", "float32", (len(keys), 2), -1e8, 1e8)
        salts = np.zeros(len(column_indices), np.int64)
        if record.has_value("salts"):
            salts = record.array("salts", "int64", column_indices.shape, 0)
        return TargetEncoding(CrossHasher(column_indices, thresholds, offsets, salts), keys, table)

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        crosses, n_keys = self.crosses, len(self.keys)
        values = graph("Gather", inputs.values, crosses.column_indices, axis=1)
        is_above = graph.add_cast(graph("Greater", values, crosses.thresholds), float)
        codes = graph("Where", crosses.thresholds == NO_THRESHOLD, values, is_above)
        is_in_range = graph("Less", graph("Abs", values), -float(MISSING_TERM_CODE))
        codes = graph("Where", is_in_range, codes, float(MISSING_TERM_CODE))
        codes = graph.add_cast(codes, np.int64)
        if crosses.term_salts.any():
            digests = _export_siphash(graph, codes, crosses.term_salts)
            codes = graph("Where", crosses.term_salts != 0, digests, codes)
        codes = graph("Mod", codes, HASH_MODULUS)
        keys: np.ndarray | str = crosses.salts
        for position in range(int(np.diff(crosses.term_offsets).max())):
            term_indices = crosses.term_offsets[:-1] + position
            has_term = (term_indices < crosses.term_offsets[1:]).astype(np.int64)
            term_codes = graph("Gather", codes, term_indices * has_term, axis=1)
            term_codes = graph("Mul", term_codes, has_term)
            hashes = graph("Add", graph("Mul", keys, HASH_BASE**has_term), term_codes)
            keys = graph("Mod", hashes, HASH_MODULUS)
        level_indices = graph(
            "LabelEncoder",
            keys,
            keys_int64s=[*self.keys.tolist(), -1],
            values_int64s=list(range(n_keys + 1)),
            default_int64=n_keys,
        )
        encodings = graph("Gather", np.vstack([self.table, [0.0, 0.0]]), level_indices)
        return graph("Flatten", encodings, axis=1)


def _export_siphash(graph: Graph, codes: str, salts: np.ndarray) -> str:
    """Add `_compute_siphash` of the int64 matrix `codes`, with one of `salts` for each column."""

    def shift(word: str, bit_count: int, direction: str) -> str:
        return graph("BitShift", word, np.uint64(bit_count), direction=direction)

    def rotate(word: str, bit_count: int) -> str:
        return xor(shift(word, bit_count, "LEFT"), shift(word, 64 - bit_count, "RIGHT"))

    def xor(first: Any, second: Any) -> str:
        return graph("BitwiseXor", first, second)

    def add(first: str, second: str) -> str:  # Older runtimes add only signed integers.
        total = graph("Add", graph.add_cast(first, np.int64), graph.add_cast(second, np.int64))
        return graph.add_cast(total, np.uint64)

    keys = (salts.astype(np.uint64), np.uint64(0)) * 2
    v0, v1, v2, v3 = (xor(key, np.uint64(word)) for key, word in zip(keys, _SIP_STATE, strict=True))
    for word in (graph.add_cast(codes, np.uint64), np.uint64(_SIP_LAST_WORD), None):
        v2, v3 = (xor(v2, np.uint64(0xFF)), v3) if word is None else (v2, xor(v3, word))
        for _ in range(4 if word is None else 2):
            v0, v2 = add(v0, v1), add(v2, v3)
            v1, v3 = xor(rotate(v1, 13), v0), xor(rotate(v3, 16), v2)
            v0, v2 = add(rotate(v0, 32), v3), add(v2, v1)
            v1, v2, v3 = xor(rotate(v1, 17), v2), rotate(v2, 32), xor(rotate(v3, 21), v0)
        v0 = v0 if word is None else xor(v0, word)
    return graph.add_cast(shift(xor(xor(v0, v1), xor(v2, v3)), 24, "RIGHT"), np.int64)


@compile_kernel
def _rotate_left(word: np.uint64, bit_count: int) -> np.uint64:
    return word << np.uint64(bit_count) | word >> np.uint64(64 - bit_count)


@compile_kernel
def _compute_siphash(code: np.int64, salt: int) -> np.int64:
    """Return the upper 40 bits of the SipHash-2-4 of `code`, with the key words `salt` and 0."""
    v0, v1 = np.uint64(salt ^ _SIP_STATE[0]), np.uint64(_SIP_STATE[1])
    v2, v3 = np.uint64(salt ^ _SIP_STATE[2]), np.uint64(_SIP_STATE[3])
    for step in range(3):  # Two message words, and the finalisation.
        word = np.uint64(code if step == 0 else _SIP_LAST_WORD if step == 1 else 0)
        v2, v3 = v2 ^ np.uint64(0xFF * (step == 2)), v3 ^ word
        for _ in range(4 if step == 2 else 2):
            v0, v2 = v0 + v1, v2 + v3
            v1, v3 = _rotate_left(v1, 13) ^ v0, _rotate_left(v3, 16) ^ v2
            v0, v2 = _rotate_left(v0, 32) + v3, v2 + v1
            v1, v2, v3 = _rotate_left(v1, 17) ^ v2, _rotate_left(v2, 32), _rotate_left(v3, 21) ^ v0
        v0 ^= word
    return np.int64((v0 ^ v1 ^ v2 ^ v3) >> np.uint64(24))


@compile_kernel
def _hash_crosses(
    flat_values: np.ndarray,
    row_stride: int,
    column_stride: int,
    column_indices: np.ndarray,
    thresholds: np.ndarray,
    term_offsets: np.ndarray,
    term_salts: np.ndarray,
    salts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row's key for each cross to `out` (n_crosses, n_rows).

    The first three arguments are an `EncodedRows.flat_view` that has all of `column_indices`. The
    next five are the attributes of a `CrossHasher`.
    """
    for i in range(len(out)):
        keys = out[i]
        for row in range(len(keys)):
            keys[row] = salts[i]
        for term in range(term_offsets[i], term_offsets[i + 1]):
            column_offset, threshold = column_indices[term] * column_stride, thresholds[term]
            salt = term_salts[term]
            for row in range(len(keys)):
                value = np.float64(flat_values[np.uint64(column_offset + row * row_stride)])
                code = np.int64(value) if threshold == NO_THRESHOLD else np.int64(value > threshold)
                code = code if abs(value) < -MISSING_TERM_CODE else np.int64(MISSING_TERM_CODE)
                code = _compute_siphash(code, salt) if salt else code
                keys[row] = (keys[row] * HASH_BASE + code) % HASH_MODULUS


@compile_kernel
def _find_or_insert_keys(
    table: np.ndarray,
    stored_keys: np.ndarray,
    key_count: np.ndarray,
    keys: np.ndarray,
    add: bool,
    out: np.ndarray,
) -> None:
    """Write to `out` (n_keys,) the index of each of `keys` in `stored_keys` (capacity,), or -1.

    `table` holds indices into `stored_keys`, and -1 where it is empty. Its length must be a power
    of two above the capacity. `key_count` (1,) is updated in place.
    """
    mask = np.uint64(len(table) - 1)
    for i in range(len(keys)):
        bucket = (np.uint64(keys[i]) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32) & mask
        while table[bucket] >= 0 and stored_keys[np.uint64(table[bucket])] != keys[i]:
            bucket = (bucket + np.uint64(1)) & mask
        if table[bucket] < 0 and add and key_count[0] < len(stored_keys):
            table[bucket], stored_keys[key_count[0]] = key_count[0], keys[i]
            key_count[0] += 1
        out[i] = table[bucket]


@compile_kernel
def _gather_encodings(
    level_indices: np.ndarray, table: np.ndarray, out: np.ndarray, feature_offset: int
) -> None:
    """Write rows of `table` (n_levels, 2) to the matrix `out`, from column `feature_offset` on.

    `level_indices` is (n_crosses, n_rows). An index of -1 gives zeros.
    """
    for row in range(len(out)):
        for i in range(len(level_indices)):
            for j in range(2):
                index = level_indices[i, row]
                value = 0 if index < 0 else table[np.uint64(index), j]
                out[row, feature_offset + 2 * i + j] = value
