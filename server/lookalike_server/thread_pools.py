"""Limits native thread pools to one thread, and makes low-priority pools for background work.

Work is spread a request or a picture at a time, so more native threads would only contend.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from threadpoolctl import LibController, ThreadpoolController

# A library reads these as it is loaded, as SciPy's BLAS and scikit-learn's OpenMP are on their first use.
_VARIABLES = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "VECLIB_MAXIMUM_THREADS",
)

_lock = threading.RLock()
_holders = 0
_held = ExitStack()
_loaded_earlier: list[LibController] = []

_NICENESS = 10


def limit_process() -> None:
    """Permanently limits the libraries that are loaded, and those that are loaded later."""
    os.environ.update(dict.fromkeys(_VARIABLES, "1"))
    _loaded_earlier[:] = ThreadpoolController().lib_controllers
    limit_this_thread()


def limit_this_thread() -> None:
    """Each thread has its own OpenMP limit, which starts at what the variable said when OpenMP was loaded."""
    for pool in _loaded_earlier:
        pool.set_num_threads(1)


@contextmanager
def limited() -> Iterator[None]:
    """As `limit_process`, until the last of the process's servers stops."""
    global _holders
    with _lock:
        if not _holders:
            _held.enter_context(_restoring())
            limit_process()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _held.close()


@contextmanager
def _restoring() -> Iterator[None]:
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    threads = {pool.filepath: pool.num_threads or 1 for pool in ThreadpoolController().lib_controllers}
    yield
    _loaded_earlier.clear()
    for name in _VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(variables)
    for pool in ThreadpoolController().lib_controllers:
        # A library that was loaded meanwhile gets as many threads as the others had.
        pool.set_num_threads(threads.get(pool.filepath, max(threads.values(), default=1)))


def background_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Threads for work that should give way to searches."""
    return ThreadPoolExecutor(threads, f"lookalike-{name}", _lower_priority)


def _lower_priority() -> None:
    limit_this_thread()
    # Only on Linux does a thread have a priority of its own.
    if sys.platform == "linux":
        with suppress(OSError):
            thread = threading.get_native_id()
            os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS)
