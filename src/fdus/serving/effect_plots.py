"""Plots of an explanation: mean effects, one row's effects, and one column's effects."""

from collections.abc import Callable
from typing import cast

import numpy as np

from fdus.columns.base import Column
from fdus.columns.category import CategoryColumn

try:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    from fdus.utils.plotting import COLOURS, GREY, format_figure_label, prepare_axes
except ImportError as error:
    raise ImportError(f"Plots need {error.name}: pip install 'fdus[report]'") from error

_DECREASE_COLOUR, _INCREASE_COLOUR = COLOURS[:2]
_MAX_PLOTTED_LEVELS = 10  # Selected by absolute mean effect times the square root of row count.
_MAX_SCATTER_POINTS = 400
_TREND_BIN_COUNT = 16  # Quantile bins, whose mean effects form the trend line.
_ODDS_AXIS_LABEL = "Factor on the odds"
_TICK_CANDIDATES = [  # Sets of odds ratios to label, from fine to coarse.
    *(1 + step * np.arange(-4, 7) for step in (0.002, 0.01, 0.02, 0.05, 0.1, 0.2)),
    np.array([0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7]),
    np.outer(10.0 ** np.arange(-3, 3), [1, 2, 5]).ravel(),
    np.outer(10.0 ** np.arange(-4, 4), [1, 3]).ravel(),
    *(10.0 ** (step * np.arange(-9, 10)) for step in (1, 2, 5)),
]


def plot_mean_effects(ax: Axes | None, names: list[str], effects: np.ndarray, top: int) -> Axes:
    """Plot the `top` largest non-zero `effects`, which are the columns' mean absolute effects."""
    indices = [j for j in np.argsort(-effects, kind="stable")[:top] if effects[j]]
    ax = prepare_axes(ax, xlabel="Mean size of the effect on the log odds")
    return _plot_bars(ax, [names[j] for j in indices], effects[indices], _DECREASE_COLOUR)


def plot_row_effects(ax: Axes | None, reasons: list[str], effects: np.ndarray) -> Axes:
    """Plot one row's `reasons` with their `effects` on the log odds."""
    ax = prepare_axes(ax, xlabel="Effect on the log odds")
    return _plot_bars(ax, [reason[:70] for reason in reasons], effects)


def _plot_bars(ax: Axes, names: list[str], values: np.ndarray, colour: str | None = None) -> Axes:
    """Plot horizontal bars from top to bottom. Without `colour`, they are coloured by sign."""
    colours = colour or [_INCREASE_COLOUR if value > 0 else _DECREASE_COLOUR for value in values]
    ax.barh(-np.arange(len(names)), values, color=colours or None)
    ax.set_yticks(-np.arange(len(names)), [format_figure_label(name, 34) for name in names])
    ax.axvline(0, color=GREY, linewidth=0.8)
    return ax


def can_plot(column: Column) -> bool:
    """Return whether the model uses `column` as a number, a date or a category."""
    return bool(column.periods or column.n_levels) and not column.has_objects


def plot_column_effects(
    ax: Axes | None, column: Column, values: np.ndarray, effects: np.ndarray
) -> Axes:
    """Plot a column's centred `effects` against its parsed `values`, both of shape (n_rows,)."""
    if not can_plot(column):
        raise ValueError(f"Column {column.name!r} is not used as a number, a date or a category.")
    if column.n_levels:
        return _plot_levels(ax, cast(CategoryColumn, column), values, effects - effects.mean())
    ax = _plot_continuous_values(ax, column, values, effects - effects.mean())
    _set_odds_ratio_ticks(ax.yaxis, 7)
    return ax


def _plot_levels(
    ax: Axes | None, column: CategoryColumn, values: np.ndarray, effects: np.ndarray
) -> Axes:
    """Plot the mean effect of up to `_MAX_PLOTTED_LEVELS` levels. `values` are level codes."""
    codes = values.astype(np.int64)
    counts = np.bincount(codes)
    means = np.bincount(codes, effects) / np.maximum(counts, 1)
    present_codes = np.flatnonzero(counts)
    strengths = (abs(means) * np.sqrt(counts))[present_codes]
    top_codes = present_codes[np.argsort(-strengths, kind="stable")[:_MAX_PLOTTED_LEVELS]]
    top_codes = top_codes[np.argsort(-means[top_codes], kind="stable")]
    names = [
        (column.levels[code - 1] or "(empty)") if code else "(rare or new)" for code in top_codes
    ]
    ax = prepare_axes(ax, xlabel=_ODDS_AXIS_LABEL)
    _plot_bars(ax, [name[:50] for name in names], means[top_codes])
    _set_odds_ratio_ticks(ax.xaxis, 5)
    return ax


def _plot_continuous_values(
    ax: Axes | None, column: Column, values: np.ndarray, effects: np.ndarray
) -> Axes:
    """Plot a scatter of `effects`, their binned trend, and the mean effect of missing `values`."""
    ax = prepare_axes(ax, xlabel=format_figure_label(column.name, 40), ylabel=_ODDS_AXIS_LABEL)
    is_finite = np.isfinite(values)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if not is_finite.all():
        missing_effect = effects[~is_finite].mean()
        label = f"Empty: {_format_odds_ratio(missing_effect)}"
        ax.axhline(missing_effect, color=_INCREASE_COLOUR, linestyle=":", label=label)
        ax.legend(frameon=False, fontsize=9)
    if not is_finite.any():
        return ax
    # Exclude outliers, which would compress the other values into a small part of the axis.
    low, high = np.quantile(values[is_finite], [0.005, 0.995], method="nearest")
    is_shown = (values >= low) & (values <= high)
    x, y = values[is_shown].astype(float), effects[is_shown]
    bins = np.searchsorted(np.quantile(x, np.arange(1, _TREND_BIN_COUNT) / _TREND_BIN_COUNT), x)
    if len(distinct_values := np.unique(x)) <= _TREND_BIN_COUNT:
        bins = distinct_values.searchsorted(x)
    trend = np.array([(np.median(x[bins == i]), y[bins == i].mean()) for i in np.unique(bins)])
    convert_x = _configure_x_axis(ax, column, x)
    stride = -(-len(x) // _MAX_SCATTER_POINTS)
    scatter_x, scatter_y = convert_x(x[::stride]), y[::stride]
    ax.plot(scatter_x, scatter_y, ".", color=_DECREASE_COLOUR, alpha=0.2, markersize=4, mew=0)
    ax.plot(convert_x(trend[:, 0]), trend[:, 1], "o-", color=_DECREASE_COLOUR, markersize=3)
    return ax


def _configure_x_axis(
    ax: Axes, column: Column, x: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Set a date, log or linear x axis. Return the function that converts values to its units."""
    if any(column.periods):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return lambda seconds: seconds.astype(np.int64).astype("datetime64[s]")
    if x.min() > 0 and x.max() > 20 * np.median(x):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=not (x % 1).any()))
    return np.asarray


def _set_odds_ratio_ticks(axis: Axis, max_ticks: int) -> None:
    """Label an axis of log odds with round odds ratios. Its data must already be plotted."""
    low, high = axis.get_view_interval()
    for odds_ratios in _TICK_CANDIDATES:
        ticks = np.log(odds_ratios)
        visible_ticks = ticks[(low <= ticks) & (ticks <= high)]
        if len(visible_ticks) <= max_ticks and ticks[0] <= low and high <= ticks[-1]:
            break
    axis.set_ticks(visible_ticks, list(map(_format_odds_ratio, visible_ticks)))


def _format_odds_ratio(log_odds: float) -> str:
    return f"×{float(f'{np.exp(log_odds):.3g}'):g}"
