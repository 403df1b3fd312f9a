"""Running one job: the five folds of one method or variant on one data set."""

import warnings
from functools import cache
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from fdus import metrics
from fdus.data.files.locating import get_keel_dataset_paths
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.data.sources import MemorySource
from fdus.data.splits.outer import OuterSplit, make_splitter_folds
from fdus.evaluation.cross_validation import run_fold
from fdus.evaluation.memory_folds import MemoryFolds, load_memory_folds
from fdus.evaluation.methods import make_method
from fdus.evaluation.study.experiments import (
    CLUSTERER_TITLES,
    HYPERPLANE_TITLES,
    METHOD_TITLES,
    N_FOLDS,
    SAMPLED_BEFORE_SPLIT_RUN,
    SIZE_CURVE_RUN,
    SIZED_ON_TEST_RUN,
    Job,
)
from fdus.model.estimator import TableEstimator
from fdus.paper.classifier import FDUSClassifier
from fdus.paper.sampler import WUCSampler
from fdus.utils.parallel import limit_native_threads


class JobResult(TypedDict):
    """A record of scores per fold or, for `SIZE_CURVE_RUN`, the mean AUC of each ensemble size."""

    folds: list[dict[str, float]]
    curve: list[float]


def make_model(run: str, seed: int | None = None) -> TableEstimator:
    """Return the unfitted model of `run`."""
    if run in METHOD_TITLES and run != "fdus":
        return make_method(run, seed, n_jobs=1)
    model = make_fdus_model(seed)
    if run != "fdus" and run in CLUSTERER_TITLES | HYPERPLANE_TITLES:
        model.set_params(**{"clusterer" if run in CLUSTERER_TITLES else "hyperplane": run})
    return model


def make_fdus_model(seed: int | None = None) -> FDUSClassifier:
    """Return an unfitted FDUS that decides by majority vote, as all in the study do."""
    return FDUSClassifier(decision="vote", random_state=seed, n_jobs=1)


def run_job(job: Job, study_seed: int, max_members: int) -> tuple[Job, JobResult]:
    """Return `job` and its result.

    The folds and seeds depend only on `study_seed` and the repeat. So all runs share their folds,
    and no score depends on which other jobs run, on which worker, or in what order.
    """
    seeds = np.random.default_rng([study_seed, job.repeat]).integers(2**31, size=N_FOLDS + 1)
    *fold_seeds, split_seed = seeds.tolist()
    folds = _load_dataset(job.dataset)
    with limit_native_threads(), warnings.catch_warnings():
        # docs/baselines.md documents this fallback, of which every job would warn again.
        warnings.filterwarnings("ignore", "Affinity propagation did not")
        if job.run == SAMPLED_BEFORE_SPLIT_RUN:
            folds = undersample_before_split(folds, split_seed)
        splits = make_splitter_folds(_make_splitter(split_seed), 1, folds.block)
        seeded_splits = list(zip(fold_seeds, splits, strict=True))
        if job.run == SIZE_CURVE_RUN:
            curves = [
                score_ensemble_sizes(make_fdus_model(seed), folds, split, max_members)[1]
                for seed, split in seeded_splits
            ]
            return job, {"folds": [], "curve": np.mean(curves, axis=0).tolist()}
        if job.run == SIZED_ON_TEST_RUN:
            records = [
                score_with_size_tuned_on_test(make_fdus_model(seed), folds, split)
                for seed, split in seeded_splits
            ]
        else:
            records = [
                run_fold(make_model(job.run, seed), folds, split)[0]
                for seed, split in seeded_splits
            ]
    return job, {"folds": records, "curve": []}


def _make_splitter(seed: int) -> StratifiedKFold:
    """Return the paper's stratified splitter, which may separate duplicate rows."""
    random_state = np.random.default_rng([seed, 0]).integers(2**31)
    return StratifiedKFold(N_FOLDS, shuffle=True, random_state=random_state)


@cache
def _load_dataset(dataset: str) -> MemoryFolds:
    source = open_source(get_keel_dataset_paths()[dataset])
    return load_memory_folds(source, count_classes(source))


def score_ensemble_sizes(
    model: FDUSClassifier, folds: MemoryFolds, split: OuterSplit, max_members: int
) -> tuple[NDArray, NDArray]:
    """Fit `max_members` members without early stopping, and score each ensemble size.

    Return the vote fractions, with shape (n_sizes, n_test_rows), and the AUC of each size.
    """
    folds.fit(model.set_params(patience=None, max_members=max_members), split.train)
    test_block = folds.block.take(split.test)
    cumulative_votes = np.cumsum(model.member_votes(test_block.X)[:max_members], axis=0)
    votes = cumulative_votes / np.arange(1, len(cumulative_votes) + 1)[:, None]
    is_minority = test_block.y == folds.class_counts.counts.argmin()
    return votes, np.array([metrics.curve(is_minority, vote).roc_auc for vote in votes])


# The next two protocols LEAK test rows into the result, and exist only to measure the bias.
# Nothing outside the study's "leaks" part may use them.


def undersample_before_split(folds: MemoryFolds, seed: int) -> MemoryFolds:
    """Return `folds` filtered and undersampled, so that even test folds are nearly balanced."""
    sampler = WUCSampler(random_state=seed, n_jobs=1).fit(MemorySource(folds.block))
    source = MemorySource(folds.block.take(sampler.sample_indices_))
    return load_memory_folds(source, count_classes(source), folds.scorer)


def score_with_size_tuned_on_test(
    model: FDUSClassifier, folds: MemoryFolds, split: OuterSplit
) -> dict[str, float]:
    """Return a fold's record at the ensemble size with the highest AUC on its test rows."""
    votes, aucs = score_ensemble_sizes(model, folds, split, model.max_members)
    vote = votes[aucs.argmax()]
    is_minority = folds.block.y[split.test] == folds.class_counts.counts.argmin()
    proba = np.column_stack([1 - vote, vote])
    scores = metrics.score(is_minority, vote >= 0.5, proba, pos_label=True)
    return {"repeat": split.repeat, "fold": split.fold, **scores}
