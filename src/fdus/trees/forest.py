"""The node layout of fitted trees, and their tiled traversal."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fdus.utils.jit import compile_kernel

# A row goes to node `left + 1` if its `feature` is above `threshold`, or is NaN while
# `missing_right` is 1, and otherwise to node `left`. Indices are relative to the tree's root, and
# children come after their parent. A leaf's `left` is its own index, its `threshold` is infinity
# and its `missing_right` is 0, so further steps leave a row in its leaf.
NODE_DTYPE = np.dtype(
    [
        ("feature", np.uint32),
        ("threshold", np.float32),
        ("left", np.uint32),
        ("missing_right", np.uint32),
        ("value", np.float32),  # At a leaf, the tree's output.
        ("weight", np.float32),  # The total weight, or Hessian, of the node's training rows.
    ]
)
_TRAVERSAL_TILE_ROWS = 256
# The cost of bottom-up evaluation grows with a tree's size, and that of top-down with its depth.
_MAX_BOTTOM_UP_NODES = 1200


@dataclass(frozen=True)
class Forest:
    """An additive tree ensemble. Tree `t` is `nodes[tree_offsets[t] : tree_offsets[t + 1]]`."""

    nodes: np.ndarray
    tree_offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.tree_offsets) - 1

    def sum_leaf_values(self, X: np.ndarray) -> np.ndarray:
        """Return the sum of the trees' outputs (n_rows,), for float32 `X` in C or Fortran order."""
        return self.sum_leaf_values_by_group(X, np.array([len(self)]))[0]

    def sum_leaf_values_by_group(self, X: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
        """Return `sum_leaf_values` for groups of consecutive trees, of shape (n_groups, n_rows)."""
        out = np.zeros((len(group_sizes), len(X)))
        is_column_major = X.flags.f_contiguous and not X.flags.c_contiguous
        strides = (1, len(X)) if is_column_major else (X.shape[1], 1)
        X_flat = X.ravel("F" if is_column_major else "C")
        _traverse_trees(
            self.nodes, self.tree_offsets, group_sizes, X_flat, *strides, X.shape[1], out
        )
        return out

    def compute_contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """Return contributions (n_rows, n_features) and a baseline that sum to `sum_leaf_values`.

        This is Saabas's method: each split on a row's decision path changes the weighted mean of
        the reachable leaves, and the change is attributed to the split's feature.
        """
        out = np.zeros(X.shape)
        return out, _accumulate_path_contributions(self.nodes, self.tree_offsets, X, out)

    def get_left_children(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's `left` as an index into `nodes`, and a mask of the leaves."""
        left = self.nodes["left"] + np.repeat(self.tree_offsets[:-1], np.diff(self.tree_offsets))
        return left, left == np.arange(len(left))

    def compute_split_gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the internal nodes, and the weighted squared difference of each one's children."""
        left_indices, is_leaf = self.get_left_children()
        left, right = (self.nodes[left_indices[~is_leaf] + i] for i in (0, 1))
        weight = left["weight"] * right["weight"] / (left["weight"] + right["weight"] + 1e-30)
        return self.nodes[~is_leaf], weight * (left["value"] - right["value"]) ** 2

    def compute_feature_gains(self, n_features: int) -> np.ndarray:
        """Return the total gain of each feature's splits, of shape (n_features,)."""
        nodes, gains = self.compute_split_gains()
        return np.bincount(nodes["feature"], gains, n_features)

    def split_into_groups(self, group_sizes: np.ndarray) -> list[Forest]:
        """Return one forest for each group of consecutive trees."""
        bounds = pairwise([0, *np.cumsum(group_sizes).tolist()])
        group_offsets = (self.tree_offsets[start : stop + 1] for start, stop in bounds)
        return [
            Forest(self.nodes[offsets[0] : offsets[-1]], offsets - offsets[0])
            for offsets in group_offsets
        ]

    @staticmethod
    def from_forests(forests: Sequence[Forest], scale: float = 1.0) -> Forest:
        """Return one forest whose output is `scale` times the sum of the outputs of `forests`."""
        # NumPy copies structured arrays slowly, so they are concatenated as integers.
        uint32_views = [forest.nodes.view(np.uint32) for forest in forests]
        nodes = np.concatenate([np.empty(0, np.uint32), *uint32_views]).view(NODE_DTYPE)
        nodes["value"] *= scale
        tree_sizes = [forest.tree_offsets[1:] - forest.tree_offsets[:-1] for forest in forests]
        return Forest(nodes, np.cumsum(np.concatenate([np.zeros(1, np.int64), *tree_sizes])))


@compile_kernel
def _select_child(left: int, threshold: float, missing_right: int, x: float) -> np.uint32:
    """Return the index of the child for the feature value `x`, without branching."""
    return np.uint32(left + (np.uint32(x > threshold) | (np.uint32(x != x) & missing_right)))


@compile_kernel
def _traverse_trees(
    nodes: np.ndarray,
    tree_offsets: np.ndarray,
    group_sizes: np.ndarray,
    X_flat: np.ndarray,
    row_stride: int,
    column_stride: int,
    n_features: int,
    out: np.ndarray,
) -> None:
    """Add each group's tree outputs to `out` (n_groups, n_rows), one tile of rows at a time.

    Small trees are evaluated bottom-up and large trees top-down. Strides are in elements of
    `X_flat`. `group_sizes` must sum to the tree count, and every node's `feature` must be below
    `n_features`.
    """
    can_use_bottom_up = out.shape[1] >= 32  # With fewer rows, transposing costs more than it saves.
    # List the internal nodes of the bottom-up trees, and the features that they use. A feature's
    # position is its index in `used_features` plus 1, or 0 if it is unused.
    internal_nodes = np.empty(len(nodes) * can_use_bottom_up, np.uint32)
    internal_offsets = np.zeros(len(tree_offsets), np.int64)
    feature_positions = np.zeros(n_features, np.uint32)
    used_features, n_used = np.empty(n_features, np.int64), 0
    for t in range(len(tree_offsets) - 1):
        tree = nodes[tree_offsets[t] : tree_offsets[t + 1]]
        internal_offsets[t + 1] = internal_offsets[t]
        if can_use_bottom_up and len(tree) <= _MAX_BOTTOM_UP_NODES:
            internal_offsets[t + 1] += _list_internal_nodes(
                tree, internal_nodes[internal_offsets[t] :]
            )
        for i in range(internal_offsets[t], internal_offsets[t + 1]):
            feature = tree[internal_nodes[i]].feature
            if not feature_positions[feature]:
                used_features[n_used], n_used = feature, n_used + 1
                feature_positions[feature] = n_used

    node_indices = np.empty(_TRAVERSAL_TILE_ROWS, np.uint32)
    columns = np.zeros((2 * n_used, _TRAVERSAL_TILE_ROWS), np.float32)
    stack_size = _MAX_BOTTOM_UP_NODES // 4 * can_use_bottom_up + 4
    buffers = np.empty((stack_size, _TRAVERSAL_TILE_ROWS), np.float32)
    stack = np.empty(len(buffers), np.uint64)
    for i in range(len(stack)):
        stack[i] = i
    for start in range(0, out.shape[1], _TRAVERSAL_TILE_ROWS):
        n_rows = min(_TRAVERSAL_TILE_ROWS, out.shape[1] - start)
        tile, group_index, group_stop = X_flat[start * row_stride :], -1, 0
        for i in range(n_used):
            for row in range(n_rows):
                flat_index = np.uint64(row * row_stride + used_features[i] * column_stride)
                columns[2 * i, row] = tile[flat_index]
            # With a second copy in which NaN is infinity, every split is a single comparison.
            for row in range(n_rows):
                x = columns[2 * i, row]
                columns[2 * i + 1, row] = x if x == x else np.float32(np.inf)
        for t in range(len(tree_offsets) - 1):
            while t == group_stop:
                group_index += 1
                group_stop += group_sizes[group_index]
            tree, sums = nodes[tree_offsets[t] : tree_offsets[t + 1]], out[group_index, start:]
            if internal_offsets[t] < internal_offsets[t + 1]:
                preorder = internal_nodes[internal_offsets[t] : internal_offsets[t + 1]]
                _evaluate_bottom_up(
                    tree, preorder, columns, feature_positions, buffers, stack, n_rows
                )
            else:
                _traverse_top_down(tree, tile, row_stride, column_stride, node_indices, n_rows)
                for row in range(n_rows):
                    buffers[stack[0], row] = tree[node_indices[row]].value
            leaf_values = buffers[stack[0]]
            for row in range(n_rows):
                sums[row] += leaf_values[row]


@compile_kernel
def _list_internal_nodes(tree: np.ndarray, out: np.ndarray) -> int:
    """Write the internal nodes to `out` in preorder, right subtree first, and return their count.

    `out` needs `len(tree)` elements, of which the last ones serve as the stack.
    """
    count, top = 0, len(tree) - 1
    out[top] = 0
    while top < len(tree):
        index, top = out[top], top + 1
        if tree[index].left != index:
            out[count], count, top = index, count + 1, top - 2
            out[top], out[top + 1] = tree[index].left + 1, tree[index].left
    return count


@compile_kernel
def _evaluate_bottom_up(
    tree: np.ndarray,
    internal_nodes: np.ndarray,
    columns: np.ndarray,
    feature_positions: np.ndarray,
    buffers: np.ndarray,
    stack: np.ndarray,
    n_rows: int,
) -> None:
    """Write the tree's output for a tile to `buffers[stack[0]]`.

    From the leaves up, every internal node selects one child's output for every row, which
    vectorises. `internal_nodes` comes from `_list_internal_nodes`. `columns` is (2 * n_used,
    tile rows): each used feature, then its copy with NaN as infinity. `stack` is a permutation of
    the rows of `buffers` (stack_size, tile rows), which hold the outputs of subtrees.
    """
    top, n_rows = -1, (n_rows + 31) // 32 * 32
    for i in range(len(internal_nodes) - 1, -1, -1):
        # Fields are read before the inner loop, where each store would force them to be reloaded.
        node = tree[internal_nodes[i]]
        threshold = node.threshold
        j = np.uint64(2 * feature_positions[node.feature] - 2 + node.missing_right)
        left, right = tree[node.left], tree[node.left + 1]
        is_left_leaf, is_right_leaf = left.left == node.left, right.left == node.left + 1
        left_value, right_value = left.value, right.value
        top += is_left_leaf + is_right_leaf - 1
        # Selecting in place would compile to slow masked stores, so the buffers are swapped.
        first_input, second_input, output = stack[top], stack[top + 1], stack[top + 2]
        stack[top], stack[top + 2] = output, first_input
        if is_left_leaf and is_right_leaf:
            for row in range(n_rows):
                buffers[output, row] = right_value if columns[j, row] > threshold else left_value
        elif is_left_leaf:
            for row in range(n_rows):
                right_value = buffers[first_input, row]
                buffers[output, row] = right_value if columns[j, row] > threshold else left_value
        elif is_right_leaf:
            for row in range(n_rows):
                left_value = buffers[first_input, row]
                buffers[output, row] = right_value if columns[j, row] > threshold else left_value
        else:
            for row in range(n_rows):
                left_value, right_value = buffers[first_input, row], buffers[second_input, row]
                buffers[output, row] = right_value if columns[j, row] > threshold else left_value


@compile_kernel
def _traverse_top_down(
    tree: np.ndarray,
    tile: np.ndarray,
    row_stride: int,
    column_stride: int,
    node_indices: np.ndarray,
    n_rows: int,
) -> None:
    """Write each row's leaf index to `node_indices[:n_rows]`.

    `tile` is the flat matrix from the tile's first row on. All rows descend one level at a time,
    so that their memory loads overlap.
    """
    has_active_rows = np.uint32(1)
    for row in range(n_rows):
        node_indices[row] = 0
    while has_active_rows:
        has_active_rows = np.uint32(0)
        for row in range(n_rows):
            node = tree[node_indices[row]]
            x = tile[np.uint64(row * row_stride) + node.feature * np.uint64(column_stride)]
            child = _select_child(node.left, node.threshold, node.missing_right, x)
            node_indices[row] = child
            has_active_rows |= np.uint32(tree[child].left ^ child)


@compile_kernel
def _accumulate_path_contributions(
    nodes: np.ndarray, tree_offsets: np.ndarray, X: np.ndarray, out: np.ndarray
) -> float:
    """Add the contributions to `out`, of the shape of `X`, and return the baseline."""
    baseline, subtree_means = 0.0, np.empty(len(nodes))
    for t in range(len(tree_offsets) - 1):
        tree = nodes[tree_offsets[t] : tree_offsets[t + 1]]
        for index in range(len(tree) - 1, -1, -1):
            left = tree[index].left
            if left == index:
                subtree_means[index] = tree[index].value
            else:
                children_weight = tree[left].weight + tree[left + 1].weight + 2e-30
                left_fraction = (tree[left].weight + 1e-30) / children_weight
                left_mean, right_mean = subtree_means[left], subtree_means[left + 1]
                subtree_means[index] = left_fraction * left_mean + (1 - left_fraction) * right_mean
        baseline += subtree_means[0]
        for row in range(len(X)):
            parent = np.uint32(0)
            while tree[parent].left != parent:
                node = tree[parent]
                child = _select_child(
                    node.left, node.threshold, node.missing_right, X[row, node.feature]
                )
                out[row, node.feature] += subtree_means[child] - subtree_means[parent]
                parent = child
    return baseline
