"""List the identical files, the resized or re-encoded copies and, if asked, the edits in a collection."""

import argparse

from lookalike import DuplicateGroup
from lookalike_server.cli.arguments import add_where_flag, note_unknown_fields
from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import item_json, note, plain, print_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collection", metavar="COLLECTION")
    add_where_flag(parser)
    parser.add_argument(
        "--edited", action="store_true", help="also group cropped, mirrored, turned, captioned and recoloured versions"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON array")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    with connected(arguments) as client:
        collection = client.collection(arguments.collection)
        note_unknown_fields(collection, arguments.where)
        groups = collection.duplicates(arguments.where, edited=arguments.edited)
    if arguments.json:
        print_json({"kind": group.kind, "items": list(map(item_json, group.items))} for group in groups)
        return
    for group in groups:
        _print_group(group)
    note(f"Groups: {len(groups):,}. Items besides the best of each: {sum(len(g.items) - 1 for g in groups):,}.")


def _print_group(group: DuplicateGroup) -> None:
    best, changed = group.items[0], "edited" if group.kind == "edited" else "copy"
    for item in group.items:
        role = "best" if item is best else "identical" if item.digest == best.digest else changed
        size = f"{item.picture.width}x{item.picture.height} {item.picture.format}" if item.picture else "vector"
        print(f"{role:9}  {size:14}  {plain(item.id)}")
    print()
