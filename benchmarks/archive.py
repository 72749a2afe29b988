"""Keeping a collection in step with a folder: adding again, after a move, and new metadata."""

import shutil
import tempfile
import time
from pathlib import Path

from benchmarks import markdown
from benchmarks.serving import connected
from lookalike import Item


def run(photos: Path, preset: str) -> None:
    rows, first = [], None

    def timed(step, work):
        nonlocal first
        started = time.perf_counter()
        outcome = work()
        seconds = time.perf_counter() - started
        first = first or seconds
        rows.append([step, f"{seconds:.1f}", f"{seconds / first:.1%}", f"{collection.count() / seconds:,.0f}", outcome])

    def add(folder):
        report = collection.add_folder(folder)
        return f"{report.added:,} added, {report.unchanged:,} unchanged, {report.moved:,} moved"

    with tempfile.TemporaryDirectory() as scratch, connected() as client:
        old, new = Path(shutil.copytree(photos, Path(scratch, "old"))), Path(scratch, "new")
        collection = client.create_collection("archive", preset)
        timed("First add", lambda: add(old))
        timed("Unchanged", lambda: add(old))
        ids = [item.id for item in collection.items()]
        described = [Item(item_id, metadata={"number": n}) for n, item_id in enumerate(ids)]
        timed("A value for each item", lambda: f"{collection.add(described).updated:,} updated")
        timed("One value for all", lambda: f"{collection.update(everything=True, set={'seen': True}):,} updated")
        new.mkdir()
        for n, item_id in enumerate(ids):
            shutil.copyfile(item_id, new / f"{n}.jpg")
        shutil.rmtree(old, onerror=lambda remove, path, _: (Path(path).parent.chmod(0o700), remove(path)))
        timed("Every file moved and renamed", lambda: add(new))
        kept = sum(Path(item.id).stem == str(item.metadata.get("number")) for item in collection.items())
    markdown.paragraph(f"## An archive: {photos.name} with `{preset}`")
    markdown.table(["Step", "Seconds", "Of the first", "Items a second", "Outcome"], rows)
    markdown.paragraph(f"{kept:,} of {len(ids):,} items have their own metadata after the move.")
