import numpy as np
import pytest
from scipy.special import expit

from fdus import BoundaryClassifier, FDUSClassifier


@pytest.fixture(params=[BoundaryClassifier, FDUSClassifier])
def classifier(request):
    return request.param(random_state=0)


@pytest.fixture
def make_overlapping_classes():
    """Return a factory of `(X, y, p)`, where `p` is each row's true probability of class 1."""

    def make_dataset(n_rows, seed=0, offset=-4.0, feature_count=5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, feature_count))
        p = expit(1.5 * X[:, 0] - X[:, 1] + offset)
        return X, (rng.random(n_rows) < p).astype(int), p

    return make_dataset
