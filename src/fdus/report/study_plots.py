"""Plots for a study or a comparison: mean ranks, AUC by ensemble size, and stability."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fdus.evaluation.statistics import Ranking
from fdus.evaluation.study import Study
from fdus.utils.plotting import COLOURS, GREY, format_figure_label, prepare_axes


def plot_critical_difference(ranking: Ranking, *, ax: Axes | None = None) -> Axes:
    """Plot mean ranks, with a bar joining each group of methods that do not differ significantly.

    `ranking` comes from `Comparison.ranking` or `Study.ranking`.
    """
    ax = prepare_axes(ax, xlabel="Mean rank (1 is best)")
    n_methods, cliques = len(ranking.methods), ranking.find_cliques()
    rows, bottom = np.arange(n_methods), n_methods - 0.4 + 0.45 * len(cliques)
    ax.hlines(rows, 0.7, ranking.ranks, color=GREY, linewidth=0.6, linestyle=":")
    ax.vlines(ranking.ranks, rows, bottom, color=GREY, linewidth=0.6)
    ax.plot(ranking.ranks, rows, "o", color=COLOURS[0])
    for row, rank in enumerate(ranking.ranks):
        ax.annotate(f"{rank:.2f}", (rank, row), (6, 0), textcoords="offset points", va="center")
    for i, (first, last) in enumerate(cliques):
        bar_limits = ranking.ranks[[first, last]] + [-0.04, 0.04]
        ax.plot(bar_limits, [n_methods - 0.35 + 0.45 * i] * 2, color=COLOURS[6], linewidth=3)
    ax.set_yticks(rows, [format_figure_label(name, 18) for name in ranking.methods])
    ax.set(xticks=rows + 1, xlim=(0.7, n_methods * 1.1 + 0.2), ylim=(bottom, -0.6))
    ax.spines["left"].set_visible(False)
    ax.tick_params(left=False)
    return ax


def plot_size_curve(study: Study, dataset: str, *, ax: Axes | None = None) -> Axes:
    """Plot the test AUC of `study` on `dataset` against ensemble size (the paper's Figure 6)."""
    auc = study.get_size_curve(dataset)
    ax = prepare_axes(ax, xlabel="Members", ylabel="ROC AUC", xscale="log")
    ax.plot(np.arange(1, len(auc) + 1), auc, color=COLOURS[0], linewidth=1)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.ticklabel_format(axis="y", useOffset=False)
    if np.ptp(auc) < 1e-9:
        ax.set_ylim(auc[0] - 0.01, auc[0] + 0.001)
    ax.grid(alpha=0.25)
    return ax


def plot_stability(study: Study, dataset: str, *, ax: Axes | None = None) -> Axes:
    """Plot a box per method of its AUC on `dataset` over the repeats of `study`.

    This is the paper's Figure 7. Boxes span the quartiles, and whiskers the full range.
    """
    auc_by_method = study.compute_auc_by_repeat(dataset)
    ax = prepare_axes(ax, xlabel="ROC AUC")
    rows = -np.arange(len(auc_by_method))
    for row, auc in zip(rows, auc_by_method.values(), strict=True):
        minimum, q1, median, q3, maximum = np.quantile(auc, [0, 0.25, 0.5, 0.75, 1])
        ax.plot([minimum, maximum], [row, row], color=GREY, linewidth=1)
        ax.barh(row, q3 - q1, 0.6, q1, color=COLOURS[5], zorder=2)
        ax.plot([median] * 2, [row - 0.3, row + 0.3], color=COLOURS[6])
    ax.use_sticky_edges = False
    ax.set_yticks(rows, list(auc_by_method))
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.grid(axis="x", alpha=0.25)
    return ax
