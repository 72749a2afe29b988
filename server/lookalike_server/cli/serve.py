"""Run the server."""

import argparse
import logging
import time
from contextlib import suppress
from pathlib import Path

from lookalike_server.cli.connect import add_storage_flags, settings_from
from lookalike_server.cli.output import note
from lookalike_server.cli.tuning import tune_process
from lookalike_server.serving import Addresses, running
from lookalike_server.settings import Settings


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
    tune_process()
    with suppress(KeyboardInterrupt):
        place = "its backend" if settings.backend else settings.data
        message = f"Lookalike is serving {place} at {addresses.grpc} (gRPC) and {addresses.http} (Ctrl-C stops it)"
        if settings.log_format == "json":
            logging.getLogger(__name__).warning(message, extra={"grpc": addresses.grpc, "http": addresses.http})
        else:
            note(message)
        while True:
            time.sleep(3600)
