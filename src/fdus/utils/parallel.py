"""Thread pools, and thread limits for BLAS and OpenMP."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numba

from fdus.utils.messages import Message, Parameter


@cache
def _count_cores() -> int:
    import joblib  # Slow to import, and not needed to score a single block.

    # joblib lowers Numba's thread count in its worker processes, which prevents oversubscription.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def count_threads(n_jobs: int | None) -> int:
    """Return the thread count. As in scikit-learn, -1 is all cores, -2 all but one, None is one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            Message(
                t"{Parameter('n_jobs', n_jobs)} must be a non-zero integer: a thread count, or -1 "
                t"for all cores."
            )
        )
    return n_jobs if n_jobs > 0 else max(1, _count_cores() + 1 + n_jobs)


@cache
def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    """Return a cached executor, as a new thread shares its parent's core for some milliseconds."""
    return ThreadPoolExecutor(worker_count, "fdus")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


# In a worker thread, one event for each enclosing `map_in_threads`, set when that call exits.
_cancellation_events: ContextVar[tuple[threading.Event, ...]] = ContextVar(
    "cancellation_events", default=()
)


def raise_if_cancelled() -> None:
    """Raise CancelledError in a worker thread whose `map_in_threads` exited, as after Ctrl-C."""
    if any(event.is_set() for event in _cancellation_events.get()):
        raise CancelledError


def map_in_threads[T, R](
    func: Callable[[T], R], items: Iterable[T], n_jobs: int | None
) -> Iterator[R]:
    """Yield `func(item)` for each of `items` in order, computed by workers and the calling thread.

    Unless `items` is a list or a range, about one item per thread is prefetched, which bounds the
    memory used by a stream.
    """
    raise_if_cancelled()
    stream = iter(items)
    first_items = list(islice(stream, 2))
    is_single_item, stream = len(first_items) < 2, chain(iter(first_items), stream)
    del first_items
    thread_count = 1 if is_single_item and n_jobs == -1 else count_threads(n_jobs)
    if thread_count == 1 or is_single_item:
        yield from map(func, stream)
        return
    max_pending = len(items) if isinstance(items, list | range) else thread_count
    events = (*_cancellation_events.get(), threading.Event())

    def run_in_worker(item: T) -> R:
        _cancellation_events.set(events)
        return func(item)

    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in stream:
            try:
                future = _get_executor(thread_count - 1).submit(run_in_worker, item)
            except RuntimeError:  # The main thread has exited, so this thread computes the item.
                future = Future()
            pending.append((item, future))
            if len(pending) > max_pending:
                yield _pop_next_result(func, pending)
        while pending:
            yield _pop_next_result(func, pending)
    finally:
        events[-1].set()
        wait([future for _, future in pending if not future.cancel()])


def _pop_next_result[T, R](func: Callable[[T], R], pending: deque[tuple[T, Future[R]]]) -> R:
    """Remove the first item from `pending` and return its result.

    Until it is ready, compute items that no worker has started, so nested maps cannot deadlock.
    """
    for index in range(len(pending)):
        item, future = pending[index]
        if pending[0][1].done():
            break
        if future.cancel():
            future = Future()
            try:
                future.set_result(func(item))
            except Exception as error:  # Deferred, so that errors are raised in item order.
                future.set_exception(error)
            pending[index] = item, future
    return pending.popleft()[1].result()


@cache
def _find_thread_pools(user_api: str, is_provider_imported: bool) -> Any:
    """Return a controller for the loaded "blas" or "openmp" libraries.

    The search is slow, so it is cached. `is_provider_imported` is only a cache key, which repeats
    the search once a package that bundles such a library has been imported.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=user_api)


class _BlasThreadLimiter:
    """A context manager that limits BLAS to one thread.

    The limit is process-wide, so only the last of overlapping contexts restores it.
    """

    def __init__(self) -> None:
        self.lock, self.reference_count, self.limits = threading.Lock(), 0, dict[bool, Any]()

    def __enter__(self) -> None:
        with self.lock:
            if (has_scipy := "scipy.linalg.blas" in sys.modules) not in self.limits:
                self.limits[has_scipy] = _find_thread_pools("blas", has_scipy).limit(limits=1)
            self.reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.reference_count -= 1
            while self.limits and not self.reference_count:
                self.limits.popitem()[1].restore_original_limits()


single_threaded_blas = _BlasThreadLimiter()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=lambda: setattr(single_threaded_blas, "lock", threading.Lock())
    )


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, to avoid oversubscription and fix the order of sums."""
    import scipy.linalg  # noqa: F401  (Kernels use its BLAS, which must be loaded to be found.)

    with (
        single_threaded_blas,
        _find_thread_pools("openmp", "sklearn" in sys.modules).limit(limits=1),
    ):
        yield
