"""Base classes of the baselines: in-memory feature loading, samplers and classifiers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import ClassifierTags
from sklearn.utils.validation import check_is_fitted

from fdus.data.inputs import open_input, open_source
from fdus.data.rows import Rows
from fdus.data.sampling import count_classes
from fdus.features.base import EncodedRows, FeatureSet
from fdus.model.estimator import TableEstimator, make_fit_atomic
from fdus.model.preparation import UniformSampling, prepare_training_set
from fdus.model.resampling import Sampler
from fdus.model.training import TrainingSet
from fdus.paper.classifier import DEFAULT_MAX_DEPTH
from fdus.paper.geometry import impute_and_quantise
from fdus.trees.binning import bin_features
from fdus.trees.boosting import fit_adaboost
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import limit_native_threads, map_in_threads
from fdus.utils.seeds import make_rng


@dataclass(frozen=True)
class LabelledFeatures:
    """All training rows as standardised features `X`, with `y` as indices into `classes`."""

    X: np.ndarray
    y: np.ndarray
    classes: np.ndarray
    minority_index: int


class Baseline(TableEstimator):
    """An estimator that loads up to `max_rows` rows into memory, as the published methods need."""

    max_rows = 5_000_000

    def __init__(self, *, random_state: Any = None, n_jobs: int | None = -1) -> None:
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        """Raise an exception if a constructor parameter is invalid."""

    def _check_classes(self, classes: np.ndarray) -> None:
        """Raise ValueError if the method does not support `classes`."""

    def _load_features(self, X: Any, y: Any, rng: np.random.Generator) -> LabelledFeatures:
        """Validate the input, set `schema_`, and return the features of all rows."""
        self._check_parameters()
        source = open_source(X, y)
        class_counts = count_classes(source, self.n_jobs)
        self._check_classes(class_counts.classes)
        if class_counts.n_rows > self.max_rows:
            raise ValueError(
                f"{type(self).__name__} takes at most {self.max_rows:,} rows, got "
                f"{class_counts.n_rows:,}. Subsample the data, or use BoundaryClassifier or "
                "WUCSampler, which have no row limit."
            )
        options, sampling = self._parse_column_options(), UniformSampling(class_counts.counts)
        training_set = prepare_training_set(source, class_counts, options, sampling, rng)
        self.schema_ = training_set.schema
        largest_first = np.argsort(-class_counts.counts, kind="stable")
        features = self._fit_features(training_set, largest_first[:0:-1])
        return LabelledFeatures(
            features, training_set.y, class_counts.classes, int(largest_first[-1])
        )

    def _fit_features(self, training_set: TrainingSet, class_indices: np.ndarray) -> np.ndarray:
        """Fit one-vs-rest features for each of `class_indices`, and return the training matrix.

        It has all features of the first class, and those of each other class that differ from them.
        """
        self._features: list[tuple[FeatureSet, np.ndarray | slice]] = []
        matrices: list[np.ndarray] = []
        for class_index in class_indices:
            features, task = training_set.fit_features(training_set.y == class_index)
            X = task.X
            columns = ((matrices[0] != X) & (X == X)).any(axis=0) if matrices else slice(None)
            self._features.append((features, columns))
            matrices.append(X[:, columns])
        return _stack_columns(matrices)

    def _transform_features(self, encoded: EncodedRows) -> np.ndarray:
        return _stack_columns(
            [features.transform(encoded)[:, columns] for features, columns in self._features]
        )


def _stack_columns(matrices: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(matrices[0] if len(matrices) == 1 else np.hstack(matrices))


class BaselineClassifier(ClassifierMixin, Baseline):
    """An uncalibrated classifier. A subclass implements `_fit_model` and `_compute_votes`."""

    classes_: np.ndarray

    def _fit_model(self, data: LabelledFeatures, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _compute_votes(self, X: np.ndarray) -> np.ndarray:
        """Return the vote fractions for the features `X`, with shape (n_rows, n_classes)."""
        raise NotImplementedError

    @make_fit_atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on an array, a sparse matrix, a raw frame or a path. `y` may name a column."""
        rng = make_rng(self.random_state)
        with limit_native_threads():
            data = self._load_features(X, y, rng)
            self._fit_model(data, rng)
        self.classes_ = data.classes
        return self

    def _predict_block_proba(self, rows: Rows) -> np.ndarray:
        X = self._transform_features(self.schema_.encode_rows(rows, type(self).__name__))
        return self._compute_votes(X) if len(X) else np.empty((0, len(self.classes_)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's fraction of the vote. Undersampling biases it to the minority."""
        check_is_fitted(self, "classes_")
        blocks = open_input(X, self.schema_).iter_feature_blocks(self.schema_)
        return np.concatenate(list(map_in_threads(self._predict_block_proba, blocks, self.n_jobs)))

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the largest vote for each row."""
        return self.decide(self.predict_proba(X))

    def decide(self, proba: np.ndarray) -> np.ndarray:
        """Return the labels for `proba`, the output of `predict_proba`."""
        return self.classes_[proba.argmax(axis=1)]


class Method(Baseline):
    """An undersampling method for two classes. A subclass implements `_choose`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _choose(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of the rows to keep. `X` is imputed; `y` is true for the minority."""
        raise NotImplementedError

    def _check_classes(self, classes: np.ndarray) -> None:
        if len(classes) > 2:
            raise ValueError(
                Message(
                    t"Only binary classification is supported. {Parameter('y')} has {len(classes)} "
                    t"classes, but {type(self).__name__} requires two. Binarise the labels, or use "
                    t"SelfPacedClassifier, BoundaryClassifier or WUCSampler."
                )
            )

    def _sample_rows(self, data: LabelledFeatures, rng: np.random.Generator) -> np.ndarray:
        """Set and return `sample_indices_`."""
        indices = self._choose(impute_and_quantise(data.X), data.y == data.minority_index, rng)
        self.sample_indices_ = np.sort(indices)
        return self.sample_indices_


class MethodSampler(Method, Sampler):
    """A `Method` with the sampler interface."""

    @make_fit_atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Select rows and set `sample_indices_`, in ascending order."""
        rng = make_rng(self.random_state)
        with limit_native_threads():
            self._sample_rows(self._load_features(X, y, rng), rng)
        return self


class MethodClassifier(Method, BaselineClassifier):
    """A `Method` followed by AdaBoost with five CART trees, the base learner of FDUS."""

    def _fit_model(self, data: LabelledFeatures, rng: np.random.Generator) -> None:
        indices = self._sample_rows(data, rng)
        self._fit_final_estimator(data.X[indices], data.y[indices] == 1)

    def _fit_final_estimator(self, X: np.ndarray, y: np.ndarray) -> None:
        binned, samples, weight = bin_features(X, y, 256), np.arange(len(y))[None], np.ones(len(y))
        self.forest_, _ = fit_adaboost(binned, samples, y, weight, DEFAULT_MAX_DEPTH)

    def _compute_votes(self, X: np.ndarray) -> np.ndarray:
        vote_fraction = np.clip(self.forest_.sum_leaf_values(X), 0, 1)
        return np.column_stack([1 - vote_fraction, vote_fraction])


def with_minority(y: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the indices of all minority rows, followed by those of the `chosen` majority rows.

    `y` is true for the minority, and `chosen` indexes the majority rows only, as in `X[~y]`.
    """
    return np.concatenate([np.flatnonzero(y), np.flatnonzero(~y)[chosen]])
