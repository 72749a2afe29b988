"""Verify a backup file, and create its collections. Nothing that exists is overwritten."""

import argparse
from pathlib import Path

from lookalike._transfer.backup_file import read_frames
from lookalike._transfer.backups import Names, to_restore
from lookalike._types.files import expanded
from lookalike.v1.transfer_pb2 import ExportResponse
from lookalike_server.api import RefusalError, over_limit
from lookalike_server.cli.arguments import check_paths
from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import note, print_table, progress_bar
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.transfer.record_checks import Shape, check_pruned, check_spec, checked_record
from lookalike_server.engine.wording import quoted
from lookalike_server.rpc.records import pruned_from, record_from, spec_from
from lookalike_server.settings import Limits, Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("collections", metavar="COLLECTION", nargs="*", help="default: all")
    parser.add_argument("--as", dest="new_name", metavar="NAME", help="another name for the one collection")
    parser.add_argument("--check", action="store_true", help="only check that the file would restore")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.check:
        limits = Settings.load(arguments.config).limits
        counts = _check(arguments.file, arguments.collections or None, arguments.new_name, limits)
        print_table(("verified", "items"), counts.items())
        return
    check_paths([arguments.file])
    with connected(arguments, creating=True) as client:
        with progress_bar("Restoring") as show:
            counts = client.restore(
                arguments.file, arguments.collections or None, new_name=arguments.new_name, progress=show
            )
        problems = [each.problem for each in client.collections() if each.name in counts and each.problem]
    print_table(("restored", "items"), counts.items())
    for problem in problems:
        note(problem)


def _check(path: Path, names: Names, new_name: str | None, limits: Limits) -> dict[str, int]:
    """Makes a restore's checks with no server, and gives the number of items in each of the chosen collections."""
    counts, shapes = to_restore(path, names, new_name), dict[str, Shape]()
    for frame in read_frames(expanded(path)):
        try:
            if frame.collection in counts:
                _check_page(
                    checked_name(frame.collection if new_name is None else new_name), frame.page, shapes, limits
                )
        except RefusalError as refusal:
            raise RefusalError(refusal.reason, f"'{frame.collection}' could not be restored. {refusal}") from None
    return counts


def _check_page(collection: str, page: ExportResponse, shapes: dict[str, Shape], limits: Limits) -> None:
    check_spec(spec := spec_from(page.spec))
    for message in page.records:
        try:
            if (size := message.ByteSize() + len(spec.fingerprint) + 1024) > limits.request_bytes:
                raise over_limit(f"It needs a request of {size:,} bytes", "request_bytes", limits.request_bytes)
            features = checked_record(record_from(message), spec, limits).features
            shapes.setdefault(collection, Shape.of(features)).check(features)
        except RefusalError as refusal:
            raise RefusalError(refusal.reason, f"The record {quoted(message.item.id)} is refused. {refusal}") from None
    for pruned in page.pruned:
        check_pruned(pruned_from(pruned), limits)
