"""Plots of test predictions.

Each function takes the result of `fdus.evaluate` or `fdus.check` and an optional `ax`, and returns
the axes. For two classes, a curve plot has one line per method, or only that of `method`. For more
classes, it has one line per class of a single method.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from fdus.evaluation.intervals import ESTIMATE_TITLES, Jackknife
from fdus.evaluation.measurement import Measurement, format_weighted_count
from fdus.evaluation.predictions import Predictions
from fdus.metrics import Curve
from fdus.utils.plotting import (
    COLOURS,
    GREY,
    add_legend,
    format_figure_label,
    get_line_style,
    prepare_axes,
)

UNIT_AXIS_LIMITS = (-0.02, 1.02)
_CURVE_POINTS_PER_AXIS = 1000


class _Series(NamedTuple):
    """The data of one line: a method's test predictions, for one class against the rest."""

    label: str
    predictions: Predictions
    class_index: int


def plot_precision_recall(
    result: Measurement, method: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot precision against recall."""
    ax = prepare_axes(ax, xlabel="Recall: share caught", ylabel="Precision: share of flags right")
    for i, (label, predictions, class_index) in enumerate(_iter_series(result, method)):
        curve = _subsample_curve(predictions.get_curve(class_index))
        recall = np.append(0, curve.recall)
        precision = np.append(curve.precision[0], curve.precision)
        ax.plot(recall, precision, drawstyle="steps-pre", label=label, **get_line_style(i))
    if len(result.classes) == 2:
        ax.axhline(result.baseline_average_precision, color=GREY, linestyle=":", label="guessing")
    return _format_axes(ax)


def plot_roc(result: Measurement, method: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot recall against the false-positive rate."""
    ax = prepare_axes(ax, xlabel="False-positive rate", ylabel="Recall: share caught")
    for i, (label, predictions, class_index) in enumerate(_iter_series(result, method)):
        curve = _subsample_curve(predictions.get_curve(class_index))
        false_positive_rate = np.append(0, curve.false_positive_rate)
        ax.plot(false_positive_rate, np.append(0, curve.recall), label=label, **get_line_style(i))
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="guessing")
    return _format_axes(ax)


def plot_calibration(
    result: Measurement, method: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the observed frequency of a class against its predicted probability, in bins."""
    ax = prepare_axes(ax, xlabel="Predicted probability", ylabel="Observed share")
    plotted_series = [
        series for series in _iter_series(result, method) if series.predictions.has_probabilities
    ]
    coordinates = []
    for i, (label, predictions, class_index) in enumerate(plotted_series):
        bins = Jackknife(predictions).compute_calibration_bins(class_index)
        predicted = np.array([record["predicted"] for record in bins])
        observed, low, high = np.array([record["observed"] for record in bins]).T
        style = get_line_style(i)
        ax.plot(predicted, observed, marker="o", markersize=4, label=label, **style)
        if len(plotted_series) <= 2:
            ax.vlines(predicted, low, high, color=style["color"], linewidth=1, alpha=0.5)
        coordinates += [*predicted, *observed]
    axis_scale = min(1.15 * max(coordinates, default=1), 1) or 1
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="perfect")
    axis_limits = np.multiply(UNIT_AXIS_LIMITS, axis_scale)
    _format_axes(ax).set(xlim=axis_limits, ylim=axis_limits)
    return ax


def plot_thresholds(
    result: Measurement, method: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot recall, precision and the fraction of rows flagged against the threshold.

    The lines are those of `method`, by default the best, for the positive class or, with more than
    two classes, the least frequent one.
    """
    predictions = result.get_test_predictions(method)
    curve = _subsample_curve(predictions.get_curve(result.get_minority_index(method)))
    ax = prepare_axes(ax, xlabel="Threshold: flag at or above")
    flagged_weight = curve.caught + curve.false_alarms
    values_by_label = {
        "caught": curve.recall,
        "flags right": curve.precision,
        "flagged": flagged_weight / flagged_weight[-1],
    }
    for i, (label, values) in enumerate(values_by_label.items()):
        ax.plot(curve.thresholds, values, drawstyle="steps-post", label=label, **get_line_style(i))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _format_axes(ax).autoscale(axis="x")
    # With few positives, the useful thresholds are small probabilities and need a log scale.
    is_useful = (curve.thresholds > 0) & (np.append(0, curve.recall[:-1]) < 0.99)
    thresholds = curve.thresholds[is_useful]  # In descending order.
    if predictions.has_probabilities and len(thresholds) and thresholds[0] > 20 * thresholds[-1]:
        low, high = max(thresholds[-1], thresholds[0] / 1e4), thresholds[0]
        ax.set(xscale="log", xlim=(low, 1.2 * high))
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 3)))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    return ax


def plot_segments(
    result: Measurement, title: str, keys: list[str], *, ax: Axes | None = None
) -> Axes:
    """Plot the scores named in `keys`, with 95% intervals, for each segment of a segmentation.

    `title` is the segmentation's key in `result.by()`.
    """
    records = result.by()[title]
    ax, positions = prepare_axes(ax), np.arange(len(records))
    for i, key in enumerate(keys):
        estimates = [record["scores"].get(key, (np.nan,) * 3) for record in records]
        values, low, high = np.array(estimates).T
        label = ESTIMATE_TITLES[key]
        ax.plot(positions, values, marker="o", markersize=3, label=label, **get_line_style(i))
        ax.fill_between(positions, low, high, color=COLOURS[i], alpha=0.12, linewidth=0)
    ticks = positions[:: -(-len(positions) // 4)]  # At most four.
    ax.set_xticks(ticks, [format_figure_label(records[i]["name"], 12) for i in ticks], fontsize=9)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _format_axes(ax).set(xlim=(-0.5, len(positions) - 0.5))
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    return ax


def plot_confusion(
    result: Measurement, method: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix of `method`, by default the best.

    A cell is shaded by its fraction of the true class.
    """
    matrix = result.get_test_predictions(method).compute_confusion_matrix()
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
    ax = prepare_axes(ax, xlabel="Predicted", ylabel="True")
    positions = np.arange(len(matrix))
    labels = [format_figure_label(label, 14) for label in result.class_names]
    ax.pcolormesh(
        positions, positions, fractions, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white"
    )
    font_size = min(12, 56 / len(matrix))
    if font_size >= 5:
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if fractions[row, column] > 0.6 else "black"
            text = format_weighted_count(count)
            ax.text(column, row, text, ha="center", va="center", color=colour, size=font_size)
    ax.set_xticks(positions, labels, rotation=90 * (max(map(len, labels)) * len(labels) > 32))
    ax.set_yticks(positions, labels)
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    return ax


def _subsample_curve(curve: Curve) -> Curve:
    """Return `curve` with no more points than a figure can resolve.

    The points are evenly spaced in recall, in false-positive rate and in log false positives.
    """
    axis_values = (curve.recall, curve.false_positive_rate, np.log1p(curve.false_alarms))
    if len(curve.thresholds) <= _CURVE_POINTS_PER_AXIS * len(axis_values):
        return curve
    indices_by_axis = [
        np.searchsorted(values, np.linspace(0, values[-1], _CURVE_POINTS_PER_AXIS))
        for values in axis_values
    ]
    indices = np.union1d(np.concatenate(indices_by_axis), [len(curve.thresholds) - 1])
    return Curve(curve.thresholds[indices], curve.caught[indices], curve.false_alarms[indices])


def _iter_series(result: Measurement, method: str | None) -> Iterator[_Series]:
    """Yield a series per method for two classes, or else a series per class of one method."""
    is_binary = len(result.classes) == 2
    for method_name in result.methods if is_binary and method is None else [method or result.best]:
        predictions = result.get_test_predictions(method_name)
        for class_index in predictions.get_scored_classes():
            name = method_name if is_binary else result.class_names[class_index]
            yield _Series(format_figure_label(name, 30), predictions, class_index)


def _format_axes(ax: Axes) -> Axes:
    """Return `ax` with unit limits, a grid and a legend of all its lines."""
    ax.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    ax.grid(alpha=0.25)
    lines = ax.get_lines()
    add_legend(ax, list(lines), [str(line.get_label()) for line in lines])
    return ax
