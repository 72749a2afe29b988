"""Folders of small pictures, and what a collection holds of them."""

import os

from lookalike import Item
from tests.support.making import png


def write(folder, files):
    for name, seed in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(seed))


def described(photos, root, files):
    """Adds the files, each with its first name as metadata."""
    write(root, files)
    photos.add_folder(root)
    photos.add(Item(str(root / name), metadata={"was": name}) for name in files).raise_for_failures()


def state(photos, root):
    return {os.path.relpath(item.id, root): item.metadata.get("was") for item in photos.items()}


def tally(report):
    names = "added", "updated", "unchanged", "moved", "pruned"
    return {name: getattr(report, name) for name in names if getattr(report, name)}
