import pickle

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fdus.data.positive import (
    TossUpWarning,
    choose_positive,
    is_positive_ambiguous,
    resolve_positive,
)
from fdus.utils.messages import Parameter, get_message


@pytest.mark.parametrize(
    ("labels", "expected_index"),
    [
        ([0, 1], 1),
        ([-1.0, 1.0], 1),
        ([False, True], 1),
        (["No", "Yes"], 1),
        (["N", "Y"], 1),
        (["negative", "positive"], 1),
        (["fraud", "not fraud"], 0),
        (["TRUE", "false"], 0),
    ],
)
def test_label_convention_overrides_rarity_only_near_balance(labels, expected_index):
    classes = np.array(labels)
    for totals in ([48, 52], [52, 48], [38, 62], [62, 38]):
        assert choose_positive(classes, np.array(totals)) == expected_index
        assert not is_positive_ambiguous(classes, np.array(totals))
    assert [choose_positive(classes, np.array(totals)) for totals in ([10, 90], [90, 10])] == [0, 1]


@pytest.mark.parametrize("labels", [["bad", "good"], ["F", "M"], [1, 2]])
def test_labels_without_convention_are_ambiguous_near_balance(labels):
    assert is_positive_ambiguous(np.array(labels), np.array([48, 52]))
    assert not is_positive_ambiguous(np.array(labels), np.array([30, 70]))


@pytest.mark.parametrize(
    ("labels", "positive"),
    [([0, 1], "0"), ([0.0, 1.0], "0"), ([False, True], "false"), (["0", "1"], 0)],
)
def test_positive_matches_label_of_another_type(labels, positive):
    assert choose_positive(np.array(labels), np.array([90, 10]), positive) == 0


@pytest.mark.parametrize(("labels", "message"), [("ab", "not a class"), ("abc", "two classes")])
def test_invalid_positive_is_rejected(labels, message):
    with pytest.raises(ValueError, match=message):
        choose_positive(np.array(list(labels)), np.ones(len(labels)), "c")


def test_ambiguity_warning_keeps_classes_and_parameters_when_pickled():
    with pytest.warns(TossUpWarning, match="nearly balanced") as records:
        resolve_positive(np.array(["bad", "good"]), np.array([48, 52]))
    warning = pickle.loads(pickle.dumps(records[0].message))
    assert warning.classes == ("bad", "good")
    assert str(warning) == str(records[0].message)
    assert Parameter("positive", "CLASS") in get_message(warning).parts
    assert records[0].filename == __file__


@pytest.mark.filterwarnings("error::fdus.data.positive.TossUpWarning")
def test_fit_selects_positive_by_weight_and_warns_if_ambiguous(
    classifier, make_overlapping_classes
):
    X, y, _ = make_overlapping_classes(600, offset=0)
    labels = np.where(y, "late", "paid")
    with pytest.warns(TossUpWarning, match="positive="):
        classifier.fit(X, labels)
    for upweighted, expected in (("late", "paid"), ("paid", "late")):
        assert (
            classifier.fit(X, labels, np.where(labels == upweighted, 50, 1)).positive_class_
            == expected
        )
    assert classifier.set_params(positive="paid").fit(X, labels).positive_class_ == "paid"


def test_decision_rule_applies_to_positive_majority_class(classifier, make_overlapping_classes):
    (X, y, _), (X_new, y_new, _) = (
        make_overlapping_classes(3000, offset=-3),
        make_overlapping_classes(10_000, 1, -3),
    )
    model = classifier.set_params(positive=0, decision="recall=0.8").fit(X, y)
    assert np.mean(model.predict(X_new)[y_new == 0] == 0) == pytest.approx(0.8, abs=0.05)
    assert roc_auc_score(y_new, model.predict_proba(X_new)[:, 1]) > 0.83
