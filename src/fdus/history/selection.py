"""Selecting windows from a log's event rates, and history features by validation loss."""

from dataclasses import replace

import numpy as np

from fdus.data.time_zones import TimeZone
from fdus.history.coverage import count_possible_outliers, find_end_time, find_start_time
from fdus.history.durations import DAY, HOUR, MINUTE
from fdus.history.event_index import EventIndex
from fdus.history.features import FeatureSpec, HistoryPlan
from fdus.history.index import FIRST_AMOUNT_CHANNEL, NEGATIVE_CHANNEL, POSITIVE_CHANNEL, Events
from fdus.trees.binning import bin_features
from fdus.trees.boosting import fit_gradient_boosting
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import map_in_threads
from fdus.utils.seeds import generate_seed

_WINDOW_DAYS = (1, 3, 7, 14, 21, 30, 60, 90, 180, 365, 730, 1825)
DATE_WINDOWS = (
    1.0,
    10.0,
    MINUTE,
    10 * MINUTE,
    HOUR,
    6 * HOUR,
    *(days * DAY for days in _WINDOW_DAYS),
)
MAX_WINDOWS_PER_ENTITY = 8  # More closely spaced windows give nearly redundant features.
# The shortest window is at least this quantile of interarrival times. It is low as bursts are rare.
MIN_WINDOW_QUANTILE = 0.005
# Selection uses only rows before this time quantile. Inner folds validate on at most the last 40%.
SELECTION_TIME_QUANTILE = 0.55
MIN_MINORITY_ROWS = 60  # With fewer early rows, validation is unreliable and defaults are used.
# The minority and majority rows that selection uses. It then takes under a tenth of a fit's time.
CLASS_SAMPLE_SIZES = (1500, 6000)
MAX_SELECTED_FEATURES = 20  # Each costs a pass over the log.
# The standard errors by which a feature must reduce the validation loss. Rows of the same day
# share the global entity's features, so those have a far smaller effective sample size.
MIN_Z_SCORE, MIN_GLOBAL_Z_SCORE = 1.5, 4.0
MIN_OUTLIER_GAP_FRACTION = 0.1  # Of the log's span. A sparse start or end has shorter gaps.
_N_PERIODS = 3  # The folds of the selection, which are consecutive time ranges.


def select_history_features(
    plan: HistoryPlan,
    event_index: EventIndex,
    events: Events,
    zone: TimeZone | None,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> HistoryPlan:
    """Return `plan` with its windows and features selected.

    `event_index` must index `events` for every entity, including the global entity. `zone` is the
    time zone of the hour and weekday features.
    """
    global_entity = len(plan.entity_columns)
    time = _drop_outlying_times(event_index.get_entity_index(global_entity).time)
    time_span = float(time[-1] - time[0])
    if not time_span:
        raise ValueError(
            Message(
                t"Every row has the same {plan.time_column!r}, so no row has earlier events. Pass "
                t"a column with a finer resolution as {Parameter('time')}, or omit "
                t"{Parameter('entities')}."
            )
        )
    window_grid = _build_window_grid(time_span, plan.is_date)
    max_interval = float(np.diff(time).max())
    plan = replace(
        plan,
        baseline_window=window_grid[-1],
        time_span=time_span,
        max_interarrival_time=max_interval,
    )
    windows_by_entity = [
        _select_windows(
            window_grid, event_index.get_entity_index(entity).sample_interarrival_times(20_000)
        )
        for entity in range(global_entity + 1)
    ]
    candidates = [
        spec
        for entity, windows in enumerate(windows_by_entity)
        for spec in _list_candidate_features(plan, entity, windows)
    ]
    if plan.is_date:
        candidates += [FeatureSpec("hour", 0), FeatureSpec("weekday", global_entity)]

    indices, y = _sample_early_rows(events, rng)
    if min(y.sum(), (~y).sum()) < MIN_MINORITY_ROWS:
        selected = {
            spec
            for entity in range(global_entity)
            for spec in _list_default_features(plan, entity, windows_by_entity[entity])
        }
    else:
        candidate_plan = replace(plan, feature_specs=tuple(candidates))
        sample = events.take(indices)
        utc_offsets = zone.find_offsets(sample.time) if zone and zone.has_offsets else 0
        local_time = sample.time + utc_offsets
        features = event_index.compute_features(candidate_plan, sample, [], local_time)
        selected = _select_by_validation_loss(candidate_plan, features, sample, y, rng, n_jobs)
    # Every entity that the user named keeps two features: its effect may appear only in later rows.
    selected |= {
        FeatureSpec(kind, entity, plan.baseline_window)
        for entity in range(global_entity)
        for kind in ("idle", "rate")
    }
    date_specs = [FeatureSpec("elapsed", 0, column_index=j) for j in range(len(plan.date_columns))]
    return replace(
        plan, feature_specs=(*(spec for spec in candidates if spec in selected), *date_specs)
    )


def _drop_outlying_times(time: np.ndarray) -> np.ndarray:
    """Return the sorted `time` without the few that are far from the others, such as typos."""
    outlier_count = count_possible_outliers(len(time))
    core = time[outlier_count : len(time) - outlier_count]
    if core[0] == core[-1]:
        return time
    max_gap = max(MIN_OUTLIER_GAP_FRACTION * (core[-1] - core[0]), 2 * np.diff(core).max())
    start = time.searchsorted(find_start_time(time, len(time), max_gap))
    return time[start : time.searchsorted(find_end_time(time, len(time), max_gap), "right")]


def _build_window_grid(time_span: float, is_date: bool) -> list[float]:
    """Return round durations of at most `time_span`, in increasing order."""
    max_exponent = int(np.floor(np.log10(time_span)))
    numeric_windows = [
        float(f"{mantissa}e{exponent}")
        for exponent in range(max_exponent - 7, max_exponent + 1)
        for mantissa in (1, 3)
    ]
    windows = DATE_WINDOWS if is_date and time_span >= DATE_WINDOWS[0] else numeric_windows
    return [window for window in windows if window <= time_span]


def _select_windows(window_grid: list[float], intervals: np.ndarray) -> list[float]:
    """Return evenly spaced grid windows that suit an entity's interarrival times, `intervals`."""
    min_window = np.quantile(intervals, MIN_WINDOW_QUANTILE) if len(intervals) else np.inf
    windows = [window for window in window_grid if window >= min_window] or window_grid[-1:]
    positions = np.linspace(0, len(windows) - 1, min(len(windows), MAX_WINDOWS_PER_ENTITY))
    return [windows[round(position)] for position in positions]


def _list_candidate_features(
    plan: HistoryPlan, entity: int, windows: list[float]
) -> list[FeatureSpec]:
    # A count over a window that often precedes the start of the log is only a proxy for the date.
    count_windows = [window for window in windows if window <= plan.time_span / 3]
    # The labels in a window that is much shorter than the label delay are noise.
    label_windows = [
        window for window in windows if window >= min(plan.label_delay / 8, plan.baseline_window)
    ]
    specs = [FeatureSpec("count", entity, window) for window in count_windows]
    specs.append(FeatureSpec("idle", entity, plan.baseline_window))
    if entity == len(plan.entity_columns):
        specs += [
            FeatureSpec("rate", entity, window)
            for window in label_windows
            if window in count_windows
        ]
    else:
        specs += [
            FeatureSpec(kind, entity, window)
            for kind in ("rate", "positives")
            for window in label_windows
        ]
        specs += [
            FeatureSpec(kind, entity, plan.baseline_window)
            for kind in ("since_positive", "since_negative")
        ]
        specs += [
            FeatureSpec("ratio", entity, column_index=j) for j in range(len(plan.amount_columns))
        ]
    for j in range(len(plan.amount_columns)):
        specs += [FeatureSpec("shift", entity, window, j) for window in count_windows[::-2]]
    return specs


def _list_default_features(
    plan: HistoryPlan, entity: int, windows: list[float]
) -> list[FeatureSpec]:
    """Return the features of `entity` to use if there are too few rows for validation."""
    default_windows = windows[-2::-2]
    return [
        spec
        for spec in _list_candidate_features(plan, entity, windows)
        if spec.kind in ("ratio", "since_positive", "since_negative")
        or (spec.kind in ("count", "rate") and spec.window in default_windows)
    ]


def _sample_early_rows(events: Events, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of early labelled rows as indices, and a mask of its minority class.

    No inner fold validates on these rows.
    """
    channels = (POSITIVE_CHANNEL, NEGATIVE_CHANNEL)
    indices_by_class = sorted(
        (np.flatnonzero(events.values[:, channel]) for channel in channels), key=len
    )
    if not len(indices_by_class[0]):
        return indices_by_class[0], np.empty(0, bool)
    indices_by_class = [
        indices if len(indices) < 50_000 else np.unique(rng.choice(indices, 50_000))
        for indices in indices_by_class
    ]
    end_time = min(
        np.quantile(events.time[indices], SELECTION_TIME_QUANTILE) for indices in indices_by_class
    )
    minority, majority = (
        rng.permutation(indices[events.time[indices] < end_time])[:size]
        for indices, size in zip(indices_by_class, CLASS_SAMPLE_SIZES, strict=True)
    )
    is_minority = np.arange(len(minority) + len(majority)) < len(minority)
    return np.concatenate([minority, majority]), is_minority


def _select_by_validation_loss(
    plan: HistoryPlan,
    features: np.ndarray,
    sample: Events,
    y: np.ndarray,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> set[FeatureSpec]:
    """Return the features whose contributions significantly reduce validation log loss.

    For each period of `sample`, a small boosted model is trained on the other periods. A feature's
    gain on a row is the increase in loss when its contribution is subtracted from the margin.
    """
    # The amounts are inputs too, so that an amount feature is credited only with what it adds.
    amounts = sample.values[:, FIRST_AMOUNT_CHANNEL + 1 :: 2]
    X = np.ascontiguousarray(np.column_stack([features, amounts]), np.float32)
    period_edges = np.quantile(sample.time[y], np.arange(1, _N_PERIODS) / _N_PERIODS)
    row_periods, binned = np.searchsorted(period_edges, sample.time), bin_features(X, y, 32)
    base_margin, seed = np.log(y.mean() / (~y).mean()), generate_seed(rng)

    def compute_gains(period: int) -> np.ndarray:
        train_indices, is_validation = np.flatnonzero(row_periods != period), row_periods == period
        weight, margin = np.ones(len(train_indices)), np.full(len(train_indices), base_margin)
        forest = fit_gradient_boosting(
            binned, train_indices, y, weight, margin, 24, 4, 0.25, 5.0, 2.0, 0.4, seed
        )
        contributions, bias = forest.compute_contributions(X[is_validation])
        sign = np.where(y[is_validation], -1.0, 1.0)[:, None]
        full_margin = base_margin + bias + contributions.sum(axis=1, keepdims=True)
        ablated_margins = full_margin - contributions[:, : len(plan.feature_specs)]
        return np.log1p(np.exp(sign * ablated_margins)) - np.log1p(np.exp(sign * full_margin))

    periods = [k for k in range(_N_PERIODS) if 0 < (row_periods == k).sum() < len(row_periods)]
    gains_by_period = list(map_in_threads(compute_gains, periods, n_jobs)) or [
        np.zeros(features.shape)
    ]
    gains = np.concatenate(gains_by_period)
    z_scores = gains.sum(axis=0) / (np.sqrt((gains**2).sum(axis=0)) + 1e-6)
    is_consistent = (
        np.min([period_gains.sum(axis=0) for period_gains in gains_by_period], axis=0) > 0
    )
    is_global = np.array(
        [spec.entity_index == len(plan.entity_columns) for spec in plan.feature_specs]
    )
    is_significant = np.where(
        is_global, is_consistent & (z_scores > MIN_GLOBAL_Z_SCORE), z_scores > MIN_Z_SCORE
    )
    ranking = [j for j in np.argsort(-gains.sum(axis=0), kind="stable") if is_significant[j]]
    return {plan.feature_specs[j] for j in ranking[:MAX_SELECTED_FEATURES]}
