"""Formatting Arrow columns as CSV text, and reversibly escaping spreadsheet formulas.

Arrow's CSV writer is not used, because it quotes every string and writes 1.0 as 1.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.data.cells import TEXT_TYPE, from_strings

_WHITESPACE_CLASS = r"\s\v\pZ\x{85}"
# A formula that already has apostrophes gets one more, so that escaping is reversible.
_FORMULA_PATTERN = rf"^'*([{_WHITESPACE_CLASS}]*[=+@-]|[\t\r])"
_SIGNED_NUMBER_PATTERN = (
    rf"^'* *[-+](inf|[$€£¥₹]?[\d.,'{_WHITESPACE_CLASS}]*"
    r"(\d[eE][-+]?\d+)?( ?[$€£¥₹%]|\d \pL{1,6})?) *$"
)


def format_header(names: list[str], separator: str) -> memoryview:
    """Return the header line for the column `names`, in UTF-8."""
    cells = _format_cells(from_strings(names), "", separator).to_pylist()
    return memoryview((separator.join(cells) + "\n").encode())


def format_rows(batch: pa.RecordBatch, separator: str) -> memoryview:
    """Return one line for each row of `batch`, in UTF-8."""
    columns = [
        _format_cells(column, name, separator)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    columns[-1] = _join_elementwise(columns[-1], "", separator="\n")
    return _get_data_buffer(_join_elementwise(*columns, separator=separator))


def _format_cells(column: pa.Array, name: str, separator: str) -> pa.Array:
    """Return `column` as CSV fields, quoted where needed. `name` is only used in errors."""
    if isinstance(column, pa.ExtensionArray) and _is_string_type(column.storage.type):
        column = column.storage
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return _format_cells(column.dictionary, name, separator).take(column.indices)
    is_scalar = pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype)
    if pa.types.is_duration(dtype) or not (
        is_scalar or _is_string_type(dtype) or dtype == pa.null()
    ):
        raise ValueError(
            f"Column {name!r} has type {dtype}, which CSV cannot represent. Write a .parquet file."
        )
    texts = column.cast(TEXT_TYPE)
    if _is_string_type(dtype):
        texts = _escape_formulas(texts)
    elif pa.types.is_floating(dtype) and _has_integer_values(column):
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")
    if _has_any_character(texts, f'{separator}"\r\n'):
        needs_quotes = pc.match_substring_regex(texts, rf'[\x{ord(separator):02x}"\r\n]')
        quoted_texts = _join_elementwise('"', pc.replace_substring(texts, '"', '""'), '"')
        texts = pc.if_else(needs_quotes, quoted_texts, texts)
    return texts


def _escape_formulas(texts: pa.Array) -> pa.Array:
    """Return `texts` with an apostrophe before each cell that a spreadsheet would evaluate."""
    if not _has_any_character(texts, "=+@-\t\r"):
        return texts
    is_formula = _match_formulas(texts)
    if not is_formula.true_count:
        return texts
    return pc.if_else(is_formula, _join_elementwise("'", texts), texts)


def unescape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a parsed column without the apostrophes that `format_rows` adds."""
    if cells.type != TEXT_TYPE or not pc.any(has_prefix := pc.starts_with(cells, "'")).as_py():
        return cells
    is_escaped = pc.and_(has_prefix, _match_formulas(cells))
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(cells, 1), cells)


def _match_formulas(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    is_formula = pc.match_substring_regex(texts, _FORMULA_PATTERN)
    if not pc.any(is_formula).as_py():
        return is_formula
    return pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBER_PATTERN))


def _is_string_type(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def _has_integer_values(column: pa.Array) -> bool:
    values = column.cast(pa.float64())
    return pc.equal(pc.floor(values), values).true_count > 0


def _join_elementwise(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Return the element-wise concatenation of columns and constants. A null counts as ""."""
    arguments = [
        from_strings([part])[0] if isinstance(part, str) else part for part in (*parts, separator)
    ]
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _get_data_buffer(texts: pa.Array) -> memoryview:
    """Return the concatenated bytes of all cells of a `large_string` array, without copying."""
    if not len(texts):
        return memoryview(b"")
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, texts.offset + len(texts) + 1)
    return memoryview(data_buffer or b"")[offsets[texts.offset] : offsets[-1]]


def _has_any_character(texts: pa.Array, characters: str) -> bool:
    data = bytes(_get_data_buffer(texts))
    return any(byte in data for byte in characters.encode())
