"""Imports of optional libraries, which skip a test by the library's name where it is absent."""

import os
import sys
from importlib import import_module

import pytest

WITHOUT_PYTHON_315_BUILD = {"catboost", "onnxruntime"}


def import_library(name):
    """Return the module `name`. In CI, only a library without a build is skipped."""
    has_build = sys.version_info < (3, 15) or name not in WITHOUT_PYTHON_315_BUILD
    if has_build and os.environ.get("CI") == "true":
        return import_module(name)
    return pytest.importorskip(name, reason=f"{name} is not installed")


def open_onnx_session(model):
    """Return an onnxruntime session for `model`, a path or a serialised graph."""
    return import_library("onnxruntime").InferenceSession(model)
