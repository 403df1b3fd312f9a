"""The search for each split's interaction features, which uses none of its validation rows."""

from typing import cast

import numpy as np

from fdus.boundary.crosses import choose_crosses
from fdus.boundary.formulas import choose_formulas
from fdus.boundary.pilot_model import PilotModel
from fdus.features.arithmetic import Formula
from fdus.features.target_encoding import FeatureCross
from fdus.model.training import InteractionFeatures, TrainingSet
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import generate_seed, make_rng

MIN_SEARCH_MINORITY_ROWS = 100  # With fewer, no interaction is distinguishable from noise.


def choose_interactions(
    training_set: TrainingSet,
    y: np.ndarray,
    plan: list[int],
    effort: float,
    rng: np.random.Generator,
) -> dict[int, InteractionFeatures]:
    """Return the interaction features of each split index in `plan`, for the boolean target `y`.

    If most rows are training rows of every split, one search on those rows serves all splits.
    Otherwise each split has a separate search. The result is empty for wide sparse input, and for
    fewer than `MIN_SEARCH_MINORITY_ROWS` minority rows.
    """
    minority_count = min(y.sum(), (~y).sum())
    if minority_count < MIN_SEARCH_MINORITY_ROWS or training_set.encoded.sparse is not None:
        return {}
    train_masks = [training_set.splits.train(k) for k in plan]
    shared_mask = np.all(train_masks, axis=0)
    train_masks = [shared_mask] if shared_mask.mean() > 0.55 else train_masks
    jobs = [(np.flatnonzero(mask), generate_seed(rng)) for mask in train_masks]

    def search_rows(job: tuple[np.ndarray, int]) -> InteractionFeatures:
        rows, seed = job
        subset = training_set.take(rows)
        if (
            min(y[rows].sum(), (~y[rows]).sum()) < MIN_SEARCH_MINORITY_ROWS / 2
            or not subset.has_tabular_columns
        ):
            return InteractionFeatures()
        pilot_model = PilotModel.fit(subset, y[rows], make_rng(seed))
        formulas, crosses = map_in_threads(
            lambda choose: choose(pilot_model, effort),
            [choose_formulas, choose_crosses],
            training_set.n_jobs,
        )
        return InteractionFeatures(cast(list[Formula], formulas), cast(list[FeatureCross], crosses))

    results = list(map_in_threads(search_rows, jobs, training_set.n_jobs))
    return dict(zip(plan, results * (len(plan) // len(results)), strict=True))
