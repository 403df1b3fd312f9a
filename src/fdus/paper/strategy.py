"""The training strategy of `FDUSClassifier`: row sampling and member training (Algorithm 3)."""

from dataclasses import dataclass, field, replace

import numpy as np

from fdus.columns.inference import infer_schema
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.data.sampling import ClassCounts, WeightedSample
from fdus.data.sources import Source
from fdus.members.bagged_trees import VotingTrees, compute_vote_log_odds
from fdus.members.base import Member
from fdus.members.blend import fit_blend
from fdus.members.calibration import expit
from fdus.members.estimators import VotingEstimators
from fdus.members.linear import LinearScore
from fdus.members.task import BinaryTask, Trained
from fdus.model.fitted import FittedModel
from fdus.model.strategy import TrainingStrategy
from fdus.paper.diagnostics import HeadDiagnostics
from fdus.paper.fitted import FDUSModel
from fdus.paper.geometry import (
    GeometryOptions,
    compute_class_sample_sizes,
    fit_geometry,
    fit_subsampled_hyperplane,
    impute_and_quantise,
)
from fdus.paper.hyperplane import Hyperplane
from fdus.paper.members import EnsembleTrainer, MemberOptions
from fdus.paper.noise import fit_noise_filter
from fdus.paper.sizing import search_ensemble_size
from fdus.utils.seeds import generate_seed

N_FOLDS = 5


@dataclass(kw_only=True)
class FDUSStrategy(TrainingStrategy):
    """The parameters of one FDUS fit, and the results of the heads trained so far.

    Majority rows are sampled by their distance from the hyperplane, so equal votes at different
    distances mean different probabilities. Unless `is_vote_only`, the blend therefore also has the
    signed distance. `vote_blends` then has each head's calibration without it.
    """

    geometry_options: GeometryOptions
    member_options: MemberOptions
    max_members: int
    patience: int | None
    is_vote_only: bool
    diagnostics: list[HeadDiagnostics] = field(default_factory=list)
    vote_blends: list[list[float]] = field(default_factory=list)

    # The trees overfit their samples, which overestimates the noise between splits.
    split_noise_factor = 0.6
    keeps_unweighted_members = True

    def sample_rows(
        self,
        source: Source,
        class_counts: ClassCounts,
        options: ColumnOptions,
        rng: np.random.Generator,
    ) -> tuple[Schema, WeightedSample]:
        sample_sizes = compute_class_sample_sizes(class_counts)
        return infer_schema(source, class_counts, sample_sizes, generate_seed(rng), options)

    def count_folds(self, sample: WeightedSample) -> int:
        return N_FOLDS

    def train_members(
        self, task: BinaryTask, sample: WeightedSample, rng: np.random.Generator
    ) -> list[Trained[Member]]:
        points, is_minority = impute_and_quantise(task.X), task.y == task.minority_label
        noise_filter = fit_noise_filter(
            points, is_minority, self.geometry_options.n_neighbors, task.n_jobs
        )
        is_clean = ~noise_filter.get_noise_mask()
        geometry = fit_geometry(
            points[is_clean],
            is_minority[is_clean],
            task.weight[is_clean],
            self.geometry_options,
            rng,
        )
        distances, cluster_labels = geometry.locate_points(points)
        trainer = EnsembleTrainer(self.member_options, task, cluster_labels)
        hyperplanes = {}
        for k in task.plan:
            # Each fold fits its own hyperplane. One fitted to the minority validation rows would
            # sample the majority rows most similar to them, and so bias their scores downwards.
            is_training = task.splits.train(k)
            mask = is_training & ~noise_filter.get_noise_mask(is_training)
            fold_points = impute_and_quantise(task.matrix(k)) if task.split_matrices else points
            hyperplanes[k] = hyperplane = fit_subsampled_hyperplane(
                fold_points[mask],
                is_minority[mask],
                task.weight[mask],
                geometry.hyperplane.kind,
                rng,
            )
            trainer.add_fold(k, mask, hyperplane.compute_distances(fold_points), generate_seed(rng))
        max_steps = -(-self.max_members // len(task.kept))
        best_step, scores = search_ensemble_size(trainer.grow_ensemble, max_steps, self.patience)

        members = [
            fold.members[step]
            for step in range(best_step + 1)
            for fold in trainer.folds
            if fold.fold_index in task.kept
        ]
        # Score each fold with as many members as the final model has, or all that the fold has.
        # Its votes at `best_step` would be coarser than the model's, and biased by the selection.
        size = min(len(members), len(scores))
        validation_scores = task.gather(
            {
                fold.fold_index: compute_vote_log_odds(fold.cumulative_votes[size - 1] / size)
                for fold in trainer.folds
            }
        )
        has_trees = self.member_options.estimator is None
        tree_counts = np.array([len(member) for member in members if has_trees], np.int64)
        is_majority = is_clean & ~is_minority
        clusters = geometry.clusters.reduce_to_centroids(
            points[is_majority], cluster_labels[is_majority]
        )
        self.diagnostics.append(
            HeadDiagnostics(
                noise_indices=np.unique(sample.source_indices[~is_clean]),
                geometry=replace(geometry, clusters=clusters),
                bands=trainer.compute_bands(is_clean, distances),
                sizes=len(task.kept) * np.arange(1, len(scores) + 1),
                size_scores=np.array(scores)[:, 0],
                member_tree_counts=tree_counts,
                n_members=len(members),
            )
        )
        build_ensemble = VotingTrees.from_forests if has_trees else VotingEstimators
        members_by_fold = {fold.fold_index: fold.members[:size] for fold in trainer.folds}

        def score_split(k: int, indices: np.ndarray) -> np.ndarray:
            return build_ensemble(members_by_fold[k]).score(task.matrix(k)[indices])

        vote: Trained[Member] = Trained(build_ensemble(members), validation_scores, score_split)
        if self.is_vote_only:
            return [vote]
        [vote_weight], vote_bias, _ = fit_blend(task, [vote], self.split_noise_factor, rng)
        self.vote_blends.append([vote_weight, 0, vote_bias])
        return [vote, _build_distance_member(task, hyperplanes)]

    def finalise_model(self, model: FittedModel) -> FDUSModel:
        """Return `model` with the diagnostics and the thresholds of the "vote" rule."""
        head_blends = [[*head.weights, head.bias] for head in model.heads]
        blends = None if self.is_vote_only else np.array([head_blends, self.vote_blends])
        # A tied vote has a member score of zero, so the head's log odds equal its bias.
        vote_thresholds = expit(np.array(self.vote_blends or head_blends)[:, -1])
        rule_thresholds = {**model.thresholds.rule_thresholds, "vote": vote_thresholds}
        model = replace(
            model, thresholds=replace(model.thresholds, rule_thresholds=rule_thresholds)
        )
        return FDUSModel.from_model(model, tuple(self.diagnostics), blends)


def _build_distance_member(task: BinaryTask, hyperplanes: dict[int, Hyperplane]) -> Trained[Member]:
    """Return the signed distance from each split's hyperplane, standardised on training rows."""
    scores = {}
    for k, hyperplane in hyperplanes.items():
        coef = hyperplane.coef if task.minority_label else -hyperplane.coef
        distances = LinearScore(coef, 0).score(task.matrix(k)[task.splits.train(k)])
        # Without spread, the hyperplane is degenerate, and its distances are rounding errors.
        scale = 1 / distances.std() if len(distances) and distances.std() > 1e-6 else 0.0
        scores[k] = LinearScore(coef * scale, -float(distances.mean() * scale) if scale else 0.0)

    def score_split(k: int, indices: np.ndarray) -> np.ndarray:
        return scores[k].score(task.matrix(k)[indices])

    mean_score = LinearScore(
        np.mean([scores[k].coef for k in task.kept], axis=0),
        float(np.mean([scores[k].intercept for k in task.kept])),
    )
    validation_scores = task.gather({k: score_split(k, task.splits.held(k)) for k in task.plan})
    return Trained(mean_score, validation_scores, score_split)
