"""Run the server."""

import argparse
import time
from contextlib import suppress

from lookalike_server.cli.connect import add_storage_flags, settings_from
from lookalike_server.cli.output import note
from lookalike_server.embedding import running
from lookalike_server.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add_storage_flags(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1; any other needs an API key)")
    parser.add_argument("--port", type=int, help="the gRPC port (default: 50051; 0 picks a free one)")


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    with running(settings, private=False) as address:
        serve_until_stopped(settings, address)


def serve_until_stopped(settings: Settings, address: str) -> None:
    with suppress(KeyboardInterrupt):
        place = "its backend" if settings.backend else settings.data
        note(f"Lookalike is serving {place} at {address} (Ctrl-C stops it)")
        while True:
            time.sleep(3600)
