"""History features, compared with a brute-force reference implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fdus.history import index
from fdus.history.event_index import EventIndex
from fdus.history.features import NAME_TEMPLATES, ROW_LOCAL_KINDS, FeatureSpec, HistoryPlan

BASELINE_WINDOW, AMOUNT_SCALE = 12.0, 2.0
FEATURE_SPECS = tuple(
    FeatureSpec(kind, entity, window)
    for entity in range(3)
    for kind in NAME_TEMPLATES
    for window in (1.0, 5.0)
    if kind not in ROW_LOCAL_KINDS
)


def make_plan(delay):
    return HistoryPlan(
        "t",
        False,
        delay,
        ["a", "b"],
        ["x"],
        np.array([AMOUNT_SCALE]),
        [],
        BASELINE_WINDOW,
        feature_specs=FEATURE_SPECS,
    )


def make_log(seed, n_rows=120):
    """Return an unsorted log with tied timestamps, and missing entities, amounts and labels."""
    rng = np.random.default_rng(seed)
    keys = np.append(np.uint64(0), rng.integers(1, 2**64, 12, dtype=np.uint64))
    amount = np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(20, 30, n_rows))
    entities = [keys[rng.integers(key_count, size=n_rows)] for key_count in (4, 13)]
    return (
        rng.integers(30, size=n_rows).astype(float),
        entities,
        [amount],
        rng.integers(-1, 2, n_rows),
    )


def compute_reference_feature(log, row, spec, delay):
    time, entities, (amount,), label = log
    key = [*entities, np.ones(len(time))][spec.entity_index]
    age, window = time[row] - time, spec.window
    is_earlier = (key == key[row]) & (key != 0) & (age > 0)
    is_known = is_earlier & (age >= delay) & (age <= delay + window)
    log_amount = np.arcsinh(amount / AMOUNT_SCALE)

    def compute_mean(duration):
        values = log_amount[is_earlier & (age <= duration) & ~np.isnan(amount)]
        return values.mean() if len(values) else np.nan

    return {
        "count": (is_earlier & (age <= window)).sum(),
        "idle": min([*age[is_earlier], window]),
        "positives": (label[is_known] == 1).sum(),
        "rate": (label[is_known] == 1).sum() / ((label[is_known] >= 0).sum() + 1),
        "since_positive": min([*age[is_known & (label == 1)], delay + window]),
        "since_negative": min([*age[is_known & (label == 0)], delay + window]),
        "ratio": log_amount[row] - compute_mean(BASELINE_WINDOW),
        "shift": compute_mean(window) - compute_mean(BASELINE_WINDOW),
    }[spec.kind]


def compute_features(plan, log):
    events = plan.encode_events(*log)
    return EventIndex.from_events(events, [0, 1, 2]).compute_features(plan, events, [])


@pytest.mark.parametrize("delay", [0.0, 0.5, 3.0])
def test_features_match_reference(delay):
    log = make_log(int(delay * 2), n_rows=70)
    expected = [
        [compute_reference_feature(log, row, spec, delay) for spec in FEATURE_SPECS]
        for row in range(70)
    ]
    assert_allclose(compute_features(make_plan(delay), log), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_features_are_independent_of_order_and_appending(seed):
    plan, log, rng = make_plan(3.0), make_log(seed), np.random.default_rng(seed)
    events = plan.encode_events(*log)
    initial_indices, *appended_indices = np.split(
        rng.permutation(120), np.sort(rng.integers(120, size=40))
    )
    event_index = EventIndex.from_events(
        events.take(initial_indices[: seed * 100]), [0, 1, 2]
    ).with_events(events.take(initial_indices[seed * 100 :]))
    for indices in appended_indices:
        event_index = event_index.with_events(events.take(indices))
    assert len(event_index.chunks) <= 5
    assert_array_equal(event_index.compute_features(plan, events, []), compute_features(plan, log))


def test_memory_mapped_index_gives_same_features(monkeypatch):
    plan, log = make_plan(3.0), make_log(0)
    expected = compute_features(plan, log)
    monkeypatch.setattr(index, "MAX_IN_MEMORY_BYTES", 100)
    assert isinstance(
        EventIndex.from_events(plan.encode_events(*log), [0]).get_entity_index(0).prefix_sums.base,
        np.memmap,
    )
    assert_array_equal(compute_features(plan, log), expected)


def test_extreme_amount_affects_only_its_window():
    plan, log = make_plan(3.0), make_log(0)
    expected = compute_features(plan, log)
    log[2][0][log[0] < 3] = 1e300
    is_outside_window = log[0] > 3 + BASELINE_WINDOW
    assert_array_equal(compute_features(plan, log)[is_outside_window], expected[is_outside_window])
