"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006)."""

import numpy as np

from fdus.trees.forest import NODE_DTYPE, Forest
from fdus.utils.jit import compile_kernel, compile_vector_kernel

MAX_EXTRA_TREE_DEPTH = 24


def fit_extra_tree(
    X: np.ndarray,
    rows: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    max_features: int,
    seed: int,
) -> Forest:
    """Return a forest of one tree, whose leaves hold the weighted fraction of positives.

    It is fitted to `X[rows]` and `y[rows]`, and `weight` has the shape of `rows`. A node with both
    classes and more than two rows takes the best of `max_features` random splits, each on a
    different feature.
    """
    nodes = np.empty(2 * len(rows) + 1, NODE_DTYPE)
    n_nodes = _grow_extra_tree(
        X, rows.astype(np.uint32), y, weight.astype(np.float32), max_features, seed, nodes
    )
    return Forest(nodes[:n_nodes].copy(), np.array([0, n_nodes]))


@compile_kernel
def _sample_uniform(rng_state: np.ndarray) -> float:
    """Advance the linear congruential generator `rng_state` (1,), and return a value in [0, 1)."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (rng_state[0] >> np.uint64(40)) / 2**24


@compile_kernel
def _grow_extra_tree(
    X: np.ndarray,
    rows: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    max_features: int,
    seed: int,
    tree: np.ndarray,
) -> int:
    """Write the nodes to `tree` (2 * n_rows + 1,), and return their count.

    `rows` and `weight` are (n_rows,), and are reordered in place. `rows` indexes `X` and `y`.
    """
    n_features = X.shape[1]
    rng_state = np.empty(1, np.uint64)
    rng_state[0] = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15)
    features = np.empty(n_features, np.uint32)
    for j in range(n_features):
        features[j] = j
    values, positive_weight = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        positive_weight[i] = weight[i] * y[rows[i]]
    stack = np.zeros((MAX_EXTRA_TREE_DEPTH + 2, 4), np.int64)
    stack[0, 2] = len(rows)
    top, n_nodes = 0, 1
    while top >= 0:
        index, start, stop, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        node_rows, node_weight = rows[start:stop], weight[start:stop]
        node_positive = positive_weight[start:stop]
        weight_sum, positive_sum = 1e-30, 0.0
        for i in range(len(node_rows)):
            weight_sum += node_weight[i]
            positive_sum += node_positive[i]
        node = tree[index]
        node.weight, node.value = weight_sum, positive_sum / weight_sum
        node.feature, node.threshold, node.left, node.missing_right = 0, np.inf, index, 0

        best_gain, n_candidates = -1.0, 0
        if 0 < positive_sum < weight_sum and len(node_rows) > 2 and depth < MAX_EXTRA_TREE_DEPTH:
            for j in range(n_features):
                swap_index = j + int(_sample_uniform(rng_state) * (n_features - j))
                features[j], features[swap_index] = features[swap_index], features[j]
                low, high, has_missing = _gather_feature_values(X, node_rows, features[j], values)
                if not (low < high or (has_missing and low == high)):
                    continue
                threshold = np.float32(low + (high - low) * _sample_uniform(rng_state))
                threshold = threshold if threshold < high else low
                missing_right = low == high or _sample_uniform(rng_state) < 0.5
                right_weight, right_positive = _sum_right_child_weights(
                    values, node_weight, node_positive, threshold, missing_right
                )
                left_weight = max(weight_sum - right_weight, 1e-30)
                left_positive = positive_sum - right_positive
                # Maximising this sum minimises the children's Gini impurity.
                left_gain = left_positive * min(left_positive / left_weight, 1.0)
                gain = left_gain + right_positive * right_positive / (right_weight + 1e-30)
                if gain > best_gain:
                    best_gain, node.feature, node.threshold = gain, features[j], threshold
                    node.left, node.missing_right = n_nodes, missing_right
                n_candidates += 1
                if n_candidates == max_features:
                    break
        if not n_candidates:
            top -= 1
            continue

        n_left = np.uint64(0)
        for i in range(len(node_rows)):
            x = X[node_rows[i], node.feature]
            node_rows[i], node_rows[n_left] = node_rows[n_left], node_rows[i]
            node_weight[i], node_weight[n_left] = node_weight[n_left], node_weight[i]
            node_positive[i], node_positive[n_left] = node_positive[n_left], node_positive[i]
            n_left += np.uint64(not ((x > node.threshold) | ((x != x) & (node.missing_right > 0))))
        middle = start + np.int64(n_left)
        stack[top, 0], stack[top, 2], stack[top, 3] = n_nodes, middle, depth + 1
        top += 1
        stack[top, 0], stack[top, 1] = n_nodes + 1, middle
        stack[top, 2], stack[top, 3] = stop, depth + 1
        n_nodes += 2
    return n_nodes


@compile_kernel
def _gather_feature_values(
    X: np.ndarray, rows: np.ndarray, feature: int, out: np.ndarray
) -> tuple[np.float32, np.float32, bool]:
    """Copy `X[rows, feature]` to `out`, and return its minimum, maximum and whether it has NaN."""
    low, high, has_missing = np.float32(np.inf), np.float32(-np.inf), False
    for i in range(len(rows)):
        x = X[rows[i], feature]
        out[i] = x
        low = x if x < low else low
        high = x if x > high else high
        has_missing |= x != x
    return low, high, has_missing


@compile_vector_kernel
def _sum_right_child_weights(
    values: np.ndarray,
    weight: np.ndarray,
    positive_weight: np.ndarray,
    threshold: float,
    missing_right: bool,
) -> tuple[np.float32, np.float32]:
    """Return the sums of `weight` and `positive_weight` (n_rows,) over the right child's rows.

    Only the first n_rows elements of `values` are read.
    """
    right_weight, right_positive = np.float32(0), np.float32(0)
    for i in range(len(weight)):
        is_right = np.float32((values[i] > threshold) | ((values[i] != values[i]) & missing_right))
        right_weight += is_right * weight[i]
        right_positive += is_right * positive_weight[i]
    return right_weight, right_positive
