"""The peers of the accuracy benchmark, as `fdus.evaluate` runs them.

Gradient boosting libraries use their native handling of categories and missing values. Every
peer's threshold is tuned on inner folds, as it is in fdus.
"""

from fdus.baselines import SelfPacedClassifier
from fdus.evaluation.methods import make_method
from fdus.evaluation.peers import EncodedClassifier

PEERS = [
    "catboost",
    "lightgbm",
    "lightgbm-weighted",
    "xgboost",
    "extra-trees",
    "balanced-forest",
    "self-paced",
    "smote",
]


def make_estimator(name, seed):
    """Return the unfitted, single-threaded estimator for `name`, an fdus method or a peer."""
    if name == "self-paced":  # The authors' package does not run on current scikit-learn.
        return EncodedClassifier(SelfPacedClassifier(random_state=seed, n_jobs=1))
    return make_method(name, random_state=seed, n_jobs=1)
