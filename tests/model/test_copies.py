"""Rows that share a text, or an id that fixes the label, share an inner and an outer fold."""

import warnings

import numpy as np
import pandas as pd
import pytest

import fdus
from fdus.columns.schema import LeftOutWarning
from fdus.data.splits import outer
from fdus.evaluation import cross_validation

ID_FACTORIES = {
    "customer_id": lambda ids, rng: ids,
    "buyer": lambda ids, rng: [f"b{key}" for key in ids],
    "income": lambda ids, rng: rng.lognormal(10, 1, ids.max() + 1)[ids],
}


def make_join(name, customer_count=600, order_count=6, seed=0):
    """Return orders with each customer's random label. `amount` has no signal."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.arange(customer_count).repeat(order_count))
    columns = {name: ID_FACTORIES[name](ids, rng), "amount": rng.gamma(2, size=len(ids))}
    return pd.DataFrame(columns | {"label": (rng.random(customer_count) < 0.15)[ids]})


@pytest.mark.parametrize("name", ID_FACTORIES)
def test_id_that_fixes_label_is_not_validated_as_signal(classifier, name):
    table = make_join(name)
    with pytest.warns(LeftOutWarning, match=f"same '{name}' have the same label"):
        classifier.fit(table, "label")
    assert fdus.info(classifier).held_out["precision"] < 0.25


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", ID_FACTORIES)
def test_evaluate_keeps_id_in_one_fold(name, is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(cross_validation, "MAX_CELLS_IN_MEMORY", 0)
        monkeypatch.setattr(outer, "MAX_STRATIFIED_ROWS", 1000)
        monkeypatch.setattr(outer, "_LARGE_CLASS_SAMPLE_ROWS", 500)
    result = fdus.evaluate("boundary", make_join(name), "label", cv=3)
    assert result.mean()["roc_auc"] < 0.6
    assert f"same '{name}'" in " ".join(result.summary().split())


@pytest.mark.parametrize("kind", ["id", "text", "attributes"])
def test_join_with_skewed_row_counts_is_not_scored_as_signal(kind):
    rng = np.random.default_rng(1)
    ids = np.arange(600).repeat(
        np.ceil(rng.lognormal(1, 1.4 if kind != "attributes" else 0.7, 600)).astype(int)
    )
    words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(2000)]
    customers = {
        "id": {"customer_id": np.arange(600)},
        "text": {"text": [" ".join(rng.choice(words, 12)) for _ in range(600)]},
        "attributes": {
            name: rng.integers(size, size=600)
            for name, size in (("age", 60), ("tenure", 100), ("region", 5))
        },
    }[kind]
    table = pd.DataFrame(customers | {"label": rng.random(600) < 0.15}).iloc[ids]
    table = table.assign(amount=rng.gamma(2, size=len(ids)), channel=rng.integers(3, size=len(ids)))
    assert fdus.evaluate("boundary", table, "label", cv=3).mean()["roc_auc"] < 0.62


@pytest.mark.parametrize("kind", ["derived column", "signatures", "recurring types"])
def test_repeated_measurements_are_not_treated_as_ids(kind):
    rng = np.random.default_rng(0)
    if kind == "derived column":
        quantity, price = rng.integers(1, 30, 6000), rng.integers(1, 60, 6000)
        values, y = np.column_stack([quantity, price, quantity * price]), quantity * price > 1100
    elif kind == "signatures":
        y, signatures = rng.random(6000) < 0.08, rng.integers(3000, size=(30, 2))
        values = rng.integers(3000, size=(6000, 2))
        values[y] = rng.choice(signatures, y.sum())
    else:
        types = rng.integers(300, size=6000)
        values, y = rng.integers(20, size=(300, 4))[types], types < 20
    X = np.column_stack([values, rng.exponential(size=6000)])
    with warnings.catch_warnings(action="error", category=LeftOutWarning):
        model = fdus.BoundaryClassifier(random_state=0).fit(X, y)
    assert fdus.info(model).held_out["precision"] > 0.8


def test_cross_that_fixes_label_is_learned():
    rng = np.random.default_rng(0)
    codes = rng.integers(25, size=(9000, 2))
    X, y = (
        pd.DataFrame(codes).map("k{}".format).add_prefix("c"),
        (rng.random((25, 25)) < 0.1)[*codes.T],
    )
    X["noise"] = rng.normal(size=9000)
    assert fdus.info(fdus.BoundaryClassifier(random_state=0).fit(X, y)).held_out["precision"] > 0.9


def test_id_with_time_is_reported_but_not_grouped():
    table = make_join("customer_id").assign(day=np.arange(3600))
    with pytest.warns(LeftOutWarning, match="groups='customer_id'"):
        fdus.BoundaryClassifier(random_state=0).fit(table, "label", time="day")


FEATURE_FACTORIES = {
    "threshold on rounded values": lambda codes, rng: (codes / 10, codes > 540),
    "category of few levels": lambda codes, rng: (codes % 40 * 7 % 40, codes % 40 < 6),
    "risky levels": lambda codes, rng: (
        [f"m{code}" for code in codes],
        rng.random(len(codes)) < np.where(codes % 10, 0.02, 0.7),
    ),
}


@pytest.mark.parametrize("make_feature", FEATURE_FACTORIES.values(), ids=FEATURE_FACTORIES)
def test_predictive_column_is_not_treated_as_id(make_feature):
    rng = np.random.default_rng(0)
    values, y = make_feature(rng.integers(600, size=6000), rng)
    X = pd.DataFrame({"feature": values, "noise": rng.normal(size=6000)})
    with warnings.catch_warnings(action="error", category=LeftOutWarning):
        model = fdus.BoundaryClassifier(random_state=0).fit(X, y)
    assert fdus.info(model).held_out["precision"] > 0.55


def test_repeated_text_is_not_scored_as_signal():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(2000)]
    texts = np.array([" ".join(rng.choice(words, 12)) for _ in range(600)], object)
    ids = np.arange(600).repeat(3)
    y = (rng.random(600) < 0.15)[ids]
    X = pd.DataFrame({"text": texts[ids], "x": rng.normal(size=1800)})
    X.loc[::10, "text"] = "no comment was left here"  # A common text links no rows.
    result = fdus.evaluate("boundary", X, y, cv=3)
    assert result.mean()["roc_auc"] < 0.6
    assert fdus.info(result.models["boundary"]).held_out["precision"] < 0.25


def test_rows_that_differ_only_in_row_identifier_are_copies():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 4))).add_prefix("x")
    table = table.assign(label=rng.random(600) < 0.15).iloc[np.arange(600).repeat(3)]
    table = table.assign(row_id=np.arange(1800.0), day=0.0)
    result = fdus.evaluate("boundary", table.drop(columns="label"), table.label, cv=3)
    assert result.mean()["roc_auc"] < 0.6
    assert not any("as after a join" in note for note in result.notes)
