"""Algorithm 3: FDUS as published."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from fdus.members.bagged_trees import VotingTrees
from fdus.members.estimators import VotingEstimators, predict_estimator_vote
from fdus.model.classifier import RareEventClassifier
from fdus.model.decision import parse_decision
from fdus.paper.diagnostics import HeadDiagnostics
from fdus.paper.fitted import FDUSModel
from fdus.paper.geometry import DEFAULT_ALPHA, DEFAULT_N_CLUSTERS, GeometryOptions
from fdus.paper.members import MemberOptions
from fdus.paper.sampling_strategy import PAPER_RATIO
from fdus.paper.strategy import FDUSStrategy

DEFAULT_MAX_DEPTH = 4


class FDUSClassifier(RareEventClassifier):
    """An ensemble trained on samples near a linear boundary (Zhou et al., 2024, Algorithm 3).

    Parameters
    ----------
    estimator : scikit-learn classifier, optional
        The base learner, instead of AdaBoost with five CART trees. It receives standardised
        features with no missing values. Such a model can be pickled but not saved or exported.
    alpha, n_clusters, clusterer, hyperplane, n_neighbors
        As in `WUCSampler`.
    ratio : float
        The number of majority rows sampled per minority row.
    max_depth : int
        The maximum depth of the CART trees.
    patience : int or None
        The paper's θ. Each step adds five members, one per inner fold (one with `time`), until more
        than `patience` consecutive steps fail to improve the validation score. None trains
        `max_members`.
    max_members : int
        The maximum ensemble size, rounded up to a multiple of the members per step.
    decision : str
        The decision rule of `predict`; see `BoundaryClassifier`. "vote" is the paper's majority
        vote, and its probabilities rank rows as the vote does. With any other rule they are
        calibrated from both the vote and the distance from the hyperplane.
    positive, types, encoders, image_folder, entities, label_delay, event_id
        As in `BoundaryClassifier`.
    random_state : int or RandomState, optional
        Seeds every random choice.
    n_jobs : int
        The number of threads; -1 uses all cores. The model does not depend on it.

    Attributes
    ----------
    noise_indices_ : ndarray
        The indices of the training rows that the noise filter removed.
    hyperplane_, clusters_, bands_
        The `Hyperplane` with each candidate's error, the `Clusters` as centroids, and the `Bands`.
    sizes_, size_scores_ : ndarray
        Each ensemble size that was evaluated, and its ROC AUC on the validation rows.
    n_members_ : int
        The selected ensemble size.
    findings_ : list of HeadDiagnostics
        All of the above for each head. With more than two classes, each class has a one-vs-rest
        head, and the attributes above are those of the rarest class.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = DEFAULT_ALPHA,
        n_clusters: int = DEFAULT_N_CLUSTERS,
        clusterer: Any = None,
        hyperplane: str = "auto",
        n_neighbors: int = 15,
        ratio: float = PAPER_RATIO,
        max_depth: int = DEFAULT_MAX_DEPTH,
        patience: int | None = 12,
        max_members: int = 150,
        decision: str = "f1",
        positive: Any = None,
        types: Mapping[Any, str] | None = None,
        encoders: Mapping[Any, Any] | None = None,
        image_folder: Any = None,
        entities: Sequence[str] | None = None,
        label_delay: Any = None,
        event_id: str | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.n_clusters = n_clusters
        self.clusterer = clusterer
        self.hyperplane = hyperplane
        self.n_neighbors = n_neighbors
        self.ratio = ratio
        self.max_depth = max_depth
        self.patience = patience
        self.max_members = max_members
        self.decision = decision
        self.positive = positive
        self.types = types
        self.encoders = encoders
        self.image_folder = image_folder
        self.entities = entities
        self.label_delay = label_delay
        self.event_id = event_id
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_strategy(self) -> FDUSStrategy:
        from sklearn.utils import check_scalar  # A loaded model never imports scikit-learn.

        geometry_options = GeometryOptions(
            self.alpha, self.n_clusters, self.clusterer, self.hyperplane, self.n_neighbors
        )
        check_scalar(self.ratio, "ratio", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1, max_val=30)
        check_scalar(self.max_members, "max_members", Integral, min_val=1)
        check_scalar(self.patience or 0, "patience", Integral, min_val=0)
        return FDUSStrategy(
            geometry_options=geometry_options,
            member_options=MemberOptions(self.estimator, self.ratio, self.alpha, self.max_depth),
            max_members=self.max_members,
            patience=self.patience,
            is_vote_only=parse_decision(self.decision).name == "vote",
        )

    def member_votes(self, X: Any) -> np.ndarray:
        """Return each member's vote for the positive class, from 0 to 1, as (members, rows).

        Members are in training order, so their cumulative mean is the ensemble's vote at each size.
        """
        model = self.get_model()
        head = model.heads[self._rarest_head_index]
        member, tree_counts = head.members[0], self._diagnostics.member_tree_counts

        def compute_votes(features: np.ndarray) -> np.ndarray:
            if isinstance(member, VotingEstimators):
                return np.array(
                    [predict_estimator_vote(estimator, features) for estimator in member.estimators]
                )
            assert isinstance(member, VotingTrees)
            return member.forest.sum_leaf_values_by_group(features, tree_counts) * len(tree_counts)

        blocks = model.open_input(X).iter_feature_blocks(model.schema)
        encoded = (model.schema.encode_rows(rows, model.estimator_name) for rows in blocks)
        return np.hstack([compute_votes(head.features.transform(block)) for block in encoded])

    @property
    def findings_(self) -> list[HeadDiagnostics]:
        model = self._get_model_for("findings_")
        assert isinstance(model, FDUSModel)
        return list(model.diagnostics)

    @property
    def _rarest_head_index(self) -> int:
        return int(self.class_prior_.argmin()) if len(self.heads_) > 1 else 0

    @property
    def _diagnostics(self) -> HeadDiagnostics:
        return self.findings_[self._rarest_head_index]

    noise_indices_ = property(lambda self: self._diagnostics.noise_indices)
    hyperplane_ = property(lambda self: self._diagnostics.geometry.hyperplane)
    clusters_ = property(lambda self: self._diagnostics.geometry.clusters)
    bands_ = property(lambda self: self._diagnostics.bands)
    sizes_ = property(lambda self: self._diagnostics.sizes)
    size_scores_ = property(lambda self: self._diagnostics.size_scores)
    n_members_ = property(lambda self: self._diagnostics.n_members)
