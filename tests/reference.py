"""An unoptimised scikit-learn implementation of FDUS, which each stage is tested against."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier


def find_neighbours(X, k):
    distances = pairwise_distances(X, metric="sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def find_noise(X, y, k=15):
    return (y[find_neighbours(X, k)] != y[:, None]).all(axis=1)


def fit_hyperplanes(X, y):
    """Return each candidate's coefficients, intercept and misclassification rate (Eq. 1)."""
    models = {"svm": LinearSVC(), "linear": LinearRegression(), "logistic": LogisticRegression()}
    candidates = {}
    for name, model in models.items():
        model.fit(X, 2 * y - 1)
        w, b = np.ravel(model.coef_), np.ravel(model.intercept_)[0]
        candidates[name] = w, b, np.mean((X @ w + b > 0) != y)
    return candidates


def allocate_quotas(sizes, total):
    """Return quotas proportional to `sizes`, rounded by largest remainders (Eq. 2)."""
    exact_quotas = np.array(sizes) * min(total, sum(sizes)) / sum(sizes)
    integer_quotas = np.floor(exact_quotas).astype(int)
    while integer_quotas.sum() < min(total, sum(sizes)):
        integer_quotas[np.argmax(np.round(exact_quotas - integer_quotas, 9))] += 1
    return integer_quotas


def select_band(distances, quota, alpha):
    """Return the indices in the band of Eq. 3, widened if it has fewer than `quota` rows."""
    band_indices = np.flatnonzero(distances <= distances.min() + alpha * np.ptp(distances))
    return band_indices if len(band_indices) >= quota else np.argsort(distances)[:quota]


def sample_majority(distances, cluster_labels, total, alpha, rng):
    """Return indices sampled by Eq. 4 as published, where a majority row's distance is negative."""
    selected = []
    for label, quota in enumerate(allocate_quotas(np.bincount(cluster_labels), total)):
        indices = np.flatnonzero(cluster_labels == label)
        indices = indices[select_band(distances[indices], quota, alpha)]
        with np.errstate(over="ignore"):
            keys = rng.random(len(indices)) ** (1 / -distances[indices])
        selected.extend(indices[np.argsort(-keys)[:quota]])
    return np.array(selected)


def fit_member(X, y, max_depth, weight=None):
    tree = DecisionTreeClassifier(max_depth=max_depth)
    return AdaBoostClassifier(tree, n_estimators=5, random_state=0).fit(X, y, weight)


def predict_vote(model, X):
    weights = model.estimator_weights_[: len(model.estimators_)]
    return weights @ [tree.predict(X) for tree in model.estimators_] / weights.sum()


def search_ensemble_size(scores, theta):
    """Return the ensemble size that Algorithm 2 selects."""
    best_score, best_size, stalled_steps = 0, 0, 0
    for size, score in enumerate(scores, 1):
        if score > best_score:
            best_score, best_size, stalled_steps = score, size, 0
        else:
            stalled_steps += 1
        if stalled_steps > theta:
            break
    return best_size


def predict_fdus_votes(X, y, X_new, alpha, max_depth, n_members, seed=0):
    """Return the mean vote on `X_new` of Algorithm 3 with a fixed `n_members`."""
    scaler, rng = StandardScaler().fit(X), np.random.default_rng(seed)
    X, X_new = scaler.transform(X), scaler.transform(X_new)
    is_clean = ~find_noise(X, y)
    X, y = X[is_clean], y[is_clean]
    w, b, _ = min(fit_hyperplanes(X, y).values(), key=lambda candidate: candidate[2])
    majority, minority = np.flatnonzero(y == 0), np.flatnonzero(y == 1)
    distances = np.abs(X[majority] @ w + b) / np.linalg.norm(w)
    cluster_labels = KMeans(3, random_state=seed).fit_predict(X[majority])
    votes = []
    for _ in range(n_members):
        selected = sample_majority(
            distances, cluster_labels, round(1.5 * len(minority)), alpha, rng
        )
        indices = np.concatenate([minority, majority[selected]])
        votes.append(predict_vote(fit_member(X[indices], y[indices], max_depth), X_new))
    return np.mean(votes, axis=0)
