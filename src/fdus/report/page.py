"""Rendering of a result as one self-contained HTML page."""

import os

from jinja2 import Environment, PackageLoader, StrictUndefined

from fdus.data.files.writing import write_atomically
from fdus.evaluation.check_result import Check
from fdus.evaluation.comparison import Comparison
from fdus.evaluation.results import Evaluation
from fdus.evaluation.study import Study
from fdus.report.evaluation_page import build_check_page, build_evaluation_page
from fdus.report.study_page import build_comparison_page, build_study_page
from fdus.utils.messages import render_message
from fdus.utils.plotting import render_svg
from fdus.utils.version import __version__


def to_html(result: Evaluation | Check | Comparison | Study, *, title: str | None = None) -> str:
    """Return an HTML page for the result of `evaluate`, `check`, `compare` or `reproduce`.

    `title` replaces the default heading.
    """
    if isinstance(result, Evaluation):
        page = build_evaluation_page(result, title or "Evaluation")
    elif isinstance(result, Check):
        page = build_check_page(result, title or "Check of a model")
    elif isinstance(result, Comparison):
        page = build_comparison_page(result, title or "Methods compared across data sets")
    elif isinstance(result, Study):
        page = build_study_page(result, title or "The FDUS study, rerun")
    else:
        raise ValueError(
            "`result` must be the return value of evaluate, check, compare or reproduce, got type "
            f"{type(result).__name__}."
        )
    environment = Environment(
        loader=PackageLoader("fdus.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=render_message,
    )
    return environment.get_template("page.html").render(
        page=page, render_svg=render_svg, version=__version__
    )


def write_report(
    result: Evaluation | Check | Comparison | Study,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
) -> None:
    """Write the page that `to_html` returns for `result` and `title` to `path`, atomically."""
    html = to_html(result, title=title)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
