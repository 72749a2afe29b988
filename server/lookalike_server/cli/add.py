"""Add picture files and folders to a collection, creating it if need be."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from lookalike import AddReport, Client, Collection, NotFoundError
from lookalike.pictures import unreadable
from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collection", metavar="COLLECTION")
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="picture files, and folders to search")
    parser.add_argument("--preset", metavar="NAME", help="the preset of a new collection (default: dino)")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    check_paths(arguments.paths)
    with connected(arguments, creating=True) as client:
        report = add_with_progress(open_or_create(client, arguments.collection, arguments.preset), arguments.paths)
    return 1 if report.failed else 0


def check_paths(paths: Sequence[Path]) -> None:
    """A mistyped path should not cost a download, or leave an empty collection behind."""
    for path in paths:
        try:
            path.expanduser().stat()
        except (OSError, RuntimeError) as error:
            raise unreadable(path, OSError(error) if isinstance(error, RuntimeError) else error) from None


def open_or_create(client: Client, name: str, preset: str | None) -> Collection:
    try:
        preset = preset or client.collection(name).info().preset
    except NotFoundError:
        note(f"Creating the collection '{name}'. The first use of a model downloads it.")
    return client.create_collection(name, preset, exist_ok=True)


def add_with_progress(collection: Collection, paths: Sequence[Path]) -> AddReport:
    # In a log file each redraw is a line, so there they are rare.
    with tqdm(desc="Adding", unit=" pictures", mininterval=0.1 if sys.stderr.isatty() else 10, smoothing=0.05) as bar:

        def show(report: AddReport) -> None:
            bar.total = report.total
            bar.update(report.done - bar.n)

        report = collection.add_folder(paths, progress=show)
    for failure in report.failed:
        note(f"failed: {failure.id}: {failure.reason}")
    print(
        f"{report.added} added, {report.updated} updated, {report.unchanged} unchanged, "
        f"{report.skipped} skipped, {len(report.failed)} failed"
    )
    return report
