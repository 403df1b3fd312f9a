import numpy as np
import pandas as pd
import pytest

import fdus
from fdus.utils.messages import Parameter

N_ROWS = 1500


def make_table(n_classes=2):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=list("abc"))
    return X, np.digitize(X.a + rng.normal(size=N_ROWS), [1.8, 2.5][: n_classes - 1]), rng


def detect_leaks(X, y, **fit_params):
    return fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(X, y, **fit_params).leaks_


def sample_signs(rng):
    return rng.choice([-1, 1], N_ROWS)


LEAK_FACTORIES = {
    "exact copy": lambda y, rng: y,
    "noisy copy": lambda y, rng: np.where(y ^ (rng.random(N_ROWS) < 0.01), "Yes", "No"),
    "non-zero for the class": lambda y, rng: y * rng.lognormal(size=N_ROWS),
    "present for the class": lambda y, rng: np.where(y, rng.random(N_ROWS), np.nan),
    "missing for the class": lambda y, rng: np.where(y, np.nan, rng.random(N_ROWS)),
    "central interval": lambda y, rng: rng.random(N_ROWS) + np.where(y, 0, 2 * sample_signs(rng)),
    "both tails": lambda y, rng: rng.random(N_ROWS) + y * 2 * sample_signs(rng),
    "integer codes": lambda y, rng: 2 * rng.integers(5, size=N_ROWS) + y,
    "many levels": lambda y, rng: [f"k{k}" for k in y * 100 + rng.integers(np.where(y, 12, 90))],
}


@pytest.mark.parametrize("make_leak", LEAK_FACTORIES.values(), ids=LEAK_FACTORIES)
def test_leaking_column_is_reported_with_drop_parameter(make_leak):
    X, y, rng = make_table()
    (leak,) = detect_leaks(X.assign(**{"closed as": make_leak(y, rng)}), y)
    assert (leak.column, leak.label) == ("closed as", "1")
    assert min(leak.precision, leak.recall) > 0.85
    assert "open_table(drop=['closed as'])" in str(leak)
    assert Parameter("drop", ["closed as"], "open_table") in str(leak).parts


def test_memorisation_by_rare_levels_is_not_leak():
    X, y, _ = make_table()
    # Nearly every level has two rows of one label, which is the same patient seen twice.
    patient = np.empty(N_ROWS, int)
    patient[np.argsort(y, kind="stable")] = np.arange(N_ROWS) // 2
    X["patient"] = [f"p{k}" for k in patient]
    assert detect_leaks(X, y, groups=patient) == []
    assert [leak.column for leak in detect_leaks(X.assign(copy=y), y, groups=patient)] == ["copy"]


def test_strong_predictor_is_not_leak():
    X, y, rng = make_table()
    assert detect_leaks(X.assign(strong=3 * y + rng.normal(size=N_ROWS)), y) == []


def test_too_few_minority_rows_give_no_leak():
    X = make_table()[0][:60]
    assert detect_leaks(X, X.a > X.a.nlargest(5).min()) == []


def test_multiclass_leak_is_detected_and_saved(tmp_path):
    X, y, _ = make_table(3)
    model = fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(X.assign(fine=y == 1), y)
    fdus.save(model, tmp_path / "m.fdus")
    assert [leak.to_dict() for leak in fdus.load(tmp_path / "m.fdus").leaks_] == [
        {"column": "fine", "label": "1", "precision": 1.0, "recall": 1.0}
    ]


def test_leak_message_allows_for_separable_task():
    iris_leaks = detect_leaks(*fdus.datasets.load("iris0"))
    assert {"PetalLength", "PetalWidth"} <= {leak.column for leak in iris_leaks}
    assert "The task may be that easy" in str(iris_leaks[0])
