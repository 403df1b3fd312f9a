import multiprocessing
import subprocess
import sys
import threading

import pytest

from fdus.utils.parallel import map_in_threads, raise_if_cancelled


def compute_nested_sum(n):
    return sum(map_in_threads(lambda k: sum(map_in_threads(abs, range(-k, 0), 3)), range(n), 3))


def test_nested_maps_match_sequential_result():
    assert compute_nested_sum(40) == sum(k * (k + 1) // 2 for k in range(40))


def test_two_items_run_concurrently():
    barrier = threading.Barrier(2, timeout=60)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(2), 2)) == [0, 1]


def test_stream_prefetch_is_bounded():
    stream = iter(range(100))
    assert next(map_in_threads(abs, stream, 3)) == 0
    assert next(stream) <= 4


def test_errors_are_raised_in_item_order():
    has_failed = threading.Event()

    def raise_for_item(item):
        if not item:
            has_failed.wait(60)
        has_failed.set()
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        list(map_in_threads(raise_for_item, range(2), 2))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_forked_child_creates_new_threads():
    test_two_items_run_concurrently()
    child = multiprocessing.get_context("fork").Process(target=test_two_items_run_concurrently)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_keyboard_interrupt_cancels_running_task():
    has_started, outcome = threading.Event(), []

    def run_long_task(_):
        if threading.current_thread() is threading.main_thread():
            has_started.wait(60)
            raise KeyboardInterrupt
        has_started.set()
        for _ in range(6000):
            raise_if_cancelled()
            threading.Event().wait(0.01)
        outcome.append("completed")

    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(run_long_task, range(2), 2))
    assert not outcome
    assert compute_nested_sum(5) == 20  # The worker thread is still usable.


def test_map_works_after_main_thread_exits():
    script = """
import threading
from fdus.utils.parallel import map_in_threads

def map_after_main_thread():
    threading.main_thread().join()
    print(sum(map_in_threads(abs, range(-4, 0), 2)))

threading.Thread(target=map_after_main_thread).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "10\n"


def test_overlapping_contexts_restore_blas_thread_limit():
    """It runs in a new process, because the limit is process-wide state that other tests change."""
    script = """
from threadpoolctl import threadpool_info, threadpool_limits
from fdus.utils.parallel import limit_native_threads

def print_blas_thread_counts():
    print({info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"})

with limit_native_threads():  # This loads the libraries.
    pass
with threadpool_limits(2, "blas"):
    first_context, second_context = limit_native_threads(), limit_native_threads()
    print_blas_thread_counts()
    first_context.__enter__()
    second_context.__enter__()
    first_context.__exit__(None, None, None)
    print_blas_thread_counts()
    second_context.__exit__(None, None, None)
    print_blas_thread_counts()
"""
    command = [sys.executable, "-c", script]
    initial, limited, restored = subprocess.check_output(command, text=True).splitlines()
    assert limited == ("set()" if initial == "set()" else "{1}")  # Some BLAS builds have no limit.
    assert restored == initial
