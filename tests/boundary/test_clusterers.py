"""The DBSCAN and support vector clusterers, directly and by name."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.svm import OneClassSVM

from fdus.boundary.clusterers import AutoDBSCAN, SupportVectorClustering, make_clusterer
from fdus.paper.clusters import find_clusters

CLUSTERER_NAMES = ["dbscan", "svc"]


@pytest.mark.parametrize(("q", "expected"), [(0.5, [0, 0, 1, 1]), (1 / 36, [0, 0, 0, 0])])
def test_svc_matches_worked_example(q, expected):
    model = SupportVectorClustering(q, outlier_share=0.25)
    assert model.fit_predict([[0], [1], [5], [6]]).tolist() == expected


def test_svc_matches_exhaustive_segment_check():
    X = make_blobs([25, 25, 20, 3], cluster_std=1.2, random_state=3)[0]
    svm = OneClassSVM(gamma=0.15, nu=0.1, tol=1e-9).fit(X)
    threshold = svm.offset_[0] * (1 - 1e-6)
    inlier_indices = np.flatnonzero(svm.score_samples(X) >= threshold)
    t = (np.arange(1, 21) / 21)[:, None, None, None]
    points = (1 - t) * X[inlier_indices, None] + t * X[inlier_indices]
    is_inside = (svm.score_samples(points.reshape(-1, 2)) >= threshold).reshape(points.shape[:3])
    components = connected_components(is_inside.all(axis=0))[1]
    expected = np.full(len(X), -1)
    expected[inlier_indices] = np.where(np.bincount(components)[components] >= 5, components, -1)
    labels = SupportVectorClustering(0.15, n_neighbors=None).fit_predict(X)
    assert labels.max() > 0
    assert adjusted_rand_score(labels, expected) == 1
    assert ((labels < 0) == (expected < 0)).all()


def test_dbscan_radius_is_quantile_of_fifth_neighbour_distances():
    X = np.random.default_rng(0).normal(size=(200, 3))
    fifth_neighbour_distances = np.sort(cdist(X, X), axis=1)[:, 5]
    assert AutoDBSCAN().fit(X).radius_ == pytest.approx(
        np.quantile(fifth_neighbour_distances, 0.9), rel=1e-4
    )


@pytest.mark.parametrize("name", CLUSTERER_NAMES)
def test_named_clusterer_recovers_separated_blobs(name):
    X, blob_labels = make_blobs(300, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    assert adjusted_rand_score(find_clusters(X, 1, name, 0).assign_clusters(X), blob_labels) > 0.9


@pytest.mark.parametrize("name", CLUSTERER_NAMES)
@pytest.mark.parametrize("n_rows", [1, 30])
def test_identical_rows_form_one_cluster(name, n_rows):
    assert len(find_clusters(np.ones((n_rows, 2)), 3, name, 0)) == 1


def test_unknown_name_raises_and_lists_valid_names():
    with pytest.raises(ValueError, match="'optics' must be 'kmeans', 'dbscan', 'svc'"):
        make_clusterer("optics")
