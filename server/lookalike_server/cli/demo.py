"""Index a folder or some drawn sample scenes, show a search, and keep serving."""

import argparse
import re
import shlex
import sys
from pathlib import Path

from lookalike import Collection, Id, id_of
from lookalike_server.cli import serve
from lookalike_server.cli.add import add_with_progress, open_or_create, print_summary
from lookalike_server.cli.arguments import check_paths
from lookalike_server.cli.connect import settings_from
from lookalike_server.cli.output import note, plain
from lookalike_server.cli.scenes import draw_samples
from lookalike_server.cli.search import print_hits
from lookalike_server.serving import client_for, running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, help="your pictures (default: sample scenes)")
    parser.add_argument(
        "--collection", metavar="NAME", help="the collection to add to (default: named after the folder)"
    )
    parser.add_argument("--preset", metavar="NAME", help="the preset of a new collection (default: dino)")
    serve.configure(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    check_paths([arguments.folder] if arguments.folder else [])
    with running(settings, private=False) as addresses:
        folder = (arguments.folder or draw_samples(settings.data / "samples")).expanduser().resolve()
        name = arguments.collection or re.sub(r"[\W_]+", "-", folder.name).strip("-")[:64] or "photos"
        with client_for(addresses.local, settings) as client:
            collection = open_or_create(client, name, arguments.preset)
            print_summary(add_with_progress(collection, [folder]))
            _show_search(collection, folder, addresses.local)
        serve.serve_until_stopped(settings, addresses)


def _show_search(collection: Collection, folder: Path, address: str) -> None:
    example = next((item.id for item in collection.items(prefix=id_of(folder))), None)
    if example is None:
        note(f"There are no pictures in {folder}.")
        return
    command = [sys.argv[0], "search", collection.name, "--like", f"id:{example}", "--limit", "5", "--server", address]
    print(f"\n$ {plain(shlex.join(command))}")
    print_hits(collection.search(like=Id(example), limit=5))
    print(flush=True)
