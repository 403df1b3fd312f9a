"""Shared plotting code: colours, axes, labels, legends and SVG rendering."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colour-blind-safe palette, and two more colours.
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"),
    *("#7b3294", "#8c6d31"),
]
GREY = "#8a8f98"
_MAX_LABEL_LINES = 4  # A longer label would leave too little space for the axes.


def get_line_style(index: int) -> dict[str, Any]:
    """Return the `color` and `linestyle` keyword arguments for line number `index`."""
    cycle_index, colour_index = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour_index], "linestyle": ["-", "--", ":"][cycle_index % 3]}


def prepare_axes(ax: Axes | None, **properties: Any) -> Axes:
    """Return `ax` with `properties` set. If it is None, create axes that pyplot will display."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**properties)
    return ax


def format_figure_label(name: Any, line_length: int = 26) -> str:
    """Return `name` wrapped at `line_length` characters, with `$` escaped to disable mathtext."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    lines = [""]
    for word in re.findall(rf".{{0,{line_length - 1}}}?[ _./-]|.{{1,{line_length}}}", text):
        if len(lines[-1] + word.rstrip()) > line_length:
            lines.append("")
        lines[-1] += word
    if len(lines) > _MAX_LABEL_LINES:
        lines[_MAX_LABEL_LINES - 1 :] = [lines[_MAX_LABEL_LINES - 1] + "…"]
    return "\n".join(lines).replace("$", r"\$")


def add_legend(ax: Axes, handles: list[Any], labels: list[str]) -> None:
    """Add a legend below `ax`, where it covers no data."""
    width_inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    max_line_length = max(len(line) for label in labels for line in label.split("\n"))
    column_count = max(1, int(1.2 * width_inches / (0.45 + 0.065 * max_line_length)))
    legend = ax.legend(
        handles,
        [label.lstrip("_") for label in labels],  # A leading _ means "hidden" in Matplotlib.
        loc="upper center",
        bbox_to_anchor=(0.45, -0.19),
        ncols=column_count,
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
        handlelength=1.5,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def render_svg(plot: Callable[..., Axes], size_inches: tuple[float, float], salt: str) -> str:
    """Return the `<svg>` element that `plot(ax=...)` draws. `salt` makes its ids unique."""
    figure, buffer = Figure(figsize=size_inches, layout="constrained"), io.StringIO()
    plot(ax=figure.subplots())
    # Text is not converted to paths, so the browser's fonts supply glyphs that matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=metadata, dpi=150)
    markup = buffer.getvalue()
    # The salt affects only referenced ids. Group ids would be duplicated within a page.
    return re.sub(r'<g id="[^"]*"', "<g", markup[markup.index("<svg") :])
