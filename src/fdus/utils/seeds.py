"""Random number generators and seeds."""

from numbers import Integral
from typing import Any

import numpy as np


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a generator seeded from any `random_state` that scikit-learn accepts."""
    if not isinstance(random_state, Integral):
        from sklearn.utils import check_random_state

        random_state = check_random_state(random_state).randint(2**31 - 1)
    return np.random.default_rng(random_state)


def generate_seed(rng: np.random.Generator) -> int:
    """Return a seed. Call it before starting threads, so that no model depends on `n_jobs`."""
    return int(rng.integers(1, 2**31 - 1))
