"""`alerts` holds whichever rows training omits, and `top` ranks whole local periods."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import fdus
from fdus.cli import main
from fdus.evaluation import cross_validation, streamed_folds
from fdus.history.durations import DAY, HOUR
from fdus.model.decision import IncompletePeriodError, parse_decision
from fdus.model.event_rate import compute_event_rate

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")

MONDAY = pd.Timestamp("2025-01-06").timestamp()


def make_times(kind):
    """Return the times of a log, and the number of days in which they occur."""
    rng = np.random.default_rng(0)
    times = MONDAY + rng.uniform(0, 91 * DAY, 20_000)
    days = (times - MONDAY) // DAY
    match kind:
        case "office_hours":
            return times[(days % 7 < 5) & (abs(times % DAY - 13 * HOUR) < 4 * HOUR)], 91
        case "dates":
            return MONDAY + days[days % 7 < 5] * DAY, 91
        case "monthly":
            return MONDAY + rng.integers(6, size=3000) * 30 * DAY, 180
        case "nightly":
            return MONDAY + days[days < 5] * DAY + rng.uniform(0, 600, (days < 5).sum()), 5
        case "outage":
            return times[abs(days - 45) > 15], 60
        case "short_outages":
            return times[(abs(days - 84.5) > 3) & (abs(days - 30) > 2)], 80
        case "weekdays_with_outage":
            return times[(days % 7 < 5) & (days // 7 != 9) & (days // 7 != 3)], 77
        case "single_weekend":
            return times[(days % 7 < 5) & (days > 1) & (days < 11)], 9
        case "short_log_with_outage":
            return times[(days < 10) & (abs(days - 7.5) > 1)], 8
        case "mistyped_years":
            times[:400] += rng.choice([-55, -1, 1, 27], 400) * 365 * DAY
        case "mistyped_months":
            times[:60] += 60 * DAY
        case "burst":
            times[:12_000] = MONDAY + rng.uniform(40 * DAY, 41 * DAY, 12_000)
    return times, 91


@pytest.mark.parametrize(
    "kind",
    [
        "office_hours",
        "dates",
        "monthly",
        "nightly",
        "outage",
        "single_weekend",
        "short_log_with_outage",
        "short_outages",
        "weekdays_with_outage",
        "mistyped_years",
        "mistyped_months",
        "burst",
    ],
)
def test_event_rate_is_rows_per_day_of_operation(kind):
    times, day_count = make_times(kind)
    rate = compute_event_rate(times, len(times))
    assert rate * DAY == pytest.approx(len(times) / day_count, rel=0.06)


@pytest.fixture(scope="module")
def log():
    """100 rows per day in Los Angeles, where 9 March has 23 hours."""
    rng, row_count = np.random.default_rng(0), 6000
    start = pd.Timestamp("2025-02-01", tz="America/Los_Angeles")
    time = start + pd.to_timedelta(np.sort(rng.integers(60 * DAY, size=row_count)), "s")
    x = rng.normal(size=row_count)
    return pd.DataFrame({"time": time, "x": x, "label": (x + rng.normal(size=row_count) > 2) * 1})


def fit_model(log, decision, weight=None, estimator_class=fdus.BoundaryClassifier):
    model = estimator_class(decision=decision, label_delay="1h", random_state=0)
    return model.fit(log, "label", sample_weight=weight, time="time")


@pytest.mark.parametrize(
    "kind", ["sampled", "zero_weights", "reweighted", "exposure", "unlabelled"]
)
def test_alert_budget_counts_all_rows(log, kind):
    rng = np.random.default_rng(1)
    is_kept = rng.random(len(log)) < 1 / 3
    sample = log[is_kept | (log.label == 1)]
    train, weight = {
        "sampled": (sample, np.where(sample.label, 1, 3)),
        "zero_weights": (log, is_kept * 1),
        "reweighted": (log, is_kept * 3),
        "exposure": (log, rng.random(len(log))),
        "unlabelled": (log.assign(label=log.label.where(is_kept)), None),
    }[kind]
    model = fit_model(train, "alerts=10/day", weight)
    assert model.model_.thresholds.event_rate * DAY == pytest.approx(100, rel=0.1)
    assert model.predict(log).sum() / 60 == pytest.approx(10, rel=0.25)


def test_alert_budget_rejects_normalised_sampling_weights(log):
    with pytest.raises(ValueError, match="without normalising"):
        fit_model(log, "alerts=10/day", np.where(log.label, 0.25, 1))


@pytest.mark.parametrize("estimator_class", [fdus.BoundaryClassifier, fdus.FDUSClassifier])
def test_top_budget_ranks_local_days(log, estimator_class, tmp_path):
    log[:2000].to_csv(tmp_path / "train.csv", index=False)  # It has only the offset -08:00.
    model, rows = fit_model(tmp_path / "train.csv", "top=5/day", None, estimator_class), log[3000:]
    days = rows.time.dt.date
    expected = days.value_counts().clip(upper=5).sort_index().tolist()
    for labels in (model.predict(rows), fdus.check(model, rows).predictions["model"].predicted):
        assert pd.Series(labels, rows.index).groupby(days).sum().tolist() == expected


def test_evaluate_ranks_local_days(log):
    model = fdus.BoundaryClassifier(decision="top=5/day", effort=0.1)
    (predictions,) = fdus.evaluate(model, log, "label", time="time", cv=2).predictions.values()
    days = log.time.dt.date.to_numpy()[predictions.rows]
    counts = pd.Series(predictions.predicted).groupby(days).sum()
    assert (counts != 5).sum() <= 3  # A fold may start or end within a day.


def test_top_budget_rejects_single_record_but_explains_it(log, tmp_path):
    model, record = fit_model(log, "top=5/day"), log.iloc[0].to_dict()
    with pytest.raises(ValueError, match="alerts=5/1d"):
        model.predict(record)
    assert fdus.explain(model, record).to_frame(top=1)["prediction"].to_list() == [None]
    day = log[log.time.dt.strftime("%F") == "2025-03-09"]
    assert len(fdus.explain(model, day).to_frame(flagged=True)) == 5
    fdus.save(model, tmp_path / "model")
    day.to_csv(tmp_path / "day.csv", index=False)
    arguments = ["predict", *(str(tmp_path / name) for name in ("model", "day.csv"))]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "-o", str(tmp_path / "out.csv")])
    assert pd.read_csv(tmp_path / "out.csv").prediction.sum() == 5


@pytest.mark.parametrize(
    ("period", "hours", "is_accepted"),
    [
        ("day", [], True),
        ("day", np.linspace(9, 16, 12), True),  # A quiet day.
        ("day", np.linspace(9, 17, 7), True),
        ("day", [9, 13.5], False),  # Both rows would be flagged.
        ("day", np.arange(300) * 24, False),  # One row of each day.
        ("day", np.linspace(2, 2.1, 900), True),  # A nightly job.
        ("day", [0] * 100, True),  # A quiet day of dates without a time.
        ("day", [0] * 10, False),
        ("day", [0], False),
        ("day", np.linspace(23.9, 24.1, 20), False),
        ("day", np.linspace(12, 13, 90), False),
        ("week", np.linspace(0, 24, 1000), False),
    ],
)
def test_top_budget_needs_rows_that_hold_a_period(period, hours, is_accepted):
    rule, times = parse_decision(f"top=5/{period}"), MONDAY + np.array(hours) * HOUR
    try:
        rule.check_period_coverage(times, 1000 / DAY)
    except IncompletePeriodError:
        assert not is_accepted
    else:
        assert is_accepted


@pytest.mark.parametrize(("rows_per_day", "is_accepted"), [(100, False), (8, True)])
def test_top_budget_flags_all_rows_only_if_training_was_as_sparse(rows_per_day, is_accepted):
    with nullcontext() if is_accepted else pytest.raises(IncompletePeriodError):
        parse_decision("top=5/day").check_period_coverage(np.full(5, MONDAY), rows_per_day / DAY)


def test_alert_budget_ignores_outage_in_the_latest_rows(log):
    days = (log.time - log.time[0]).dt.days
    model = fit_model(log[(days < 51) | (days > 56)], "alerts=10/day")
    assert model.model_.thresholds.event_rate * DAY == pytest.approx(100, rel=0.1)


def test_top_budget_counts_repeated_hour_twice(log):
    model = fit_model(log[:1500], "top=2/1h")
    time = pd.date_range("2025-11-02", periods=40, freq="6min", tz="America/Los_Angeles")
    assert time[::10].hour.tolist() == [0, 1, 1, 2]
    rows = log[:40].assign(time=time)
    for labels in (model.predict(rows), fdus.check(model, rows).predictions["model"].predicted):
        assert labels.reshape(4, 10).sum(axis=1).tolist() == [2, 2, 2, 2]
    assert model.set_decision("top=2/day").predict(log[:200].assign(time=time.repeat(5))).sum() == 2


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("decision", ["alerts=20/day", "flag=0.2"])
def test_evaluate_verdict_counts_unlabelled_rows(log, decision, is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
        monkeypatch.setattr(streamed_folds, "TEST_SAMPLE_SIZE", 2000)
    is_labelled = np.random.default_rng(1).random(len(log)) < 1 / 2
    if decision.startswith("flag"):  # Every unlabelled row ranks high, and so is flagged.
        log = log.assign(x=log.x.where(is_labelled, 4))
    model = fdus.BoundaryClassifier(decision=decision, effort=0.1, label_delay="1h", n_jobs=1)
    log = log.assign(label=log.label.where(is_labelled))
    result = fdus.evaluate(model, log, "label", time="time", cv=2)
    expected = 0.5 + 0.5 * 0.2 if decision.startswith("flag") else 20
    assert result.promise().measured.value == pytest.approx(expected, rel=0.2)
    assert set(result.predictions[result.best].true) == {0, 1}


@pytest.mark.parametrize(("group_count", "label_delay"), [(100, None), (3000, "1h")])
def test_evaluate_verdict_counts_rows_that_grouped_folds_omit(log, group_count, label_delay):
    model = fdus.BoundaryClassifier(decision="alerts=20/day", effort=0.1, label_delay=label_delay)
    rng, alert_counts = np.random.default_rng(1), []
    for _ in range(5):  # One evaluation has a standard deviation of about 2 alerts.
        groups = rng.integers(group_count, size=len(log))
        # With a delay, a third of the groups have no label.
        rows = log.assign(label=log.label.where(groups % 3 > 0)) if label_delay else log
        result = fdus.evaluate(model, rows, "label", time="time", groups=groups, cv=3, n_jobs=1)
        alert_counts.append(result.promise().measured.value)
    assert np.mean(alert_counts) == pytest.approx(20, rel=0.15)
