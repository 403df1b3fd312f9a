"""The reader of JSON Lines files, which have one object per line."""

import json
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_strings
from fdus.data.files.readers.base import Chunk, Reader, check_column_count, compute_rows_per_block
from fdus.data.files.readers.lines import iter_text_lines
from fdus.data.files.readers.streams import TextFile

# Numbers are kept as text, so that a key may have the value 7 on one line and "V57" on the next.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class JsonLinesReader(Reader):
    """A JSON Lines file. Every key of any line is a column, and nested keys are "outer.inner"."""

    def __init__(self, file: TextFile) -> None:
        super().__init__(file.path)
        self._file = file
        has_value: dict[str, bool] = {}
        n_rows = 0
        for _, record in self._iter_records():
            has_value.update(
                {key: value is not None for key, value in record.items() if not has_value.get(key)}
            )
            check_column_count(len(has_value), self.path)
            n_rows += 1
        if not has_value:
            raise ValueError(f"{self.path} is empty.")
        # A nested object that is null on some lines must not become a column itself.
        parents = {
            key.rsplit(".", depth)[0]
            for key in has_value
            for depth in range(1, min(key.count("."), 20) + 1)
        }
        self._set_column_names([key for key in has_value if key not in parents or has_value[key]])
        if not self.columns:
            raise ValueError(f"{self.path} has no columns: its only key is empty.")
        self.estimated_bytes = 12 * n_rows * len(has_value)

    def _iter_records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the row number and the flattened object of each non-blank line."""
        for row_number, line in enumerate(iter_text_lines(self._file), start=1):
            if line.isspace():
                continue
            try:
                record = _DECODER.decode(line)
                is_row = isinstance(record, dict) and not _is_columnar_json(record, line)
                record = _flatten_record(record) if is_row and line.count("{") > 1 else record
            except ValueError, RecursionError:
                is_row = False
            if not is_row:
                raise ValueError(
                    f"{self.path}, row {row_number} is not a JSON object of one row: "
                    f"{line[:60]!r}. Save the data as JSON Lines, with an object on each line, or "
                    "as CSV or Parquet."
                )
            yield row_number, record

    def _read_chunks(self, columns: list[str], float_names: Collection[str]) -> Iterator[Chunk]:
        records = self._iter_records()
        # Blocks are smaller, because Python objects take several times the memory of Arrow cells.
        while block := list(islice(records, compute_rows_per_block(8 * len(self.columns)))):
            arrays = [
                from_strings([_format_json_value(record.get(name)) for _, record in block])
                for name in columns
            ]
            row_numbers = np.array([row_number for row_number, _ in block])
            yield Chunk(pa.Table.from_arrays(arrays, columns), row_numbers)


def _is_columnar_json(record: dict[str, Any], line: str) -> bool:
    """Return whether `record` is an entire table: all lists, or objects keyed by row index."""
    if "[" not in line and '"0"' not in line:
        return False
    return all(
        isinstance(value, list) or (isinstance(value, dict) and all(map(str.isdecimal, value)))
        for value in record.values()
    )


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    flattened = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flattened.update(
                {f"{key}.{inner_key}": cell for inner_key, cell in _flatten_record(value).items()}
            )
        else:
            flattened[key] = value
    return flattened


def _format_json_value(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value or None
    return json.dumps(value, ensure_ascii=False)
