"""Progress reporting. Stages are always reported, and displayed only inside `show_progress`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

# Takes the completed count and, if it has changed, the total.
ProgressCallback = Callable[..., None]
_Reporter = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]

_reporters: list[_Reporter] = []  # Not thread-local, since worker threads report stages too.


@contextmanager
def report_stage(title: str, total: int | None = None) -> Iterator[ProgressCallback]:
    """Report a stage of `total` steps, and yield its `ProgressCallback`."""
    for reporter in _reporters[-1:]:
        with reporter(title, total) as update_progress:
            yield update_progress
        return
    yield _ignore_progress


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of all fdus calls inside the `with` block, on standard error.

    A terminal shows progress bars. A notebook or a log gets a line when each stage starts.
    """
    if _reporters:
        yield
        return
    with _open_bar_reporter() if sys.stderr.isatty() else _open_line_reporter() as reporter:
        _reporters.append(reporter)
        try:
            yield
        finally:
            _reporters.remove(reporter)


def _ignore_progress(completed_count: int, new_total: int | None = None) -> None:
    pass


@contextmanager
def _open_line_reporter() -> Iterator[_Reporter]:
    start_time = time.perf_counter()

    @contextmanager
    def print_stage(title: str, total: int | None) -> Iterator[ProgressCallback]:
        last_print_time = time.perf_counter()

        def update_progress(completed_count: int, new_total: int | None = None) -> None:
            nonlocal last_print_time
            if time.perf_counter() - last_print_time > 5:  # Seconds. Keeps logs short.
                last_print_time = time.perf_counter()
                count_text = _format_count(completed_count, new_total or total)
                _print_line(start_time, f"{title}: {count_text}")

        _print_line(start_time, title)
        yield update_progress

    yield print_stage
    _print_line(start_time, "Done")


def _print_line(start_time: float, text: str) -> None:
    print(f"{time.perf_counter() - start_time:6.1f} s  {text}", file=sys.stderr, flush=True)


@contextmanager
def _open_bar_reporter() -> Iterator[_Reporter]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    title_column = TextColumn("{task.description}", markup=False)
    columns = title_column, BarColumn(), TextColumn("{task.fields[count]}"), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        yield partial(_show_bar, progress)


@contextmanager
def _show_bar(progress: Any, title: str, total: int | None) -> Iterator[ProgressCallback]:
    task_id = progress.add_task(title, total=total, count="")

    def update_progress(completed_count: int, new_total: int | None = None) -> None:
        current_total = new_total or total
        count_text = _format_count(completed_count, current_total)
        progress.update(task_id, completed=completed_count, total=current_total, count=count_text)

    try:
        yield update_progress
    finally:
        progress.remove_task(task_id)


def _format_count(completed_count: int, total: int | None) -> str:
    return f"{completed_count:,}" if total is None else f"{completed_count:,} of {total:,}"
