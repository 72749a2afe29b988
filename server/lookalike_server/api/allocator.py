"""Gives freed memory back to the system."""

import ctypes
import sys


def return_free_memory() -> None:
    """glibc keeps what has been freed in small pieces, which can be as much as is in use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
