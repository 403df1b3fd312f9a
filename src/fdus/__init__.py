"""Rare-event classification for tabular data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fdus.utils.version import __version__ as __version__

if TYPE_CHECKING:
    from fdus import baselines, datasets, metrics
    from fdus.boundary.classifier import BoundaryClassifier
    from fdus.columns.schema import LeftOutWarning
    from fdus.data.positive import TossUpWarning
    from fdus.evaluation.check_result import Check
    from fdus.evaluation.checking import check
    from fdus.evaluation.cross_validation import evaluate
    from fdus.evaluation.results import Evaluation
    from fdus.history.opened import History, HistoryWarning
    from fdus.model.classifier import info
    from fdus.model.monitoring.drift import DriftWarning
    from fdus.model.summary import ModelInfo
    from fdus.paper.classifier import FDUSClassifier
    from fdus.paper.sampler import WUCSampler
    from fdus.serving.explanation import Explanation, explain
    from fdus.serving.model_file import load, save
    from fdus.serving.onnx_export import export_onnx, onnx_inputs
    from fdus.utils.progress import show_progress

__all__ = [
    "BoundaryClassifier",
    "Check",
    "DriftWarning",
    "Evaluation",
    "Explanation",
    "FDUSClassifier",
    "History",
    "HistoryWarning",
    "LeftOutWarning",
    "ModelInfo",
    "TossUpWarning",
    "WUCSampler",
    "baselines",
    "check",
    "datasets",
    "evaluate",
    "explain",
    "export_onnx",
    "info",
    "load",
    "metrics",
    "onnx_inputs",
    "save",
    "show_progress",
]

# Names are imported on first use, so that `fdus --help` loads neither NumPy nor scikit-learn.
_MODULES_BY_NAME = {
    "BoundaryClassifier": "boundary.classifier",
    "Check": "evaluation.check_result",
    "DriftWarning": "model.monitoring.drift",
    "Evaluation": "evaluation.results",
    "Explanation": "serving.explanation",
    "FDUSClassifier": "paper.classifier",
    "History": "history.opened",
    "HistoryWarning": "history.opened",
    "LeftOutWarning": "columns.schema",
    "ModelInfo": "model.summary",
    "TossUpWarning": "data.positive",
    "WUCSampler": "paper.sampler",
    "check": "evaluation.checking",
    "evaluate": "evaluation.cross_validation",
    "explain": "serving.explanation",
    "export_onnx": "serving.onnx_export",
    "info": "model.classifier",
    "load": "serving.model_file",
    "onnx_inputs": "serving.onnx_export",
    "save": "serving.model_file",
    "show_progress": "utils.progress",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES_BY_NAME:
        return getattr(import_module(f"fdus.{_MODULES_BY_NAME[name]}"), name)
    if name in __all__:
        return import_module(f"fdus.{name}")
    raise AttributeError(f"module 'fdus' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
