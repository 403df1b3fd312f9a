"""The intermediate results of training one FDUS head, and their serialisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.members.bagged_trees import VotingTrees
from fdus.model.head import Head
from fdus.paper.clusters import Clusters
from fdus.paper.geometry import Geometry
from fdus.paper.hyperplane import HYPERPLANE_KINDS, Hyperplane
from fdus.paper.sampling import Bands
from fdus.utils.storage.records import Record


@dataclass(frozen=True)
class HeadDiagnostics:
    """The output of each stage of Algorithm 3 for one head. Predictions do not depend on it.

    `sizes` are the ensemble sizes evaluated, and `size_scores` their validation ROC AUC.
    """

    noise_indices: np.ndarray
    geometry: Geometry
    bands: Bands
    sizes: np.ndarray
    size_scores: np.ndarray
    member_tree_counts: np.ndarray  # Trees per member. Empty if members are user estimators.
    n_members: int

    def store(self) -> dict[str, Any]:
        """Return this head's entry in the model file's `findings`."""
        hyperplane, clusters, bands = self.geometry.hyperplane, self.geometry.clusters, self.bands
        return {
            "noise_indices": self.noise_indices,
            "hyperplane": hyperplane.kind,
            "coef": hyperplane.coef,
            "intercept": hyperplane.intercept,
            "errors": hyperplane.errors,
            "anchors": clusters.anchors,
            "anchor_clusters": clusters.labels,
            "cluster_sizes": bands.sizes,
            "quotas": bands.quotas,
            "lower": bands.lower,
            "upper": bands.upper,
            "sizes": self.sizes,
            "size_scores": self.size_scores,
            "member_trees": self.member_tree_counts,
        }

    @staticmethod
    def load(record: Record, head: Head) -> HeadDiagnostics:
        """Return the diagnostics that `store` wrote, validated against `head`."""
        cluster_sizes = record.array("cluster_sizes", "int64", low=0)
        bands = Bands(
            cluster_sizes,
            record.array("quotas", "int64", cluster_sizes.shape, 0),
            record.array("lower", "float64", cluster_sizes.shape),
            record.array("upper", "float64", cluster_sizes.shape),
        )
        sizes, member = record.array("sizes", "int64", low=1), head.members[0]
        n_trees = len(member.forest) if isinstance(member, VotingTrees) else -1
        tree_counts = record.array("member_trees", "int64", low=0, high=n_trees)
        record.check_field(
            len(tree_counts) and tree_counts.sum() == n_trees,
            "member_trees",
            "sum to the number of voting trees",
        )
        return HeadDiagnostics(
            record.array("noise_indices", "int64", low=0),
            _read_geometry(record, head.features.feature_count),
            bands,
            sizes,
            record.array("size_scores", "float64", sizes.shape),
            tree_counts,
            len(tree_counts),
        )


def _read_geometry(record: Record, feature_count: int) -> Geometry:
    errors = record.get_child("errors")
    hyperplane = Hyperplane(
        record.get_choice("hyperplane", (*HYPERPLANE_KINDS, "none")),
        record.array("coef", "float64", (feature_count,)),
        record.get_number("intercept"),
        {name: errors.get_number(name) for name in errors.fields},
    )
    anchors = record.array("anchors", "float32", (None, feature_count), -1e6, 1e6)
    record.check_field(len(anchors), "anchors", "not be empty")
    labels = record.array("anchor_clusters", "int64", (len(anchors),), 0, len(anchors))
    return Geometry(hyperplane, Clusters(anchors, labels))
