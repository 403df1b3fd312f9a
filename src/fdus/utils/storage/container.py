"""The binary layout of a model file: a preamble, a JSON document, its arrays and a checksum.

Error messages here are clauses. The caller prefixes them, as in "PATH cannot be loaded: ".
"""

import hashlib
import json
import math
import struct
from typing import Any, BinaryIO

import numpy as np

FORMAT_VERSION = 3
MAGIC = b"\x89FDUS\r\n\x1a"
MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_ARRAY_BYTES = 2**30
STORED_DTYPES = {"uint8": "u1", "uint32": "<u4", "int64": "<i8", "float32": "<f4", "float64": "<f8"}
_PREAMBLE = struct.Struct("<8sIIQ")  # Magic, format version, document size, array section size.
_DIGEST_BYTES = 32


def pack_document(document: dict[str, Any]) -> bytes:
    """Return the file content for a document whose leaves are JSON values and NumPy arrays."""
    array_bytes = bytearray()

    def encode_numpy_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise ValueError(
                f"it contains a {type(value).__name__}, which is not a JSON value or an array"
            )
        pointer = {"dtype": value.dtype.name, "shape": value.shape, "offset": len(array_bytes)}
        array_bytes.extend(value.astype(STORED_DTYPES[value.dtype.name], copy=False).tobytes())
        return pointer

    json_bytes = json.dumps(
        document, default=encode_numpy_value, allow_nan=False, separators=(",", ":")
    ).encode()
    _check_sizes(len(json_bytes), len(array_bytes))
    preamble = _PREAMBLE.pack(MAGIC, FORMAT_VERSION, len(json_bytes), len(array_bytes))
    content = preamble + json_bytes + array_bytes
    return content + hashlib.sha256(content).digest()


def unpack_document(stream: BinaryIO) -> tuple[Any, ArraySection]:
    """Return a model file's JSON document and array section. Sizes are checked before reading."""
    preamble = stream.read(_PREAMBLE.size)
    if not preamble or not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ValueError("it is not a model file. Create one with `fdus fit` or fdus.save")
    if len(preamble) < _PREAMBLE.size:
        raise ValueError("it is truncated. Copy it again")
    _, version, document_size, array_section_size = _PREAMBLE.unpack(preamble)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format {version}, and this release reads up to format {FORMAT_VERSION}. "
            "Upgrade fdus"
        )
    _check_sizes(document_size, array_section_size)
    actual_size = stream.seek(0, 2)
    expected_size = _PREAMBLE.size + document_size + array_section_size + _DIGEST_BYTES
    if actual_size != expected_size:
        problem = "truncated" if actual_size < expected_size else "altered"
        raise ValueError(
            f"it is {problem}: expected {expected_size:,} bytes, got {actual_size:,}. Copy it again"
        )
    stream.seek(0)
    content = memoryview(stream.read(expected_size - _DIGEST_BYTES))
    if not version or hashlib.sha256(content).digest() != stream.read(_DIGEST_BYTES):
        raise ValueError("it is damaged or altered: its checksum does not match. Copy it again")
    document_end = _PREAMBLE.size + document_size
    try:
        document = json.loads(str(content[_PREAMBLE.size : document_end], "utf-8"))
    except (ValueError, RecursionError) as error:
        raise ValueError("its document is not valid JSON") from error
    return document, ArraySection(content[document_end:], version)


def _check_sizes(document_size: int, array_section_size: int) -> None:
    for section, size, limit in (
        ("JSON document", document_size, MAX_DOCUMENT_BYTES),
        ("array section", array_section_size, MAX_ARRAY_BYTES),
    ):
        if size > limit:
            raise ValueError(
                f"its {section} has {size:,} bytes, and the limit is {limit >> 20:,} MiB"
            )


class ArraySection:
    """The array bytes of a model file. Total reads cannot exceed them, even if pointers overlap."""

    def __init__(self, buffer: memoryview, format_version: int) -> None:
        self.format_version = format_version
        self._buffer, self._remaining_bytes = buffer, len(buffer)

    def read_array(self, dtype: str, shape: list[int], offset: int) -> np.ndarray | None:
        """Return a copy of the array at byte `offset`, or None if it is out of bounds.

        The copy is native-endian, aligned and writable, which is what kernels are compiled for.
        """
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        if byte_count > min(self._remaining_bytes, len(self._buffer) - offset):
            return None
        self._remaining_bytes -= byte_count
        values = np.frombuffer(self._buffer[offset : offset + byte_count], STORED_DTYPES[dtype])
        return values.reshape(shape).astype(dtype)
