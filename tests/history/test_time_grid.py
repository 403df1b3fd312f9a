"""A row never sees its own truncated event, and exact timestamps are not taken as truncated."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fdus
from fdus.history.durations import DAY, HOUR
from fdus.history.time_grid import (
    check_time_resolution,
    compute_cutoffs,
    measure_time_periods,
    partition_by_time_grid,
)

RNG = np.random.default_rng(0)
TIMES = 1_735_689_600.0 + np.sort(RNG.integers(120 * DAY, size=4000))
FRACTIONS = np.linspace(0, 1, len(TIMES))
IS_SAMPLED = RNG.random(len(TIMES)) < 0.1


def floor_times(period, utc_offset=0):
    return (TIMES + utc_offset) // period * period - utc_offset


TRUNCATED_TIMES = {
    "day": floor_times(DAY),
    "local_day": floor_times(DAY, -5 * HOUR),
    "western_dates": (TIMES - 8 * HOUR) // DAY * DAY,
    "utc_dates_in_tokyo": floor_times(DAY) - 9 * HOUR,
    "latest_dates": np.where(FRACTIONS > 0.9, floor_times(DAY), TIMES),
    "last_date": np.where(floor_times(DAY)[-1] <= TIMES, floor_times(DAY), TIMES),
    "earliest_exact": np.where(FRACTIONS > 0.1, floor_times(DAY), TIMES),
    "some_local_dates": np.where(IS_SAMPLED, floor_times(DAY, 5.5 * HOUR), TIMES),
    "dates_and_minutes": np.where(IS_SAMPLED, floor_times(60), floor_times(DAY)),
    "some_minutes": np.where(IS_SAMPLED, floor_times(60), TIMES),
}


@pytest.mark.parametrize("scale", [1, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("kind", TRUNCATED_TIMES)
def test_truncated_event_is_not_before_its_own_cutoff(kind, scale):
    times, truncated_times = TIMES * scale, TRUNCATED_TIMES[kind] * scale
    parts = partition_by_time_grid(truncated_times, False, measure_time_periods(times, False))
    assert sum(map(len, parts.values())) == len(times)
    for grid, indices in parts.items():
        assert (compute_cutoffs(grid, times[indices]) <= truncated_times[indices]).all()


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES + RNG.integers(1000, size=len(TIMES)) / 1000,
        floor_times(HOUR),
        floor_times(DAY),
        floor_times(DAY)[TIMES // DAY % 7 < 5],
        np.append(TIMES, np.full(500, TIMES[0] // DAY * DAY + 14 * HOUR)),  # A burst.
    ],
)
@pytest.mark.parametrize("stride", [1, 10, 100])
def test_exact_times_have_their_own_cutoffs(times, stride):
    (grid,) = partition_by_time_grid(times[::stride], True, ())
    assert_array_equal(compute_cutoffs(grid, times), times)


def test_scheduled_events_of_training_are_exact():
    times = np.where(IS_SAMPLED, floor_times(DAY), TIMES)
    (grid,) = partition_by_time_grid(times, True, measure_time_periods(times[:2000], True))
    assert_array_equal(compute_cutoffs(grid, times), times)


@pytest.mark.parametrize("utc_offset", [0, -5 * HOUR, 9 * HOUR])
def test_months_raise_unless_training_had_them(utc_offset):
    months = TIMES.astype("M8[s]").astype("M8[M]").astype("M8[s]").astype(float) - utc_offset
    with pytest.raises(ValueError, match="first day of a month"):
        check_time_resolution(months, True, measure_time_periods(TIMES, True))
    check_time_resolution(months, True, measure_time_periods(months, True))
    check_time_resolution(floor_times(DAY, utc_offset), True, ())


@pytest.fixture(scope="module")
def exact_log(make_log):
    return make_log(len(TIMES)).assign(when=pd.to_datetime(TIMES, unit="s"))


@pytest.fixture(scope="module")
def exact_model(exact_log, make_model, tmp_path_factory):
    model = make_model(effort=0.1, label_delay=None).fit(exact_log[:3000], "fraud", time="when")
    fdus.save(model, path := tmp_path_factory.mktemp("models") / "model.fdus")
    return fdus.load(path)


@pytest.mark.parametrize("kind", ["latest_dates", "earliest_exact", "western_dates"])
def test_features_ignore_own_label_in_mixed_history(exact_model, exact_log, kind):
    history = exact_log.assign(when=pd.to_datetime(TRUNCATED_TIMES[kind], unit="s"))
    for index in range(3900, 4000, 9):
        features = []
        for label in (0, 1):
            history.loc[index, "fraud"] = label
            opened = exact_model.open_history(history[:3950])
            opened.append(history[3950:])
            features.append(exact_model.history_features(exact_log.loc[[index]], opened))
        np.testing.assert_equal(*features)


def test_history_is_stale_only_until_an_event_is_appended(exact_model, exact_log):
    history = exact_model.open_history(exact_log[:3000])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for record in exact_log[3500:3510].to_dict("records"):
            exact_model.predict_proba(record, history=history)
            history.append(record)
    assert sum("history is stale" in str(warning.message) for warning in caught) == 1


def test_text_id_with_redelivered_rows_is_the_event_id(exact_log, make_model):
    log = exact_log[:1000].assign(payment=[f"T{10**6 + index}" for index in range(1000)])
    log = pd.concat([log, log[::10]])
    model = make_model(effort=0.1).fit(log, "fraud", time="when")
    assert len(model.open_history(log)) == 1000
