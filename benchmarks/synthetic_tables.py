"""Synthetic data for the speed benchmark. Each generator returns (X, y, X_test, y_test)."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_classification

SEED = 2027  # No default was tuned on a table with this seed.


def _split_train_test(X, y, n_train):
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def make_clusters(n_rows, base_rate, n_features=30, n_test=200_000, label_noise=0.001):
    """Return four Gaussian clusters per class in 12 informative features.

    `label_noise` is the fraction of rows with a random label.
    """
    X, y = make_classification(
        n_rows + n_test,
        n_features,
        n_informative=12,
        n_clusters_per_class=4,
        weights=[1 - base_rate],
        flip_y=label_noise,
        random_state=SEED,
    )
    return _split_train_test(X.astype(np.float32), y, n_rows)


def make_multiclass(n_rows, n_classes=20):
    """Return Gaussian clusters in 30 features, with geometrically decreasing class sizes."""
    class_weights = 0.75 ** np.arange(n_classes)
    X, y = make_classification(
        n_rows + 50_000,
        30,
        n_informative=12,
        n_classes=n_classes,
        weights=class_weights / class_weights.sum(),
        flip_y=0.001,
        random_state=SEED,
    )
    return _split_train_test(X.astype(np.float32), y, n_rows)


def make_business_table(n_rows, n_numeric_columns=20, n_string_columns=5):
    """Return a frame that suits trees: weak step and category effects, skew and missing values."""
    rng, n_total = np.random.default_rng(SEED), n_rows + 200_000
    columns, signal = {}, np.zeros(n_total)
    for j in range(n_numeric_columns):
        x = rng.lognormal(size=n_total) if j % 2 else rng.poisson(3, n_total).astype(float)
        if j < 8:
            signal += rng.normal() * (x > np.quantile(x, rng.uniform(0.3, 0.95)))
        columns[f"number{j}"] = np.where(rng.random(n_total) < 0.1 * (j % 3 == 0), np.nan, x)
    signal += 1.5 * (columns["number1"] > 2) * (columns["number2"] < 3)
    for j in range(n_string_columns):
        n_levels = (4, 9, 30, 200, 3000)[j % 5]
        codes = rng.zipf(1.2, n_total) % n_levels
        if j < 8:
            signal += 0.5 * rng.normal(size=n_levels)[codes]
        columns[f"string{j}"] = np.array([f"value {k}" for k in range(n_levels)], object)[codes]
    y = rng.random(n_total) < expit(1.3 * (signal - signal.mean()) / signal.std() - 4)
    return _split_train_test(pd.DataFrame(columns), y.astype(int), n_rows)


def make_word_counts(n_rows, vocabulary_size=100_000):
    """Return sparse counts of 40 words per row. In a positive row, 6% come from one topic."""
    rng, n_total = np.random.default_rng(SEED), n_rows + 50_000
    y, word_ids = rng.random(n_total) < 0.04, rng.zipf(1.2, (n_total, 40)) % vocabulary_size
    topic_word_ids = rng.choice(5000, 300, replace=False)
    is_on_topic = y[:, None] & (rng.random(word_ids.shape) < 0.06)
    word_ids[is_on_topic] = rng.choice(topic_word_ids, is_on_topic.sum())
    indices = np.repeat(np.arange(n_total), 40), word_ids.ravel()
    X = sparse.csr_matrix((np.ones(word_ids.size, np.float32), indices), (n_total, vocabulary_size))
    return _split_train_test(X, y.astype(int), n_rows)
