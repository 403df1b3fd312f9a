"""Loading of kernels from Numba's disk cache without initialising Numba's compiler."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Private methods of `FunctionCache`, present in Numba 0.61 to 0.68.
_REQUIRED_CACHE_ATTRIBUTES = ("_load_overload", "_guard_against_spurious_io_errors")


class _RuntimeOnlyCache(FunctionCache):
    """A cache that initialises only Numba's memory runtime, which is all that machine code needs.

    `FunctionCache` first registers every function that Numba can compile. That imports SciPy's
    linear algebra and takes a third of a small `fdus predict`. On a cache miss the compiler does
    the registration itself. A kernel must not hash strings: the registration links the hash secret.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def enable_fast_loading(kernel: Any) -> Any:
    """Return `kernel`, switched to `_RuntimeOnlyCache` if Numba's internals are as expected."""
    cache = getattr(kernel, "_cache", None)
    if type(cache) is FunctionCache and all(
        hasattr(cache, name) for name in _REQUIRED_CACHE_ATTRIBUTES
    ):
        cache.__class__ = _RuntimeOnlyCache
    return kernel
