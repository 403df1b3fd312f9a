"""Warnings that are attributed to the caller's line, outside this package."""

import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def emit_warning(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Issue a warning. As in `warnings.warn`, a `Warning` instance overrides `category`."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_PREFIX,))
