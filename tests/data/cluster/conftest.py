import numpy as np
import pandas as pd
import pytest


def make_frame(n_rows, seed):
    """Return rows in time order. The high-risk level "late" occurs only in the last tenth."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    levels = rng.choice(["plain", "other"], n_rows)
    frame["kind"] = np.where(
        (np.arange(n_rows) > 0.9 * n_rows) & (rng.random(n_rows) < 0.3), "late", levels
    )
    latent_score = (
        2 * frame.a + frame.b * frame.c + 3 * (frame.kind == "late") + rng.logistic(size=n_rows) / 2
    )
    return frame.assign(y=np.where(latent_score > 4, "fraud", "ok"))


@pytest.fixture(scope="session")
def training_frame():
    return make_frame(15_000, 0)


@pytest.fixture(scope="session")
def holdout_frame():
    return make_frame(12_000, 1)
