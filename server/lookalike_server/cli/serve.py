"""Run the server."""

import argparse
import ctypes
import gc
import logging
import os
import platform
import time
from contextlib import suppress
from pathlib import Path

from lookalike_server.cli.connect import add_storage_flags, settings_from
from lookalike_server.cli.output import note
from lookalike_server.serving import Addresses, running
from lookalike_server.settings import Settings

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
# Just under the size of the blocks in which Pillow holds a large picture.
_MMAP_BYTES = 12 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_storage_flags(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1; any other needs an API key)")
    parser.add_argument("--port", type=int, help="the gRPC port (default: 50051; 0 picks a free one)")
    parser.add_argument("--http-port", type=int, help="the HTTP port (default: 8080, or a free one if that is taken)")
    parser.add_argument("--tls-cert", type=Path, metavar="FILE", help="a PEM certificate chain, to serve over TLS")
    parser.add_argument("--tls-key", type=Path, metavar="FILE", help="its private key")


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    with running(settings, private=False) as addresses:
        serve_until_stopped(settings, addresses)


def serve_until_stopped(settings: Settings, addresses: Addresses) -> None:
    _tune_process()
    with suppress(KeyboardInterrupt):
        place = "its backend" if settings.backend else settings.data
        message = f"Lookalike is serving {place} at {addresses.grpc} (gRPC) and {addresses.http} (Ctrl-C stops it)"
        if settings.log_format == "json":
            logging.getLogger(__name__).warning(message, extra={"grpc": addresses.grpc, "http": addresses.http})
        else:
            note(message)
        # A signal that comes just before a sleep, or to another thread, is acted on only when the sleep ends.
        while True:
            time.sleep(0.5)


def _tune_process() -> None:
    """Process-wide settings, so not for `embedded`: a program that embeds the server keeps its own."""
    # A full garbage collection walks every imported module, and stalls a search for 60 ms.
    gc.freeze()
    gc.set_threshold(5000, 20, 50)
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        # Otherwise each thread keeps the memory of the largest picture that it has decoded.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_BYTES)
        # Otherwise a thread whose heap is nearly full maps and unmaps another for every search, which takes 3 ms.
        mallopt(_M_TOP_PAD, _MMAP_BYTES)
