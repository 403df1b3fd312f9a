import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import auc, confusion_matrix, roc_auc_score

import fdus
from fdus import report
from fdus.utils.plotting import format_figure_label

X, y = make_classification(500, 2, n_redundant=0, weights=[0.9], random_state=1)


@pytest.fixture(scope="module")
def result():
    return fdus.evaluate({"m": LogisticRegression()}, X, y)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_area_under_plotted_roc_curve_equals_auc(result, ax):
    predictions = result.predictions["m"]
    assert report.plot_roc(result, ax=ax) is ax
    expected = roc_auc_score(y[predictions.rows], predictions.proba[:, 1])
    assert auc(*ax.lines[0].get_data()) == pytest.approx(expected)


def test_confusion_matrix_rows_are_true_classes(result, ax):
    predictions = result.predictions["m"]
    report.plot_confusion(result, ax=ax)
    counts = {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts}
    assert counts == dict(
        np.ndenumerate(confusion_matrix(y[predictions.rows], predictions.predicted))
    )


def test_threshold_axis_resolves_small_probabilities(ax):
    X, y = make_classification(5000, 4, weights=[0.99], flip_y=0, class_sep=0.5, random_state=0)
    result = fdus.evaluate(LogisticRegression(), X, y)
    report.plot_thresholds(result, ax=ax)
    predictions = result.get_test_predictions()
    median_proba = np.median(predictions.proba[predictions.true == 1, 1])
    assert 0.25 < (ax.transScale + ax.transLimits).transform((median_proba, 0))[0] < 0.9


def test_long_label_is_wrapped_without_truncation():
    name = "days_since_the_last_claim_of_this_customer"
    assert format_figure_label(name, 22).split("\n") == [
        "days_since_the_last_",
        "claim_of_this_customer",
    ]


def test_method_plot_of_two_features_preserves_distances(ax):
    sampler = fdus.WUCSampler(alpha=0.5, n_clusters=1, random_state=0)
    report.plot_method(X, y, sampler, ax=ax)
    _, sampled_points, minority_points = (collection.get_offsets() for collection in ax.collections)
    indices = sampler.fit(X, y).sample_indices_
    points, distances, _ = sampler.locate(X)
    assert_allclose(abs(sampled_points[:, 0]), distances[indices[y[indices] == 0]], atol=1e-5)
    assert_allclose(pdist(minority_points), pdist(points[y == 1]), atol=1e-5)
