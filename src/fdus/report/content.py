"""The content of a report page, independent of its markup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from fdus.utils.text_tables import TextTable


@dataclass(frozen=True)
class Chart:
    """A figure that is plotted when the page is rendered.

    `plot_function` is called with the keyword `ax`. `size` is the width and height in inches.
    """

    title: str
    plot_function: Callable[..., Axes]
    note: str = ""
    size: tuple[float, float] = (4.2, 3.9)


@dataclass(frozen=True)
class Section:
    """A titled part of a page, rendered as `text`, then `charts`, then `tables`."""

    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[TextTable] = ()


@dataclass(frozen=True)
class Page:
    """A report. `cards` holds a (value, description) per headline score, and `notes` warnings."""

    title: str
    summary: str
    sections: Sequence[Section]
    cards: Sequence[tuple[str, str]] = ()
    notes: Sequence[str] = ()
