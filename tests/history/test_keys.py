"""Entity keys: their matching in every container, and the warning for keys that stop matching."""

import uuid
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import fdus
from fdus.data.cells import as_cells
from fdus.data.inputs import open_source
from fdus.history.hashing import hash_entity_column

SPELLINGS = {
    "case": lambda key: f"{'aA'[key % 2]}b{key // 2}",
    "leading_zeros": lambda key: "00" * (key % 2) + str(key // 2 + 1),
    "trailing_zeros": lambda key: f"{key // 2}.1" + "0" * (key % 2),
    "full_stop": lambda key: f"Shop{key // 2}" + "." * (key % 2),
    "missing_words": lambda key: ["NA", "none", "null"][key] if key < 3 else f"C{key}",
    "large_integers": lambda key: 2**62 + key,
    "uuid": lambda key: uuid.UUID(int=2**127 + key),
}


@pytest.fixture(scope="module")
def fit_card_model(make_model):
    def fit_model(log, **parameters):
        model = make_model(effort=0.1, entities=["card"], member_kinds=["boosted_trees"])
        return model.fit(log, "fraud", time="when", **parameters)

    return fit_model


@pytest.fixture(scope="module")
def card_log(make_log):
    return make_log(1500).drop(columns="terminal")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_of_keys_does_not_change_scores(card_log, fit_card_model, spelling, tmp_path):
    expected = fit_card_model(card_log).predict_proba(card_log[1400:], card_log)
    log = card_log.assign(card=list(map(SPELLINGS[spelling], card_log.card.tolist())))
    log.to_csv(path := tmp_path / "log.csv", index=False)
    fdus.save(fit_card_model(path), tmp_path / "model.fdus")
    for model in (fit_card_model(log), fdus.load(tmp_path / "model.fdus")):
        history = model.open_history(path)
        assert_allclose(model.predict_proba(log[1400:], history), expected, atol=1e-6)
        records = log[1400:].to_dict("records")
        actual = [model.predict_proba(record, history)[0] for record in records[:10]]
        assert_allclose(actual, expected[:10], atol=1e-6)


def test_binary_uuids_are_distinct_and_match_their_text():
    ids = [uuid.UUID(bytes=bytes([200 + i] * 16)) for i in range(40)]
    keys = hash_entity_column(as_cells([value.bytes for value in ids]))
    assert len(set(keys)) == 40
    assert_array_equal(keys, hash_entity_column(as_cells([str(value).upper() for value in ids])))


def test_rounded_float_keys_warn(card_log, fit_card_model):
    with pytest.warns(UserWarning, match="'card' holds floats"):
        fit_card_model(card_log.assign(card=card_log.card * 100 + 2.0**60))


def test_groups_of_a_file_are_not_parsed_as_numbers(tmp_path):
    (path := tmp_path / "groups.csv").write_text("x,y,g\n1,0,1.1\n2,1,1.10\n3,0,7\n4,1, 7.0\n")
    (groups,) = open_source(path, "y", groups="g").map_blocks(lambda block: block.group)
    assert groups.tolist() == ["1.1", "1.10", "7", "7"]


@pytest.mark.parametrize("card", [lambda rows: "C" + rows.card.astype(str), None])
def test_unmatched_keys_warn_in_batches_and_records(model, log, card):
    rows, history = log[5000:5100].assign(card=card), model.open_history(log[:5100])
    with pytest.warns(fdus.HistoryWarning, match="'card'"):
        model.predict_proba(rows, history)
    with pytest.warns(fdus.HistoryWarning, match="'card'"):
        for record in rows.to_dict("records"):
            model.predict_proba(record, history)


def test_new_entities_at_the_training_rate_do_not_warn(card_log, fit_card_model, model, log):
    new_customer_log = card_log.assign(card=np.arange(len(card_log)) // 2)
    new_customer_model = fit_card_model(new_customer_log[:1200])
    with warnings.catch_warnings(action="error", category=fdus.HistoryWarning):
        new_customer_model.predict_proba(new_customer_log[1200:1230], new_customer_log[:1200])
        model.predict_proba(log[5000:5050].assign(card=999), log[:5000])


def test_feature_names_and_importances_describe_input_columns(model, log):
    assert model.feature_names_in_.tolist() == ["when", "card", "terminal", "amount"]
    assert model.n_features_in_ == len(model.feature_importances_) == 4
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_names_in_[model.feature_importances_.argmax()] == "terminal"


def test_log_may_have_only_time_entity_and_label(log, make_model):
    log = log[["when", "terminal", "fraud"]].assign(terminal=pd.factorize(log.terminal)[0])
    model = make_model(effort=0.1, entities=["terminal"]).fit(log[:4500], "fraud", time="when")
    proba = model.predict_proba(log[4700:], log)[:, 1]
    assert proba[log.fraud[4700:] == 1].mean() > 3 * proba[log.fraud[4700:] == 0].mean()


def test_search_raises_unless_its_scorer_can_pass_a_history(card_log, make_model):
    def run_search(scoring):
        model, X = make_model(effort=0.1, entities=["card"]), card_log.drop(columns="fraud")
        return cross_val_score(
            model,
            X,
            card_log.fraud,
            cv=TimeSeriesSplit(2),
            scoring=scoring,
            params={"time": "when"},
        )

    for scoring in ("roc_auc", None):
        with pytest.raises(ValueError, match="built-in scorers"):
            run_search(scoring)
    assert (run_search(lambda model, X, y: model.predict_proba(X, card_log).max()) > 0).all()
