"""The confidence intervals of `evaluate` treat each set of copies as a group."""

import numpy as np
import pandas as pd
import pytest

import fdus
from fdus.data.splits import outer
from fdus.evaluation import cross_validation

COPY_COUNT = 5


@pytest.mark.filterwarnings("ignore::fdus.columns.schema.LeftOutWarning")
@pytest.mark.parametrize("mode", ["memory", "streamed", "hashed"])
@pytest.mark.parametrize("copy_kind", ["equal_rows", "id"])
def test_intervals_of_copies_are_as_wide_as_with_groups(copy_kind, mode, monkeypatch):
    if mode != "memory":
        monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
    if mode == "hashed":
        monkeypatch.setattr(outer, "MAX_STRATIFIED_ROWS", 1000)
        monkeypatch.setattr(outer, "_LARGE_CLASS_SAMPLE_ROWS", 500)
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.arange(500).repeat(COPY_COUNT))
    y = rng.random(500) < 0.2
    X = pd.DataFrame({"x": (rng.normal(size=500) + y)[ids]})
    if copy_kind == "id":
        X = X.assign(x=X.x + rng.normal(0, 0.01, len(X)), customer=[f"C{i}" for i in ids])
    model = fdus.BoundaryClassifier(effort=0.1, n_jobs=1)
    result, grouped = (fdus.evaluate(model, X, y[ids], cv=2, groups=g) for g in (None, ids))
    group_sizes = np.unique(result.predictions[result.best].group, return_counts=True)[1]
    assert group_sizes.tolist() == [COPY_COUNT] * 500
    actual, expected = (r.intervals()["base_rate"] for r in (result, grouped))
    assert actual.high - actual.low == pytest.approx(expected.high - expected.low, rel=0.15)
