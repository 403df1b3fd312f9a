"""Plots and self-contained HTML reports. This package requires the extra `report`."""

try:
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(f"Reports require {error.name}: pip install 'fdus[report]'") from error

from fdus.report.curves import (
    plot_calibration,
    plot_confusion,
    plot_precision_recall,
    plot_roc,
    plot_segments,
    plot_thresholds,
)
from fdus.report.method_plot import plot_method
from fdus.report.page import to_html, write_report
from fdus.report.reasons import plot_effect, plot_importances
from fdus.report.study_plots import plot_critical_difference, plot_size_curve, plot_stability

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_critical_difference",
    "plot_effect",
    "plot_importances",
    "plot_method",
    "plot_precision_recall",
    "plot_roc",
    "plot_segments",
    "plot_size_curve",
    "plot_stability",
    "plot_thresholds",
    "to_html",
    "write_report",
]
