"""List the collections, or delete one."""

import argparse
from dataclasses import asdict

from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import note, print_json, print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--delete", metavar="COLLECTION", help="delete this collection and its items; your files stay")
    parser.add_argument("--json", action="store_true", help="print a JSON array")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    with connected(arguments) as client:
        if arguments.delete is not None:
            client.delete_collection(arguments.delete)
            note(f"Deleted '{arguments.delete}'.")
            return
        collections = client.collections()
    if arguments.json:
        print_json(map(asdict, collections))
        return
    print_table(
        ("name", "preset", "items", "dimensions"),
        [(c.name, c.preset, c.count, c.dimensions) for c in collections],
    )
    for collection in collections:
        if collection.problem:
            note(collection.problem)
