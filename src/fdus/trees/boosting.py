"""Histogram-based trees: CART for AdaBoost, and Newton trees for gradient boosting.

Both maximise the sum of G² / (H + l2) over the children, where G is a node's negative gradient
and H its Hessian. With G the positives' weight, H the total weight and l2 = 0, that is CART's Gini
criterion. G and H are packed as fixed-point numbers into the high and low halves of one int64, so
a histogram takes one addition per value, and histogram subtraction is exact.

The kernels take the three arrays of a `BinnedFeatures`, under the same names.
"""

import numpy as np

from fdus.trees.binning import BinnedFeatures
from fdus.trees.forest import NODE_DTYPE, Forest
from fdus.utils.jit import compile_kernel

ADABOOST_TREE_COUNT = 5
_FIXED_POINT_SCALE = 2.0**30  # The sum of |G| and the sum of H are each scaled to this.
_HESSIAN_MASK = 0xFFFFFFFF


def fit_adaboost(
    binned: BinnedFeatures,
    subsets: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    max_depth: int,
    seed: int = 1,
    n_trees: int = ADABOOST_TREE_COUNT,
) -> tuple[Forest, np.ndarray]:
    """Return the trees of one AdaBoost model per subset, and each model's tree count.

    `subsets` (n_models, subset_size) indexes the rows of `binned`, `y` and `weight`. A model's
    trees sum to its weighted fraction of votes for the positive class. Model `i` uses the seeds
    from `seed + i * n_trees` on, so subsets can be passed in batches of any size.
    """
    max_tree_count = len(subsets) * n_trees
    max_tree_size = min(2 ** (max_depth + 1), 2 * subsets.shape[1] + 1)
    nodes = np.empty(max_tree_count * max_tree_size, NODE_DTYPE)
    tree_offsets = np.zeros(max_tree_count + 1, np.int64)
    tree_counts = np.empty(len(subsets), np.int64)
    _fit_adaboost_batch(
        binned.bin_indices, binned.bin_edges, binned.histogram_offsets,
        np.ascontiguousarray(subsets), y, weight, max_depth, seed, nodes, tree_offsets, tree_counts,
    )  # fmt: skip
    tree_offsets = tree_offsets[: tree_counts.sum() + 1]
    return Forest(nodes[: tree_offsets[-1]].copy(), tree_offsets), tree_counts


def fit_gradient_boosting(
    binned: BinnedFeatures,
    rows: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    log_odds: np.ndarray,
    n_trees: int,
    depth: int,
    learning_rate: float,
    l2_regularization: float,
    min_child_weight: float,
    feature_fraction: float,
    seed: int,
    monotone: np.ndarray | None = None,
) -> Forest:
    """Return `n_trees` trees, at most `depth` deep, that reduce the log loss of `rows`.

    `rows` indexes `binned` and `y`. `weight` and the current `log_odds` have the shape of `rows`.
    Each node considers a random `feature_fraction` of the features. Every tree is non-decreasing
    in the features where `monotone` (n_features,) is 1, and non-increasing where it is -1.
    """
    nodes = np.empty(n_trees * 2 ** (depth + 1), NODE_DTYPE)
    tree_offsets = np.zeros(n_trees + 1, np.int64)
    constraints = np.zeros(len(binned.bin_edges), np.int8) if monotone is None else monotone
    _fit_gradient_boosting_kernel(
        binned.bin_indices.take(rows, axis=0), binned.bin_edges, binned.histogram_offsets, y[rows],
        weight, log_odds.copy(), depth, learning_rate, l2_regularization, min_child_weight,
        feature_fraction, constraints, seed, nodes, tree_offsets,
    )  # fmt: skip
    return Forest(nodes[: tree_offsets[-1]].copy(), tree_offsets)


@compile_kernel
def _fit_adaboost_batch(
    bin_indices: np.ndarray,
    bin_edges: np.ndarray,
    histogram_offsets: np.ndarray,
    subsets: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    max_depth: int,
    seed: int,
    nodes: np.ndarray,
    tree_offsets: np.ndarray,
    tree_counts: np.ndarray,
) -> None:
    """Fill `nodes`, `tree_offsets` (n_models * n_trees + 1,) and `tree_counts` (n_models,).

    `tree_offsets[0]` must be 0, and `nodes` must be large enough for full trees.
    """
    subset_size, n_trees, first_tree = subsets.shape[1], (len(tree_offsets) - 1) // len(subsets), 0
    subset_bins = np.empty((subset_size, bin_indices.shape[1]), np.uint8)
    subset_y, subset_weight = np.empty(subset_size, np.bool_), np.empty(subset_size)
    for model_index in range(len(subsets)):
        for i in range(subset_size):
            row = subsets[model_index, i]
            subset_y[i], subset_weight[i] = y[row], weight[row]
            for j in range(bin_indices.shape[1]):
                subset_bins[i, j] = bin_indices[row, j]
        model_offsets = tree_offsets[first_tree : first_tree + n_trees + 1]
        tree_counts[model_index] = _fit_adaboost_kernel(
            subset_bins, bin_edges, histogram_offsets, subset_y, subset_weight, max_depth,
            seed + model_index * n_trees, nodes, model_offsets,
        )  # fmt: skip
        first_tree += tree_counts[model_index]


@compile_kernel
def _fit_adaboost_kernel(
    bin_indices: np.ndarray,
    bin_edges: np.ndarray,
    histogram_offsets: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    max_depth: int,
    seed: int,
    nodes: np.ndarray,
    tree_offsets: np.ndarray,
) -> int:
    """Write one AdaBoost model to `nodes` from `tree_offsets[0]` on, and return its tree count.

    `y` and `weight` are (n_rows,), and `weight` is overwritten. `tree_offsets` is (n_trees + 1,).
    Boosting stops early at a tree whose weighted error is 0, or at least one half.
    """
    positive_weight, leaf_indices = np.empty(len(y)), np.empty(len(y), np.uint32)
    total_vote, tree_count, no_constraints = 0.0, 0, np.zeros(bin_indices.shape[1], np.int8)
    while tree_count < len(tree_offsets) - 1:
        for row in range(len(y)):
            positive_weight[row] = weight[row] * y[row]
        tree = nodes[tree_offsets[tree_count] :]
        n_nodes = _grow_histogram_tree(
            bin_indices, bin_edges, histogram_offsets, positive_weight, weight, max_depth, 0.0, 0.0,
            1.0, no_constraints, seed + tree_count, tree, leaf_indices,
        )  # fmt: skip
        error_weight, total_weight = 0.0, 0.0
        for row in range(len(y)):
            error_weight += weight[row] * ((tree[leaf_indices[row]].value > 0.5) != y[row])
            total_weight += weight[row]
        if error_weight >= total_weight / 2 and tree_count:
            break
        is_last = error_weight == 0 or error_weight >= total_weight / 2
        odds = np.e if is_last else (total_weight - error_weight) / error_weight
        for row in range(len(y)):
            if (tree[leaf_indices[row]].value > 0.5) != y[row]:
                weight[row] *= odds
        for index in range(n_nodes):
            tree[index].value = np.log(odds) * (tree[index].value > 0.5)
        total_vote += np.log(odds)
        tree_count += 1
        tree_offsets[tree_count] = tree_offsets[tree_count - 1] + n_nodes
        if is_last:
            break
    for index in range(tree_offsets[0], tree_offsets[tree_count]):
        nodes[index].value /= total_vote
    return tree_count


@compile_kernel
def _fit_gradient_boosting_kernel(
    bin_indices: np.ndarray,
    bin_edges: np.ndarray,
    histogram_offsets: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    log_odds: np.ndarray,
    max_depth: int,
    learning_rate: float,
    l2_regularization: float,
    min_child_weight: float,
    feature_fraction: float,
    constraints: np.ndarray,
    seed: int,
    nodes: np.ndarray,
    tree_offsets: np.ndarray,
) -> None:
    """Fill `nodes`, which must be large enough for full trees, and `tree_offsets` (n_trees + 1,).

    `y`, `weight` and `log_odds` are (n_rows,), and `log_odds` is overwritten.
    """
    g, h, leaf_indices = np.empty(len(y)), np.empty(len(y)), np.empty(len(y), np.uint32)
    odds_ratios = np.empty(2 ** (max_depth + 1))
    odds = log_odds  # Updating odds takes one exponential per node instead of one per row.
    for row in range(len(y)):
        odds[row] = np.exp(min(log_odds[row], 30.0))
    for t in range(len(tree_offsets) - 1):
        for row in range(len(y)):
            p = odds[row] / (1 + odds[row])
            g[row], h[row] = weight[row] * (y[row] - p), weight[row] * p * (1 - p)
        tree = nodes[tree_offsets[t] :]
        n_nodes = _grow_histogram_tree(
            bin_indices, bin_edges, histogram_offsets, g, h, max_depth, l2_regularization,
            min_child_weight, feature_fraction, constraints, seed + t, tree, leaf_indices,
        )  # fmt: skip
        for index in range(n_nodes):
            tree[index].value = learning_rate * min(max(tree[index].value, -5.0), 5.0)
            odds_ratios[index] = np.exp(tree[index].value)
        for row in range(len(y)):
            odds[row] *= odds_ratios[leaf_indices[row]]
        tree_offsets[t + 1] = tree_offsets[t] + n_nodes


@compile_kernel
def _grow_histogram_tree(
    bin_indices: np.ndarray,
    bin_edges: np.ndarray,
    histogram_offsets: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    max_depth: int,
    l2_regularization: float,
    min_child_weight: float,
    feature_fraction: float,
    constraints: np.ndarray,
    seed: int,
    tree: np.ndarray,
    leaf_indices: np.ndarray,
) -> int:
    """Write the nodes to `tree` and each row's leaf to `leaf_indices`, and return the node count.

    The negative gradients `g`, the non-negative Hessians `h` and `leaf_indices` are (n_rows,).
    `constraints` (n_features,) has the monotonic constraints: 1, -1 or 0. A node's value is its
    Newton step, G / (H + l2), clipped to respect them.
    """
    n_rows, n_features = bin_indices.shape
    g_sum, h_sum = 1e-30, 1e-30
    for row in range(n_rows):
        g_sum += abs(g[row])
        h_sum += h[row]
    g_unit, h_unit = g_sum / _FIXED_POINT_SCALE, h_sum / _FIXED_POINT_SCALE
    packed, rows = np.empty(n_rows, np.int64), np.empty(n_rows, np.uint32)
    scratch = np.empty(n_rows, np.uint32)
    total = 0
    for row in range(n_rows):
        packed[row] = (int(np.rint(g[row] / g_unit)) << 32) + int(np.rint(h[row] / h_unit))
        total += packed[row]
        rows[row] = row
    penalty, min_hessian = l2_regularization / h_unit, max(min_child_weight / h_unit, 1.0)
    rng_state = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    features = np.empty(n_features, np.int64)
    for j in range(n_features):
        features[j] = j
    prefix_sums, gains = np.empty(bin_edges.shape[1], np.int64), np.empty(bin_edges.shape[1])

    # Nodes are grown depth-first. The node at `stack[i]` has the histogram `histograms[i]`.
    histograms = np.empty((max_depth + 1, histogram_offsets[-1]), np.int64)
    stack = np.empty((max_depth + 1, 5), np.int64)
    step_bounds = np.empty((min(len(tree), 2 * n_rows + 1), 2))  # By node: lower, upper.
    step_bounds[0, 0], step_bounds[0, 1] = -np.inf, np.inf
    _build_histogram(bin_indices, histogram_offsets, packed, rows, histograms[0])
    _write_stack_entry(stack[0], 0, 0, n_rows, 0, total)
    top, n_nodes = 0, 1
    while top >= 0:
        index, start, stop = stack[top, 0], stack[top, 1], stack[top, 2]
        depth, total = stack[top, 3], stack[top, 4]
        node, histogram, hessian = tree[index], histograms[top], total & _HESSIAN_MASK
        node.weight = hessian * h_unit
        lower, upper = step_bounds[index, 0], step_bounds[index, 1]
        node.value = min(max(_compute_newton_step(total, penalty), lower), upper) * g_unit / h_unit

        # A split must exceed the gain of the unsplit node by a small tolerance.
        best_gain = float(total >> 32) ** 2 / (hessian + penalty + 1e-30) * (1 + 1e-7) + 1e-9
        feature, split_bin, left_total, missing_right = -1, 0, 0, False
        if depth < max_depth and hessian >= 2 * min_hessian and stop - start > 1:
            for position in range(n_features):
                rng_state *= np.uint64(6364136223846793005)
                rng_state += np.uint64(1442695040888963407)
                # A random feature order breaks ties, which diversifies trees on small samples.
                random_bits = int((rng_state >> np.uint64(20)) & np.uint64(0xFFFFF))
                swap_index = position + random_bits * (n_features - position) // 2**20
                features[position], features[swap_index] = features[swap_index], features[position]
                j = features[position]
                if (rng_state >> np.uint64(40)) >= feature_fraction * 2**24:
                    continue
                bins = histogram[histogram_offsets[j] : histogram_offsets[j + 1]]
                for missing_direction in range(2 if bins[0] else 1):
                    gain, bin_index = _find_best_split(
                        bins, missing_direction, constraints[j], total, penalty, min_hessian,
                        best_gain, prefix_sums, gains,
                    )  # fmt: skip
                    if bin_index >= 0:
                        best_gain, feature, split_bin = gain, j, bin_index
                        left_total = prefix_sums[bin_index]
                        # If the node has no missing values, they go to the larger child.
                        is_right_larger = 2 * (left_total & _HESSIAN_MASK) < hessian
                        missing_right = missing_direction == 1 if bins[0] else is_right_larger
        if feature < 0:
            node.feature, node.threshold, node.left, node.missing_right = 0, np.inf, index, 0
            for i in range(start, stop):
                leaf_indices[rows[np.uint64(i)]] = index
            top -= 1
            continue
        node.feature, node.threshold = feature, bin_edges[feature, split_bin]
        node.left, node.missing_right = n_nodes, missing_right

        # For a constrained feature, the midpoint of the children's steps bounds both subtrees.
        right_total = total - left_total
        left_step = min(max(_compute_newton_step(left_total, penalty), lower), upper)
        right_step = min(max(_compute_newton_step(right_total, penalty), lower), upper)
        midpoint = (left_step + right_step) / 2
        constraint = constraints[feature] if split_bin else 0  # Bin 0 splits off only NaN.
        step_bounds[n_nodes, 0] = midpoint if constraint < 0 else lower
        step_bounds[n_nodes, 1] = midpoint if constraint > 0 else upper
        step_bounds[n_nodes + 1, 0] = midpoint if constraint > 0 else lower
        step_bounds[n_nodes + 1, 1] = midpoint if constraint < 0 else upper
        middle = start + _partition_rows(
            bin_indices, feature, split_bin, missing_right, rows[start:stop], scratch
        )

        # The smaller child's histogram is built, and the larger child's is found by subtraction.
        is_left_smaller = middle - start <= stop - middle
        _write_stack_entry(
            stack[top + is_left_smaller], n_nodes, start, middle, depth + 1, left_total
        )
        _write_stack_entry(
            stack[top + 1 - is_left_smaller], n_nodes + 1, middle, stop, depth + 1, right_total
        )
        top, n_nodes = top + 1, n_nodes + 2
        if depth + 1 < max_depth:
            child_histogram, child_rows = histograms[top], rows[stack[top, 1] : stack[top, 2]]
            _build_histogram(bin_indices, histogram_offsets, packed, child_rows, child_histogram)
            for i in range(len(child_histogram)):
                histogram[i] -= child_histogram[i]
    return n_nodes


@compile_kernel
def _compute_newton_step(packed: int, penalty: float) -> float:
    """Return G / (H + `penalty`) in fixed-point units."""
    return (packed >> 32) / ((packed & _HESSIAN_MASK) + penalty + 1e-30)


@compile_kernel
def _write_stack_entry(
    entry: np.ndarray, index: int, start: int, stop: int, depth: int, total: int
) -> None:
    """Write a node's index, row range, depth and packed total to `entry` (5,)."""
    entry[0], entry[1], entry[2], entry[3], entry[4] = index, start, stop, depth, total


@compile_kernel
def _build_histogram(
    bin_indices: np.ndarray,
    histogram_offsets: np.ndarray,
    packed: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the sum of `packed[rows]` in each feature's bins to `out` (histogram_offsets[-1],)."""
    for i in range(len(out)):
        out[i] = 0
    for i in range(len(rows)):
        row = rows[i]
        value = packed[row]
        for j in range(bin_indices.shape[1]):
            out[np.uint64(histogram_offsets[j]) + bin_indices[row, j]] += value


@compile_kernel
def _find_best_split(
    bins: np.ndarray,
    missing_right: int,
    constraint: int,
    total: int,
    penalty: float,
    min_hessian: float,
    best_gain: float,
    prefix_sums: np.ndarray,
    gains: np.ndarray,
) -> tuple[float, int]:
    """Return the best split's gain and last left bin, or `best_gain` and -1 if none exceeds it.

    `bins` is one feature's packed histogram, and `total` is its sum. `prefix_sums` and `gains` are
    scratch arrays of at least its length. On return, `prefix_sums` has each split's left total.
    """
    cumulative_sum = -bins[0] if missing_right else 0
    n_thresholds = len(bins) - 1
    for i in range(n_thresholds):
        cumulative_sum += bins[i]
        prefix_sums[i] = cumulative_sum
    n_better = 0
    for i in range(n_thresholds):
        left, right = prefix_sums[i], total - prefix_sums[i]
        g_left, h_left = float(np.int32(left >> 32)), float(np.int32(left))
        g_right, h_right = float(np.int32(right >> 32)), float(np.int32(right))
        gain = (g_left * g_left * (h_right + penalty) + g_right * g_right * (h_left + penalty)) / (
            (h_left + penalty) * (h_right + penalty)
        )
        # This has the sign of the right child's step minus the left child's.
        step_difference = g_right * (h_left + penalty) - g_left * (h_right + penalty)
        is_allowed = (
            (h_left >= min_hessian)
            & (h_right >= min_hessian)
            & ((constraint * step_difference >= 0) | (i == 0))
        )
        gains[i] = gain if is_allowed else 0.0
        n_better += gains[i] > best_gain
    if not n_better:
        return best_gain, -1
    first_bin = 0
    for i in range(n_thresholds):
        if gains[i] > best_gain:
            best_gain, first_bin = gains[i], i
    # Split in the middle of consecutive empty bins, as CART splits halfway between two values.
    last_bin = first_bin
    while first_bin and last_bin + 1 < n_thresholds and bins[last_bin + 1] == 0:
        last_bin += 1
    return best_gain, (first_bin + last_bin) // 2


@compile_kernel
def _partition_rows(
    bin_indices: np.ndarray,
    feature: int,
    split_bin: int,
    missing_right: bool,
    rows: np.ndarray,
    scratch: np.ndarray,
) -> np.int64:
    """Partition `rows` stably and in place, left child first, and return the left child's size.

    `scratch` must be at least as long as `rows`.
    """
    n_left, n_right = np.uint64(0), np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        bin_index = bin_indices[row, np.uint64(feature)]
        is_right = np.uint64((bin_index > split_bin) | ((bin_index == 0) & missing_right))
        rows[n_left], scratch[n_right] = row, row
        n_left += np.uint64(1) - is_right
        n_right += is_right
    for i in range(n_right):
        rows[n_left + np.uint64(i)] = scratch[i]
    return np.int64(n_left)
