"""Sixteen linear SVMs on the same sparse binary rows, trained together in SIMD lanes.

Training is bound by reading a row's coefficients from memory. One cache line holds a feature's
coefficient for every lane, so training all folds costs little more than training one.

A table here is a C-ordered float32 array with `SIMD_LANE_COUNT` columns. The kernels take the
rows as the `indices` and `row_offsets` of a CSR matrix, and assume that each index is in bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from fdus.features.ngrams import Ngrams
from fdus.utils.jit import compile_kernel

SIMD_LANE_COUNT = 16
SVM_EPOCHS = 3  # Eight are no more accurate.
# The intercept's prior variance, as a fraction of the mean prior variance of a row's score.
_INTERCEPT_VARIANCE_FRACTION = 0.1


def fit_sparse_svms(
    rows: Ngrams,
    row_scale: np.ndarray,
    y: np.ndarray,
    cost: np.ndarray,
    prior_variance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (n_features, n_lanes) and intercepts (n_lanes,) of linear SVMs.

    The squared hinge loss is minimised by dual coordinate descent (Hsieh et al., 2008). Row `i`
    has the value `row_scale[i]` at each of its features. In lane `k`, its loss is weighted by
    `cost[i, k]`, where 0 excludes the row, and coefficient `j` has the prior variance
    `prior_variance[j, k]`.
    """
    squared_norms = compute_row_sums(rows, prior_variance) * row_scale[:, None] ** 2
    # Normalising by each lane's mean squared norm makes `cost` dimensionless.
    is_used = cost > 0
    mean_norm = (squared_norms * is_used).sum(axis=0) / np.maximum(is_used.sum(axis=0), 1) + 1e-9
    dual_penalty = mean_norm / (2 * np.where(is_used, cost, 1))
    step_size = is_used / (squared_norms + _INTERCEPT_VARIANCE_FRACTION * mean_norm + dual_penalty)
    epoch_rows = np.tile(np.arange(len(y)), (SVM_EPOCHS, 1))
    row_order = np.random.default_rng(0).permuted(epoch_rows, axis=1)
    coef = allocate_aligned_table(len(prior_variance))
    intercept = np.zeros(SIMD_LANE_COUNT, np.float32)
    float32_arrays = (
        np.asarray(array, np.float32) for array in (row_scale, 2.0 * y - 1, dual_penalty, step_size)
    )
    intercept_variance = (_INTERCEPT_VARIANCE_FRACTION * mean_norm).astype(np.float32)
    _run_dual_coordinate_descent(
        rows.buckets,
        rows.row_offsets,
        row_order.ravel(),
        *float32_arrays,
        prior_variance,
        intercept_variance,
        np.zeros(cost.shape, np.float32),
        coef,
        intercept,
        np.zeros((1, SIMD_LANE_COUNT), np.float32),
    )
    return coef, intercept


def allocate_aligned_table(n_features: int) -> np.ndarray:
    """Return float32 zeros of shape (n_features, n_lanes), with rows aligned to cache lines."""
    buffer = np.zeros((n_features + 1) * SIMD_LANE_COUNT, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % SIMD_LANE_COUNT
    return buffer[start : start + n_features * SIMD_LANE_COUNT].reshape(n_features, SIMD_LANE_COUNT)


def compute_row_sums(rows: Ngrams, feature_values: np.ndarray) -> np.ndarray:
    """Return `X @ feature_values`, of shape (n_rows, n_lanes), for the binary matrix of `rows`."""
    out = np.zeros((len(rows.row_offsets) - 1, SIMD_LANE_COUNT), np.float32)
    _accumulate_row_sums(rows.buckets, rows.row_offsets, feature_values, out)
    return out


def compute_column_sums(rows: Ngrams, row_values: np.ndarray, n_features: int) -> np.ndarray:
    """Return `X.T @ row_values`, of shape (n_features, n_lanes), for the matrix of `rows`."""
    out = allocate_aligned_table(n_features)
    _accumulate_column_sums(
        rows.buckets, rows.row_offsets, np.ascontiguousarray(row_values, np.float32), out
    )
    return out


# Numba does not vectorise a loop of 16 iterations, and the scalar loop takes over twice as long.
# These intrinsics let a kernel hold one row of a table as a single LLVM vector.
_LLVM_VECTOR_TYPE = ir.VectorType(ir.FloatType(), SIMD_LANE_COUNT)
_intrinsic: Any = intrinsic  # Numba's annotations give the decorated function one argument too few.


class _SimdVectorType(types.Type):
    """The Numba type of a vector of `SIMD_LANE_COUNT` float32 values."""


_SIMD_VECTOR = _SimdVectorType("fdus_simd_vector")


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _SimdVectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR_TYPE)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return an LLVM pointer to row `arguments[1]` of the table `arguments[0]`."""
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(table.data, _LLVM_VECTOR_TYPE.as_pointer()), [arguments[1]])


@_intrinsic
def _load_vector(typing_context: Any, table: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=4)

    return _SIMD_VECTOR(table, types.intp), generate_code


@_intrinsic
def _store_vector(typing_context: Any, table: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.void(table, types.intp, _SIMD_VECTOR), generate_code


@_intrinsic
def _add_vectors(typing_context: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments)

    return _SIMD_VECTOR(_SIMD_VECTOR, _SIMD_VECTOR), generate_code


@_intrinsic
def _multiply_vectors(typing_context: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(*arguments)

    return _SIMD_VECTOR(_SIMD_VECTOR, _SIMD_VECTOR), generate_code


@compile_kernel
def _accumulate_row_sums(
    indices: np.ndarray, row_offsets: np.ndarray, feature_values: np.ndarray, out: np.ndarray
) -> None:
    """Add `X @ feature_values` to the table `out` (n_rows, n_lanes)."""
    for row in range(len(out)):
        total = _load_vector(out, row)
        for i in range(row_offsets[row], row_offsets[row + 1]):
            total = _add_vectors(total, _load_vector(feature_values, indices[np.uint64(i)]))
        _store_vector(out, row, total)


@compile_kernel
def _accumulate_column_sums(
    indices: np.ndarray, row_offsets: np.ndarray, row_values: np.ndarray, out: np.ndarray
) -> None:
    """Add `X.T @ row_values` to the table `out` (n_features, n_lanes)."""
    for row in range(len(row_values)):
        vector = _load_vector(row_values, row)
        for i in range(row_offsets[row], row_offsets[row + 1]):
            feature = indices[np.uint64(i)]
            _store_vector(out, feature, _add_vectors(_load_vector(out, feature), vector))


@compile_kernel
def _run_dual_coordinate_descent(
    indices: np.ndarray,
    row_offsets: np.ndarray,
    row_order: np.ndarray,
    row_scale: np.ndarray,
    sign: np.ndarray,
    dual_penalty: np.ndarray,
    step_size: np.ndarray,
    prior_variance: np.ndarray,
    intercept_variance: np.ndarray,
    dual_coef: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Update `dual_coef`, `coef` and `intercept` in place, with one step per row in `row_order`.

    `row_scale` and `sign`, the labels as ±1, are (n_rows,). `dual_penalty`, `step_size` and
    `dual_coef` are (n_rows, n_lanes). `prior_variance` and `coef` are (n_features, n_lanes).
    `intercept_variance` and `intercept` are (n_lanes,). `scratch` must be zeros, (1, n_lanes).
    """
    zeros = _load_vector(scratch, 0)
    for row in row_order:
        total = zeros
        for i in range(row_offsets[row], row_offsets[row + 1]):
            total = _add_vectors(total, _load_vector(coef, indices[np.uint64(i)]))
        _store_vector(scratch, 0, total)
        has_changed = False
        for lane in range(SIMD_LANE_COUNT):
            margin = sign[row] * (scratch[0, lane] * row_scale[row] + intercept[lane])
            gradient = margin - 1 + dual_penalty[row, lane] * dual_coef[row, lane]
            delta = max(-gradient * step_size[row, lane], -dual_coef[row, lane])
            dual_coef[row, lane] += delta
            intercept[lane] += delta * sign[row] * intercept_variance[lane]
            scratch[0, lane] = delta * sign[row] * row_scale[row]
            has_changed |= delta != 0
        if has_changed:
            deltas = _load_vector(scratch, 0)
            for i in range(row_offsets[row], row_offsets[row + 1]):
                feature = indices[np.uint64(i)]
                update = _multiply_vectors(deltas, _load_vector(prior_variance, feature))
                _store_vector(coef, feature, _add_vectors(_load_vector(coef, feature), update))
