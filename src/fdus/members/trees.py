"""The base class of tree members: scoring, storage and ONNX export of a forest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fdus.members.base import MAX_STORED_WEIGHT, Member
from fdus.trees.forest import NODE_DTYPE, Forest
from fdus.utils.storage.graph import Graph, make_tensor
from fdus.utils.storage.records import Record

_STORED_NODE_DTYPES = {
    "feature": "uint32",
    "threshold": "float32",
    "left": "uint32",
    "missing_right": "uint8",
    "value": "float32",
    "weight": "float32",
}


@dataclass(frozen=True)
class TreeEnsemble(Member):
    """A member whose score is the sum of its trees' outputs."""

    forest: Forest

    def score(self, X: np.ndarray) -> np.ndarray:
        return self.forest.sum_leaf_values(X)

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        return self.forest.compute_contributions(X)

    def store(self) -> dict[str, Any]:
        fields = {
            key: self.forest.nodes[key].astype(dtype) for key, dtype in _STORED_NODE_DTYPES.items()
        }
        return {"starts": self.forest.tree_offsets, **fields}

    @classmethod
    def load(cls, record: Record, feature_count: int) -> Self:
        return cls(_load_forest(record, feature_count))

    def export(self, graph: Graph, X: str) -> str:
        # ONNX indexes splits and leaves separately, and a tree of one leaf still needs a split.
        nodes, roots = self.forest.nodes, self.forest.tree_offsets[:-1]
        left, is_leaf = self.forest.get_left_children()
        is_split = ~is_leaf
        is_split[roots] = True
        split_ids = np.cumsum(is_split) - 1
        node_ids = np.where(is_leaf, np.cumsum(is_leaf) - 1, split_ids)
        split_nodes, children = nodes[is_split], np.array([left, left + ~is_leaf])[:, is_split]
        child_ids, is_child_leaf = node_ids[children], is_leaf[children]
        leaf_values = nodes["value"][is_leaf]

        # onnxruntime 1.21 to 1.29 misreads a root whose children have the same id, even if only
        # one is a leaf. That leaf is replaced by a copy, whose id is above every split's.
        collisions = np.flatnonzero(child_ids[0] == child_ids[1])
        leaf_branch = is_child_leaf[1, collisions].astype(np.int64)
        copied_values = leaf_values[child_ids[leaf_branch, collisions]]
        child_ids[leaf_branch, collisions] = len(leaf_values) + np.arange(len(collisions))
        return graph(
            "TreeEnsemble",
            X,
            n_targets=1,
            aggregate_function=1,
            tree_roots=split_ids[roots].tolist(),
            nodes_featureids=split_nodes["feature"].tolist(),
            nodes_splits=make_tensor(split_nodes["threshold"].astype(float)),
            nodes_modes=make_tensor(np.zeros(len(split_nodes), np.uint8)),
            nodes_missing_value_tracks_true=(1 - split_nodes["missing_right"]).tolist(),
            nodes_truenodeids=child_ids[0].tolist(),
            nodes_trueleafs=is_child_leaf[0].astype(int).tolist(),
            nodes_falsenodeids=child_ids[1].tolist(),
            nodes_falseleafs=is_child_leaf[1].astype(int).tolist(),
            leaf_targetids=[0] * (len(leaf_values) + len(copied_values)),
            leaf_weights=make_tensor(np.append(leaf_values, copied_values).astype(float)),
        )


def _load_forest(record: Record, feature_count: int) -> Forest:
    """Return the stored forest, after checking that its traversal terminates within bounds."""
    tree_offsets = record.array("starts", "int64", low=0)
    is_increasing = len(tree_offsets) and not tree_offsets[0] and (np.diff(tree_offsets) > 0).all()
    record.check_field(is_increasing, "starts", "increase strictly from 0")
    ranges = {
        "feature": (0, feature_count - 1),
        "threshold": (-np.inf, np.inf),
        "left": (0, np.inf),
        "missing_right": (0, 1),
        "value": (-MAX_STORED_WEIGHT, MAX_STORED_WEIGHT),
        "weight": (0, 1e30),
    }
    fields = {
        key: record.array(key, dtype, (int(tree_offsets[-1]),), *ranges[key])
        for key, dtype in _STORED_NODE_DTYPES.items()
    }
    nodes = np.empty(tree_offsets[-1], NODE_DTYPE)
    for key, values in fields.items():
        nodes[key] = values

    left, tree_sizes = nodes["left"].astype(np.int64), np.diff(tree_offsets)
    index_in_tree = np.arange(len(nodes)) - np.repeat(tree_offsets[:-1], tree_sizes)
    is_leaf = left == index_in_tree
    is_always_left = (nodes["threshold"] == np.inf) & (nodes["missing_right"] == 0)
    record.check_field(
        is_always_left[is_leaf].all(), "threshold", "be inf at a leaf, with missing_right=0"
    )
    has_valid_children = (left > index_in_tree) & (left + 1 < np.repeat(tree_sizes, tree_sizes))
    record.check_field(
        (is_leaf | has_valid_children).all(), "left", "point to later nodes of the same tree"
    )
    left_children = (np.arange(len(nodes)) - index_in_tree + left)[~is_leaf]
    children = np.concatenate([left_children, left_children + 1])
    parent_counts = np.bincount(children, minlength=len(nodes))
    record.check_field(
        (parent_counts == (index_in_tree > 0)).all(), "left", "give each non-root node one parent"
    )
    return Forest(nodes, tree_offsets)
