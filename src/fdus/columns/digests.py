"""Salted digests, which replace the rare levels of a category in a model file."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from fdus.utils.storage.records import Record

SALT_BYTES = blake2b.SALT_SIZE
# With a million levels, an unseen value matches a digest with a probability below 1e-13.
_DIGEST_BYTES = 8


def compute_digests(keys: Iterable[str], salt: bytes) -> np.ndarray:
    """Return the salted BLAKE2b digest of each of `keys`, as int64 of shape (n_keys,)."""
    copy_state, digests = blake2b(digest_size=_DIGEST_BYTES, salt=salt).copy, bytearray()
    for key in keys:
        state = copy_state()
        state.update(key.encode(errors="replace"))
        digests += state.digest()
    return np.frombuffer(digests, "<i8")


@dataclass(frozen=True, eq=False)
class DigestTable:
    """A mapping from keys to codes that holds only the keys' `digests`, in ascending order."""

    salt: bytes
    digests: np.ndarray
    codes: np.ndarray

    @staticmethod
    def from_codes(codes_by_key: dict[str, int], salt: bytes) -> DigestTable:
        digests = compute_digests(codes_by_key, salt)
        order = np.argsort(digests)
        return DigestTable(salt, digests[order], np.fromiter(codes_by_key.values(), "u4")[order])

    def find_code(self, key: str, default: int = 0) -> int:
        """Return the code of `key`, or `default` if it is absent."""
        if not len(self.digests):
            return default
        state = blake2b(key.encode(errors="replace"), digest_size=_DIGEST_BYTES, salt=self.salt)
        digest = int.from_bytes(state.digest(), "little", signed=True)
        index = self.digests.searchsorted(digest)
        is_found = index < len(self.digests) and self.digests[index] == digest
        return int(self.codes[index]) if is_found else default

    def find_codes(self, keys: list[str]) -> np.ndarray:
        """Return the code of each of `keys`, or 0 if it is absent. The table must not be empty."""
        digests = compute_digests(keys, self.salt)
        order, indices = np.argsort(digests), np.empty(len(digests), np.int64)
        indices[order] = self.digests[:-1].searchsorted(digests[order])  # Sorted for locality.
        return np.where(self.digests[indices] == digests, self.codes[indices], 0)

    def store(self) -> dict[str, Any]:
        return {"digests": self.digests, "codes": self.codes}

    @staticmethod
    def load(record: Record, salt: bytes, min_code: int, max_code: int) -> DigestTable:
        digests = record.array("digests", "int64")
        record.check_field((digests[1:] > digests[:-1]).all(), "digests", "be strictly ascending")
        codes = record.array("codes", "uint32", digests.shape, min_code, max_code)
        return DigestTable(salt, digests, codes)
