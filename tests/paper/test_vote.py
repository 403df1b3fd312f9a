"""The rule "vote" uses the published ensemble alone, whenever it is set."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fdus


@pytest.mark.parametrize("fit_decision", ["vote", "f1"])
@pytest.mark.parametrize("positive", [0, 1])
def test_vote_rule_is_majority_vote(make_overlapping_classes, fit_decision, positive, tmp_path):
    X, y, _ = make_overlapping_classes(1500, offset=-3)
    model = fdus.FDUSClassifier(decision=fit_decision, positive=positive, random_state=0).fit(X, y)
    fitted_proba, votes = model.predict_proba(X), model.member_votes(X).mean(axis=0)
    fdus.save(model.set_decision("vote"), tmp_path / "model.fdus")
    model = fdus.load(tmp_path / "model.fdus")
    assert_array_equal(model.predict(X) == positive, votes >= 0.5)
    assert np.diff(model.predict_proba(X)[np.argsort(votes), positive]).min() > -1e-6
    assert_array_equal(model.set_params(decision=fit_decision).predict_proba(X), fitted_proba)
