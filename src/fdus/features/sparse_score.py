"""One feature for wide sparse input: a logistic regression score over all of its columns."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fdus.data.splits.inner import InnerSplits
from fdus.features.base import EncodedRows, FeatureGroup, OnnxCellsLike, SchemaLike
from fdus.features.scaled import MAX_FEATURE_VALUE
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class SparseScore(FeatureGroup):
    """The dot product of a sparse row and `coef`, of shape (n_input_columns,)."""

    kind = "sparse_score"
    coef: np.ndarray

    @staticmethod
    def fit(
        X: sparse.csr_array, y: np.ndarray, weight: np.ndarray, splits: InnerSplits
    ) -> tuple[SparseScore, np.ndarray]:
        """Return the fitted group, and its out-of-fold feature of shape (n_rows, 1)."""
        coef, scores = _fit_out_of_fold_coef(X, y, weight, splits)
        return SparseScore(coef), scores[:, None]

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [()]

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        out[:, feature_offset] = encoded.sparse @ self.coef

    def attribute_to_sparse_columns(
        self, contributions: np.ndarray, encoded: EncodedRows
    ) -> sparse.csr_array:
        terms = (encoded.sparse * self.coef).tocsr()
        return _attribute_to_terms(contributions[:, 0], terms, int(abs(self.coef).argmax()))

    def store(self) -> dict[str, Any]:
        return {"direction": self.coef}

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> SparseScore:
        record.check_field(schema.is_wide, "direction", "belong to a model of wide sparse input")
        return SparseScore(record.array("direction", "float64", (len(schema.columns),)))

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        X = graph.fill_missing(inputs.sparse)
        X = graph("Where", graph("IsInf", X), graph.clip(X, MAX_FEATURE_VALUE), X)
        return graph("MatMul", X, self.coef[:, None])


def _fit_out_of_fold_coef(
    X: sparse.csr_array, y: np.ndarray, weight: np.ndarray, splits: InnerSplits
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients (n_columns,) and out-of-fold scores (n_rows,), scaled to unit variance.

    The coefficients are the mean over the splits, or the last split's if the splits are temporal.
    """
    nonzero_counts, n_columns = np.bincount(X.indices, X.data != 0, X.shape[1]), X.shape[1]
    rms = np.sqrt(np.bincount(X.indices, X.data**2, n_columns) / np.maximum(nonzero_counts, 1))
    inverse_rms = np.divide(1, rms, out=np.zeros(n_columns), where=rms > 0)
    split_coefs, scores = [], np.zeros(len(y))
    for k in range(splits.n_folds + splits.is_temporal):
        train_mask, validation_mask = splits.train(k), splits.held(k)
        if 0 < y[train_mask].sum() < train_mask.sum():
            X_train, y_train, train_weight = X[train_mask], y[train_mask], weight[train_mask]
            scale = inverse_rms * _compute_log_count_ratios(X_train, y_train, train_weight)
            coef = scale * _fit_logistic_regression(X_train * scale, y_train, train_weight)
            split_coefs.append(coef)
            scores[validation_mask] = X[validation_mask] @ coef
    kept_coefs = split_coefs[-1:] if splits.is_temporal else split_coefs
    std = scores.std() or 1.0
    return sum(kept_coefs, np.zeros(n_columns)) / (max(len(kept_coefs), 1) * std), scores / std


def _compute_log_count_ratios(X: sparse.csr_array, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each column's absolute log-count ratio between the classes (Wang and Manning, 2012).

    Scaling by it concentrates a linear model on the few discriminative columns. 0.1 is added,
    because a column that is stored for every row may still separate the classes by its values.
    """
    indicators = type(X)((np.ones(X.nnz), X.indices, X.indptr), X.shape)
    positive_frequency, negative_frequency = (
        (weight * mask) @ indicators / (weight @ mask) + 4 / len(y) for mask in (y, ~y)
    )
    return abs(np.log(positive_frequency / negative_frequency)) + 0.1


def _fit_logistic_regression(X: sparse.csr_array, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return approximate L2-regularised coefficients, of shape (n_columns,)."""
    from sklearn.exceptions import ConvergenceWarning  # Slow to import, and seldom needed.
    from sklearn.linear_model import LogisticRegression

    # The square root balances the classes only partly.
    weight = weight / np.sqrt(np.bincount(y, weight))[y.astype(int)]
    C = 2 * len(y) / (X.data @ X.data + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An approximate fit is enough.
        model = LogisticRegression(C=C, solver="newton-cg", tol=1e-4, max_iter=8)
        return model.fit(X, y, weight / weight.mean()).coef_[0]


def _attribute_to_terms(
    contributions: np.ndarray, terms: sparse.csr_array, fallback_column: int
) -> sparse.csr_array:
    """Return the `contributions` (n_rows,) of a sum, divided among its `terms` (n_rows, n_columns).

    Division in proportion to the signed terms diverges where they cancel, so the slope is damped
    and the remainder is divided by magnitude. A row without terms has its contribution because
    they are absent, and it is assigned to `fallback_column`.
    """
    row_sums, l1_norms = terms.sum(axis=1), abs(terms).sum(axis=1)
    is_empty = l1_norms == 0
    slope = contributions * row_sums / (row_sums**2 + 0.1 * (terms * terms).sum(axis=1) + is_empty)
    remainder = (contributions - slope * row_sums) / (l1_norms + is_empty)
    empty_rows = np.flatnonzero(is_empty)
    coordinates = empty_rows, np.full_like(empty_rows, fallback_column)
    fallback = type(terms)((contributions[empty_rows], coordinates), terms.shape)
    return type(terms)(terms * slope[:, None] + abs(terms) * remainder[:, None] + fallback)
