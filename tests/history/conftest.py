import numpy as np
import pandas as pd
import pytest

import fdus

START_TIME = pd.Timestamp("2025-01-01")


def simulate_log(n_rows=6000, seed=0, duration=80, unit="D"):
    """Return a transaction log that spans `duration` in `unit`.

    Terminals are compromised for 14 units, and stolen cards spend five times their baseline.
    """
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, duration, n_rows) // (1 / 24)) / 24
    card, terminal = rng.integers(80, size=n_rows), rng.integers(60, size=n_rows)
    is_stolen = rng.random(n_rows) < 0.02
    is_compromised = abs(time - rng.uniform(0, 2.5 * duration, 60)[terminal]) < 7
    baseline_amount = rng.lognormal(3, 1.5, 80)[card]
    return pd.DataFrame(
        {
            "when": START_TIME + pd.to_timedelta(time, unit).round("us"),
            "card": card,
            "terminal": [f"T{number}" for number in terminal],
            "amount": (
                baseline_amount * rng.gamma(20, size=n_rows) / 20 * (1 + 4 * is_stolen)
            ).round(2),
            "fraud": (is_stolen | is_compromised).astype(int),
        }
    )


def make_classifier(**parameters):
    parameters = {"entities": ["card", "terminal"], "label_delay": "2d", **parameters}
    return fdus.BoundaryClassifier(random_state=0, n_jobs=1, **parameters)


@pytest.fixture(scope="session")
def make_log():
    return simulate_log


@pytest.fixture(scope="session")
def make_model():
    return make_classifier


@pytest.fixture(scope="session")
def log():
    return simulate_log()


@pytest.fixture(scope="session")
def model(log):
    return make_classifier().fit(log[:4500], "fraud", time="when")
