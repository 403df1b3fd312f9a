"""Decorators that compile kernels with Numba."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from fdus.utils.kernel_cache import enable_fast_loading


def compile_kernel(func: Callable[..., Any], allow_reordering: bool = False) -> Any:
    """Return `func` as a Numba kernel that releases the GIL and, if possible, is cached on disk.

    Only a change to its own file invalidates a kernel's cache, so kernels never call across files.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if allow_reordering:
        options["fastmath"] = {"reassoc", "contract", "nsz"}
    try:
        return enable_fast_loading(numba.njit(func, cache=True, **options))
    except RuntimeError:  # No writable cache directory: compile once per process.
        return numba.njit(func, **options)


def compile_vector_kernel(func: Callable[..., Any]) -> Any:
    """Return a kernel whose sums may be reordered so that they vectorise. NaN still propagates."""
    return compile_kernel(func, allow_reordering=True)


class _CompilationListener(event.Listener):
    """Logs a warning the first time that this process compiles a kernel of this package."""

    has_logged = False

    def on_start(self, start_event: event.Event) -> None:
        if not self.has_logged and start_event.data["dispatcher"].__module__.startswith("fdus."):
            self.has_logged = True
            logging.getLogger("fdus").warning(
                "fdus: compiling for this machine. Each kernel takes a few seconds on first use."
            )

    def on_end(self, end_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
