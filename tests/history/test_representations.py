"""A log's scores do not depend on its container, row order, time zone or key type."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fdus

pytestmark = pytest.mark.filterwarnings("ignore::fdus.DriftWarning")

TRAINING_ZONE = "America/New_York"
TRAINING_ROW_COUNT, SCORED_ROW_COUNT = 1000, 200
KEY_ENCODERS = {
    "integer": lambda keys: keys,
    "float": lambda keys: keys / 2,
    "string": lambda keys: "card " + keys.astype(str),
    "case_sensitive": lambda keys: keys.map(lambda key: f"{'aA'[key % 2]}x{key // 2}"),
    "categorical": lambda keys: ("C" + keys.astype(str)).astype("category"),
}
CONTAINER_NAMES = ("pandas", "polars", "csv", "records")
# A container's name, a time zone, and the seed of the row permutation.
REPRESENTATIONS = st.tuples(
    st.sampled_from(CONTAINER_NAMES),
    st.sampled_from(["UTC", TRAINING_ZONE, "Europe/London", "Asia/Kolkata", "Australia/Lord_Howe"]),
    st.integers(0, 2**32 - 1),
)


@pytest.fixture(scope="module")
def zoned_log(make_log):
    """A log in which daylight saving starts in the training rows and ends in the scored rows."""
    log = make_log(TRAINING_ROW_COUNT + SCORED_ROW_COUNT, duration=270).drop(columns="terminal")
    when = (log.when + pd.Timedelta(days=50)).dt.tz_localize("UTC").dt.tz_convert(TRAINING_ZONE)
    is_positive = (log.fraud == 1) | (when.dt.hour == 3) | (log.card % 16 == 1)
    assert when[:TRAINING_ROW_COUNT].dt.strftime("%z").nunique() == 2
    assert when[TRAINING_ROW_COUNT:].dt.strftime("%z").nunique() == 2
    return log.assign(when=when, fraud=is_positive.astype(int))


@pytest.fixture(scope="module")
def convert_frame(tmp_path_factory):
    def convert_to_container(frame, container_name):
        if container_name == "csv":
            frame.to_csv(path := tmp_path_factory.mktemp("log") / "log.csv", index=False)
            return path
        if container_name == "records":
            return frame.to_dict("records")
        return pl.from_pandas(frame) if container_name == "polars" else frame

    return convert_to_container


@pytest.fixture(scope="module")
def fit_models(zoned_log, convert_frame, make_model, tmp_path_factory):
    @cache
    def fit_and_reload_model(key_type, container_name):
        log = zoned_log[:TRAINING_ROW_COUNT]
        log = convert_frame(log.assign(card=KEY_ENCODERS[key_type](log.card)), container_name)
        model = make_model(effort=0.1, entities=["card"], member_kinds=["boosted_trees"])
        model.fit(log, "fraud", time="when")
        fdus.save(model, path := tmp_path_factory.mktemp("model") / "model.fdus")
        return model, fdus.load(path)

    return fit_and_reload_model


@pytest.fixture(scope="module")
def expected_proba(zoned_log, fit_models):
    model, rows = fit_models("integer", "pandas")[0], zoned_log[TRAINING_ROW_COUNT:]
    proba = model.predict_proba(rows, zoned_log)
    # The comparison can fail only if the scores depend on the key and on the local time.
    for changed_rows in (
        rows.assign(card=rows.card ^ 1),
        rows.assign(when=rows.when + pd.Timedelta(hours=1)),
    ):
        assert abs(model.predict_proba(changed_rows, zoned_log) - proba).max() > 0.2
    return proba


@pytest.mark.parametrize("key_type", KEY_ENCODERS)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(CONTAINER_NAMES), REPRESENTATIONS, REPRESENTATIONS)
def test_scores_do_not_depend_on_representation_of_log(
    zoned_log,
    convert_frame,
    fit_models,
    expected_proba,
    key_type,
    training_container_name,
    row_representation,
    history_representation,
):
    def convert_and_shuffle_rows(frame, container_name, zone, seed):
        order = np.random.default_rng(seed).permutation(len(frame))
        frame = frame.assign(when=frame.when.dt.tz_convert(zone)).iloc[order]
        return convert_frame(frame, container_name), order

    log = zoned_log.assign(card=KEY_ENCODERS[key_type](zoned_log.card))
    unlabelled_rows = log[TRAINING_ROW_COUNT:].drop(columns="fraud")
    rows, order = convert_and_shuffle_rows(unlabelled_rows, *row_representation)
    history, _ = convert_and_shuffle_rows(log, *history_representation)
    for model in fit_models(key_type, training_container_name):
        assert_allclose(model.predict_proba(rows, history), expected_proba[order], atol=1e-6)
    if isinstance(rows, list):
        assert_allclose(model.predict_proba(rows[0], history), expected_proba[order[:1]], atol=1e-6)
