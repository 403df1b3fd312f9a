"""History features are selected on the values that the model is trained on."""

import numpy as np
import pandas as pd
import pytest

from fdus.history import selection
from fdus.history.features import FeatureSpec


def test_selection_uses_local_hour_and_weekday(make_log, make_model, monkeypatch):
    log = make_log(3000, duration=200)
    log["when"] = log.when.dt.tz_localize("UTC").dt.tz_convert("America/Los_Angeles")
    log["fraud"] = (log.when.dt.hour.isin([3, 20])).astype(int)
    calls = []

    def record_call(plan, features, sample, *arguments):
        calls.append((plan, features, sample))
        return set[FeatureSpec]()

    monkeypatch.setattr(selection, "_select_by_validation_loss", record_call)
    make_model(effort=0.1, member_kinds=["boosted_trees"]).fit(log, "fraud", time="when")
    ((plan, features, sample),) = calls
    times = pd.to_datetime(sample.time, unit="s", utc=True).tz_convert("America/Los_Angeles")
    assert len(set(times.strftime("%z"))) == 2
    hours, weekdays = (features[:, plan.names.index(f"when: {k}")] for k in ("hour", "weekday"))
    assert hours == pytest.approx(np.asarray(times.hour + times.minute / 60), abs=0.02)
    assert weekdays.tolist() == times.day_of_week.tolist()
