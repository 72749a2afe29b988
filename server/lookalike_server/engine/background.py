"""Threads for work that should give way to searches."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lookalike_server.thread_pools import limit_this_thread

_NICENESS = 10


def background_pool(threads: int, name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"lookalike-{name}", _give_way)


def _give_way() -> None:
    limit_this_thread()
    # Only on Linux does a thread have a priority of its own.
    if sys.platform == "linux":
        with suppress(OSError):
            thread = threading.get_native_id()
            os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS)
