"""Columns of format 1 model files, which parse cells as the release that wrote them did."""

from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import Column
from fdus.columns.category import CategoryColumn
from fdus.columns.number import NumberColumn
from fdus.data.cells import TIME_OF_DAY_TYPE, is_missing, is_timestamp, to_microseconds


class Format1NumberColumn(NumberColumn):
    """A number column in which a time of day is in nanoseconds."""

    tag = "number1"

    def value(self, cell: Any) -> float:
        return super().value(cell) * (1e9 if isinstance(cell, time) else 1)

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        return (
            super().parse_cells(cells) * 1e9
            if cells.type == TIME_OF_DAY_TYPE
            else super().parse_cells(cells)
        )


class Format1CategoryColumn(CategoryColumn):
    """A category column that ignores only case and padding: 7 is not 007, nor is "NA" missing."""

    tag = "category1"

    @staticmethod
    def normalise_text(text: str | None) -> str:
        return "" if text is None else text.strip().lower()

    def _find_canonical_code(self, key: str) -> int:
        """Return the code of a timestamp level that `key` spells without trailing zeros, or 0."""
        codes = self._codes_by_key
        return codes.get(f"{key} 00:00:00.000000") or codes.get(f"{key}.000000", 0)

    def value(self, cell: Any) -> float:
        if not isinstance(cell, date) or is_missing(cell):
            return super().value(str(cell) if isinstance(cell, bool | np.bool_) else cell)
        # Format 1 stores a categorical date as a full timestamp, and a period as its day, month,
        # quarter or year.
        timestamp = datetime(1970, 1, 1) + timedelta(microseconds=to_microseconds(cell))
        quarter = (timestamp.month + 2) // 3
        patterns = ("%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d", "%Y-%m", f"%Yq{quarter}", "%Y")
        codes = (self._compute_code(timestamp.strftime(pattern)) for pattern in patterns)
        return next(filter(None, codes), 0)

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        return (
            Column.parse_cells(self, cells) if is_timestamp(cells) else super().parse_cells(cells)
        )
