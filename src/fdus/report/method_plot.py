"""A plot of the clusters, hyperplane, bands and sampled rows (the paper's Figures 3 and 5)."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from sklearn.base import clone

from fdus.data.inputs import open_source
from fdus.data.sources import Block
from fdus.paper.sampler import WUCSampler
from fdus.utils.plotting import COLOURS, GREY, add_legend, prepare_axes

_MINORITY_COLOUR = COLOURS[1]
_CLUSTER_COLOURS = [COLOURS[i] for i in (0, 2, 7, 8, 5, 3)]


def plot_method(
    X: Any, y: Any = None, sampler: WUCSampler | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot how Algorithm 1 undersamples the largest class of a table that fits in memory.

    The x-axis is a row's exact signed distance from the hyperplane, and the y-axis is the first
    principal component within the hyperplane. With two features that is a rotation. With more it
    is a projection, in which clusters may overlap.

    Parameters
    ----------
    X, y
        As for `WUCSampler.fit`.
    sampler : WUCSampler, optional
        The sampler whose parameters are used. A clone of it is fitted.
    ax : matplotlib.axes.Axes, optional
    """
    source = open_source(X, y)
    sampler = (WUCSampler(random_state=0) if sampler is None else clone(sampler)).fit(source)
    blocks = list(source.map_blocks(lambda block: block))
    labels = np.concatenate([block.classes[block.y] for block in blocks])
    points, _, cluster_indices = sampler.locate(Block.from_blocks(blocks).X)
    distances, components = _project_points(points, sampler)
    majority_label = max(sampler.sampling_strategy_, key=lambda label: np.sum(labels == label))
    is_majority = labels == majority_label
    is_sampled = np.isin(np.arange(len(labels)), sampler.sample_indices_)

    ax = prepare_axes(ax, xlabel="Distance from the hyperplane", ylabel="Position along it")

    def scatter_rows(mask: NDArray, **style: Any) -> None:
        ax.scatter(
            distances[mask], components[mask], linewidths=0.5 * ("edgecolors" in style), **style
        )

    band_limits = zip(sampler.bands_.lower, sampler.bands_.upper, strict=True)
    for cluster_index, (lower, upper) in enumerate(band_limits):
        colour = _CLUSTER_COLOURS[cluster_index % len(_CLUSTER_COLOURS)]
        in_cluster = is_majority & (cluster_indices == cluster_index)
        if in_cluster.any():
            bottom, top = np.quantile(components[in_cluster], [0.02, 0.98])
            # A band bounds the absolute distance. Plot it in the half-space with most of its rows.
            sign = np.copysign(1, np.median(distances[in_cluster]))
            corner = (sign * lower, bottom)
            band = Rectangle(corner, sign * (upper - lower), top - bottom, color=colour)
            ax.add_patch(band).set(alpha=0.12, linewidth=0)
        scatter_rows(in_cluster & ~is_sampled, s=7, color=colour, alpha=0.3)
        scatter_rows(in_cluster & is_sampled, s=16, color=colour, edgecolors="black")
    scatter_rows(~is_majority, s=18, color=_MINORITY_COLOUR, marker="^")
    hyperplane_line = ax.axvline(0, color="black", linewidth=1.2)
    ax.set(
        xlim=_compute_axis_limits(distances, is_majority, 0),
        ylim=_compute_axis_limits(components, is_majority),
    )
    minority_name = "rare class" if len(np.unique(labels)) == 2 else "other classes"
    legend_handles = {
        "majority, by cluster": Line2D([], [], linestyle="", marker=".", color=GREY),
        "drawn": Line2D([], [], linestyle="", marker="o", markersize=5, color=GREY, mec="black"),
        minority_name: Line2D([], [], linestyle="", marker="^", color=_MINORITY_COLOUR),
        "band": Patch(color=GREY, alpha=0.25, linewidth=0),
        "hyperplane": hyperplane_line,
    }
    add_legend(ax, list(legend_handles.values()), list(legend_handles))
    return ax


def _project_points(points: NDArray, sampler: WUCSampler) -> tuple[NDArray, NDArray]:
    """Return the signed distance from the hyperplane and the first principal component within it.

    `points` has shape (n_rows, n_features), and both results have shape (n_rows,). The principal
    axis is estimated from at most 500 evenly spaced rows.
    """
    hyperplane = sampler.hyperplane_
    norm = np.linalg.norm(hyperplane.coef) or 1.0
    unit_normal = hyperplane.coef / norm
    projected = points - np.outer(points @ unit_normal, unit_normal)
    projected -= projected.mean(axis=0)
    subsample = projected[:: len(projected) // 500 + 1]
    principal_axis = np.linalg.svd(subsample, full_matrices=False)[2][0]
    return points @ unit_normal + hyperplane.intercept / norm, projected @ principal_axis


def _compute_axis_limits(
    values: NDArray, is_majority: NDArray, *included_values: float
) -> tuple[float, float]:
    """Return limits that span `included_values` and the central 98% of `values` in both classes.

    Outliers are excluded so that they do not compress the other rows.
    """
    ranges = [np.quantile(values[mask], [0.01, 0.99]) for mask in (is_majority, ~is_majority)]
    endpoints = np.append(ranges, included_values)
    margin = 0.1 * np.ptp(endpoints) or 1.0
    return endpoints.min() - margin, endpoints.max() + margin
