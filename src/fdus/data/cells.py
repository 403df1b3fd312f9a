"""Conversion between a column of any library and an Arrow array of a few canonical types.

Arrow's own conversions import pandas wherever it is installed, which takes longer than scoring a
small file. This module therefore builds and reads arrays through their buffers.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fdus.data.time_zones import format_offset

TEXT_TYPE, TIMESTAMP_TYPE, TIME_OF_DAY_TYPE = pa.large_string(), pa.timestamp("us"), pa.time64("us")
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this exactly.
COLLECTION_TYPES = (dict, list, set, tuple, np.ndarray)
_EPOCH = datetime(1970, 1, 1)
_modules_inherited_by_fork: set[str] = set()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=lambda: _modules_inherited_by_fork.update({"polars"} & sys.modules.keys())
    )


def import_polars() -> Any:
    """Return the `polars` module. Raise RuntimeError if a fork has left it without its threads."""
    if "polars" in _modules_inherited_by_fork:
        raise RuntimeError(
            "This needs Polars, which hangs in a process that was forked after importing it. Use "
            "arrays, pandas frames, records or paths, or start workers by 'spawn' or 'forkserver'."
        )
    import polars

    return polars


def is_polars(X: Any) -> bool:
    return type(X).__module__.startswith("polars.")


def is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def is_text(cells: pa.Array) -> bool:
    return cells.type == TEXT_TYPE or types.is_dictionary(cells.type)


def is_numeric(cells: pa.Array) -> bool:
    return types.is_floating(cells.type) or types.is_integer(cells.type)


def is_timestamp(cells: pa.Array) -> bool:
    """Return whether `cells` are timestamps, with or without a time zone."""
    return types.is_timestamp(cells.type)


def is_zoned_type(arrow_type: pa.DataType) -> bool:
    return types.is_timestamp(arrow_type) and bool(arrow_type.tz)


def from_numpy(values: np.ndarray, null_mask: np.ndarray | None = None) -> pa.Array:
    """Return 1-D numbers, booleans or times in microseconds as an array, null at `null_mask`."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values.view(np.uint8)
    validity = (
        None if null_mask is None or not null_mask.any() else from_numpy(~null_mask).buffers()[1]
    )
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [validity, pa.py_buffer(data)])


def from_strings(strings: Sequence[Any], arrow_type: pa.DataType = TEXT_TYPE) -> pa.Array:
    """Return strings or bytes as an array with 64-bit offsets. None becomes null."""
    encoded = [s.encode(errors="replace") if isinstance(s, str) else s or b"" for s in strings]
    offsets = np.fromiter(map(len, [b"", *encoded]), np.int64).cumsum()
    validity = from_numpy(np.array([s is not None for s in strings], bool)).buffers()[1]
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(arrow_type, len(strings), buffers)


def to_numpy(cells: pa.Array, fill_value: Any = np.nan) -> np.ndarray:
    """Return numbers, booleans or times in microseconds, with `fill_value` in place of null.

    The result may be a read-only view of `cells`.
    """
    arrow_type, stop = cells.type, cells.offset + len(cells)
    if types.is_null(arrow_type):
        return np.full(len(cells), fill_value)
    data = cells.buffers()[1] or b""
    if types.is_boolean(arrow_type):
        values = np.unpackbits(np.frombuffer(data, np.uint8), count=stop, bitorder="little") > 0
    else:
        dtype_kind = (
            "f"
            if types.is_floating(arrow_type)
            else "u"
            if types.is_unsigned_integer(arrow_type)
            else "i"
        )
        dtype = f"{dtype_kind}{arrow_type.bit_width // 8}"
        values = np.frombuffer(data, dtype, stop if len(cells) else 0)
    values = values[cells.offset :]
    return np.where(to_numpy(cells.is_null()), fill_value, values) if cells.null_count else values


def to_floats(cells: pa.Array) -> np.ndarray:
    """Return numbers in their own dtype, and timestamps, times of day and durations in seconds."""
    return to_numpy(cells) / 1e6 if types.is_temporal(cells.type) else to_numpy(cells)


def take_cells(cells: pa.Array, indices: np.ndarray) -> pa.Array:
    """Return the cells at `indices`.

    A dictionary that is large relative to the result is decoded, so that a few rows neither keep it
    in memory nor send it to another machine.
    """
    selected = cells.take(from_numpy(indices))
    has_large_dictionary = types.is_dictionary(selected.type) and (
        len(selected.dictionary) > max(len(indices), 1000)
    )
    return decode_dictionary(selected) if has_large_dictionary else selected


def filter_cells(cells: pa.Array, mask: np.ndarray) -> pa.Array:
    return cells.filter(from_numpy(mask))


def decode_dictionary(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if types.is_dictionary(cells.type) else cells


def factorise_cells(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values and each cell's index into them. Null gets `len(values)`."""
    if not types.is_dictionary(cells.type):
        cells = (cells.cast(TEXT_TYPE) if types.is_null(cells.type) else cells).dictionary_encode()
    return cells.dictionary, to_numpy(cells.indices, len(cells.dictionary))


def is_missing(cell: Any) -> bool:
    """Return whether `cell` is None, `pandas.NA`, NaN or NaT."""
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return not isinstance(cell, np.ndarray) and bool(cell != cell)


def format_cell(cell: Any) -> str | None:
    """Return the canonical text of `cell`, or None if it is missing.

    3 and 3.0 both give "3", since a missing value turns a column of integers into floats.
    """
    if isinstance(cell, str) or is_missing(cell):
        return cell if isinstance(cell, str) else None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, date | np.datetime64):
        return str(_EPOCH + timedelta(microseconds=to_microseconds(cell))).removesuffix(" 00:00:00")
    if not isinstance(cell, float | np.floating) or not abs(float(cell)) < 2.0**63:
        return str(cell)
    if float(cell).is_integer():
        return str(int(cell))
    # As a float64, the float32 0.1 would print as 0.10000000149011612.
    is_upcast_float32 = len(str(cell)) > 15 and float(np.float32(cell)) == cell
    return str(np.float32(cell) if is_upcast_float32 else cell)


def as_text(cells: pa.Array) -> pa.Array:
    """Return `format_cell` of each cell, as an array of `TEXT_TYPE`."""
    if is_text(cells) or types.is_integer(cells.type) or types.is_null(cells.type):
        return decode_dictionary(cells).cast(TEXT_TYPE)
    values, indices = factorise_cells(cells.view(TIMESTAMP_TYPE) if is_timestamp(cells) else cells)
    scalars = to_numpy(values) if types.is_floating(values.type) else values.to_pylist()
    return take_cells(from_strings([*map(format_cell, scalars), None]), indices)


def to_microseconds(cell: Any) -> int:
    """Return microseconds: of a duration, since midnight for a time, or else since 1970 in UTC."""
    if isinstance(cell, np.generic):
        return int(cell.astype(f"{cell.dtype.kind}8[us]").astype(np.int64))
    if isinstance(cell, time):
        cell = datetime.combine(_EPOCH, cell, None)
    elif isinstance(cell, date) and not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())
    if isinstance(cell, datetime):
        cell = cell - (_EPOCH.replace(tzinfo=UTC) if cell.tzinfo else _EPOCH)
    return (cell.days * 86_400 + cell.seconds) * 10**6 + cell.microseconds


def as_cells(values: Any) -> pa.Array:
    """Return a column of any library as an array.

    A categorical becomes a dictionary of text, except that zoned timestamps are decoded.
    """
    if is_pandas(values):
        return _from_pandas(values)
    if is_polars(values):
        return _from_polars(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values)
    if isinstance(values, list):
        return _from_objects(values)
    values = np.asarray(values)
    dtype_kind = values.dtype.kind
    if dtype_kind == "c":
        raise ValueError("Complex data not supported. Split it into real and imaginary columns.")
    if dtype_kind in "mM":
        return from_numpy(values.astype(f"{dtype_kind}8[us]"), np.isnat(values))
    if dtype_kind in "biuf":
        is_unsupported_float = dtype_kind == "f" and values.itemsize not in (4, 8)
        return from_numpy(values.astype(np.float64) if is_unsupported_float else values)
    return _from_objects((values.astype(str) if dtype_kind == "S" else values).tolist())


def _from_arrow(cells: Any) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else _concatenate_chunks(cells)
    arrow_type = cells.type
    if is_numeric(cells) or arrow_type == TEXT_TYPE:
        return cells.cast(pa.float32()) if types.is_float16(arrow_type) else cells
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _from_extension(cells)
    if types.is_dictionary(arrow_type):
        return _from_dictionary(cells.indices.cast(pa.int32()), _from_arrow(cells.dictionary))
    if types.is_decimal(arrow_type):
        return _from_objects(cells.to_pylist()) if arrow_type.scale <= 0 else _from_decimals(cells)
    if types.is_timestamp(arrow_type):
        return cells.cast(pa.timestamp("us", arrow_type.tz), safe=False)
    for predicates, canonical_type in (
        ((types.is_string, types.is_string_view), TEXT_TYPE),
        ((types.is_binary, types.is_binary_view, types.is_fixed_size_binary), pa.large_binary()),
        ((types.is_date,), TIMESTAMP_TYPE),
        ((types.is_time,), TIME_OF_DAY_TYPE),
        ((types.is_duration,), pa.duration("us")),
    ):
        if any(predicate(arrow_type) for predicate in predicates):
            return cells.cast(canonical_type, safe=False)
    return cells


def _from_dictionary(indices: pa.Array, values: pa.Array) -> pa.Array:
    if is_zoned_type(values.type):  # `as_text` would drop the zone.
        return values.take(indices)
    cells = pa.DictionaryArray.from_arrays(indices, as_text(values), safe=False)
    return decode_dictionary(cells).dictionary_encode() if cells.dictionary.null_count else cells


def _concatenate_chunks(cells: pa.ChunkedArray) -> pa.Array:
    # Strings are cast first, since 32-bit offsets overflow at 2 GB.
    chunks = [
        chunk.cast(TEXT_TYPE) if types.is_string(chunk.type) else chunk for chunk in cells.chunks
    ]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0, cells.type)


def _from_decimals(cells: pa.Array) -> pa.Array:
    """Return float64 values, cast via text, as a direct cast does not round to the nearest."""
    return cells.cast(TEXT_TYPE).cast(pa.float64())


def _from_extension(cells: pa.Array) -> pa.Array:
    if cells.type.extension_name.startswith("pandas."):  # Periods and intervals.
        return _from_pandas(cells.to_pandas())
    return _from_objects(cells.to_pylist())


def _from_polars(series: Any) -> pa.Array:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # These have no Arrow equivalent.
        return _from_objects(series.to_list())
    return _from_arrow(series.to_arrow())


def _from_pandas(column: Any) -> pa.Array:
    """Return the cells of a Series or an Index."""
    dtype = column.dtype
    if dtype.name == "category":
        codes, values = column.array.codes, _from_pandas(dtype.categories)
        return _from_dictionary(from_numpy(codes.astype(np.int32), codes < 0), values)
    if dtype.name.startswith("period"):
        return as_cells(column.array.to_timestamp().to_numpy())
    if not dtype.name.startswith("interval") and hasattr(column.array, "__arrow_array__"):
        return _from_arrow(column.array.__arrow_array__())
    zone = getattr(dtype, "tz", None)
    if dtype.kind == "M" and (zone is None or _get_zone_name(zone)):
        zoned_type = pa.timestamp("us", zone and _get_zone_name(zone))
        return as_cells(column.to_numpy("M8[us]")).view(zoned_type)
    values = column.to_numpy()
    if values.dtype == object and len(values) and isinstance(values[0], str):
        try:
            return _from_arrow(pa.array(values, TEXT_TYPE, from_pandas=True))
        except pa.ArrowException, UnicodeError:  # Mixed types, or strings that are not valid UTF-8.
            pass
    return as_cells(values)


def _from_objects(values: list[Any]) -> pa.Array:
    """Return Python objects as an array of the type that they share, or else as text."""
    if set(map(type, values)) == {str}:
        return from_strings(values)
    null_mask = np.array([is_missing(value) for value in values], bool)
    non_missing = [value for value, is_null in zip(values, null_mask, strict=True) if not is_null]
    value_types = set(map(type, non_missing))

    def has_only(expected_type: Any) -> bool:
        return all(issubclass(value_type, expected_type) for value_type in value_types)

    def build_array(converted_values: Iterable[Any], dtype: Any) -> pa.Array:
        array = np.zeros(len(values), dtype)
        array[~null_mask] = list(converted_values)
        return from_numpy(array, null_mask)

    if not non_missing:
        return pa.nulls(len(values))
    if any(issubclass(value_type, COLLECTION_TYPES) for value_type in value_types):
        # A placeholder. If the column is used, it is rejected later, where its name is known.
        return pa.nulls(len(values), pa.list_(pa.null()))
    if has_only(date | np.datetime64):
        # Keyed by identity, since the zones of dateutil are not hashable.
        zones = {id(zone := getattr(value, "tzinfo", None)): zone for value in non_missing}
        zone_names = {"" if zone is None else _get_zone_name(zone) for zone in zones.values()}
        if len(zone_names) == 1 and None not in zone_names:
            timestamps = build_array(map(to_microseconds, non_missing), np.int64)
            return timestamps.view(pa.timestamp("us", zone_names.pop() or None))
    for python_type, arrow_type in (
        (time, TIME_OF_DAY_TYPE),
        (timedelta | np.timedelta64, pa.duration("us")),
    ):
        if has_only(python_type):
            return build_array(map(to_microseconds, non_missing), np.int64).view(arrow_type)
    if has_only(bool | np.bool_):
        return build_array(non_missing, bool)
    if has_only(Real | Decimal | np.bool_):
        integers = [int(value) for value in non_missing if _is_integer(value)]
        max_magnitude = max(map(abs, integers), default=0)
        if len(integers) == len(non_missing) and max_magnitude < 2**63:
            return build_array(integers, np.int64)
        if max_magnitude <= MAX_EXACT_INTEGER:
            return build_array(map(float, non_missing), np.float64)
    if has_only(bytes):
        blobs = [
            None if is_null else value for value, is_null in zip(values, null_mask, strict=True)
        ]
        return from_strings(blobs, pa.large_binary())
    return from_strings(list(map(format_with_offset, values)))


def format_with_offset(cell: Any) -> str | None:
    """Return `format_cell`, or for a timestamp with a zone its local time and UTC offset."""
    is_zoned = isinstance(cell, datetime) and cell.tzinfo is not None
    return cell.isoformat(" ") if is_zoned else format_cell(cell)


def _get_zone_name(zone: tzinfo) -> str | None:
    """Return the name of `zone` for Arrow: an IANA name or a fixed offset. Some zones have none."""
    if isinstance(zone, timezone):
        return "UTC" if zone == UTC else format_offset(zone.utcoffset(None).total_seconds())
    return getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo, and pytz.


def _is_integer(value: Any) -> bool:
    is_decimal = isinstance(value, Decimal) and value.is_finite()
    return isinstance(value, Integral) or (is_decimal and value.as_tuple().exponent >= 0)


def set_nulls(cells: pa.Array, null_mask: np.ndarray) -> pa.Array:
    """Return `cells` with null wherever `null_mask` is true."""
    if not null_mask.any():
        return cells
    return pc.if_else(from_numpy(null_mask), pa.nulls(len(cells), cells.type), cells)
