"""Leak-free cross-validation of one or more methods on the same folds."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from time import perf_counter
from typing import Any, cast

import joblib
import numpy as np
import polars as pl

from fdus.columns.schema import LeftOutWarning
from fdus.data.files.source import TableSource
from fdus.data.positive import resolve_positive
from fdus.data.rows import collect_if_lazy
from fdus.data.sampling import (
    ClassCounts,
    compute_inclusion_probability,
    compute_sampling_rates,
    subsample_block,
)
from fdus.data.sources import Block, Source
from fdus.data.splits.outer import OuterSplit, make_outer_folds, make_splitter_folds
from fdus.evaluation.average_precision import estimate_average_precisions
from fdus.evaluation.evaluation_data import (
    EvaluationData,
    RoleArguments,
    build_fold_scorer,
    get_time_range,
    load_evaluation_data,
)
from fdus.evaluation.memory_folds import MemoryFolds, attach_frame, load_memory_folds
from fdus.evaluation.methods import (
    SharedParameters,
    get_common_parameter,
    is_table_estimator,
    name_methods,
    prepare_estimator,
)
from fdus.evaluation.predictions import (
    FoldScorer,
    Predictions,
    add_history_features,
    concatenate_predictions,
    is_peer,
)
from fdus.evaluation.results import CORRECTED_AVERAGE_PRECISION, FOLD_METRIC_TITLES, Evaluation
from fdus.evaluation.routing import route_sample_weight
from fdus.evaluation.segments import format_timestamp
from fdus.evaluation.shared_rule import SharedRule, configure_peer, find_reference_estimator
from fdus.evaluation.streamed_folds import StreamedFolds
from fdus.evaluation.warnings import (
    detect_temporal_leakage,
    get_decision_warnings,
    get_history_warnings,
    get_ignored_column_warnings,
    get_label_id_warnings,
    get_refit_warnings,
    get_tuning_warnings,
)
from fdus.model.classifier import RareEventClassifier
from fdus.model.decision import DecisionRule, parse_decision
from fdus.model.monitoring.leaks import find_leaks
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import count_threads
from fdus.utils.seeds import generate_seed, make_rng
from fdus.utils.warning import emit_warning

MAX_CELLS_IN_MEMORY = 20_000_000
# Starting worker processes takes seconds, which pays off only over many fits.
_MIN_FITS_FOR_PARALLEL_FOLDS = 30
_MAX_ROWS_FOR_PARALLEL_FOLDS = 50_000  # A single larger fit already uses all cores.
_TUNING_ERROR = "tuning_error"  # A key of the record of a fold.

Folds = MemoryFolds | StreamedFolds


def evaluate(
    methods: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    repeats: int = 1,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    types: Mapping[str, str] | None = None,
    entities: Sequence[str] | None = None,
    label_delay: Any = None,
    amount: str | None = None,
    random_state: Any = 0,
    n_jobs: int | None = -1,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Cross-validate methods on the same folds. Test rows are used only for scoring.

    Parameters
    ----------
    methods : str, classifier, or a list or dict of them
        Names come from `fdus.evaluation.methods.method_names`. A dict's keys name the methods in
        the result. Named peers and other libraries' classifiers get the decision rule of the first
        of our classifiers, and named peers its history features too.
    X : array, sparse matrix, frame, path, bundled set's name or Dask collection
        A large table is read in blocks, unless a method or splitter needs it in memory.
    y : array-like or column name
        Optional for a file that declares its target.
    cv : int or scikit-learn splitter, default=5
        The number of stratified folds, reduced if the second largest class has fewer rows.
    repeats : int, default=1
        The number of times that the cross-validation is repeated with new folds.
    sample_weight : array-like or column name, optional
        Row weights, for both training and scoring.
    groups : array-like or column name, optional
        No group has both training and test rows in a fold.
    time : array-like or column name, optional
        Every test row is later than every training row.
    positive, types, entities, label_delay : optional
        As for `BoundaryClassifier`; by default the methods' own values. With `label_delay`,
        training stops that long before each test period, and labels may be missing.
    amount : str, optional
        The column that weights recall in the score `value_caught`; by default the one in the
        decision rule.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and the methods whose own `random_state` is None.
    n_jobs : int, default=-1
        The number of cores. Folds run on the active joblib backend, such as Dask's, if one is set.
    progress : callable, optional
        Called with the number of completed fits and their total.

    Returns
    -------
    Evaluation
    """
    roles = RoleArguments(y, sample_weight, groups, time)
    parameters = SharedParameters(positive, types, entities, label_delay)
    # Every fit would warn of the columns that it ignores. The result lists them once instead.
    with warnings.catch_warnings(action="ignore", category=LeftOutWarning):
        return _cross_validate(
            methods, X, roles, parameters, cv, repeats, amount, random_state, n_jobs, progress
        )


def _cross_validate(
    methods: Any,
    X: Any,
    roles: RoleArguments,
    parameters: SharedParameters,
    cv: Any,
    repeats: int,
    amount: str | None,
    random_state: Any,
    n_jobs: int | None,
    progress: Callable[[int, int], None] | None,
) -> Evaluation:
    method_by_name, seed = name_methods(methods), generate_seed(make_rng(random_state))
    estimator_by_name = {
        name: prepare_estimator(method, seed, 1, parameters)
        for name, method in method_by_name.items()
    }
    estimators = list(estimator_by_name.values())
    reference = find_reference_estimator(estimators)
    for method, estimator in zip(method_by_name.values(), estimators, strict=True):
        configure_peer(method, estimator, reference)
        if roles.sample_weight is not None:  # Reject unsupported weights before any fit.
            route_sample_weight(estimator, np.ones(1))
    for name in ("positive", "label_delay"):
        if getattr(parameters, name) is None:
            parameters = replace(parameters, **{name: get_common_parameter(estimators, name)})
    notes = get_history_warnings(estimator_by_name, parameters.entities)
    for note in get_refit_warnings(method_by_name):
        emit_warning(note)
        notes.append(note)

    X = collect_if_lazy(X)
    is_fold_count = isinstance(cv, int | np.integer)
    data = load_evaluation_data(X, roles, estimators, parameters, seed, n_jobs, is_fold_count)
    if data.is_expanded:
        X = None
        notes.append(
            "The rows are aggregated, so they were divided into the cases that they count."
        )
    if data.schema:  # A fold alone could infer another kind for an ambiguous column.
        declared_columns = {
            column for estimator in estimators for column in getattr(estimator, "types", None) or ()
        }
        ambiguous_types = {
            column: kind
            for column, kind in data.schema.ambiguous_types.items()
            if column not in declared_columns
        }
        parameters = replace(parameters, types={**ambiguous_types, **(parameters.types or {})})
    class_counts, classes = data.class_counts, data.class_counts.classes
    positive_index = resolve_positive(classes, class_counts.weight_totals, parameters.positive)
    scorer = build_fold_scorer(data, positive_index, estimators, amount)
    positive = None if scorer.positive_index is None else classes.tolist()[positive_index]
    parameters = replace(parameters, positive=positive)
    can_stream = all(isinstance(estimator, RareEventClassifier) for estimator in estimators)
    folds, splits, protocol = _make_folds(data, scorer, cv, repeats, seed, can_stream, n_jobs)
    if isinstance(folds, MemoryFolds) and not all(map(is_table_estimator, estimators)):
        folds = attach_frame(folds, X, data.full_source, roles.column_names)

    def make_estimator(name: str, thread_count: int | None) -> Any:
        method = method_by_name[name]
        estimator = prepare_estimator(method, seed, thread_count, parameters)
        return configure_peer(method, estimator, reference)

    shared_rule = None
    if reference is not None:
        reference = prepare_estimator(reference, seed, 1, parameters)
        shared_rule = SharedRule.from_reference(reference, data.label_delay)
    first_repeat = [split for split in splits if split.repeat == 0]
    records, fold_predictions, models = _run_folds(
        make_estimator, list(method_by_name), folds, splits, shared_rule, n_jobs, progress
    )
    for name in method_by_name:
        errors = [record.pop(_TUNING_ERROR, None) for record in records if record["method"] == name]
        notes.extend(get_tuning_warnings(name, errors))
        if any(errors) and not scorer.rule:  # No constraint applies to the pooled predictions.
            fold_predictions[name] = [replace(part, rule=None) for part in fold_predictions[name]]
    last_test_source = folds.select_rows(first_repeat[-1].test).filter_labelled_rows()
    test_sample = _sample_report_rows(last_test_source, class_counts, seed)
    leaks = find_leaks(data.training_set) if data.training_set else []
    has_time = roles.time is not None
    all_predictions = {
        name: concatenate_predictions(parts) for name, parts in fold_predictions.items()
    }
    result = Evaluation(
        scores=_build_score_frame(records),
        classes=classes,
        class_counts=class_counts.counts,
        n_rows=data.n_rows,
        protocol=protocol,
        test_to_train=_compute_test_to_train_ratio(folds, first_repeat, has_time),
        predictions={name: rows.select_labelled() for name, rows in all_predictions.items()},
        all_predictions=all_predictions,
        alert_scale=folds.scorer.alert_scale,
        models=models,
        schema=data.schema,
        periods=[_format_fold_period(folds, split) for split in first_repeat] if has_time else [],
        leaks=leaks,
        notes=[*map(str, leaks), *notes],
        sample=_sample_report_rows(data.labelled_source, class_counts, seed),
        unseen={
            name: add_history_features(model.get_model(), test_sample, data.full_source)
            if isinstance(model, RareEventClassifier)
            else test_sample
            for name, model in models.items()
        },
    )
    result.notes.extend([*get_decision_warnings(result), *get_ignored_column_warnings(result)])
    result.notes.extend(get_label_id_warnings(data.training_set))
    if not has_time and is_fold_count:
        best_estimator = make_estimator(result.best, n_jobs)
        result.notes.extend(detect_temporal_leakage(result, folds, best_estimator))
    return result


def run_fold(
    model: Any,
    folds: Folds,
    split: OuterSplit,
    return_model: bool = False,
    shared_rule: SharedRule | None = None,
) -> tuple[dict[str, Any], Predictions, Any]:
    """Fit and score `model` on one fold.

    Return the record of scores and timings, the predictions for the test rows, labelled or not, and
    the fitted model, which is None unless `return_model` is set. `shared_rule` replaces the
    `predict` of another library's estimator, unless that rejects the rows of an inner fold.
    """
    start_time = perf_counter()
    with warnings.catch_warnings(action="ignore", category=LeftOutWarning):  # As in `evaluate`.
        unmet_rule = _fit_fold(model, folds, split)
        fit_end_time = perf_counter()
        predictions = folds.predict(model, split.test)
        details: dict[str, Any] = {
            "fit_seconds": fit_end_time - start_time - getattr(model, "tuning_seconds_", 0),
            "predict_seconds": perf_counter() - fit_end_time,
        }
        test_row_count = len(predictions.true)
        predictions = _append_competing_rows(model, folds, split, predictions)
        if unmet_rule:
            predictions = replace(predictions, rule=unmet_rule)
        elif is_peer(model):
            rule = folds.scorer.rule or parse_decision(model.decision)
            predictions = model.thresholds_.apply_rule(predictions, rule, model.classes_)
        elif shared_rule and isinstance(folds, MemoryFolds) and shared_rule.applies_to(model):
            try:
                thresholds = shared_rule.tune_thresholds(model, folds, split.train)
            except (ValueError, RuntimeError) as error:  # As from SMOTE, with few minority rows.
                details[_TUNING_ERROR] = repr(error)
            else:
                rule = folds.scorer.rule or shared_rule.rule
                predictions = thresholds.apply_rule(predictions, rule, model.classes_)
    if len(predictions.true) > test_row_count:
        predictions = predictions.take(np.arange(test_row_count))
    scores = predictions.select_labelled().compute_scores()
    record = {"repeat": split.repeat, "fold": split.fold, **scores, **details}
    return record, predictions, model if return_model else None


def _append_competing_rows(
    model: Any, folds: Folds, split: OuterSplit, predictions: Predictions
) -> Predictions:
    """Return `predictions`, followed by those of the other rows that share their budget.

    A fold does not test the groups that it trained on, but their rows take part of a `top` budget.
    """
    rule, time = folds.scorer.rule, predictions.time
    if not (rule and rule.needs_times) or predictions.group is None or time is None:
        return predictions
    period_filter = partial(_compute_period_mask, time.min(), time.max())
    if (other_rows := folds.select_other_rows(period_filter, split.test)) is None:
        return predictions
    other_predictions = folds.predict(model, cast("Any", other_rows))
    return concatenate_predictions([predictions, other_predictions]).apply_rule(rule)


def _compute_period_mask(start: Any, end: Any, block: Block) -> np.ndarray:
    return (block.local_time >= start) & (block.local_time <= end)


def _fit_fold(model: Any, folds: Folds, split: OuterSplit) -> DecisionRule | None:
    """Fit `model`. If the fold cannot support its precision goal, flag no row and return the rule.

    A fold has fewer rows than the table, so it may reject a goal that the final model accepts.
    """
    rule = parse_decision(model.decision) if isinstance(model, RareEventClassifier) else None
    if rule is None or rule.name != "precision" or len(folds.class_counts.classes) > 2:
        folds.fit(model, split.train)
        return None
    folds.fit(model.set_params(decision="cut=1"), split.train)
    try:
        model.set_decision(rule.text)
    except ValueError:
        return rule
    return None


def _make_folds(
    data: EvaluationData,
    scorer: FoldScorer,
    cv: Any,
    repeats: int,
    seed: int,
    can_stream: bool,
    n_jobs: int | None,
) -> tuple[Folds, list[OuterSplit], str]:
    """Return the object that fits and predicts on a split, the splits, and their description."""
    source, class_counts = data.full_source, data.class_counts
    if not isinstance(cv, int | np.integer):
        folds = load_memory_folds(source, class_counts, scorer)
        splits = make_splitter_folds(cv, repeats, folds.block, data.label_delay)
        return folds, splits, f"{len(splits)} folds from the given splitter"
    training_set = data.training_set  # Without one, copies cannot be detected.
    copy_finder = None
    if training_set and not training_set.splits.is_temporal:
        copy_finder = training_set.copy_finder
    outer_folds = make_outer_folds(
        data.labelled_source,
        class_counts,
        int(cv),
        repeats,
        seed,
        encode=training_set.schema.encode_used_columns if training_set else None,
        copy_finder=copy_finder,
        delay=data.label_delay,
        n_jobs=n_jobs,
    )
    protocol = outer_folds.describe_folds()
    protocol += " and after their labels arrive" * bool(data.label_delay)
    scorer = replace(scorer, alert_scale=outer_folds.compute_alert_scale(source))
    needs_features = outer_folds.needs_features
    compute_copy_hashes = None if outer_folds.copy_ids is None else outer_folds.compute_copy_hashes
    if can_stream and data.count_cells() > MAX_CELLS_IN_MEMORY:
        unlabelled_count = data.n_rows - class_counts.n_rows
        streamed_folds = StreamedFolds(
            source, class_counts, scorer, needs_features, unlabelled_count, compute_copy_hashes
        )
        is_sampled = not (scorer.rule or scorer.amount_reader)
        protocol += ", scored on a weighted sample of the test rows" * is_sampled
        return streamed_folds, outer_folds.make_filter_splits(), protocol
    folds = load_memory_folds(source, class_counts, scorer)
    if compute_copy_hashes is not None:
        hashes = list(source.map_blocks(compute_copy_hashes, needs_features=needs_features))
        folds = replace(folds, copy_hashes=np.concatenate(hashes))
    return folds, outer_folds.make_index_splits(source), protocol


def _run_folds(
    make_estimator: Callable[[str, int | None], Any],
    names: list[str],
    folds: Folds,
    splits: list[OuterSplit],
    shared_rule: SharedRule | None,
    n_jobs: int | None,
    progress: Callable[[int, int], None] | None,
) -> tuple[list[dict[str, Any]], dict[str, list[Predictions]], dict[str, Any]]:
    """Fit and score each method of `names` on each of `splits`.

    Return a record per fit and, by method, the predictions of each fold of the first repeat and
    the model of its last fold.
    """
    report_split = [split for split in splits if split.repeat == 0][-1]
    fits = [(name, split) for name in names for split in splits]
    worker_count = _count_workers(folds, len(fits), n_jobs)
    thread_count = 1 if worker_count > 1 else n_jobs
    calls = (
        joblib.delayed(run_fold)(
            make_estimator(name, thread_count), folds, split, split is report_split, shared_rule
        )
        for name, split in fits
    )
    records: list[dict[str, Any]] = []
    fold_predictions, models = {}, {}
    report_progress = progress or (lambda completed, total: None)
    report_progress(0, len(fits))
    results = joblib.Parallel(worker_count, return_as="generator")(calls)
    for (name, repeat), repeat_results in groupby(
        zip(fits, results, strict=True), key=lambda item: (item[0][0], item[0][1].repeat)
    ):
        repeat_predictions = []
        for _, (record, predictions, model) in repeat_results:
            records.append({"method": name, **record})
            repeat_predictions.append(predictions)
            if repeat == 0:
                fold_predictions[name], models[name] = repeat_predictions, model
            report_progress(len(records), len(fits))
        labelled_predictions = [fold.select_labelled() for fold in repeat_predictions]
        estimates = estimate_average_precisions(labelled_predictions).tolist()
        for record, estimate in zip(records[-len(estimates) :], estimates, strict=True):
            record[CORRECTED_AVERAGE_PRECISION] = estimate
    return records, fold_predictions, models


def _count_workers(folds: Folds, n_fits: int, n_jobs: int | None) -> int:
    """Return how many folds run concurrently."""
    if n_jobs == 1 or (
        isinstance(folds, StreamedFolds) and not isinstance(folds.full_source, TableSource)
    ):
        return 1
    if (backend_worker_count := joblib.effective_n_jobs(None)) > 1:
        return backend_worker_count
    is_parallel_faster = (
        n_fits >= _MIN_FITS_FOR_PARALLEL_FOLDS
        and folds.class_counts.n_rows <= _MAX_ROWS_FOR_PARALLEL_FOLDS
    )
    return count_threads(n_jobs) if is_parallel_faster else 1


def _compute_test_to_train_ratio(folds: Folds, splits: list[OuterSplit], has_time: bool) -> float:
    """Return the test rows per training row. Streamed folds are assumed to be of equal size."""
    if isinstance(folds, MemoryFolds):
        return sum(len(split.test) for split in splits) / sum(len(split.train) for split in splits)
    return 2 / (len(splits) + 1) if has_time else 1 / (len(splits) - 1)


def _format_fold_period(folds: Folds, split: OuterSplit) -> dict[str, str]:
    period: dict[str, str] = {}
    for prefix, rows in (("train", split.train), ("test", split.test)):
        block_ranges = folds.select_rows(rows).map_blocks(get_time_range, needs_features=False)
        timestamps = np.concatenate(list(block_ranges))
        period |= {
            f"{prefix}_from": format_timestamp(timestamps.min()),
            f"{prefix}_to": format_timestamp(timestamps.max()),
        }
    return period


def _build_score_frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    scores = pl.DataFrame(records, infer_schema_length=None)
    metric_names = [metric for metric in FOLD_METRIC_TITLES if metric in scores]
    scores = scores.with_columns(pl.col(CORRECTED_AVERAGE_PRECISION, *metric_names).fill_nan(None))
    if not scores["roc_auc"].count():
        raise ValueError(
            Message(
                t"No fold has two classes among its test rows, so nothing can be scored. Each "
                t"class needs rows in two or more groups or periods. Add rows, or change "
                t"{Parameter('cv')}."
            )
        )
    return scores


def _sample_report_rows(source: Source, class_counts: ClassCounts, seed: int) -> Block:
    """Return a small stratified sample of `source`, for reports to display."""
    counts = class_counts.counts
    sample_sizes = np.where(counts == counts.max(), 1500, 300 // (len(counts) - 1) + 5)
    rates = compute_sampling_rates(class_counts, sample_sizes)
    get_probability = partial(compute_inclusion_probability, rates)
    samples = source.map_blocks(
        partial(subsample_block, class_counts.classes, get_probability, seed)
    )
    return Block.from_blocks([block for block, _, _ in samples])
