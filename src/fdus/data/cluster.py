"""Execution of tasks on Dask workers. Dask is imported on first use."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any

SCHEDULER_TIMEOUT_SECONDS, WORKER_TIMEOUT_SECONDS = 10, 120
_MAX_RESULTS_PER_GATHER = 16  # The other results stay on their workers until they are needed.

# Never set on a worker, so a fit inside a task reads its files locally instead of waiting for
# tasks that are queued behind it.
_connected_client: ContextVar[Any] = ContextVar("fdus_client", default=None)


@contextmanager
def connect(address: Any) -> Iterator[Any]:
    """Use a Dask cluster for the work done inside the `with` block.

    The workers read the files passed to `fit`, and run the folds of `evaluate` and of the study.
    They need the same version of fdus, and access to the files under the same paths.

    Parameters
    ----------
    address : str or cluster
        The scheduler's address, such as "tcp://127.0.0.1:8786", or a Dask cluster object.

    Yields
    ------
    distributed.Client
    """
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("A cluster needs an extra: pip install 'fdus[dask]'") from error
    if not address:
        raise ValueError("The scheduler's address is empty. Pass one such as tcp://host:8786.")
    try:
        client = Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS)
    except OSError as error:
        raise OSError(
            f"Cannot connect to a Dask scheduler at {address}. Check that it is running."
        ) from error
    with client:
        _check_workers(client)
        with joblib.parallel_config(backend="dask"):
            token = _connected_client.set(client)
            try:
                yield client
            finally:
                _connected_client.reset(token)


def _check_workers(client: Any) -> None:
    """Raise an error unless a worker responds in time and has this version of fdus."""
    from importlib.metadata import version

    try:
        worker_version = client.submit(version, "fdus", pure=False).result(WORKER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise OSError(
            f"No worker of the cluster was available within {WORKER_TIMEOUT_SECONDS} seconds. "
            f"Start one with: dask worker {client.scheduler.address}"
        ) from error
    except ImportError:
        worker_version = None
    if worker_version != version("fdus"):
        installed = f"fdus {worker_version}" if worker_version else "no fdus package"
        raise ImportError(f"The workers have {installed}. Install fdus {version('fdus')} on them.")


def is_connected() -> bool:
    return _connected_client.get() is not None


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def make_tasks(func: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return a delayed call of `func` for each tuple of `arguments`. `func` is serialised once."""
    from dask import delayed

    delayed_func = delayed(partial(func), traverse=False)
    return [delayed(_call_function)(delayed_func, *call_arguments) for call_arguments in arguments]


def _call_function(func: Callable[..., Any], *arguments: Any) -> Any:
    return func(*arguments)


def run_tasks(tasks: list[Any]) -> Iterator[Any]:
    """Yield the results of `tasks` in order, computed on a cluster if any, and else locally."""
    import dask

    with _open_client() as client:
        if client is None:
            yield from dask.compute(*tasks)
            return
        futures = deque(client.compute(tasks))
        while futures:
            yield from client.gather(
                [futures.popleft() for _ in range(_MAX_RESULTS_PER_GATHER) if futures]
            )


def map_on_workers[T, R](
    func: Callable[[T], R], readers: Sequence[Callable[[], Iterable[T]]]
) -> Iterator[R]:
    """Yield `func` of each block that `readers` yield, in order. Each reader is one task."""
    tasks = make_tasks(lambda reader: list(map(func, reader())), list(zip(readers)))
    return chain.from_iterable(run_tasks(tasks))


def _open_client() -> AbstractContextManager[Any]:
    """Return a context manager that yields the active Dask client, or None."""
    distributed = sys.modules.get("distributed")
    if is_connected() or distributed is None:
        return nullcontext(_connected_client.get())
    try:
        distributed.get_worker()
    except ValueError:
        pass
    else:  # A task that waits for other tasks must release its thread, or it could deadlock.
        return distributed.worker_client()
    try:
        return nullcontext(distributed.get_client())
    except ValueError:
        return nullcontext()
