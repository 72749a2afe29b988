"""Doing long work without getting in the way."""

import os
import sys
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress

# Any lower, and the thread could be kept off the processor for long while it holds the GIL.
_NICENESS = 5


def background_worker() -> Executor:
    """One thread, which starts with its first job."""
    return ThreadPoolExecutor(1, "lookalike-index", _lower_priority)


def _lower_priority() -> None:
    # Elsewhere, priority belongs to the whole process.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_NICENESS)
