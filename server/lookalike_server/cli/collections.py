"""List the collections, or delete one."""

import argparse
from dataclasses import asdict

from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import note, print_json, print_table


def configure(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--delete", metavar="COLLECTION", help="delete this collection and its items; your files stay")
    action.add_argument(
        "--discard-import", metavar="COLLECTION", help="free what a killed restore or migration left; nothing else"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON array")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    with connected(arguments) as client:
        if arguments.delete is not None:
            client.delete_collection(arguments.delete)
            note(f"Deleted '{arguments.delete}'.")
            return
        if (name := arguments.discard_import) is not None:
            found = client.start_import(name).discard()
            note(f"Discarded the unfinished import of '{name}'." if found else f"'{name}' has no unfinished import.")
            return
        collections = client.collections()
    if arguments.json:
        print_json(map(asdict, collections))
        return
    print_table(
        ("name", "preset", "items", "dimensions"), [(c.name, c.preset, c.count, c.dimensions) for c in collections]
    )
    for collection in collections:
        if collection.problem:
            note(collection.problem)
        if collection.background_failure:
            note(f"In '{collection.name}': {collection.background_failure}")
