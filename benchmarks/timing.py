"""Time and memory measurement, and the Markdown table that the speed benchmarks print."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import psutil

from fdus.utils.parallel import map_in_threads


class ProcessResult(NamedTuple):
    """A finished process's wall time, peak resident memory, and stdout merged with stderr."""

    seconds: float
    peak_bytes: int
    output: str


def time_call(func, repeats=3, time_budget=10.0):
    """Return the minimum wall time in seconds of `repeats` calls of `func`, and its last result.

    No further call starts once the calls have taken `time_budget` seconds in total.
    """
    durations = []
    while len(durations) < repeats and sum(durations) < time_budget:
        start = time.perf_counter()
        result = func()
        durations.append(time.perf_counter() - start)
    return min(durations), result


def run_process(*command, cwd=None, **environment):
    """Run `command` and return a `ProcessResult`. Raise RuntimeError if it fails."""
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    # The peak that the OS reports would include this process's memory, which the child inherits.
    def poll_memory():
        nonlocal peak_bytes
        try:
            while True:
                time.sleep(0.02)
                peak_bytes = max(peak_bytes, process.memory_info().rss)
        except psutil.Error:
            pass

    threading.Thread(target=poll_memory, daemon=True).start()
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{output}")
    return ProcessResult(time.perf_counter() - start, peak_bytes, output)


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def measure_work_and_span(func):
    """Return the seconds that `func` takes on one thread, and the seconds of its critical path.

    On the critical path, each `map_in_threads` counts only for its slowest item.
    """
    parallelisable_seconds = 0.0

    def map_serially(task, items, n_jobs):
        nonlocal parallelisable_seconds
        item_spans = []
        try:
            for item in items:
                start = time.perf_counter() - parallelisable_seconds
                result = task(item)
                item_spans.append(time.perf_counter() - parallelisable_seconds - start)
                yield result
        finally:
            parallelisable_seconds += sum(item_spans) - max(item_spans, default=0)

    with ExitStack() as patches:
        for module in list(sys.modules.values()):
            name = getattr(module, "__name__", "")
            if name.startswith("fdus.") and vars(module).get("map_in_threads") is map_in_threads:
                patches.enter_context(patch.object(module, "map_in_threads", map_serially))
        work_seconds, _ = time_call(func, 1)
    return work_seconds, work_seconds - parallelisable_seconds


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_comparison(title, fdus_seconds, peer_name, peer_seconds, scores=None):
    """Print a row with both times and their ratio. `scores` holds fdus's score and the peer's."""
    suffixes = [f", {score:.3f}" for score in scores] if scores else ["", ""]
    print_row(
        title,
        format_duration(fdus_seconds) + suffixes[0],
        f"{peer_name} {format_duration(peer_seconds)}{suffixes[1]}",
        f"{peer_seconds / fdus_seconds:.1f}x",
    )


def print_header():
    print("| Path | fdus | Peer | Ratio |\n| --- | --- | --- | ---: |", flush=True)
