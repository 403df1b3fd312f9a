"""A seeded fit does not depend on the order of the columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fdus


@pytest.mark.parametrize("row_count", [3000, 90_000])
def test_seeded_fit_ignores_column_order(row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(row_count, 3)), columns=["debt", "income", "age"])
    X = X.assign(shop=rng.choice([f"s{k}" for k in range(20)], row_count))
    X = X.assign(code=rng.integers(30, size=row_count), channel=rng.choice(list("abc"), row_count))
    X["log_age"] = np.log(X.age)
    is_risky = (X.debt / X.income > 8) | ((X.shop < "s12") & (X.code % 4 == 0))
    y = rng.random(row_count) < np.where(is_risky, 0.6, 0.01)
    expected, actual = (
        fdus.BoundaryClassifier(effort=0.3, random_state=0).fit(table, y).predict_proba(X[:500])
        for table in (X, X.iloc[:, ::-1])
    )
    assert_allclose(actual, expected, atol=1e-6)
