"""Histogram bins that are fitted on the training rows, and applied to new rows unchanged."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdus.columns.base import Column
from fdus.columns.schema import Schema
from fdus.features.base import EncodedRows
from fdus.model.monitoring.proxies import ColumnProxies, compute_date_edges
from fdus.utils.jit import compile_vector_kernel
from fdus.utils.long_integers import compute_thresholds
from fdus.utils.storage.records import Record

# Every histogram has a bin for missing values, one for unseen levels, and then its value bins.
MISSING_BIN, UNSEEN_BIN, FIRST_VALUE_BIN = 0, 1, 2
N_QUANTILE_BINS = 16  # Distances are then accurate to 1/16, far below the alarm threshold.
# The edges between quantile bins, two around the mode, and an outlier edge at each end.
N_BIN_EDGES = N_QUANTILE_BINS + 3
N_HISTOGRAM_BINS = FIRST_VALUE_BIN + N_BIN_EDGES + 1
MIN_BIN_ROWS = 10  # No edge depends on fewer rows, so that none discloses a row's value.
MIN_MODE_FRACTION = 0.3  # A value this frequent would mask a shift in the other values.


@dataclass(frozen=True)
class HistogramBins:
    """The histogram bins of each monitored column.

    Attributes
    ----------
    column_indices : ndarray of shape (n_monitored,)
        Each monitored column's index in the encoded values.
    edges : ndarray of shape (n_monitored, N_BIN_EDGES)
        The sorted bin edges of a numeric column, padded with infinity.
    level_offsets : ndarray of shape (n_monitored,)
        A categorical column's offset in `level_bins`, or -1 for any other column.
    level_bins : ndarray of uint8
        The bin of `code` in column `i` is `level_bins[level_offsets[i] + code]`.
    mode_bins : ndarray of shape (n_monitored,)
        The bin of a column's mode, or `MISSING_BIN` if no value has `MIN_MODE_FRACTION`.
    proxies : ColumnProxies
        The columns whose `edges` apply to a proxy, and not to the encoded value.
    """

    column_indices: np.ndarray
    edges: np.ndarray
    level_offsets: np.ndarray
    level_bins: np.ndarray
    mode_bins: np.ndarray
    proxies: ColumnProxies = field(default_factory=ColumnProxies)

    @staticmethod
    def fit(
        column_indices: np.ndarray,
        columns: list[Column],
        values: np.ndarray,
        weight: np.ndarray,
        is_time_dependent: np.ndarray,
    ) -> HistogramBins:
        """Return the bins for `values` of shape (n_rows, len(columns)).

        A numeric column that `is_time_dependent` gets only edges that detect a change of unit.
        """
        edges = np.full((len(column_indices), N_BIN_EDGES), np.inf)
        mode_bins = np.full(len(column_indices), MISSING_BIN, np.int64)
        level_bin_arrays = [np.empty(0, np.uint8)]
        for i, column in enumerate(columns):
            if column.n_levels:
                codes = values[:, i].astype(np.int64)
                level_bins, mode_bins[i] = _assign_level_bins(column, codes, weight)
                level_bin_arrays.append(level_bins)
            elif is_time_dependent[i]:
                unit_edges = _compute_unit_edges(values[:, i])
                edges[i, : len(unit_edges)] = unit_edges
            else:
                column_edges, mode_bins[i] = _compute_bin_edges(values[:, i])
                edges[i, : len(column_edges)] = column_edges
        level_offsets, _ = _compute_level_offsets(columns)
        return HistogramBins(
            column_indices, edges, level_offsets, np.concatenate(level_bin_arrays), mode_bins
        )

    def with_proxies(
        self,
        columns: list[Column],
        encoded: EncodedRows,
        rows: np.ndarray,
        is_stationary_date: np.ndarray,
    ) -> HistogramBins:
        """Return the bins with those of dates and texts refitted to their proxies in `rows`."""
        proxies = ColumnProxies.fit(columns, self.column_indices, encoded, rows, is_stationary_date)
        edges, mode_bins = self.edges.copy(), self.mode_bins.copy()
        proxy_values = proxies.compute_values(self.column_indices, encoded, rows)
        for i, values in zip(proxies.indices, proxy_values.T, strict=True):
            if i in proxies.date_indices:
                seconds = encoded.values[rows, self.column_indices[i]]
                column_edges = np.array(compute_date_edges(seconds, values))
            else:
                column_edges, mode_bins[i] = _compute_bin_edges(values)
            edges[i] = np.append(column_edges, [np.inf] * (N_BIN_EDGES - len(column_edges)))
        return replace(self, edges=edges, mode_bins=mode_bins, proxies=proxies)

    @cached_property
    def is_ordered(self) -> np.ndarray:
        """The mask of the monitored columns that are not categorical."""
        return self.level_offsets < 0

    def compute_bin_counts(
        self, encoded: EncodedRows, rows: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return the summed `weight` of `rows`, of shape (n_monitored, N_HISTOGRAM_BINS)."""
        counts = self._count_values(encoded, rows, self.column_indices, weight, slice(None))
        if len(indices := self.proxies.indices):
            values = EncodedRows(self.proxies.compute_values(self.column_indices, encoded, rows))
            counts[indices] = self._count_values(
                values, np.arange(len(rows)), np.arange(len(indices)), weight, indices
            )
        return counts

    def _count_values(
        self,
        encoded: EncodedRows,
        rows: np.ndarray,
        column_indices: np.ndarray,
        weight: np.ndarray,
        monitored: np.ndarray | slice,
    ) -> np.ndarray:
        """Return the bin counts of `column_indices`, in the bins of the `monitored` columns."""
        counts = np.zeros((len(column_indices), N_HISTOGRAM_BINS))
        flat_values, row_stride, column_stride = encoded.flat_view
        _accumulate_bin_counts(
            flat_values,
            rows * row_stride,
            column_indices * column_stride,
            weight,
            self.edges[monitored],
            self.level_offsets[monitored],
            self.level_bins,
            counts,
            weight.copy(),
        )
        return counts

    def store(self) -> dict[str, Any]:
        return {
            "slot": self.column_indices,
            "edges": self.edges,
            "table": self.level_bins,
            "mode": self.mode_bins,
            **self.proxies.store(),
        }

    @staticmethod
    def load(record: Record, schema: Schema) -> HistogramBins:
        column_indices = record.array("slot", "int64", low=0, high=len(schema.input_indices) - 1)
        edges = record.array("edges", "float64", (len(column_indices), N_BIN_EDGES), high=np.inf)
        record.check_field((edges[:, 1:] >= edges[:, :-1]).all(), "edges", "be non-decreasing")
        columns = [schema.columns[j] for j in schema.input_indices[column_indices]]
        level_offsets, code_count = _compute_level_offsets(columns)
        level_bins = record.array("table", "uint8", (code_count,), 0, N_HISTOGRAM_BINS - 1)
        mode_bins = record.array("mode", "int64", column_indices.shape, 0, N_HISTOGRAM_BINS - 1)
        proxies = ColumnProxies.load(record, columns)
        return HistogramBins(column_indices, edges, level_offsets, level_bins, mode_bins, proxies)


def find_binnable_columns(schema: Schema, excluded_names: Collection[str] = ()) -> np.ndarray:
    """Return the indices of the encoded columns that hold data, except for `excluded_names`.

    The encoded value of an object column, such as text, only indicates whether a cell is missing.
    """
    columns = [schema.columns[j] for j in schema.input_indices]
    has_values = [
        bool(column.periods or column.n_levels or column.has_objects) for column in columns
    ]
    is_included = [column.name not in excluded_names for column in columns]
    return np.flatnonzero(np.logical_and(has_values, is_included))


def _compute_level_offsets(columns: list[Column]) -> tuple[np.ndarray, int]:
    """Return `HistogramBins.level_offsets`, and the length of `level_bins`."""
    code_counts = np.array(
        [column.n_levels and column.n_levels + 1 for column in columns], np.int64
    )
    return np.where(code_counts > 0, code_counts.cumsum() - code_counts, -1), int(code_counts.sum())


def _compute_bin_edges(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a numeric column's bin edges, and the bin of its mode. No edge is one of `values`."""
    sorted_values = np.sort(values[abs(values) < 1e300])
    if len(sorted_values) < 2 * MIN_BIN_ROWS:
        return np.empty(0), MISSING_BIN
    is_new_value = sorted_values[1:] > sorted_values[:-1]
    offsets = np.flatnonzero(np.concatenate([[True], is_new_value, [True]]))
    unique_values, counts = sorted_values[offsets[:-1]], offsets[1:] - offsets[:-1]
    mode_index = counts.argmax()
    if counts[mode_index] < max(MIN_MODE_FRACTION * len(sorted_values), MIN_BIN_ROWS):
        quantile_edges = _compute_quantile_edges(unique_values, counts)
        return np.unique([*quantile_edges, *_compute_outlier_edges(sorted_values)]), MISSING_BIN
    mode, counts[mode_index] = unique_values[mode_index], 0
    tolerance = 1e-6 * abs(mode) + 1e-30  # Covers the same value rounded to single precision.
    other_values = sorted_values[sorted_values != mode]
    outlier_edges = (
        _compute_outlier_edges(other_values, mode) if len(other_values) >= 2 * MIN_BIN_ROWS else ()
    )
    quantile_edges = _compute_quantile_edges(unique_values, counts)
    edges = np.unique([*quantile_edges, *outlier_edges, mode - tolerance, mode + tolerance])
    return edges, FIRST_VALUE_BIN + int(edges.searchsorted(mode))


def _compute_quantile_edges(unique_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return midpoints between adjacent `unique_values` that give bins of about equal `counts`."""
    cumulative_counts = counts.cumsum()
    total_count = cumulative_counts[-1]
    n_bins = max(min(N_QUANTILE_BINS, total_count // MIN_BIN_ROWS), 1)
    last_indices = cumulative_counts.searchsorted(np.arange(1, n_bins) * total_count // n_bins)
    last_indices = last_indices[total_count - cumulative_counts[last_indices] >= MIN_BIN_ROWS]
    return compute_thresholds(unique_values[last_indices], unique_values[last_indices + 1])


def _compute_outlier_edges(sorted_values: np.ndarray, *mode: float) -> tuple[float, ...]:
    """Return rounded lower and upper edges just outside the trimmed range of `sorted_values`.

    They are independent of the extreme values. The result is empty if the range is negligible.
    """
    tail_count = max(MIN_BIN_ROWS, len(sorted_values) // 200)
    low, high = sorted_values[tail_count - 1], sorted_values[-tail_count]
    value_range = max(high, *mode, low) - min(low, *mode, high)
    if value_range <= 1e-12 * abs(high) + 1e-300:
        return ()
    step = _floor_to_power_of_ten(value_range)
    lower_edge = (np.floor(low / step) - 0.5) * step
    upper_edge = (np.ceil(high / step) + 0.5) * step
    # Rescaling moves positive values towards zero but never past it, so keep the edge positive.
    return max(lower_edge, _floor_to_power_of_ten(low) / 2) if low > 0 else lower_edge, upper_edge


def _compute_unit_edges(values: np.ndarray) -> list[float]:
    """Return edges 10 to 100 times below and above a number that advances slowly, as a year does.

    The result is empty if the number more than doubles, since it may then go anywhere.
    """
    values = values[(abs(values) < 1e300)]
    if len(values) < 2 * MIN_BIN_ROWS:
        return []
    low, high = np.sort(values)[[MIN_BIN_ROWS - 1, -MIN_BIN_ROWS]]
    if not 0 < high / 2 < low:
        return []
    return [_floor_to_power_of_ten(low) / 10, _floor_to_power_of_ten(high) * 100]


def _floor_to_power_of_ten(value: float) -> float:
    return 10 ** np.floor(np.log10(value))


def _assign_level_bins(
    column: Column, codes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the bin of each code of a categorical column, and the bin of its mode."""
    code_weights = np.bincount(codes, weight, column.n_levels + 1)
    level_bins = np.full(len(code_weights), UNSEEN_BIN, np.uint8)
    is_level = np.arange(len(code_weights)) > 0
    if missing_code := column.missing_code:
        level_bins[missing_code], is_level[missing_code] = MISSING_BIN, False
    levels = np.flatnonzero(is_level)
    levels = levels[np.argsort(-code_weights[levels], kind="stable")]
    fractions = code_weights[levels] / (code_weights[levels].sum() or 1.0)
    # The most frequent levels get one bin each. The others fill the remaining bins evenly.
    frequent_count = N_QUANTILE_BINS if len(levels) <= N_QUANTILE_BINS else N_QUANTILE_BINS // 2
    frequent_levels, infrequent_levels = levels[:frequent_count], levels[frequent_count:]
    tail_fractions = fractions[frequent_count:]
    tail_quantiles = (tail_fractions.cumsum() - tail_fractions) / (tail_fractions.sum() or 1.0)
    tail_bins = (tail_quantiles * (N_QUANTILE_BINS - frequent_count)).astype(np.int64)
    level_bins[frequent_levels] = FIRST_VALUE_BIN + np.arange(len(frequent_levels))
    level_bins[infrequent_levels] = FIRST_VALUE_BIN + frequent_count + tail_bins
    has_mode = len(levels) and fractions[0] >= MIN_MODE_FRACTION
    return level_bins, FIRST_VALUE_BIN if has_mode else MISSING_BIN


@compile_vector_kernel
def _accumulate_bin_counts(
    flat_values: np.ndarray,
    row_offsets: np.ndarray,
    column_offsets: np.ndarray,
    weight: np.ndarray,
    edges: np.ndarray,
    level_offsets: np.ndarray,
    level_bins: np.ndarray,
    counts: np.ndarray,
    column_buffer: np.ndarray,
) -> None:
    """Fill `counts`, which must be zeros, with the summed `weight` in each bin of each column.

    `column_buffer` has one element per row. Categorical codes are not bounds-checked.
    """
    for i in range(len(column_offsets)):
        numeric_weight = 0.0
        for row in range(len(column_buffer)):
            column_buffer[row] = flat_values[np.uint64(row_offsets[row] + column_offsets[i])]
            if column_buffer[row] != column_buffer[row]:
                counts[i, MISSING_BIN] += weight[row]
            elif level_offsets[i] >= 0:
                counts[i, level_bins[level_offsets[i] + int(column_buffer[row])]] += weight[row]
            else:
                numeric_weight += weight[row]
        # One pass per edge vectorises, unlike one binary search per value.
        remaining_weight = numeric_weight
        for k in range(N_BIN_EDGES if numeric_weight else 0):
            edge, weight_above = edges[i, k], 0.0
            for row in range(len(column_buffer)):
                weight_above += weight[row] * (column_buffer[row] > edge)
            counts[i, FIRST_VALUE_BIN + k] = max(remaining_weight - weight_above, 0.0)
            remaining_weight = weight_above
        counts[i, N_HISTOGRAM_BINS - 1] += remaining_weight
