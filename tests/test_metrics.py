import numpy as np
import pytest
from imblearn.metrics import geometric_mean_score
from sklearn import metrics as reference

from fdus import metrics


def make_predictions(n_classes, seed):
    rng = np.random.default_rng(seed)
    class_weights = np.arange(n_classes, 0, -1.0) ** 3
    y = rng.choice(n_classes, 600, p=class_weights / class_weights.sum())
    votes = rng.integers(1, 6, (600, n_classes)) + 2 * np.eye(n_classes)[y]  # Many ties.
    proba = votes / votes.sum(axis=1, keepdims=True)
    weight = rng.integers(0, 4, 600) * 0.7 if seed else None
    return y, proba.argmax(axis=1), proba, weight


@pytest.mark.parametrize("seed", range(3))
def test_binary_scores_match_scikit_learn(seed):
    y, predicted, proba, weight = make_predictions(2, seed)
    options = {"sample_weight": weight}
    precision, recall, f1, _ = reference.precision_recall_fscore_support(y, predicted, **options)
    assert metrics.score(y, predicted, proba, **options) == pytest.approx(
        {
            "roc_auc": reference.roc_auc_score(y, proba[:, 1], **options),
            "average_precision": reference.average_precision_score(y, proba[:, 1], **options),
            "f1": f1[1],
            "g_mean": geometric_mean_score(y, predicted, **options),
            "g_mean_pr": np.sqrt(precision[1] * recall[1]),
            "recall": recall[1],
            "precision": precision[1],
            "brier": reference.brier_score_loss(y, proba[:, 1], **options),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_multiclass_scores_are_macro_averages(seed):
    y, predicted, proba, weight = make_predictions(3, seed)
    options, one_hot = {"sample_weight": weight}, np.eye(3)[y]
    scores = metrics.score(y, predicted, proba, **options)
    expected = {
        "roc_auc": reference.roc_auc_score(one_hot, proba, **options),
        "average_precision": reference.average_precision_score(one_hot, proba, **options),
        "f1": reference.f1_score(y, predicted, average="macro", **options),
        "precision": reference.precision_score(y, predicted, average="macro", **options),
        "g_mean": np.mean(
            [geometric_mean_score(y == k, predicted == k, **options) for k in range(3)]
        ),
        "brier": 3 * reference.mean_squared_error(one_hot, proba, **options),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_minority_class_is_positive_unless_pos_label_is_set():
    y, predicted = list("abbb"), list("aabb")
    assert metrics.score(y, predicted)["precision"] == 0.5
    assert metrics.score(y, predicted, pos_label="b")["precision"] == 1
    assert metrics.g_mean(y, predicted) == pytest.approx(np.sqrt(2 / 3))
    assert metrics.g_mean_pr(y, predicted) == pytest.approx(np.sqrt(1 / 2))


def test_single_class_defines_only_brier_score():
    scores = metrics.score([0, 0], [0, 1], [[1, 0], [0, 1]])
    assert scores.pop("brier") == 0.5
    assert np.isnan(list(scores.values())).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proba": [[0.1, 0.2, 0.7]] * 2}, "one column per class"),
        ({"proba": [[np.nan] * 2] * 2}, "NaN"),
        ({"sample_weight": [1, -1]}, "weights of 0 or more"),
        ({"sample_weight": [1]}, "one value per row"),
        ({"pos_label": 7}, "label 7 is not among"),
    ],
)
def test_invalid_arguments_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.score([0, 1], [0, 1], **options)


def test_single_proba_column_belongs_to_positive_class():
    y, predicted, proba, _ = make_predictions(2, 0)
    assert metrics.score(y, predicted, proba[:, 1]) == pytest.approx(
        metrics.score(y, predicted, proba)
    )
    scores = metrics.score(1 - y, 1 - predicted, proba[:, 1:], pos_label=0)
    assert scores == pytest.approx(metrics.score(y, predicted, proba))
    with pytest.raises(ValueError, match="Name its class with pos_label"):
        metrics.score(1 - y, 1 - predicted, proba[:, 1])


def test_positive_class_follows_weights_and_label_conventions():
    assert metrics.score([0, 0, 1, 1, 1], [0, 1, 1, 1, 1])["recall"] == 1
    weighted = metrics.score(list("abbb"), list("abba"), sample_weight=[100, 1, 1, 1])
    assert weighted["recall"] == pytest.approx(2 / 3)
