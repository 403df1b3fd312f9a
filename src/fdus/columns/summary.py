"""Per-column statistics of a table, accumulated block by block.

Summaries are merged, so inference does not depend on row order or on block boundaries.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from fdus.data import cells as arrow
from fdus.data.rows import ReadOptions, Rows, is_sparse

# A `ValueCounts` that exceeds either limit drops its least frequent values.
MAX_LEVELS = 2_000_000
MAX_COUNTED_VALUE_BYTES = 64 << 20
# Integers whose range exceeds this multiple of the row count are not row numbers.
MAX_ID_SPAN_PER_ROW = 10
ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|no|nr|number|row)$)|[a-z](Id|ID)$")
NUMERIC_STORAGE_TYPES = {"integer", "fraction", "boolean", "time"}
_PREFIX_ROW_COUNT = 64  # Enough rows to show that most measurements vary and are fractional.
# Above this, processing a dictionary costs more than hashing the decoded rows.
_MAX_DICTIONARY_VALUES_PER_ROW = 32
# A block with more distinct texts, all numbers or timestamps of one format, is subsampled.
_MAX_VALUES_BEFORE_SUBSAMPLING = 2000
_SUBSAMPLE_SIZE = 200

# Whether a block's distinct texts share one format, so that a subsample can represent them.
type FormatPredicate = Callable[[pa.Array], bool]


@dataclass
class ValueCounts:
    """The distinct values of a column, texts or integers, and the count of each.

    `parts` are pairs of values and counts. A value may be in several until `merge_parts` is called.
    """

    parts: list[tuple[pa.Array, np.ndarray]]
    n_dropped: int = 0  # Distinct values that were dropped to stay within the size limits.
    is_subsampled: bool = False  # Some values were counted as other values of the same format.

    @staticmethod
    def from_cells(cells: pa.Array, is_uniform: FormatPredicate | None = None) -> ValueCounts:
        """Return the counts of non-null `cells`, subsampled if many and `is_uniform` holds."""
        values, indices = arrow.factorise_cells(cells)
        if len(values) > _MAX_DICTIONARY_VALUES_PER_ROW * len(indices):
            return ValueCounts.from_cells(arrow.decode_dictionary(cells), is_uniform)
        counts = np.bincount(indices, minlength=len(values) + 1)[:-1]
        if is_uniform and np.count_nonzero(counts) > _MAX_VALUES_BEFORE_SUBSAMPLING:
            used_values, used_counts = _drop_zero_counts(values, counts)
            if is_uniform(used_values):
                starts = np.arange(0, len(used_values), len(used_values) // _SUBSAMPLE_SIZE)
                part = arrow.take_cells(used_values, starts), np.add.reduceat(used_counts, starts)
                return ValueCounts([part], is_subsampled=True)
        return ValueCounts([(values, counts)])

    def add_counts(self, other: ValueCounts) -> None:
        """Add the counts of `other` in place."""
        self.is_subsampled |= other.is_subsampled
        for values, counts in other.parts:
            if values.equals(self.parts[-1][0]):  # The slices of a frame share one dictionary.
                counts = counts + self.parts.pop()[1]
            self.parts.append((values, counts))
        part_sizes = [values.nbytes for values, _ in self.parts]
        # Merging only when the size has doubled keeps the total work linear.
        if sum(part_sizes) > 2 * part_sizes[0] + (1 << 20):
            self.merge_parts()

    def merge_parts(self) -> tuple[pa.Array, np.ndarray]:
        """Merge `parts` into one within the size limits, and return its values and counts."""
        self.parts = [_drop_zero_counts(*part) for part in self.parts]
        values, counts = self.parts[0]
        if len(self.parts) > 1:
            values, indices = arrow.factorise_cells(
                pa.concat_arrays([part_values for part_values, _ in self.parts])
            )
            all_counts = np.concatenate([part_counts for _, part_counts in self.parts])
            counts = np.bincount(indices, all_counts).astype(np.int64)
        capacity = min(MAX_LEVELS, len(values) * MAX_COUNTED_VALUE_BYTES // max(values.nbytes, 1))
        if capacity < len(values):
            self.n_dropped += len(values) - capacity
            kept_indices = np.argsort(-counts, kind="stable")[:capacity]
            values, counts = arrow.take_cells(values, kept_indices), counts[kept_indices]
        self.parts = [(values, counts)]
        return values, counts


def _drop_zero_counts(values: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    is_used = counts > 0
    if is_used.all():
        return values, counts
    return arrow.filter_cells(values, is_used), counts[is_used]


@dataclass
class Summary:
    """The statistics of one column over all rows, from which its kind is inferred and fitted."""

    name: str
    n_rows: int
    n_present: int  # Non-null cells. For stored fractional numbers it is only a lower bound.
    # How the cells are stored: "text", "date", "bytes", "collection" or `NUMERIC_STORAGE_TYPES`.
    storage_types: set[str]
    minimum: float  # This field and the next three describe cells stored as numbers or dates.
    maximum: float
    is_integer_valued: bool
    n_large_integers: int  # Integers too large for a float64 to represent exactly.
    value_counts: ValueCounts | None
    blobs: list[bytes]  # Evenly spaced cells of the first block, if they are bytes.
    read_options: ReadOptions
    declared_kind: str | None = None  # By the user or by the container.
    zone_names: set[str] = field(default_factory=set)  # Of stored timestamps, unless naive.
    hints: dict[str, str] = field(default_factory=dict)  # Format settings, such as "decimal".
    # A cache by column class, so that `recognise`, `infer_hints` and `fit` parse the texts once.
    parse_results: dict[type, object] = field(default_factory=dict)

    @cached_property
    def _merged_counts(self) -> tuple[pa.Array, np.ndarray]:
        return (
            self.value_counts.merge_parts()
            if self.value_counts
            else (arrow.from_strings([]), np.zeros(0, int))
        )

    @cached_property
    def texts(self) -> pa.Array:
        """The distinct cells as untrimmed text. Beyond the size limits, only the most frequent."""
        return arrow.as_text(self._merged_counts[0])

    @property
    def counts(self) -> np.ndarray:
        """The number of rows with each of `texts`, of shape (n_texts,)."""
        return self._merged_counts[1]

    @property
    def n_distinct(self) -> int:
        return len(self.counts) + (self.value_counts.n_dropped if self.value_counts else 0)

    @property
    def has_all_texts(self) -> bool:
        """Whether every non-null cell was counted under its exact text."""
        if self.value_counts is None or self.value_counts.is_subsampled:
            return not self.n_present
        return bool(self.counts.sum() == self.n_present or self.value_counts.n_dropped)

    @property
    def directory(self) -> Path | None:
        return self.read_options.directory


class TableSummary:
    """The statistics of all columns of `rows`, in arrays of shape (n_columns,) for wide tables.

    Columns in `text_columns` are counted as text whatever their storage type. Other text columns
    may be subsampled if `is_uniform` holds. Integers are counted if they might identify the
    `total_row_count` rows of the source; 0 disables that.
    """

    def __init__(
        self,
        rows: Rows,
        text_columns: Collection[str] = (),
        total_row_count: int = 0,
        is_uniform: FormatPredicate | None = None,
    ) -> None:
        self.n_rows, n_columns = rows.shape
        self.names = rows.names or [f"x{j}" for j in range(n_columns)]
        self.read_options = rows.read_options
        self.minima, self.maxima = np.full((2, n_columns), np.nan)
        self.n_present, self.n_fractional_blocks, self.n_large_integers = np.zeros(
            (3, n_columns), np.int64
        )
        self.indices_by_storage_type: dict[str, set[int]] = defaultdict(set)
        self.value_counts: dict[int, ValueCounts] = {}
        self.zone_names: dict[int, set[str]] = {}
        self.blobs: dict[int, list[bytes]] = {}
        if not self.n_rows:
            return
        rows = Rows(rows.values.toarray()) if is_sparse(rows.values) else rows
        if isinstance(rows.values, np.ndarray) and rows.values.dtype != object:
            self._add_numbers(rows.values, np.arange(n_columns))
            storage_type = "fraction" if rows.values.dtype.kind == "f" else "integer"
            non_empty_indices = np.flatnonzero(self.n_present).tolist()
            self.indices_by_storage_type[storage_type] = set(non_empty_indices)
        else:
            for j in range(n_columns):
                self._add_cells(
                    j, rows.get_cells(j), None if self.names[j] in text_columns else is_uniform
                )
        text_indices = (
            [j for j, name in enumerate(self.names) if name in text_columns] if text_columns else ()
        )
        for j in text_indices:
            if j not in self.value_counts and j not in self.blobs and self.n_present[j]:
                self.value_counts[j] = ValueCounts.from_cells(arrow.as_text(rows.get_cells(j)))
                self.n_present[j] = self.value_counts[j].parts[0][1].sum()
        for j in self._find_identifier_candidates(total_row_count):
            values = arrow.to_numpy(rows.get_cells(j))
            integers, counts = np.unique(
                values[values == values].astype(np.int64), return_counts=True
            )
            self.value_counts[j] = ValueCounts([(arrow.from_numpy(integers), counts)])

    def _add_cells(self, j: int, cells: pa.Array, is_uniform: FormatPredicate | None) -> None:
        storage_type = _get_storage_type(cells)
        self.n_present[j] = len(cells) - cells.null_count
        if storage_type == "text":
            self.value_counts[j] = ValueCounts.from_cells(cells, is_uniform)
        elif storage_type in ("bytes", "collection"):
            present = cells.drop_null() if storage_type == "bytes" else []
            self.blobs[j] = [
                present[i].as_py() for i in range(0, len(present), len(present) // 40 + 1)
            ]
        elif self.n_present[j]:
            self._add_numbers(arrow.to_floats(cells.drop_null())[:, None], np.array([j]))
        if storage_type == "date" and self.n_present[j] and cells.type.tz:
            self.zone_names[j] = {cells.type.tz}
        if self.n_present[j] or storage_type == "collection":
            self.indices_by_storage_type[storage_type].add(j)
        else:
            self.value_counts.pop(j, None)

    def _add_numbers(self, values: np.ndarray, indices: np.ndarray) -> None:
        """Set the statistics of the columns `indices` from `values`, of shape (n_rows, n_indices).

        If a column's first `_PREFIX_ROW_COUNT` rows vary and are fractional, the rest are skipped.
        """
        if len(values) > _PREFIX_ROW_COUNT and values.dtype.kind == "f":
            self._add_numbers(values[:_PREFIX_ROW_COUNT], indices)
            is_varying = self.minima[indices] < self.maxima[indices]
            is_unresolved = ~((self.n_fractional_blocks[indices] > 0) & is_varying)
            if not is_unresolved.any():
                return
            if not is_unresolved.all():
                values, indices = values[:, is_unresolved], indices[is_unresolved]
        self.minima[indices], self.maxima[indices] = np.fmin.reduce(values), np.fmax.reduce(values)
        if values.dtype.kind == "f":
            self.n_present[indices] = np.count_nonzero(values == values, axis=0)
            self.n_fractional_blocks[indices] = (values > np.floor(values)).any(axis=0)
            return
        self.n_present[indices] = len(values)
        if max(-self.minima[indices].min(), self.maxima[indices].max()) >= arrow.MAX_EXACT_INTEGER:
            is_large = abs(values.astype(float)) >= arrow.MAX_EXACT_INTEGER
            self.n_large_integers[indices] = is_large.sum(axis=0)

    def _find_identifier_candidates(self, total_row_count: int) -> list[int]:
        """Return the indices of uncounted integer columns whose range lets most rows differ."""
        magnitudes = np.maximum(-self.minima, self.maxima)
        exact_maxima = np.where(magnitudes < arrow.MAX_EXACT_INTEGER, self.maxima, np.nan)
        spans = exact_maxima - self.minima + 1
        is_candidate = (
            (self.n_fractional_blocks == 0)
            & (spans > (self.n_present - _PREFIX_ROW_COUNT) / 2)
            & (total_row_count > 0)
        )
        uncounted_indices = (
            self.indices_by_storage_type["integer"] | self.indices_by_storage_type["fraction"]
        ) - self.value_counts.keys()
        max_span = MAX_ID_SPAN_PER_ROW * total_row_count
        return [
            j
            for j in np.flatnonzero(is_candidate).tolist()
            if j in uncounted_indices
            and (spans[j] <= max_span or ID_NAME_PATTERN.search(self.names[j]))
        ]

    def merge_summary(self, other: TableSummary) -> TableSummary:
        """Add `other`, the summary of more rows of the same columns, in place. Return `self`."""
        self.n_rows += other.n_rows
        self.minima = np.fmin(self.minima, other.minima)
        self.maxima = np.fmax(self.maxima, other.maxima)
        self.n_present += other.n_present
        self.n_fractional_blocks += other.n_fractional_blocks
        self.n_large_integers += other.n_large_integers
        self.blobs = other.blobs | self.blobs
        for j, zone_names in other.zone_names.items():
            self.zone_names[j] = self.zone_names.get(j, set()) | zone_names
        for storage_type, indices in other.indices_by_storage_type.items():
            self.indices_by_storage_type[storage_type] |= indices
        for j, other_counts in other.value_counts.items():
            counts = self.value_counts.setdefault(j, other_counts)
            # A column that is text in one block and numbers in another is recounted later.
            has_same_type = counts.parts[0][0].type == other_counts.parts[0][0].type
            if counts is not other_counts and has_same_type:
                counts.add_counts(other_counts)
        return self

    def build_column_summaries(self, types: Mapping[str, str]) -> dict[str, Summary]:
        """Return each column's `Summary` by name. `types` are the kinds that the user declared."""
        return {
            name: self._build_column_summary(j, name, types) for j, name in enumerate(self.names)
        }

    def _build_column_summary(self, j: int, name: str, types: Mapping[str, str]) -> Summary:
        storage_types = {
            storage_type
            for storage_type, indices in self.indices_by_storage_type.items()
            if j in indices
        }
        return Summary(
            name,
            self.n_rows,
            int(self.n_present[j]),
            storage_types,
            float(self.minima[j]),
            float(self.maxima[j]),
            not self.n_fractional_blocks[j],
            int(self.n_large_integers[j]),
            self.value_counts.get(j),
            self.blobs.get(j, []),
            self.read_options,
            types.get(name) or self.read_options.declared_types.get(name),
            self.zone_names.get(j, set()),
        )


def _get_storage_type(cells: pa.Array) -> str:
    if arrow.is_text(cells) or pa.types.is_null(cells.type):
        return "text"
    for storage_type, is_match in (
        ("fraction", pa.types.is_floating),
        ("integer", pa.types.is_integer),
        ("boolean", pa.types.is_boolean),
        ("date", pa.types.is_timestamp),
        ("time", lambda dtype: pa.types.is_time(dtype) or pa.types.is_duration(dtype)),
        ("bytes", pa.types.is_large_binary),
    ):
        if is_match(cells.type):
            return storage_type
    return "collection"
