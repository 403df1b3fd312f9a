"""The SVMs behind text and embedding scores, against scikit-learn, and their cross-fitting."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

from fdus.data.splits.inner import InnerSplits
from fdus.features import linear_svm, ngrams
from fdus.features.embedding_scores import _fit_dense_svms
from fdus.features.out_of_fold import assign_fold_models


def test_each_simd_lane_matches_linear_svc_on_its_rows(monkeypatch):
    monkeypatch.setattr(linear_svm, "SVM_EPOCHS", 300)
    rng = np.random.default_rng(0)
    X = rng.random((120, 30)) < 0.3
    X_sparse, y = sparse.csr_array(X), X[:, 0] ^ (rng.random(120) < 0.2)
    rows = ngrams.Ngrams(X_sparse.indices.astype(np.uint32), X_sparse.indptr.astype(np.int64))
    row_scale, cost = rng.uniform(0.5, 1, 120), rng.integers(3, size=(120, 16)).astype(np.float32)
    variance = linear_svm.allocate_aligned_table(30)
    variance += rng.uniform(0.5, 2, (30, 16))
    np.testing.assert_allclose(linear_svm.compute_row_sums(rows, variance), X @ variance, 1e-5)
    np.testing.assert_allclose(linear_svm.compute_column_sums(rows, cost, 30), X.T @ cost, 1e-5)
    coef, intercept = linear_svm.fit_sparse_svms(rows, row_scale, y, cost, variance)
    for lane in (0, 7, 15):
        train_mask = cost[:, lane] > 0
        X_scaled = X * row_scale[:, None] * np.sqrt(variance[:, lane])
        mean_norm = (X_scaled[train_mask] ** 2).sum(axis=1).mean()
        svm = LinearSVC(
            C=1 / mean_norm, intercept_scaling=(0.1 * mean_norm) ** 0.5, tol=1e-8, dual=False
        )
        svm.fit(X_scaled[train_mask], y[train_mask], cost[train_mask, lane])
        actual = X @ coef[:, lane] * row_scale + intercept[lane]
        np.testing.assert_allclose(actual, svm.decision_function(X_scaled), atol=1e-3)


def test_each_dense_svm_matches_linear_svc_on_its_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 10)).astype(np.float32) / 3
    y = X[:, 0] + rng.normal(size=300) / 3 > 0.4
    model_weights = np.column_stack([np.arange(300) % 4 > 0, np.ones(300)]).astype(np.float32)
    coef, intercept = _fit_dense_svms(X, y, model_weights, 1.0)
    for k, train_mask in enumerate(model_weights.T > 0):
        svm = LinearSVC(C=0.5, intercept_scaling=30, tol=1e-8).fit(X[train_mask], y[train_mask])
        actual = X @ coef[:, k] + intercept[k]
        np.testing.assert_allclose(actual, svm.decision_function(X), atol=0.01)


@pytest.mark.parametrize("is_temporal", [False, True])
@pytest.mark.parametrize("n_folds", [2, 6, 10, 23])
def test_validation_rows_are_scored_by_models_fitted_to_training_rows(n_folds, is_temporal):
    splits = InnerSplits(np.arange(230) % n_folds, n_folds, is_temporal)
    model_weights, model_indices = assign_fold_models(np.arange(230) < 40, np.ones(230), splits, 8)
    assert not model_weights[np.arange(230), model_indices].any()
    assert model_weights[:, -1].all()
    assert model_weights[:, model_indices].any(axis=0).all()
    for k in splits.select_splits(n_folds)[0]:
        assert not model_weights[~splits.train(k)][:, model_indices[splits.held(k)]].any()
