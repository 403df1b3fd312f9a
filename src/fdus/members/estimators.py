"""A member of user-supplied scikit-learn classifiers, which cannot be stored or explained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.features.base import filled
from fdus.members.bagged_trees import compute_vote_log_odds
from fdus.members.base import Member


@dataclass(frozen=True)
class VotingEstimators(Member):
    """Fitted classifiers. The score is the log odds of their mean vote."""

    estimators: list[Any]

    @property
    def external_class_name(self) -> str:  # type: ignore[override]
        return type(self.estimators[0]).__name__

    def score(self, X: np.ndarray) -> np.ndarray:
        votes = [predict_estimator_vote(estimator, X) for estimator in self.estimators]
        return compute_vote_log_odds(np.mean(votes, axis=0))


def predict_estimator_vote(estimator: Any, X: np.ndarray) -> np.ndarray:
    """Return the probabilities (n_rows,) of True, or the predictions without `predict_proba`."""
    if not len(X):
        return np.empty(0)
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(filled(X))[:, list(estimator.classes_).index(1)]
    return estimator.predict(filled(X)).astype(np.float64)
