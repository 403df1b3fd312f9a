"""Kernels that run and train an MLP with two hidden ReLU layers.

`w1` and `w2` are the weights of the hidden layers, and `w_out` those of the output. The last input
and unit 0 of each hidden layer are fixed at 1, so their weights are the biases. Inputs, weights
and activations are C-ordered float32 arrays.
"""

from contextlib import nullcontext

import numpy as np

from fdus.utils.jit import compile_vector_kernel
from fdus.utils.parallel import single_threaded_blas

SOFT_CLIP_LIMIT = 5.0  # Inputs saturate at this many standard deviations.
_FORWARD_TILE_ROWS = 64  # Rows in one matrix product.
_FORWARD_CHUNK_ROWS = 512  # Rows in one call to NumPy, whose activations stay in the CPU cache.
_INPUT_SCALE_LEARNING_RATE_FACTOR = 3.0  # So that irrelevant inputs are suppressed early.
_ONE, _ZERO = np.float32(1), np.float32(0)


def prepare_inputs(X: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return `soft_clip_features(X) - center` and a column of 1, as (n_rows, n_features + 1)."""
    out = np.empty((len(X), len(center) + 1), np.float32)
    _prepare_inputs_kernel(X, center, out)
    return out


def soft_clip_features(X: np.ndarray) -> np.ndarray:
    """Return `X / sqrt(1 + (X / SOFT_CLIP_LIMIT)²)` as float32, with NaN imputed as 0."""
    return prepare_inputs(X, np.zeros(X.shape[1], np.float32))[:, :-1]


@compile_vector_kernel
def _prepare_inputs_kernel(X: np.ndarray, center: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (n_rows, n_features + 1), given `X` (n_rows, n_features) and `center`."""
    for row in range(len(X)):
        for j in range(len(center)):
            x = X[row, j] if X[row, j] == X[row, j] else _ZERO
            out[row, j] = x / np.sqrt(_ONE + x * x * np.float32(1 / SOFT_CLIP_LIMIT**2)) - center[j]
        out[row, len(center)] = 1


@compile_vector_kernel
def _apply_dense_layer(inputs: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write the activations for `inputs @ weights` to `out` (n_rows, n_units)."""
    np.dot(inputs, weights, out)
    _apply_relu(out)


@compile_vector_kernel
def _apply_relu(out: np.ndarray) -> None:
    """Apply ReLU in place to `out` (n_rows, n_units), and set the bias unit to 1."""
    flat_values = out.reshape(out.size)
    for i in range(len(flat_values)):
        flat_values[i] = flat_values[i] if flat_values[i] > 0 else _ZERO
    for row in range(len(out)):
        out[row, 0] = 1


@compile_vector_kernel
def _compute_dot_product(left: np.ndarray, right: np.ndarray) -> np.float32:
    """Return the dot product of two vectors of equal length."""
    total = _ZERO
    for i in range(len(right)):
        total += left[i] * right[i]
    return total


def run_forward_pass(
    inputs: np.ndarray, w1: np.ndarray, w2: np.ndarray, w_out: np.ndarray
) -> np.ndarray:
    """Return the mean output (n_rows,) of networks whose weights are stacked along axis 0.

    NumPy does the matrix products, since Numba's would import SciPy's linear algebra to score.
    """
    n_rows, n_inputs = inputs.shape
    # Tiles are padded to a multiple of 8 rows, or BLAS's rounding would depend on a row's position.
    tile_size = min(_FORWARD_TILE_ROWS, max(n_rows + 7, 8) // 8 * 8)
    out = np.empty(n_rows)
    # BLAS threads would compete with ours. For a few rows, setting the limit costs the most.
    with single_threaded_blas if tile_size == _FORWARD_TILE_ROWS else nullcontext():
        for start in range(0, n_rows, _FORWARD_CHUNK_ROWS):
            stop = start + _FORWARD_CHUNK_ROWS
            chunk = inputs[start:stop]
            if padding_rows := -len(chunk) % tile_size:
                chunk = np.concatenate([chunk, np.zeros((padding_rows, n_inputs), np.float32)])
            hidden1 = np.matmul(chunk.reshape(-1, 1, tile_size, n_inputs), w1)
            _apply_relu(hidden1.reshape(-1, hidden1.shape[3]))
            _compute_mean_output(np.matmul(hidden1, w2), w_out, out[start:stop])
    return out


@compile_vector_kernel
def _compute_mean_output(hidden2: np.ndarray, w_out: np.ndarray, out: np.ndarray) -> None:
    """Write the networks' mean output to `out` (n_rows,).

    `hidden2` (n_tiles, n_networks, tile_size, n_units) has the second layer's pre-activations, and
    is overwritten. `w_out` is (n_networks, n_units).
    """
    _apply_relu(hidden2.reshape(-1, hidden2.shape[3]))
    tile_size = hidden2.shape[2]
    for row in range(len(out)):
        total = 0.0
        for i in range(len(w_out)):
            total += _compute_dot_product(hidden2[row // tile_size, i, row % tile_size], w_out[i])
        out[row] = total / len(w_out)


@compile_vector_kernel
def unpack_parameters(
    parameters: np.ndarray, n_inputs: int, n_units: int
) -> tuple[np.ndarray, ...]:
    """Return `w1`, `w2`, `w_out` and the input scales, as views of the vector `parameters`.

    Their shapes are (n_inputs, n_units), (n_units, n_units // 2), (n_units // 2,) and (n_inputs,).
    """
    n_second_units = n_units // 2
    w1_stop = n_inputs * n_units
    w2_stop = w1_stop + n_units * n_second_units
    return (
        parameters[:w1_stop].reshape(n_inputs, n_units),
        parameters[w1_stop:w2_stop].reshape(n_units, n_second_units),
        parameters[w2_stop : w2_stop + n_second_units],
        parameters[w2_stop + n_second_units :],
    )


@compile_vector_kernel
def compute_gradient(
    batch: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    n_units: int,
    parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the gradient of the mean weighted log loss to `out`, of the shape of `parameters`.

    `batch` is (batch_size, n_inputs), and `y` and `weight` are (batch_size,).
    """
    batch_size, n_inputs = batch.shape
    w1, w2, w_out, input_scale = unpack_parameters(parameters, n_inputs, n_units)
    d_w1, d_w2, d_w_out, d_input_scale = unpack_parameters(out, n_inputs, n_units)

    # The forward pass, in which `d_w1` temporarily holds the scaled first layer.
    for j in range(n_inputs):
        for unit in range(n_units):
            d_w1[j, unit] = w1[j, unit] * input_scale[j]
    hidden1 = np.empty((batch_size, n_units), np.float32)
    d_hidden1 = np.empty((batch_size, n_units), np.float32)
    hidden2 = np.empty((batch_size, len(w_out)), np.float32)
    _apply_dense_layer(batch, d_w1, hidden1)
    _apply_dense_layer(hidden1, w2, hidden2)

    # Backpropagation, in which `hidden2` is overwritten with its gradient.
    for unit in range(len(w_out)):
        d_w_out[unit] = 0
    for row in range(batch_size):
        log_odds = min(max(_compute_dot_product(hidden2[row], w_out), -20), 20)
        error = np.float32(weight[row] * (1 / (1 + np.exp(-log_odds)) - y[row]) / batch_size)
        for unit in range(len(w_out)):
            d_w_out[unit] += error * hidden2[row, unit]
            hidden2[row, unit] = error * w_out[unit] if hidden2[row, unit] > 0 else _ZERO
        hidden2[row, 0] = 0
    np.dot(hidden1.T, hidden2, d_w2)
    np.dot(hidden2, w2.T, d_hidden1)
    for row in range(batch_size):
        for unit in range(n_units):
            d_hidden1[row, unit] = d_hidden1[row, unit] if hidden1[row, unit] > 0 else _ZERO
        d_hidden1[row, 0] = 0
    np.dot(batch.T, d_hidden1, d_w1)
    for j in range(n_inputs):
        d_input_scale[j] = _compute_dot_product(d_w1[j], w1[j])
        for unit in range(n_units):
            d_w1[j, unit] *= input_scale[j]


@compile_vector_kernel
def _apply_adamw_update(
    parameters: np.ndarray,
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step_size: float,
    decay_factor: float,
) -> None:
    """Update `parameters` and both moments in place. All four vectors have equal lengths."""
    for i in range(len(parameters)):
        # The constants keep unused weights out of the subnormal range, where arithmetic is slow.
        first_moment[i] = (
            np.float32(0.9) * first_moment[i] + np.float32(0.1) * gradient[i] + np.float32(1e-20)
        )
        second_moment[i] = (
            np.float32(0.99) * second_moment[i]
            + np.float32(0.01) * gradient[i] * gradient[i]
            + np.float32(1e-14)
        )
        decayed = parameters[i] * np.float32(decay_factor)
        update = np.float32(step_size) * first_moment[i] / np.sqrt(second_moment[i])
        parameters[i] = decayed - update


@compile_vector_kernel
def run_gradient_descent(
    inputs: np.ndarray,
    y: np.ndarray,
    batch_rows: np.ndarray,
    batch_weights: np.ndarray,
    noise: np.ndarray,
    step_sizes: np.ndarray,
    decay_factors: np.ndarray,
    n_units: int,
    state: np.ndarray,
) -> None:
    """Take one AdamW step on each mini-batch, updating `state` in place.

    `batch_rows`, which indexes `inputs` and `y`, and `batch_weights` are (n_steps, batch_size).
    `step_sizes` and `decay_factors` are (n_steps,). A window of the vector `noise`, which must be
    longer than a row, is added to each input row. `state` (4, n_parameters) holds the parameters,
    their gradient, and Adam's first and second moments.
    """
    batch_size, n_inputs = batch_rows.shape[1], inputs.shape[1]
    batch, batch_y = np.empty((batch_size, n_inputs), np.float32), np.empty(batch_size, np.bool_)
    n_weights = state.shape[1] - n_inputs  # The input scales follow the weights.
    for step in range(len(batch_rows)):
        for row in range(batch_size):
            input_row = inputs[batch_rows[step, row]]
            row_hash = (step * batch_size + row) * 7919 + batch_rows[step, row]
            row_noise = noise[row_hash % (len(noise) - n_inputs) :]
            for j in range(n_inputs):
                batch[row, j] = input_row[j] + row_noise[j]
            batch[row, n_inputs - 1] = 1
            batch_y[row] = y[batch_rows[step, row]]
        compute_gradient(batch, batch_y, batch_weights[step], n_units, state[0], state[1])
        step_size, decay_factor = step_sizes[step], decay_factors[step]
        _apply_adamw_update(
            state[0, :n_weights],
            state[1, :n_weights],
            state[2, :n_weights],
            state[3, :n_weights],
            step_size,
            decay_factor,
        )
        # The scale of the constant last input stays 1.
        _apply_adamw_update(
            state[0, n_weights:-1],
            state[1, n_weights:-1],
            state[2, n_weights:-1],
            state[3, n_weights:-1],
            step_size * _INPUT_SCALE_LEARNING_RATE_FACTOR,
            decay_factor**_INPUT_SCALE_LEARNING_RATE_FACTOR,
        )
