"""Plots and tables of feature importances, column effects and the reasons for single rows."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import imread
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fdus.columns.image import ImageCells
from fdus.data.sources import Block
from fdus.model.classifier import RareEventClassifier
from fdus.model.fitted import FittedModel
from fdus.model.summary import format_label
from fdus.report.content import Chart
from fdus.serving.effect_plots import can_plot
from fdus.serving.explanation import explain, explain_rows
from fdus.serving.reasons import format_reasons
from fdus.utils.plotting import COLOURS, format_figure_label, prepare_axes
from fdus.utils.text_tables import TextTable, format_percent

_MAX_EFFECT_CHARTS = 6
_MIN_CHARTED_IMPORTANCE = 0.02  # As a fraction of the total importance.
_MAX_EXPLAINED_ROWS = 2000  # About 100 rows for each point of an effect curve.


def plot_importances(model: Any, *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Plot the `top` columns of a fitted model by their fraction of `feature_importances_`.

    Parameters
    ----------
    model : fitted estimator with `feature_importances_`
    top : int
        The number of columns to plot.
    ax : matplotlib.axes.Axes, optional
    """
    fractions = model.feature_importances_ / (np.sum(model.feature_importances_) or 1)
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(len(fractions))])
    top_indices = np.argsort(-fractions, kind="stable")[:top][::-1]
    ax = prepare_axes(ax, xlabel="Share of importance")
    ax.barh(range(len(top_indices)), fractions[top_indices], color=COLOURS[0])
    ax.set_yticks(range(len(top_indices)), [format_figure_label(names[j], 22) for j in top_indices])
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def plot_effect(
    model: RareEventClassifier, X: Any, column: str, *, label: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the factor by which `column` multiplies the odds, relative to an average row of `X`.

    Parameters
    ----------
    model : fitted BoundaryClassifier or FDUSClassifier
    X : anything that `predict_proba` takes
    column : str
        The name of a number, date or category column.
    label : optional
        The class whose odds are plotted. The default is the positive class or, with more than two
        classes, the least frequent one.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return explain(model, X).plot(column=column, label=label, ax=ax)


def build_effect_charts(model: FittedModel, test_block: Block, class_index: int) -> list[Chart]:
    """Return an effect chart per important column, then a thumbnail chart per image column.

    All charts describe the class `test_block.classes[class_index]`.
    """
    label, schema = test_block.classes.tolist()[class_index], model.schema
    stride = len(test_block) // _MAX_EXPLAINED_ROWS + 1
    explanation = explain_rows(model, test_block.X.take(np.arange(0, len(test_block), stride)))
    importances = model.feature_importances
    names = [
        schema.names[j]
        for j in np.argsort(-importances, kind="stable")
        if importances[j] >= _MIN_CHARTED_IMPORTANCE and can_plot(schema.columns[j])
    ]
    charts = [
        Chart(name, partial(explanation.plot, column=name, label=label), size=(4.2, 3.0))
        for name in names[:_MAX_EFFECT_CHARTS]
    ]
    return charts + list(_build_image_charts(model, test_block, class_index))


def _find_top_rows(
    model: FittedModel, test_block: Block, class_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and probabilities of the five rows most likely to be of a class.

    `class_index` indexes `test_block.classes`, which may differ from `model.classes`.
    """
    model_class_index = model.classes.tolist().index(test_block.classes[class_index])
    proba = model.score_rows(test_block.X)[0][:, model_class_index]
    top_indices = np.argsort(-proba, kind="stable")[:5]
    return top_indices, proba[top_indices]


def build_reason_table(model: FittedModel, test_block: Block, class_index: int) -> TextTable:
    """Return the reasons for the rows most likely to be `test_block.classes[class_index]`."""
    label = test_block.classes.tolist()[class_index]
    top_indices, proba = _find_top_rows(model, test_block, class_index)
    explanation = explain_rows(model, test_block.X.take(top_indices))
    reasons_by_row = explanation.find_reasons(range(len(top_indices)), label=label)
    rows = [
        [format_percent(p), format_label(test_block.classes[y]), format_reasons(reasons)]
        for p, y, reasons in zip(proba, test_block.y[top_indices], reasons_by_row, strict=True)
    ]
    note = f"In brackets: what the column adds to the log odds of “{format_label(label)}”."
    header = ["Probability", "True class", "Strongest reasons"]
    return TextTable(
        "Reasons for the highest-scoring rows", header, rows, note, label_column_count=3
    )


def _build_image_charts(model: FittedModel, test_block: Block, class_index: int) -> Iterator[Chart]:
    """Yield a chart per image column, with thumbnails of the highest-scoring rows."""
    column_indices = [j for j, column in enumerate(model.schema.columns) if column.kind == "image"]
    if not column_indices:
        return
    top_indices, proba = _find_top_rows(model, test_block, class_index)
    images_by_column = model.schema.encode_rows(test_block.X.take(top_indices)).objects
    captions = [
        f"{format_percent(p)}\n{format_figure_label(format_label(test_block.classes[y]), 14)}"
        for p, y in zip(proba, test_block.y[top_indices], strict=True)
    ]
    for j in column_indices:
        images = images_by_column[j]
        assert isinstance(images, ImageCells)
        thumbnails = [images.make_thumbnail(row) for row in range(len(top_indices))]
        note = "The highest-scoring rows, each with its probability and true class."
        yield Chart(
            model.schema.names[j], partial(_plot_images, thumbnails, captions), note, (5.6, 1.8)
        )


def _plot_images(thumbnails: list[bytes | None], captions: list[str], *, ax: Axes) -> Axes:
    """Plot PNG `thumbnails` in a row, each above its caption. None leaves an empty space."""
    for x, thumbnail in enumerate(thumbnails):
        if thumbnail is not None:
            pixels = imread(io.BytesIO(thumbnail), "png")
            half_height, half_width = np.array(pixels.shape[:2]) / max(pixels.shape[:2]) * 0.47
            extent = (x - half_width, x + half_width, -half_height, half_height)
            ax.imshow(pixels, "gray", vmin=0, vmax=1, extent=extent)
    ax.set(xlim=(-0.5, len(thumbnails) - 0.5), ylim=(-0.5, 0.5), yticks=[], frame_on=False)
    ax.set_xticks(range(len(thumbnails)), captions)
    ax.tick_params(length=0)
    return ax
