"""Aggregated rows give the probabilities of the raw rows, whatever the unit of their weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fdus


def make_raw_rows(has_continuous_columns=False):
    """Return 12,000 rows of 16 or 30 patterns, and their true probabilities."""
    rng = np.random.default_rng(0)
    if has_continuous_columns:
        table = pd.DataFrame(rng.normal(size=(30, 3))[rng.integers(30, size=12_000)])
        table, p = table.add_prefix("x"), expit(table[0] - 2)
    else:
        table = pd.DataFrame({name: rng.choice(list("pqrs"), 12_000) for name in "ab"})
        p = 0.02 + 0.3 * (table.a == "p") + 0.1 * (table.b == "q")
    return table.assign(label=(rng.random(12_000) < p).astype(int)), p


def aggregate_rows(table, part_count=1, unit=1.0):
    parts = (table[start::part_count].value_counts().reset_index() for start in range(part_count))
    return pd.concat(parts).assign(count=lambda rows: rows["count"] * unit)


@pytest.mark.parametrize("has_continuous_columns", [False, True])
@pytest.mark.parametrize(("part_count", "unit"), [(1, 1 / 12_000), (2, 1), (7, 0.37)])
def test_aggregated_rows_give_true_probabilities(
    classifier, has_continuous_columns, part_count, unit
):
    table, p = make_raw_rows(has_continuous_columns)
    classifier.fit(aggregate_rows(table, part_count, unit), "label", sample_weight="count")
    assert abs(classifier.predict_proba(table)[:, 1] - p).mean() < 0.025


@pytest.mark.parametrize("layout", ["only negatives", "row identifier"])
def test_other_aggregated_layouts_give_true_probabilities(classifier, layout):
    table, p = make_raw_rows(has_continuous_columns=True)
    if layout == "only negatives":
        positives = table[table.label == 1].assign(count=1)
        counts = pd.concat([aggregate_rows(table[table.label == 0], 3), positives])
    else:
        counts = aggregate_rows(table).assign(row_id=lambda rows: np.arange(len(rows)))
    classifier.fit(counts, "label", sample_weight="count")
    assert abs(classifier.predict_proba(table)[:, 1] - p).mean() < 0.025


def test_counts_with_decay_give_true_probabilities(classifier):
    table, p = make_raw_rows()
    counts = aggregate_rows(table, 4)
    counts["count"] *= np.random.default_rng(0).uniform(0.9, 1, len(counts))
    classifier.fit(counts, "label", sample_weight="count")
    assert abs(classifier.predict_proba(table)[:, 1] - p).mean() < 0.03


def test_soft_labels_of_one_case_stay_in_one_fold():
    rng = np.random.default_rng(0)
    X, p = rng.normal(size=(800, 4)), rng.choice([0.02, 0.9], 800, p=[0.85, 0.15])
    model = fdus.BoundaryClassifier(random_state=0)
    model.fit(np.vstack([X, X]), np.repeat([1, 0], 800), sample_weight=np.append(p, 1 - p))
    assert model.predict_proba(rng.normal(size=(2000, 4)))[:, 1].std() < 0.04


def test_evaluate_scores_aggregated_rows_as_raw_rows():
    table, _ = make_raw_rows()
    expected = fdus.evaluate("boundary", table, "label", cv=3).mean()
    counts = aggregate_rows(table, 2, unit=0.01)
    actual = fdus.evaluate("boundary", counts, "label", sample_weight="count", cv=3).mean()
    for metric in ("roc_auc", "average_precision"):
        assert actual[metric] == pytest.approx(expected[metric], abs=0.015)


@pytest.mark.parametrize("kind", ["population", "class"])
def test_weighted_panel_is_not_divided_into_cases(kind):
    rng = np.random.default_rng(0)
    region, month = np.divmod(np.arange(60 * 24), 24)
    y = rng.random(len(region)) < 0.1
    weight = rng.integers(10, 900, 60)[region] if kind == "population" else np.where(y, 5, 1)
    result = fdus.evaluate("boundary", np.column_stack([region, month]), y, sample_weight=weight)
    assert result.mean()["roc_auc"] < 0.6


def test_truth_table_with_counts_is_learned():
    X = np.column_stack(np.divmod(np.arange(16), 4))
    y, counts = (X == 3).all(axis=1) | (X == 0).all(axis=1), np.arange(200, 216)
    p = fdus.BoundaryClassifier(random_state=0).fit(X, y, counts).predict_proba(X)[:, 1]
    assert abs(p - y).max() < 0.05
