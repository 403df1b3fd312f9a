"""Two features from an embedding: linear and kernel SVM scores of its principal components.

The components themselves are not features. A member could compare a fold's scores with its own
fit to the components, and infer that fold's validation labels from the difference.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fdus.data.splits.inner import InnerSplits
from fdus.features.base import (
    EncodedRows,
    FeatureGroup,
    ObjectCellsLike,
    OnnxCellsLike,
    SchemaLike,
)
from fdus.features.out_of_fold import assign_fold_models, fit_standardisation, is_informative
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

# More components gain about 0.002 of average precision, and enlarge the model file.
MAX_PRINCIPAL_COMPONENTS = 256
# Each gives two random Fourier features of an RBF kernel (Rahimi and Recht, 2007).
FOURIER_FREQUENCY_COUNT = 512
RBF_GAMMA = 0.2  # For rows whose mean squared norm is 1.
L2_PENALTIES = (1.0, 0.3)  # For the linear SVM and the kernel SVM.
MIN_ROWS_PER_COMPONENT = 4  # With fewer, the stored axes would reveal training rows' embeddings.
EMBEDDING_MODEL_COUNT = 11  # One for each of ten folds, and one trained on all rows.
MAX_EMBEDDING_PARAMETER = 1e12  # Bounds the magnitude of each value in a model file.
_SVM_ITERATIONS = 30  # Scores are then within 0.01 of the optimum.
_MAX_CHUNK_ROWS = 6000  # Rows transformed at a time. It is also a large enough sample for PCA.


class _EncoderLike(Protocol):
    """The pretrained encoder of a text or image column."""

    @property
    def embedding_size(self) -> int: ...


@dataclass(frozen=True)
class EmbeddingScores(FeatureGroup):
    """The two standardised SVM scores of one column's embedding.

    With `c = (embedding - mean) @ principal_axes` and `a = c @ fourier_frequencies`, the scores
    before `center` and `scale` are applied are `c @ linear_coef` and
    `[cos(a), sin(a)] @ kernel_coef / sqrt(FOURIER_FREQUENCY_COUNT)`. Both are NaN for a missing
    embedding.
    """

    kind = "embedding_scores"
    column_index: int
    mean: np.ndarray  # (embedding_size,)
    principal_axes: np.ndarray  # (embedding_size, n_components)
    fourier_frequencies: np.ndarray  # (n_components, FOURIER_FREQUENCY_COUNT)
    linear_coef: np.ndarray  # (n_components,)
    kernel_coef: np.ndarray  # (2 * FOURIER_FREQUENCY_COUNT,)
    center: np.ndarray  # (2,)
    scale: np.ndarray  # (2,)

    @staticmethod
    def fit(
        column_index: int,
        embedding: np.ndarray,
        part_lengths: list[int],
        y: np.ndarray,
        weight: np.ndarray,
        splits: InnerSplits,
    ) -> tuple[EmbeddingScores, np.ndarray]:
        """Return the fitted group, and its out-of-fold features of shape (n_rows, 2).

        Each row of `embedding` is a concatenation of vectors whose lengths are `part_lengths`.
        """
        rows = np.flatnonzero(~np.isnan(embedding[:, 0]))
        pca_rows = rows[:: len(rows) // _MAX_CHUNK_ROWS + 1]
        mean, axes = _fit_pca(embedding[pca_rows], part_lengths)
        components = (embedding[rows] - mean) @ axes
        frequencies = np.random.default_rng(0).normal(
            0, (2 * RBF_GAMMA) ** 0.5, (axes.shape[1], FOURIER_FREQUENCY_COUNT)
        )
        frequencies = frequencies.astype(np.float32)
        model_weights, model_indices = (
            array[rows] for array in assign_fold_models(y, weight, splits, EMBEDDING_MODEL_COUNT)
        )
        design_matrices = components, _compute_fourier_features(components @ frequencies)
        final_coefs, final_intercepts, svm_scores = [], [], []
        for X, l2_penalty in zip(design_matrices, L2_PENALTIES, strict=True):
            coef, intercept = _fit_dense_svms(X, y[rows], model_weights, l2_penalty)
            svm_scores.append((X @ coef + intercept)[np.arange(len(X)), model_indices])
            final_coefs.append(coef[:, -1].copy())
            final_intercepts.append(intercept[-1])
        scores = np.column_stack(svm_scores)
        center, scale = fit_standardisation(scores)
        scale *= is_informative(scores, y[rows], weight[rows])
        out_of_fold_features = np.full((len(y), 2), np.nan)
        out_of_fold_features[rows] = (scores - center) * scale
        center -= final_intercepts
        linear_coef, kernel_coef = final_coefs
        group = EmbeddingScores(
            column_index, mean, axes, frequencies, linear_coef, kernel_coef, center, scale
        )
        return group, out_of_fold_features

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [(self.column_index,)] * 2

    def transform_into(
        self, encoded: EncodedRows[ObjectCellsLike], out: np.ndarray, feature_offset: int
    ) -> None:
        embedding = encoded.objects[self.column_index].embedding
        # In float32, a row's rounding would depend on the other rows of its chunk.
        axes = self.principal_axes.astype(float)
        frequencies = self.fourier_frequencies.astype(float)
        features = slice(feature_offset, feature_offset + 2)
        for start in range(0, len(out), _MAX_CHUNK_ROWS):
            chunk = slice(start, start + _MAX_CHUNK_ROWS)
            components = (embedding[chunk].astype(float) - self.mean) @ axes
            scores = (
                components @ self.linear_coef,
                _compute_fourier_features(components @ frequencies) @ self.kernel_coef,
            )
            out[chunk, features] = (np.column_stack(scores) - self.center) * self.scale

    def store(self) -> dict[str, Any]:
        return {
            "slot": self.column_index,
            "mean": self.mean,
            "axes": self.principal_axes,
            "waves": self.fourier_frequencies,
            "linear": self.linear_coef,
            "kernel": self.kernel_coef,
            "center": self.center,
            "scale": self.scale,
        }

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> EmbeddingScores:
        column_index = record.get_count("slot", len(schema.input_indices) - 1)
        column = schema.columns[schema.input_indices[column_index]]
        encoder: _EncoderLike | None = getattr(column, "encoder", None)
        record.check_field(encoder, "slot", "be the index of a column that has an encoder")
        assert encoder is not None

        def read_array(key: str, *shape: int | None, dtype: str = "float32") -> np.ndarray:
            return record.array(
                key, dtype, shape, -MAX_EMBEDDING_PARAMETER, MAX_EMBEDDING_PARAMETER
            )

        mean = read_array("mean", encoder.embedding_size)
        axes = read_array("axes", encoder.embedding_size, None)
        n_components = axes.shape[1]
        frequencies = read_array("waves", n_components, FOURIER_FREQUENCY_COUNT)
        linear_coef = read_array("linear", n_components)
        center, scale = (read_array(key, 2, dtype="float64") for key in ("center", "scale"))
        kernel_coef = read_array("kernel", 2 * FOURIER_FREQUENCY_COUNT)
        return EmbeddingScores(
            column_index, mean, axes, frequencies, linear_coef, kernel_coef, center, scale
        )

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        def add_matmul(values: str, matrix: np.ndarray) -> str:
            return graph("MatMul", values, graph.add_cast(graph("Identity", matrix), float))

        embedding_input = inputs.objects[self.column_index].embedding
        assert embedding_input is not None
        embedding = graph.add_cast(embedding_input, float)
        centred = graph("Sub", embedding, self.mean.astype(float))
        components = add_matmul(centred, self.principal_axes)
        angles = add_matmul(components, self.fourier_frequencies)
        # Older runtimes have no float64 Cos, so cos(a) is computed as sin(a + pi / 2).
        phases = graph("Concat", graph("Add", angles, np.pi / 2), angles, axis=1)
        fourier_features = graph("Div", graph("Sin", phases), FOURIER_FREQUENCY_COUNT**0.5)
        linear_score = add_matmul(components, self.linear_coef[:, None])
        kernel_score = add_matmul(fourier_features, self.kernel_coef[:, None])
        scores = graph("Concat", linear_score, kernel_score, axis=1)
        return graph("Mul", graph("Sub", scores, self.center), self.scale)


def _compute_fourier_features(angles: np.ndarray) -> np.ndarray:
    return np.hstack([np.cos(angles), np.sin(angles)]) / FOURIER_FREQUENCY_COUNT**0.5


def _fit_pca(embedding: np.ndarray, part_lengths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and principal axes of shape (embedding_size, n_components).

    The axes include a scaling that gives every part the same total variance. The short parts,
    from a network's early stages, carry colour and texture.
    """
    from sklearn.utils.extmath import randomized_svd  # Scoring must not import scikit-learn.

    mean, std = embedding.mean(axis=0), embedding.std(axis=0)
    std_floor = 0.05 * np.median(std) + 1e-6  # Nearly constant dimensions are not amplified.
    scale = (np.repeat(part_lengths, part_lengths) * len(part_lengths)) ** -0.5 / (std + std_floor)
    standardised = ((embedding - mean) * scale).astype(np.float32)
    n_components = max(
        min(MAX_PRINCIPAL_COMPONENTS, len(embedding) // MIN_ROWS_PER_COMPONENT, len(mean)), 1
    )
    axes = randomized_svd(standardised, n_components, n_iter=2, random_state=0)[2].T
    return mean, np.ascontiguousarray(axes * scale[:, None], np.float32)


def _fit_dense_svms(
    X: np.ndarray, y: np.ndarray, model_weights: np.ndarray, l2_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (n_features, n_models) and intercepts (n_models,) of linear SVMs.

    Model `k` minimises the squared hinge loss with the sample weights `model_weights[:, k]`, by
    Nesterov's accelerated gradient descent. The last model must train on all rows: its Hessian
    then bounds every model's, so one inverse preconditions them all.
    """
    X = np.column_stack([X, np.ones(len(X), np.float32)])
    sign = np.where(y, 1, -1).astype(np.float32)[:, None]
    penalty = np.append(np.full(X.shape[1] - 1, l2_penalty), 1e-3).astype(np.float32)
    X_weighted = X * np.sqrt(model_weights[:, -1:])
    inverse_hessian = np.linalg.inv((X_weighted.T @ X_weighted + np.diag(penalty)).astype(float))
    coef = lookahead = np.zeros((X.shape[1], model_weights.shape[1]), np.float32)
    for iteration in range(_SVM_ITERATIONS):
        hinge = np.maximum(1 - sign * (X @ lookahead), 0)
        negative_gradient = X.T @ (model_weights * sign * hinge) - penalty[:, None] * lookahead
        new_coef = lookahead + (inverse_hessian @ negative_gradient).astype(np.float32)
        coef, lookahead = new_coef, new_coef + iteration / (iteration + 3) * (new_coef - coef)
    return coef[:-1], coef[-1]
