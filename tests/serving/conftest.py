"""Small datasets of each input kind, and cached models fitted to them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fdus

CLASSIFIER_FACTORIES = {
    "boundary": lambda: fdus.BoundaryClassifier(effort=0.3, random_state=0),
    "fdus": lambda: fdus.FDUSClassifier(max_members=10, random_state=0),
}


def _make_frame(rng, n_rows):
    X = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "amount": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(50, 20, n_rows)),
            "visits": rng.poisson(3, n_rows),
            "label": rng.choice(["red", "Dark Blue", "Éclair", None], n_rows),
            "shop": np.char.add("s", rng.integers(30, size=n_rows).astype(str)),
            "opened": pd.to_datetime(rng.integers(-2e8, 2e8, n_rows), unit="s"),
            "member": rng.random(n_rows) < 0.4,
        }
    )
    X.loc[::17, "opened"] = pd.NaT
    risk = X.amount.fillna(80) / 20 + (X.label == "red") + (X.shop < "s2") + X.opened.dt.hour / 12
    return X, risk.fillna(4).to_numpy()


def _make_array(rng, n_rows):
    X = rng.normal(size=(n_rows, 5)).astype(np.float32)
    X[:, 2] = 7
    risk = X[:, 0] + X[:, 1] * X[:, 3]
    X[rng.random(n_rows) < 0.1, 0] = np.nan
    return X, risk


def _make_wide_matrix(rng, n_rows):
    X = sparse.csr_array((rng.random((n_rows, 300)) < 0.04) * rng.random((n_rows, 300)))
    return X, 4 * X[:, ::8].sum(axis=1)


@cache
def _fit_model(method, input_kind, n_classes):
    rng = np.random.default_rng(0)
    make_data = {"frame": _make_frame, "array": _make_array, "wide": _make_wide_matrix}[input_kind]
    X, risk = make_data(rng, 500)
    risk = risk + rng.normal(0, 0.4, len(risk))
    y = np.searchsorted(np.quantile(risk, [0.7, 0.85][3 - n_classes :]), risk)
    y = np.array(["ok", "fraud", "loss"])[y] if input_kind == "frame" else y
    return CLASSIFIER_FACTORIES[method]().fit(X, y), X, y


@pytest.fixture(scope="session")
def fit_model():
    """A function of `(method, input_kind, n_classes)` that returns `(model, X, y)`.

    Results are cached, so tests must not mutate them.
    """
    return _fit_model


@pytest.fixture(
    params=[
        (method, input_kind, n_classes)
        for method in CLASSIFIER_FACTORIES
        for input_kind in ("frame", "array", "wide")
        for n_classes in (2, 3)
    ],
    ids=lambda case: "-".join(map(str, case)),
)
def fitted_case(request):
    """A shared `(model, X, y)` for each classifier, input kind and class count."""
    return _fit_model(*request.param)
