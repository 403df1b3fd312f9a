import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence

import fdus

pytestmark = pytest.mark.filterwarnings("error::fdus.DriftWarning")

ENGLISH = ["order", "parcel", "arrived", "today", "item", "colour", "size", "store", "price"]
GERMAN = ["Bestellung", "Paket", "heute", "angekommen", "Farbe", "Größe", "Laden", "wieder"]


def make_table(row_count, start="2025-01-01", days=90, zone=None, unit="s", words=ENGLISH):
    rng = np.random.default_rng(row_count)
    offsets = pd.to_timedelta(np.sort(rng.uniform(0, days, row_count)), "D").floor(unit)
    when = pd.Series(pd.Timestamp(start, tz=zone) + offsets)
    is_damaged = rng.random(row_count) < 0.2
    notes = [
        " ".join([f"{day:%B %Y}", *rng.choice(words, 8), "damaged" * bool(flag)])
        for day, flag in zip(when, is_damaged, strict=True)
    ]
    score = 2.0 * is_damaged + 2 * (when.dt.hour < 5) + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({"when": when, "note": notes}), score > 2


def fit_model(X, y):
    return fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(X, y)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("proxies") / "model.fdus"
    fdus.save(fit_model(*make_table(1500)), path)
    return fdus.load(path)


def get_alarms(model, X):
    return {alarm.column: alarm.change for alarm in fdus.check(model, X).drift.alarms}


@pytest.mark.parametrize("days", [0.02, 1, 400])
def test_later_dates_and_their_mentions_in_texts_have_no_alarm(model, days):
    X = make_table(800, "2031-07-01", days)[0]
    assert get_alarms(model, X) == {}
    model.predict(X)


CORRUPTIONS = {
    "no time of day": ("when", lambda cells: cells.dt.normalize(), "have no time of day"),
    "one day": ("when", lambda cells: pd.Timestamp("2025-06-01"), "have no time of day"),
    "seconds as milliseconds": (
        "when",
        lambda cells: pd.to_datetime(cells.astype("M8[s]").astype(int), unit="ms"),
        "within months of 1970",
    ),
    "distant": (
        "when",
        lambda cells: cells.astype("M8[s]") + np.timedelta64(10**11, "s"),
        "centuries",
    ),
    "load time": ("when", lambda cells: pd.Timestamp("2025-06-01 02:13:07"), "same instant"),
    "truncated": ("note", lambda cells: cells.str[:25], "as if truncated"),
    "redacted": ("note", lambda cells: "[redacted]", "its texts"),
    "one training text": ("note", lambda cells: cells[0], "its texts"),
    "emptied": ("note", lambda cells: " ", "missing"),
    "translated": ("note", lambda _: make_table(800, words=GERMAN)[0].note, "less of the training"),
}


@pytest.mark.parametrize(("name", "corrupt", "fragment"), CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_only_corrupted_column_has_alarm(model, name, corrupt, fragment):
    X = make_table(800, "2025-04-01")[0]
    X[name] = corrupt(X[name])
    assert list(get_alarms(model, X)) == [name]
    with pytest.warns(fdus.DriftWarning, match=f"'{name}': .*{fragment}"):
        model.predict(X)


def test_appended_signature_has_no_alarm(model):
    X = make_table(800, "2025-04-01")[0]
    assert get_alarms(model, X.assign(note=X.note + " Sent from my phone")) == {}


def make_customer_table(row_count, start, days):
    """Return birth dates, and timestamps that peak at noon, in a zone with daylight saving."""
    rng = np.random.default_rng(days)
    hours = 24 * rng.integers(days, size=row_count) + rng.normal(12, 3, row_count).clip(4, 23)
    when = pd.Timestamp(start) + pd.to_timedelta(hours, "h")
    since = pd.Timestamp("1945-01-01") + pd.to_timedelta(rng.integers(21_900, size=row_count), "D")
    score = 2.0 * (since.year > 1995) + 2 * (when.hour > 15) + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({"since": since, "when": when.tz_localize("Europe/Paris")}), score > 2


def test_stationary_date_is_compared_by_value_and_advancing_date_by_hour(tmp_path):
    fdus.save(fit_model(*make_customer_table(1500, "2025-01-01", 60)), tmp_path / "model.fdus")
    model = fdus.load(tmp_path / "model.fdus")
    for days in (1, 3, 7, 90):
        X = make_customer_table(800, "2027-06-01", days)[0]
        assert get_alarms(model, X) == {}
    morning = X[(X.when.dt.hour < 11)].assign(
        when=lambda rows: rows.when.min() + (rows.when - rows.when.dt.normalize())
    )
    assert get_alarms(model, morning) == {}
    for since in (
        pd.Timestamp("1900-01-01"),
        pd.Timestamp("2027-05-01"),
        X.since + pd.Timedelta(days=11_000),
    ):
        assert list(get_alarms(model, X.assign(since=since))) == ["since"]
    shifted = X.assign(when=X.when + pd.Timedelta(hours=12))
    assert "other times of day" in get_alarms(model, shifted)["when"]


def test_hourly_zoned_dates_have_alarm_only_without_time_of_day():
    options = {"zone": "America/Los_Angeles", "unit": "h"}
    X, y = make_table(1500, **options)
    model = fit_model(X[["when"]], y)
    assert get_alarms(model, make_table(300, "2025-06-01", 0.03, **options)[0]) == {}
    X = make_table(800, "2025-10-15", **options)[0]
    assert get_alarms(model, X) == {}
    assert list(get_alarms(model, X.assign(when=X.when.dt.normalize()))) == ["when"]


def test_advancing_epoch_number_has_alarm_only_in_other_unit():
    seconds = 1.7e9 + 1000.5 * np.arange(1500)
    y = np.random.default_rng(0).random(1500) < np.linspace(0, 0.5, 1500)
    model = fdus.FDUSClassifier(max_members=3, random_state=0).fit(
        seconds[:, None], y, time=seconds
    )
    assert get_alarms(model, seconds[:, None] + 1e9) == {}
    assert list(get_alarms(model, seconds[:, None] * 1000)) == ["x0"]


def test_partial_dependence_emits_no_drift_warning():
    X = np.random.default_rng(0).normal(size=(600, 2))
    model = fit_model(X, X[:, 0] > 1)
    assert np.ptp(partial_dependence(model, X, [0], grid_resolution=4)["average"]) > 0.5
    with pytest.warns(fdus.DriftWarning):
        model.predict(X * [0, 1])
