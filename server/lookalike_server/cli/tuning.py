"""Process-wide settings for a server that lasts. A program that embeds the server keeps its own."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Just under the blocks in which Pillow holds a large picture.
_LARGE_BYTES = 12 << 20


def tune_process() -> None:
    # A full collection of garbage walks every imported module, and stalls a search for 60 ms.
    gc.freeze()
    gc.set_threshold(5000, 20, 50)
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        # Otherwise each thread keeps the memory of the largest picture that it has decoded.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
