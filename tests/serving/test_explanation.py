"""`explain`, and the tables and plots of an `Explanation`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from serving.conftest import CLASSIFIER_FACTORIES
from sklearn.linear_model import LogisticRegression

import fdus


def test_contributions_sum_to_log_odds_of_probabilities(fitted_case):
    model, X, _ = fitted_case
    explanation, proba = fdus.explain(model, X), model.predict_proba(X)
    assert sparse.issparse(explanation.values) == sparse.issparse(X)
    values = explanation.values.toarray() if sparse.issparse(X) else explanation.values
    assert_allclose(explanation.base + values.sum(axis=1), explanation.score, atol=1e-4)
    assert len(explanation.feature_names) == X.shape[1]
    if len(model.classes_) == 2:
        assert values.shape == X.shape
        positive_index = list(model.classes_).index(model.positive_class_)
        assert_allclose(expit(explanation.score), proba[:, positive_index])
    else:
        assert values.shape == (*X.shape, 3)
        assert_allclose(
            expit(explanation.score) / expit(explanation.score).sum(axis=1, keepdims=True), proba
        )


@pytest.mark.parametrize("method", ["boundary", "fdus"])
def test_effects_are_attributed_to_informative_columns(fit_model, method):
    model, X, _ = fit_model(method, "frame", 2)
    explanation = fdus.explain(model, X[X.columns[::-1]].assign(extra=1))
    mean_effects = dict(
        zip(explanation.feature_names, abs(explanation.values).mean(axis=0), strict=True)
    )
    assert explanation.feature_names == list(X.columns)
    assert mean_effects["id"] == 0 and max(mean_effects, key=mean_effects.get) == "amount"
    amount_effects = explanation.values[:, 1]
    assert amount_effects[X.amount > 75].mean() > 0 > amount_effects[X.amount < 30].mean()


@pytest.mark.parametrize("input_kind", ["array", "wide"])
def test_row_effects_are_independent_of_block(fit_model, input_kind):
    model, X, _ = fit_model("boundary", input_kind, 3)
    indices = np.arange(16_000 if input_kind == "array" else 1500) % 500
    repeated, original = fdus.explain(model, X[indices]), fdus.explain(model, X)
    values = [
        explanation.values.toarray() if input_kind == "wide" else explanation.values
        for explanation in (repeated, original)
    ]
    assert_allclose(values[0], values[1][indices], atol=1e-9)
    assert_array_equal(repeated.base, original.base)
    assert fdus.explain(model, X[:0]).values.shape == (0, X.shape[1], 3)


def test_user_estimator_cannot_be_explained(fit_model):
    _, X, y = fit_model("fdus", "array", 2)
    model = fdus.FDUSClassifier(LogisticRegression(), max_members=5).fit(X, y)
    with pytest.raises(ValueError, match=r"LogisticRegression.*shap"):
        fdus.explain(model, X)


def test_values_work_in_shap_plots_and_correlate_with_kernel_shap(fit_model):
    import matplotlib.pyplot as plt
    import shap

    plt.switch_backend("agg")
    model, X, _ = fit_model("boundary", "array", 2)
    X = np.nan_to_num(X)
    explanation = fdus.explain(model, X[:40])
    shap_explanation = shap.Explanation(
        explanation.values,
        np.full(40, explanation.base),
        X[:40],
        feature_names=explanation.feature_names,
    )
    ax = shap.plots.bar(shap_explanation, show=False)
    assert {label.get_text() for label in ax.get_yticklabels()[:3]} == {"x0", "x1", "x3"}
    plt.close("all")

    explainer = shap.KernelExplainer(lambda rows: model.predict_proba(rows)[:, 1], X[-30:])
    shap_values = explainer.shap_values(X[:40], silent=True)
    top_columns = [
        set(np.argsort(abs(effects).mean(axis=0))[-3:])
        for effects in (shap_values, explanation.values)
    ]
    assert top_columns[0] == top_columns[1]
    assert np.corrcoef(shap_values[:, 0], explanation.values[:, 0])[0, 1] > 0.7


@pytest.mark.parametrize("method", ["boundary", "fdus"])
def test_first_reason_is_column_that_determines_minority_label(method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 3)), columns=["a", "noise", "b"]).assign(shop="s1")
    X.loc[::2, "shop"] = "s2"
    X.loc[:39, "a"], X.loc[40:79, "b"], X.loc[80:119, "shop"] = 6.0, -6.0, "Bad Shop"
    model = CLASSIFIER_FACTORIES[method]().fit(X, np.arange(900) < 120)
    flagged = fdus.explain(model, X).to_frame(top=2, flagged=True)
    assert flagged["probability"].is_sorted(descending=True)
    assert sorted(flagged["position"]) == np.flatnonzero(model.predict(X)).tolist()
    first_reasons = flagged.filter(flagged["position"] < 120).sort("position")[
        "reason_1", "value_1"
    ]
    assert (
        first_reasons.rows() == [("a", "6")] * 40 + [("b", "-6")] * 40 + [("shop", "Bad Shop")] * 40
    )
    assert (flagged["effect_1"] >= flagged["effect_2"].fill_null(0)).all()
    assert flagged["effect_2"].fill_null(0).min() >= 0


def test_first_reason_matches_largest_absolute_value(fitted_case):
    model, X, _ = fitted_case
    explanation = fdus.explain(model, X[:60])
    values = explanation.values.toarray() if sparse.issparse(X) else explanation.values
    frame = explanation.to_frame(top=2)
    assert frame["prediction"].to_list() == model.predict(X[:60]).tolist()
    for i, row in enumerate(frame.iter_rows(named=True)):
        row_effects = (
            values[i]
            if values.ndim == 2
            else values[i, :, model.classes_.tolist().index(row["prediction"])]
        )
        j = abs(row_effects).argmax()
        assert row["reason_1"] == explanation.feature_names[j]
        assert row["effect_1"] == pytest.approx(row_effects[j], abs=1e-3)
        if not isinstance(X, pd.DataFrame):
            assert float(row["value_1"] or "nan") == pytest.approx(X[i, j], nan_ok=True)
    assert fdus.explain(model, X[:0]).to_frame(top=9, flagged=True).is_empty()
    assert "The most suspicious rows" in explanation._repr_html_()


def test_plot_shows_mean_row_and_column_effects(fit_model):
    model, X, _ = fit_model("boundary", "frame", 2)
    explanation = fdus.explain(model, X)

    def plot_explanation(*arguments, **options):
        return explanation.plot(*arguments, ax=Figure().subplots(), **options)

    def get_bar_widths(ax):
        names = [label.get_text() for label in ax.get_yticklabels()]
        return dict(zip(names, (bar.get_width() for bar in ax.patches), strict=True))

    assert next(iter(get_bar_widths(plot_explanation()))) == "amount"
    assert get_bar_widths(plot_explanation(3))[f"visits = {X.visits[3]}"] == pytest.approx(
        explanation.values[3, 2]
    )
    level_effects = get_bar_widths(plot_explanation(column="label"))
    assert max(level_effects, key=level_effects.get) == "red" and "(empty)" in level_effects
    trend_line = plot_explanation(column="amount").lines[-1]
    assert np.corrcoef(trend_line.get_xdata(), trend_line.get_ydata())[0, 1] > 0.9
    assert plot_explanation(column="opened").lines[-1].get_xdata().dtype.kind == "M"
    with pytest.raises(ValueError, match="'id' is not used"):
        plot_explanation(column="id")
