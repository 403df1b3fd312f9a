"""Numbers and dates, centred and scaled so that the features do not depend on their units."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdus.features.base import EncodedRows, FeatureGroup, OnnxCellsLike, SchemaLike
from fdus.utils.jit import compile_kernel
from fdus.utils.long_integers import may_identify_row, round_location_and_spread
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

# A standard deviation this many times its robust estimate is due to a heavy tail, a sentinel such
# as 99999999, or one outlier. Dividing by it would leave the typical values almost no variance.
HEAVY_TAIL_STD_RATIO = 1.5
# Such a feature saturates at this many robust standard deviations, much like normal scores.
TAIL_SATURATION_STDS = 3.0
# A repeated value is a missing-value sentinel if its distance from all other values is this many
# times their range.
MIN_SENTINEL_DISTANCE = 5

MAX_FEATURE_VALUE = 1e15  # Features are clipped here, so that their squares fit in float32.
NO_SENTINEL = float(np.finfo(np.float64).max)  # The `missing_sentinel` of a feature without one.
_MAX_FINITE_VALUE = 1e150  # Larger values count as infinite, so that squares fit in float64.
_SCALING_SAMPLE_CELLS, _SCALING_SAMPLE_ROW_RANGE = 200_000, (500, 2000)


@dataclass(frozen=True)
class ScaledFeatures(FeatureGroup):
    """Standardised features. Every field has shape (n_features,).

    Feature `i` is `d / (1 + |d| * tail_compression[i]) * scale[i]`, where `d = v - center[i]` and
    `v` is the value in `column_indices[i]`, modulo `period[i]` unless that is 0. The feature is
    NaN where the value equals `missing_sentinel[i]`. A date with a zone is converted to local
    time before the modulo.
    """

    kind = "scaled"
    column_indices: np.ndarray
    period: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    tail_compression: np.ndarray
    missing_sentinel: np.ndarray

    @staticmethod
    def fit(
        encoded: EncodedRows,
        column_indices: np.ndarray,
        period: np.ndarray,
        may_have_sentinel: np.ndarray | bool = True,
    ) -> ScaledFeatures:
        """Return the scaling fitted to a sample of the rows, without constant periodic features.

        `may_have_sentinel` is true for the features in which a value such as -999 may mean missing.
        """

        def read_values(rows: np.ndarray | slice, features: list[int] | slice) -> np.ndarray:
            values = encoded.values[rows][:, column_indices[features]].astype(np.float64)
            periods = period[features]
            for column_index, offsets in encoded.utc_offsets.items():
                is_local = (column_indices[features] == column_index) & (periods > 0)
                values[:, is_local] += offsets[rows, None]
            values[:, periods > 0] %= periods[periods > 0]
            return values

        sample_size = int(
            np.clip(_SCALING_SAMPLE_CELLS // len(column_indices), *_SCALING_SAMPLE_ROW_RANGE)
        )
        is_sampled, rows = len(encoded) > sample_size, np.arange(len(encoded))
        if is_sampled:
            rows = np.random.default_rng(0).integers(len(encoded), size=sample_size)
        values = read_values(rows, slice(None))
        sentinels = np.where(
            may_have_sentinel & (period == 0), _detect_missing_sentinels(values), NO_SENTINEL
        )
        statistics = compute_scaling_statistics(np.where(values == sentinels, np.nan, values))
        if is_sampled:  # A feature that is constant in the sample is measured again on all rows.
            for i in np.flatnonzero(statistics[1] == 0).tolist():
                statistics[:, [i]] = compute_scaling_statistics(read_values(slice(None), [i]))
        is_kept = (statistics[1] > 0) | (period == 0)
        center, std, tail_compression = np.ascontiguousarray(statistics[:, is_kept])
        return ScaledFeatures(
            column_indices[is_kept],
            period[is_kept],
            center,
            1 / np.where(std, std, 1),
            tail_compression,
            sentinels[is_kept],
        )

    def drop_features(self, features: np.ndarray) -> ScaledFeatures:
        """Return the group without the features at the indices `features`."""
        return self.select_features(np.delete(np.arange(len(self.column_indices)), features))

    def select_features(self, features: np.ndarray) -> ScaledFeatures:
        """Return the group with only the features at the indices `features`."""
        return ScaledFeatures(*(getattr(self, field.name)[features] for field in fields(self)))

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [(column_index,) for column_index in self.column_indices.tolist()]

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        flat_values, row_stride, column_stride = encoded.flat_view
        column_offsets = (self.column_indices * column_stride).astype(np.uint64)
        _scale_features(
            flat_values,
            row_stride,
            column_offsets,
            self.period,
            self.center,
            self.scale,
            self.tail_compression,
            self.missing_sentinel,
            out,
            feature_offset,
        )
        for column_index, offsets in encoded.utc_offsets.items():
            if column_index in self._periodic_groups:
                features, group = self._periodic_groups[column_index]
                local_times = EncodedRows((encoded.values[:, column_index] + offsets)[:, None])
                local_features = np.empty((len(out), len(features)), out.dtype)
                group.transform_into(local_times, local_features, 0)
                out[:, feature_offset + features] = local_features

    @cached_property
    def _periodic_groups(self) -> dict[int, tuple[np.ndarray, ScaledFeatures]]:
        """By column, the indices of its periodic features and their group for that column alone."""
        groups = {}
        for column_index in np.unique(self.column_indices[self.period > 0]).tolist():
            features = np.flatnonzero((self.column_indices == column_index) & (self.period > 0))
            group = replace(self.select_features(features), column_indices=np.zeros_like(features))
            groups[column_index] = features, group
        return groups

    def store(self) -> dict[str, Any]:
        return {
            "slot": self.column_indices,
            "period": self.period,
            "center": self.center,
            "scale": self.scale,
            "bend": self.tail_compression,
            "unknown": self.missing_sentinel,
        }

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> ScaledFeatures:
        column_indices = record.array("slot", "int64", low=0, high=len(schema.input_indices) - 1)
        period, tail_compression = (
            record.array(key, "float64", column_indices.shape, 0) for key in ("period", "bend")
        )
        center, scale, sentinels = (
            record.array(key, "float64", column_indices.shape)
            for key in ("center", "scale", "unknown")
        )
        return ScaledFeatures(column_indices, period, center, scale, tail_compression, sentinels)

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        values = graph("Gather", inputs.values, self.column_indices, axis=1)
        values = graph("Where", graph("Equal", values, self.missing_sentinel), np.nan, values)
        for column_index, offsets in inputs.utc_offsets.items():
            is_local = (self.column_indices == column_index) & (self.period > 0)
            local_times = graph("Add", values, graph("Unsqueeze", offsets, [1]))
            values = graph("Where", is_local, local_times, values)
        if self.period.any():
            period = np.where(self.period > 0, self.period, 1)
            phase = graph("Mod", values, period, fmod=1)  # Negative for dates before 1970.
            phase = graph("Where", graph("Less", phase, 0.0), graph("Add", phase, period), phase)
            values = graph("Where", self.period > 0, phase, values)
        centred = graph.clip(graph("Sub", values, self.center), _MAX_FINITE_VALUE)
        divisor = graph("Add", graph("Mul", graph("Abs", centred), self.tail_compression), 1.0)
        compressed = graph("Div", centred, divisor)
        return graph.clip(graph("Mul", compressed, self.scale), MAX_FEATURE_VALUE)


def _detect_missing_sentinels(values: np.ndarray) -> np.ndarray:
    """Return each column's missing-value sentinel, or `NO_SENTINEL`.

    A sentinel is a repeated minimum or maximum that is far from at least 10 other distinct values.
    """
    sorted_values = np.sort(np.where(abs(values) < _MAX_FINITE_VALUE, values, np.nan).T)
    sentinels = np.full(values.shape[1], NO_SENTINEL)
    differences = np.diff(sorted_values)
    increments = np.where(differences > 0, differences, 0)
    max_increment, value_range = increments.max(axis=1, initial=0), increments.sum(axis=1)
    has_large_increment = max_increment * (1 + 1 / MIN_SENTINEL_DISTANCE) > value_range
    for j in np.flatnonzero(has_large_increment & ((differences > 0).sum(axis=1) >= 10)):
        column = sorted_values[j]
        distinct, counts = np.unique(column[column == column], return_counts=True)
        max_index = int(np.diff(distinct).argmax())
        extreme_index = 0 if max_index == 0 else -1 if max_index == len(distinct) - 2 else None
        if extreme_index is not None and counts[extreme_index] > 1:
            value = distinct[extreme_index]
            sentinels[j] = NO_SENTINEL if may_identify_row(value, counts[extreme_index]) else value
    return sentinels


def compute_scaling_statistics(values: np.ndarray) -> np.ndarray:
    """Return three statistics of each column's finite `values`, of shape (3, n_columns).

    They are the median, the standard deviation after tail compression, and the tail compression.
    """
    is_finite = abs(values) < _MAX_FINITE_VALUE
    center = _compute_masked_median(values, is_finite)
    centred = np.where(is_finite, values - center, 0)
    # The median absolute deviation skips values at the median, or it would be 0 for sparse columns.
    deviation = _compute_masked_median(abs(centred), centred != 0)
    center, deviation = round_location_and_spread(center, deviation)
    centred, robust_std = np.where(is_finite, values - center, 0), 1.4826 * deviation
    is_heavy_tailed = _compute_masked_std(centred, is_finite) > HEAVY_TAIL_STD_RATIO * robust_std
    tail_compression = np.divide(
        1, TAIL_SATURATION_STDS * robust_std, out=np.zeros(len(robust_std)), where=is_heavy_tailed
    )
    std = _compute_masked_std(centred / (1 + abs(centred) * tail_compression), is_finite)
    return np.array([center, std, tail_compression])


def _compute_masked_median(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return each column's lower median over `mask`, or 0 where the mask is empty."""
    sorted_values, counts = np.sort(np.where(mask, values, np.inf).T), mask.sum(axis=0)
    medians = sorted_values[np.arange(len(counts)), np.maximum(counts - 1, 0) // 2]
    return np.where(counts, medians, 0)


def _compute_masked_std(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation over `mask`. `values` must be 0 outside it."""
    counts = np.maximum(mask.sum(axis=0), 1)
    variance = (values**2).sum(axis=0) / counts - (values.sum(axis=0) / counts) ** 2
    return np.sqrt(np.maximum(variance, 0))


@compile_kernel
def _scale_features(
    flat_values: np.ndarray,
    row_stride: int,
    column_offsets: np.ndarray,
    period: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    tail_compression: np.ndarray,
    missing_sentinel: np.ndarray,
    out: np.ndarray,
    feature_offset: int,
) -> None:
    """Write the features of `ScaledFeatures` to the matrix `out`, from column `feature_offset` on.

    The arrays from `column_offsets` to `missing_sentinel` are (n_features,). Each column offset
    must lie within a row of `flat_values`.
    """
    for row in range(len(out)):
        row_offset = np.uint64(row * row_stride)
        for i in range(len(column_offsets)):
            value: float = np.float64(flat_values[row_offset + column_offsets[i]])
            value = np.nan if value == missing_sentinel[i] else value
            if period[i]:
                value %= period[i]
            value -= center[i]
            if tail_compression[i]:
                value = _clip_magnitude(value, _MAX_FINITE_VALUE)
                value /= 1 + abs(value) * tail_compression[i]
            feature_value = _clip_magnitude(value * scale[i], MAX_FEATURE_VALUE)
            out[row, np.uint64(feature_offset + i)] = feature_value


@compile_kernel
def _clip_magnitude(value: float, limit: float) -> float:
    """Return `value` clipped to ±`limit`. NaN stays NaN."""
    value = limit if value > limit else value
    return -limit if value < -limit else value
