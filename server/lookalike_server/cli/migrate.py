"""Copy collections to another data folder, backend or server. After an interruption, run it again."""

import argparse
import os
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import platformdirs

from lookalike import Client
from lookalike_server.cli.connect import add_server_flags, connected, settings_from
from lookalike_server.cli.migration import Bookmarks, migrate
from lookalike_server.cli.output import note, print_table, progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collections", metavar="COLLECTION", nargs="*", help="default: all")
    add_server_flags(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--to-data", type=Path, metavar="DIR", help="the data folder to copy to, created if need be")
    target.add_argument("--to-backend", type=_not_empty, metavar="URL", help="the backend to copy to")
    target.add_argument(
        "--to-server", type=_not_empty, metavar="ADDRESS", help="the server to copy to; its key is LOOKALIKE_TO_API_KEY"
    )
    parser.add_argument("--to-config", type=Path, metavar="FILE", help="settings for --to-data or --to-backend")
    parser.add_argument("--to-tls", action="store_true", help="reach --to-server over TLS")
    parser.add_argument("--to-tls-ca", metavar="FILE", help="the same, trusting this PEM certificate")
    parser.add_argument(
        "--state",
        type=Path,
        metavar="DIR",
        default=platformdirs.user_state_path("lookalike") / "migrations",
        help="where to note how far it has got (default: in your user state folder)",
    )


def _not_empty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def run(arguments: argparse.Namespace) -> int:
    to = argparse.Namespace(
        config=arguments.to_config, data=arguments.to_data, backend=arguments.to_backend, server=arguments.to_server
    )
    bookmarks = Bookmarks(arguments.state.expanduser(), _place(arguments), _place(to))
    with connected(arguments) as source, _target(to, arguments.to_tls_ca or arguments.to_tls) as target:
        with progress_bar("Migrating") as show:
            names = migrate(source, target, arguments.collections, bookmarks, show)
        counts = [(name, source.collection(name).count(), target.collection(name).count()) for name in names]
        problems = [each.problem for each in target.collections() if each.name in names and each.problem]
    print_table(("migrated", "source items", "target items"), counts)
    differing = [name for name, there, here in counts if there != here]
    for name in differing:
        note(
            f"The counts of '{name}' differ, as one side was written to after it was copied. "
            "For an exact copy, stop the writers, delete it from the target and migrate it again."
        )
    for problem in problems:
        note(problem)
    return 1 if differing else 0


def _target(to: argparse.Namespace, tls: str | bool) -> AbstractContextManager[Client]:
    if to.server:
        # A key of its own, so that the source's is never shown to another server.
        return Client(to.server, os.environ.get("LOOKALIKE_TO_API_KEY") or None, tls=tls)
    return connected(to, creating=True)


def _place(side: argparse.Namespace) -> str:
    """What tells this store from others, without any password."""
    if address := side.server or (not (side.data or side.backend) and os.environ.get("LOOKALIKE_SERVER")):
        return str(address)
    url = urlsplit(settings_from(side).backend_url)
    options = [(name, value) for name, value in parse_qsl(url.query) if "password" not in name.lower()]
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path} {options}"
