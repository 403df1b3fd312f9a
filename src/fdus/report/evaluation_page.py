"""The page content for an `Evaluation` or a `Check`.

A function named `_build_*_sections` yields nothing if the result lacks the data for its sections.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fdus.data.sources import Block, MemorySource
from fdus.evaluation.check_result import Check
from fdus.evaluation.measurement import Measurement, format_weighted_count
from fdus.evaluation.results import Evaluation
from fdus.model.classifier import RareEventClassifier
from fdus.paper.classifier import FDUSClassifier
from fdus.paper.sampler import WUCSampler
from fdus.report import curves
from fdus.report.content import Chart, Page, Section
from fdus.report.method_plot import plot_method
from fdus.report.reasons import build_effect_charts, build_reason_table, plot_importances
from fdus.utils.text_tables import TextTable, format_number, format_percent

_THRESHOLD_TABLE_RECALLS = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_EFFECT_SECTION_TEXT = (
    "Each plot shows the factor by which a column multiplies the odds, against an average row."
)
_MAX_LABEL_LINE_LENGTH = 22  # In characters. `plot_importances` wraps longer column names.


def build_evaluation_page(result: Evaluation, title: str) -> Page:
    """Return the page for the result of `fdus.evaluate`."""
    curve_text = "Each row is scored by a model that did not train on it, in the first repeat."
    sections = [
        _build_curve_section(result, curve_text),
        _build_threshold_section(result),
        Section("Scores", tables=result.build_score_tables()),
        *_build_segment_sections(result, result.build_period_tables()),
        *_build_importance_sections(result, "in one fold"),
        *_build_column_sections(result),
        *_build_method_sections(result),
    ]
    summary = " ".join(result.sentences())
    return Page(title, summary, sections, _build_score_cards(result), result.notes)


def build_check_page(result: Check, title: str) -> Page:
    """Return the page for the result of `fdus.check`, with its alarms shown as warnings."""
    sections = [Section("Scores", tables=result.build_score_tables())]
    if result.can_rank:
        sections += [
            _build_curve_section(result, "Bars show 95% intervals."),
            _build_threshold_section(result),
        ]
    sections += _build_segment_sections(result, [])
    if drift_tables := result.build_drift_tables():
        sections.append(
            Section("Drift", "How these rows differ from the training rows.", (), drift_tables)
        )
    sections += [
        *_build_importance_sections(result, "in training"),
        *_build_column_sections(result),
    ]
    cards = _build_score_cards(result) if result.can_rank else []
    alarms = result.alarms()
    summary = " ".join(sentence for sentence in result.sentences() if sentence not in alarms)
    return Page(title, summary, sections, cards, [*alarms, *result.notes])


def _build_score_cards(result: Measurement) -> list[tuple[str, str]]:
    """Return a (value, description) for each headline score of the best method."""
    scores = result.mean()
    macro_suffix = ", mean over classes" * (len(result.classes) > 2)
    budget_suffix = " at the budget" * ("precision_at_budget" in scores)
    value_cards = (
        [(format_percent(scores["value_caught"]), "of the value caught")]
        if "value_caught" in scores
        else []
    )
    return [
        (format_percent(scores["recall"]), f"caught (recall{macro_suffix})"),
        *value_cards,
        (
            format_percent(scores["precision"]),
            f"of flags right (precision{budget_suffix}{macro_suffix})",
        ),
        (
            format_number(scores["average_precision"]),
            f"average precision; guessing gives {format_number(result.baseline_average_precision)}",
        ),
        (format_number(scores["roc_auc"]), "ROC AUC; guessing gives 0.500"),
    ]


def _build_curve_section(result: Measurement, text: str) -> Section:
    charts = [
        Chart(title, partial(plot_function, result), note)
        for title, plot_function, note in [
            ("Precision and recall", curves.plot_precision_recall, "Higher is better."),
            ("ROC", curves.plot_roc, "Nearer the top left is better."),
            ("Calibration", curves.plot_calibration, "On the diagonal, 30% means 3 rows in 10."),
        ]
    ]
    if len(result.classes) > 2:
        text += (
            f" The curves are those of {result.get_display_name()}, for each class against the "
            "rest."
        )
    return Section("Ranking and probabilities", text, charts, result.build_calibration_tables())


def _build_threshold_section(result: Measurement) -> Section:
    """Return the best method's threshold charts, with a row per `_THRESHOLD_TABLE_RECALLS`."""
    predictions, class_index = result.get_test_predictions(), result.get_minority_index()
    curve = predictions.get_curve(class_index)
    true_positives, false_positives = curve.caught, curve.false_alarms
    positive_weight, total_weight = true_positives[-1], true_positives[-1] + false_positives[-1]
    rows = [
        [
            format_number(curve.thresholds[i], ".3g"),
            f"{format_weighted_count(true_positives[i])} ({format_percent(curve.recall[i])})",
            format_weighted_count(positive_weight - true_positives[i]),
            format_weighted_count(false_positives[i]),
            format_percent(curve.precision[i]),
            format_percent((true_positives[i] + false_positives[i]) / total_weight),
        ]
        for i in np.unique(np.searchsorted(curve.recall, _THRESHOLD_TABLE_RECALLS))
    ]
    table = TextTable(
        "What each threshold catches and costs",
        ["Threshold", "Caught", "Missed", "False alarms", "Flags right", "Rows flagged"],
        rows,
        "Weighted counts." * bool((predictions.weight != 1).any()),
        label_column_count=0,
    )
    charts = [
        Chart("By threshold", partial(curves.plot_thresholds, result), size=(4.6, 3.4)),
        Chart(
            "Confusion matrix of its own decisions",
            partial(curves.plot_confusion, result),
            size=(4.6, 3.4),
        ),
    ]
    text = (
        f"A lower threshold makes {result.get_display_name()} catch more "
        f"“{result.class_names[class_index]}” rows, at the cost of more false alarms."
    )
    return Section("Decisions", text, charts, [table])


def _build_segment_sections(
    result: Measurement, period_tables: list[TextTable]
) -> Iterator[Section]:
    """Yield a section per segmentation. Only a series of several time periods has charts."""
    scores = result.intervals()
    keys_by_chart = {
        "Decisions": [
            "precision_at_budget" if "precision_at_budget" in scores else "precision",
            "value_caught" if "value_caught" in scores else "recall",
        ],
        "Rates": ["flagged", "mean_probability", "base_rate"],
    }
    for segments, table in zip(
        result.get_segmentations(), result.build_segment_tables(), strict=True
    ):
        charts = [
            Chart(
                f"{chart_name} by {segments.title}",
                partial(curves.plot_segments, result, segments.title, available_keys),
                "Bands show 95% intervals.",
                (4.6, 3.4),
            )
            for chart_name, keys in keys_by_chart.items()
            if (available_keys := [key for key in keys if key in scores])
        ]
        is_time_series = segments.is_temporal and len(segments.names) > 1
        text = f"The results of {result.get_display_name()}." * (len(result.methods) > 1)
        yield Section(table.title, text, charts * is_time_series, [table, *period_tables])


def _build_importance_sections(result: Measurement, scope_text: str) -> Iterator[Section]:
    """Yield the importances and effects of the best method that has `feature_importances_`.

    `scope_text`, such as "in one fold", says which training the importances come from.
    """
    ranked_methods = sorted(
        result.methods, key=lambda method: -result.mean(method).get("average_precision", 0)
    )
    for method in [result.best, *ranked_methods]:
        model = result.models[method]
        importances = getattr(model, "feature_importances_", np.nan)
        if not np.isfinite(importances).all():
            continue
        column_names = getattr(model, "feature_names_in_", [""] * np.size(importances))
        max_name_length = max(len(str(column_names[j])) for j in np.argsort(-importances)[:12])
        line_count = min(1 + max_name_length // _MAX_LABEL_LINE_LENGTH, 4)
        size = (4.6, 0.9 + (0.07 + 0.17 * line_count) * min(np.size(importances), 12))
        chart = Chart("Columns by importance", partial(plot_importances, model), size=size)
        effect_charts, reason_tables = _build_explanations(
            model, result.unseen.get(method), result.get_minority_index(method)
        )
        text = (
            f"What {result.get_display_name(method)} relied on {scope_text}. That need not be a "
            "cause."
        )
        yield Section("Which columns mattered", text, [chart], reason_tables)
        if effect_charts:
            yield Section("How columns move the risk", _EFFECT_SECTION_TEXT, effect_charts)
        return


def _build_explanations(
    estimator: object, test_block: Block | None, class_index: int
) -> tuple[list[Chart], list[TextTable]]:
    """Return the effect charts and reason tables for `test_block.classes[class_index]`.

    Both lists are empty unless `estimator` is a `RareEventClassifier` that has that class.
    """
    if not isinstance(estimator, RareEventClassifier) or not test_block:
        return [], []
    if test_block.classes[class_index] not in estimator.classes_:
        return [], []
    # Unlabelled rows have an index beyond the classes, and are shown as "unknown".
    classes = np.array([*test_block.classes.tolist(), "unknown"], object)
    test_block = replace(test_block, classes=classes, y=np.minimum(test_block.y, len(classes) - 1))
    model = replace(estimator.get_model(), timeline=None)  # The rows already have history features.
    return (
        build_effect_charts(model, test_block, class_index),
        [build_reason_table(model, test_block, class_index)],
    )


def _build_column_sections(result: Measurement) -> Iterator[Section]:
    if any(hasattr(model, "schema_") for model in result.models.values()):
        table = result.build_column_table()
        text = "To change how a column is read, declare its type or drop it when training."
        yield Section(table.title, text, tables=[table])


def _build_method_sections(result: Evaluation) -> Iterator[Section]:
    """Yield a plot of one undersample, with the parameters of the first `FDUSClassifier`."""
    fdus_parameters = [
        model.get_params() for model in result.models.values() if isinstance(model, FDUSClassifier)
    ]
    if not fdus_parameters:
        return
    sampler = WUCSampler(random_state=0)
    shared_names = sampler.get_params().keys() & fdus_parameters[0].keys()
    sampler.set_params(**{name: fdus_parameters[0][name] for name in shared_names})
    text = (
        "FDUS clusters the largest class, fits a rough linear boundary, and draws each cluster's "
        "rows from a band, favouring those near the boundary."
    )
    chart = Chart(
        "One draw by the published method",
        partial(plot_method, MemorySource(result.sample), None, sampler),
        f"Shown on {len(result.sample):,} rows of the table, projected on to a plane.",
        (4.6, 4.3),
    )
    yield Section("How rows are drawn", text, [chart])
