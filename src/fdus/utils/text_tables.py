"""Tables of formatted text for terminals, HTML pages, notebooks and Markdown."""

import math
import re
from dataclasses import dataclass
from html import escape
from typing import Any

from fdus.utils.messages import render_message

_INTERVAL_PATTERN = re.compile(r"\([-+\d.,%]+ to [-+\d.,%]+\)$")


@dataclass(frozen=True)
class TextTable:
    """A titled table of strings that contain no markup.

    The first `label_column_count` columns are left-aligned labels, and the others are numbers.
    """

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
    label_column_count: int = 1

    def to_markdown(self) -> str:
        """Return the table and its note, without the title."""
        alignments = [
            "---" if i < self.label_column_count else "---:" for i in range(len(self.columns))
        ]
        lines = [
            "| " + " | ".join(re.sub(r"([\\|<*`\[])", r"\\\1", cell) for cell in row) + " |"
            for row in [self.columns, alignments, *self.rows]
        ]
        return "\n".join([*lines, "", self.note]).rstrip()

    def to_html(self) -> str:
        """Return the `<table>` element, without the title or note, with every cell escaped."""

        def format_row(cells: list[str], tag: str) -> str:
            css_classes = [
                "label" if i < self.label_column_count else "figure" for i in range(len(cells))
            ]
            return "".join(
                f'<{tag} class="{css_class}">{_format_html_cell(cell)}</{tag}>'
                for cell, css_class in zip(cells, css_classes, strict=True)
            )

        body = "".join(f"<tr>{format_row(row, 'td')}</tr>" for row in self.rows)
        header = f"<thead><tr>{format_row(self.columns, 'th')}</tr></thead>"
        return f"<table>{header}<tbody>{body}</tbody></table>"

    def _repr_html_(self) -> str:
        return f"<h4>{escape(self.title)}</h4>{self.to_html()}<p>{escape(self.note)}</p>"


def _format_html_cell(cell: str) -> str:
    """Return `cell` escaped, with a trailing interval in a span that CSS keeps on one line."""
    return _INTERVAL_PATTERN.sub(r'<span class="interval">\g<0></span>', escape(cell))


class Result:
    """The base class of results that have a text summary and tables."""

    def summary(self) -> str:
        raise NotImplementedError

    def tables(self) -> list[TextTable]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join([self.summary(), self.tables()[0].to_markdown()])

    def _repr_html_(self) -> str:
        tables = "".join(table._repr_html_() for table in self.tables())
        return f"<div><p>{escape(self.summary())}</p>{tables}</div>"


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Return `value` formatted with `spec`, or a dash for None and NaN."""
    return "–" if value is None or math.isnan(value) else format(value, spec)


def format_p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else format_number(value)


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage, with two significant digits if it is below 10%."""
    if 0 < fraction < 0.1:
        decimal_count = 1 - math.floor(math.log10(100 * fraction))
    else:
        decimal_count = int(0.99 < fraction < 1)
    return format_number(fraction, f".{decimal_count}%")


def as_json_value(value: Any) -> Any:
    """Return `value` with None for NaN and infinity and `str` for a `Message`, at any depth."""
    if isinstance(value, dict):
        return {key: as_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else render_message(value)
