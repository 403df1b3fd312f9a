"""Late imports of the libraries in the extra `encoders`, which are slow and may be absent."""

from importlib import import_module
from typing import Any


def import_optional_module(name: str) -> Any:
    """Return the module `name`, or raise an ImportError that names the extra to install."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Images and pretrained encoders need {error.name}, which is part of an extra: "
            "pip install 'fdus[encoders]'"
        ) from error
