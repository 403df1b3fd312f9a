"""Peers: other libraries' classifiers, wrapped to read raw tables and to tune a threshold."""

import warnings
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import get_tags

from fdus.data.inputs import open_input, open_source
from fdus.data.positive import choose_positive
from fdus.data.rows import Rows
from fdus.data.sampling import WeightedSample, count_classes
from fdus.evaluation.routing import route_sample_weight
from fdus.evaluation.threshold_tuning import TunedThresholds, prepare_tuning_set
from fdus.features.base import EncodedRows, FeatureSet, filled
from fdus.history.timeline import read_timeline
from fdus.history.training import fit_history_features
from fdus.members.task import BinaryTask
from fdus.model.decision import parse_decision
from fdus.model.estimator import TableEstimator, make_fit_atomic
from fdus.model.training import TrainingSet
from fdus.utils.parallel import count_threads
from fdus.utils.seeds import make_rng

# Without reg_lambda, LightGBM's leaf values diverge on highly imbalanced classes.
_LIGHTGBM_PARAMETERS = {"reg_lambda": 1, "verbose": -1}
# Each peer's import path, and the parameters that differ from its library's defaults.
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "lightgbm": ("lightgbm.LGBMClassifier", _LIGHTGBM_PARAMETERS),
    "lightgbm-weighted": (
        "lightgbm.LGBMClassifier",
        _LIGHTGBM_PARAMETERS | {"class_weight": "balanced"},
    ),
    "xgboost": ("xgboost.XGBClassifier", {"enable_categorical": True}),
    "catboost": ("catboost.CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}),
    "random-forest": ("sklearn.ensemble.RandomForestClassifier", {}),
    "extra-trees": ("sklearn.ensemble.ExtraTreesClassifier", {}),
    "balanced-forest": ("imblearn.ensemble.BalancedRandomForestClassifier", {}),
    "balanced-bagging": ("imblearn.ensemble.BalancedBaggingClassifier", {}),
    "easy-ensemble": ("imblearn.ensemble.EasyEnsembleClassifier", {}),
    "rusboost": ("imblearn.ensemble.RUSBoostClassifier", {}),
    "smote": ("imblearn.over_sampling.SMOTE", {}),
    "adasyn": ("imblearn.over_sampling.ADASYN", {}),
    "tomek": ("imblearn.under_sampling.TomekLinks", {}),
    "enn": ("imblearn.under_sampling.EditedNearestNeighbours", {}),
    "nearmiss": ("imblearn.under_sampling.NearMiss", {}),
}
_BOOSTING_LIBRARIES = ("lightgbm", "xgboost", "catboost")

type FeatureMatrix = np.ndarray | sparse.csr_matrix


def make_peer(name: str, random_state: Any = None, n_jobs: int | None = -1) -> Any:
    """Return the unfitted classifier for `PEERS[name]`, without an `EncodedClassifier`."""
    import_path, parameters = PEERS[name]
    module, _, class_name = import_path.rpartition(".")
    try:
        peer_class = getattr(import_module(module), class_name)
    except ModuleNotFoundError as error:
        if not module.startswith(str(error.name)):  # It is installed, but a dependency is not.
            raise
        package = "imbalanced-learn" if module.startswith("imblearn") else module
        raise ImportError(f"The method {name!r} needs {package}: pip install {package}") from error
    if module.endswith("_sampling"):
        return ResampledClassifier(peer_class(**parameters), random_state)
    n_jobs = count_threads(n_jobs)  # CatBoost accepts no negative count but -1.
    overrides = {"catboost": {"thread_count": n_jobs}, "rusboost": {}}
    thread_parameters = overrides.get(name, {"n_jobs": n_jobs})
    return peer_class(random_state=random_state, **thread_parameters, **parameters)


class ResampledClassifier(ClassifierMixin, BaseEstimator):
    """An imbalanced-learn `sampler` followed by `HistGradientBoostingClassifier`."""

    def __init__(self, sampler: Any, random_state: Any = None) -> None:
        self.sampler = sampler
        self.random_state = random_state

    def fit(self, X: Any, y: np.ndarray) -> Self:
        sampler, minority_count = clone(self.sampler), np.unique(y, return_counts=True)[1].min()
        for key, value in sampler.get_params().items():
            if key == "random_state":
                sampler.set_params(random_state=self.random_state)
            elif key in ("k_neighbors", "n_neighbors"):
                sampler.set_params(**{key: max(min(value, minority_count - 1), 1)})
        try:
            X, y = sampler.fit_resample(X, y) if minority_count > 1 else (X, y)
        except (RuntimeError, ValueError) as error:
            # ADASYN raises for separated or balanced classes, which need no synthetic rows.
            if "ADASYN" not in str(error) and "No samples will be generated" not in str(error):
                raise
        # Early stopping would validate on synthetic rows, which are derived from training rows.
        booster = HistGradientBoostingClassifier(
            l2_regularization=1, early_stopping=False, random_state=self.random_state
        )
        self.classifier_ = booster.fit(_to_dense(X), y)
        self.classes_ = booster.classes_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.classifier_.predict_proba(_to_dense(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.classifier_.predict(_to_dense(X))


def _to_dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X


class EncodedClassifier(ClassifierMixin, TableEstimator):
    """A wrapper that lets any classifier read raw tables, and tunes its threshold on inner folds.

    LightGBM, XGBoost and CatBoost get unscaled numbers, and handle categories and missing values
    natively. Other classifiers get scaled numbers and encoded categories. Dates and text are
    converted to this package's features. A sparse matrix is passed through without encoding.

    Parameters
    ----------
    estimator : scikit-learn classifier
    decision, positive, types, image_folder, entities, label_delay, event_id
        As for `BoundaryClassifier`. With `entities`, only `evaluate` can score new rows.
    random_state : int, RandomState or None
        Seeds the selection of history features, as in `BoundaryClassifier`.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        decision: str = "f1",
        positive: Any = None,
        types: Any = None,
        image_folder: Any = None,
        entities: Any = None,
        label_delay: Any = None,
        event_id: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.decision = decision
        self.positive = positive
        self.types = types
        self.image_folder = image_folder
        self.entities = entities
        self.label_delay = label_delay
        self.event_id = event_id
        self.random_state = random_state

    @make_fit_atomic
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Fit the encoding, estimator and thresholds. `groups` and `time` shape the inner folds."""
        parse_decision(self.decision)
        options = self._parse_column_options()
        log = open_source(
            X,
            y,
            sample_weight,
            groups,
            time,
            unlabelled=bool(options.entities),
            types=options.types,
        )
        timeline, source, event_counts = read_timeline(log, options, self.label_delay)
        class_counts = count_classes(source)
        positive_index = choose_positive(
            class_counts.classes, class_counts.weight_totals, self.positive
        )
        if timeline and options.entities:
            timeline, source = fit_history_features(
                timeline, log, class_counts, positive_index, options, make_rng(self.random_state)
            )
        label_delay = timeline.label_delay if timeline else 0.0
        training_set = prepare_tuning_set(source, class_counts, options, label_delay)
        self.classes_, self.timeline_ = class_counts.classes, timeline
        self.schema_, sample = training_set.schema, training_set.sample
        block = sample.block
        self._is_sparse = sparse.issparse(block.X.values)
        task = self._learn_features(training_set, block.y != class_counts.counts.argmax())
        build_matrix = partial(self._build_matrix, block.X, training_set.encoded)
        self.estimator_, self._trained_class_indices = self._fit_estimator(
            build_matrix(task.X), sample, np.arange(len(block))
        )

        def score_split(k: int, train: np.ndarray, validation: np.ndarray) -> np.ndarray:
            matrix = build_matrix(task.matrix(k))
            fitted = self._fit_estimator(matrix, sample, train)
            return self._predict_matrix_proba(*fitted, matrix[validation])

        start_time = perf_counter()
        self.thresholds_ = TunedThresholds.fit(
            training_set, positive_index, score_split, event_counts
        )
        self.tuning_seconds_ = perf_counter() - start_time
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the estimator's uncalibrated probabilities, with shape (n_rows, n_classes)."""
        parts = []
        for rows in open_input(X, self.schema_).iter_feature_blocks(self.schema_):
            encoded = self.schema_.encode_rows(rows)
            matrix = self._build_matrix(rows, encoded, self.features_.transform(encoded))
            parts.append(
                self._predict_matrix_proba(self.estimator_, self._trained_class_indices, matrix)
            )
        return np.concatenate(parts)

    def predict(self, X: Any) -> np.ndarray:
        return self.decide(self.predict_proba(X))

    def decide(self, proba: np.ndarray) -> np.ndarray:
        """Return the labels that the `decision` rule assigns to the output of `predict_proba`."""
        rule = parse_decision(self.decision)
        return self.classes_[self.thresholds_.predict_class_indices(proba, rule)]

    @property
    def _library(self) -> str:
        return type(self.estimator).__module__.partition(".")[0]

    def _learn_features(self, training_set: TrainingSet, y: np.ndarray) -> BinaryTask:
        """Select the columns that are passed raw, and fit features for the others.

        Return the task that holds the feature matrices for the binary labels `y`.
        """
        columns = training_set.columns
        raw_kinds = ("number", "category") if self._library in _BOOSTING_LIBRARIES else ()
        self._raw_column_indices = [
            j for j, column in enumerate(columns) if column.kind in raw_kinds
        ]
        self._categorical_indices = [
            i for i, j in enumerate(self._raw_column_indices) if columns[j].n_levels
        ]
        used_indices = {j for j, column in enumerate(columns) if column.kind != "ignored"}
        transformed_indices = used_indices - set(self._raw_column_indices)
        splits, self.features_ = training_set.splits, FeatureSet([])
        task = BinaryTask(np.empty((len(y), 0), np.float32), y, training_set.sample.weight, splits)
        if transformed_indices and not self._is_sparse:
            self.features_, task = training_set.fit_features(
                y, plan=splits.select_splits(splits.n_folds)[0]
            )
        self._feature_indices = [
            i
            for i, column_indices in enumerate(self.features_.source_columns)
            if column_indices[0] in transformed_indices
        ]
        return task

    def _build_matrix(
        self, rows: Rows, encoded: EncodedRows, features: np.ndarray
    ) -> FeatureMatrix:
        """Return the estimator's input: any raw columns, followed by the selected `features`."""
        if self._is_sparse:
            return sparse.csr_matrix(rows.values, dtype=np.float32)
        features = features[:, self._feature_indices]
        if self._library in _BOOSTING_LIBRARIES:
            matrix = np.column_stack([encoded.values[:, self._raw_column_indices], features])
            return matrix.clip(-np.finfo(np.float32).max, np.finfo(np.float32).max)
        # imbalanced-learn's tags declare support for NaN, but its samplers reject it.
        allows_nan = self._library != "imblearn" and get_tags(self.estimator).input_tags.allow_nan
        return features if allows_nan else filled(features)

    def _convert_for_catboost(self, matrix: FeatureMatrix) -> Any:
        """Return `matrix` as a frame if CatBoost needs integer categories, otherwise unchanged."""
        if self._library != "catboost" or not self._categorical_indices:
            return matrix
        import pandas as pd  # CatBoost depends on it.

        return pd.DataFrame(matrix).astype(dict.fromkeys(self._categorical_indices, np.int64))

    def _fit_estimator(
        self, matrix: FeatureMatrix, sample: WeightedSample, row_indices: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """Return a clone of the estimator fitted on `row_indices`, and their class indices."""
        estimator = clone(self.estimator)
        class_indices, y = np.unique(sample.block.y[row_indices], return_inverse=True)
        # Leaf sizes and penalties are in units of weight. A minority row's `weight` averages 1.
        weight = None if sample.user_weight is None else sample.weight[row_indices]
        fit_arguments: dict[str, Any] = route_sample_weight(estimator, weight)
        if self._categorical_indices and self._library == "xgboost":
            types = ["c" if j in self._categorical_indices else "q" for j in range(matrix.shape[1])]
            estimator.set_params(enable_categorical=True, feature_types=types)
        elif self._categorical_indices:
            keyword = "cat_features" if self._library == "catboost" else "categorical_feature"
            fit_arguments[keyword] = self._categorical_indices
        X = self._convert_for_catboost(matrix[row_indices])
        return estimator.fit(X, y, **fit_arguments), class_indices

    def _predict_matrix_proba(
        self, estimator: Any, class_indices: np.ndarray, matrix: FeatureMatrix
    ) -> np.ndarray:
        """Return probabilities for all `classes_`, with 0 for those not in `class_indices`."""
        proba = np.zeros((matrix.shape[0], len(self.classes_)))
        if len(proba):
            with warnings.catch_warnings():
                # LightGBM generates names for an array's columns, then warns of their absence.
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                X = self._convert_for_catboost(matrix)
                proba[:, class_indices] = estimator.predict_proba(X)
        return proba
