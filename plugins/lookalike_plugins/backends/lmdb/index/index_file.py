"""An approximate index on disk: a SHA-256 of the rest, then arrays in NumPy's format, the first a MessagePack map."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lookalike_plugins.backends.lmdb.index.inverted_lists import Codes, Contents, InvertedLists
from lookalike_plugins.backends.lmdb.index.quantizer import Quantizer
from lookalike_plugins.backends.lmdb.store.catalogue import Header
from lookalike_server.api import Indices
from lookalike_server.api.codec import pack, unpack

_FORMAT = 2
# What this format calls the fields of `Training`.
_TRAINING_NAMES = "count", "turnover", "misfits"
_DIGEST_BYTES = 32
_CHUNK = 2**22


class UnusableIndexError(Exception):
    pass


@dataclass(frozen=True)
class Training:
    """The collection's counters when an index was trained, and how many items were outliers at first."""

    count: int
    turnover: int
    outliers: int


def path_of(folder: Path, number: int) -> Path:
    return folder / f"index-{number}.ivf"


def remove_others(folder: Path, numbers: list[int]) -> None:
    """Removes what a crash left: half-written files, and those of dropped collections."""
    for path in set(folder.glob("index-*.ivf*")) - {path_of(folder, number) for number in numbers}:
        path.unlink(missing_ok=True)


def save(path: Path, uid: str, index: InvertedLists, training: Training, check: Callable[[], None]) -> None:
    """There is no sync, which would hold up the store's own: after a power cut the checksum tells."""
    contents, quantizer = index.contents, index.quantizer
    facts = {
        "format": _FORMAT,
        "uid": uid,
        "training": dict(zip(_TRAINING_NAMES, astuple(training), strict=True)),
        "first_key": index.first_key,
        "scale": quantizer.scale,
        "reach": quantizer.reach,
        "contents": [contents.next_key, contents.revision, contents.complete_from],
    }
    arrays = (
        np.frombuffer(pack(facts), np.uint8),
        quantizer.origin,
        quantizer.centroids,
        quantizer.radii,
        contents.sizes,
        contents.outliers,
    )
    draft = path.with_suffix(".ivf-draft")
    try:
        with open(draft, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(_DIGEST_BYTES)
            for array in chain(arrays, chain.from_iterable(index.export(contents))):
                check()
                np.save(file, array, allow_pickle=False)
            digest = _digest(file, check)
            file.seek(0)
            file.write(digest)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path, header: Header, check: Callable[[], None]) -> tuple[InvertedLists, Training]:
    """`header` must be no older than the file."""
    with path.open("rb") as file:
        facts = _checked_facts(file, header, check)
        origin, centroids, radii, sizes, outliers = (np.load(file) for _ in range(5))
        next_key, revision, complete_from = facts["contents"]

        def lists() -> Iterator[tuple[Indices, Codes]]:
            for _ in sizes:
                check()
                yield np.load(file), np.load(file)

        quantizer = Quantizer(header.spec.metric, origin, facts["scale"], centroids, facts["reach"], radii)
        index = InvertedLists(quantizer, facts["first_key"])
        index.restore(Contents(next_key, revision, complete_from, sizes, outliers), lists())
        return index, _training(facts)


def training_of(path: Path, header: Header) -> Training | None:
    """None if there is no index that `load` would take."""
    try:
        with path.open("rb") as file:
            return _training(_checked_facts(file, header, lambda: None))
    except (UnusableIndexError, OSError):
        return None


def _training(facts: dict[str, Any]) -> Training:
    return Training(*(facts["training"][name] for name in _TRAINING_NAMES))


def _checked_facts(file: BinaryIO, header: Header, check: Callable[[], None]) -> dict[str, Any]:
    """Leaves the file at the array that follows them."""
    if file.read(_DIGEST_BYTES) != _digest(file, check):
        raise UnusableIndexError("it is damaged")
    file.seek(_DIGEST_BYTES)
    facts: dict[str, Any] = unpack(np.load(file).tobytes())
    if facts["format"] != _FORMAT or facts["training"].keys() != set(_TRAINING_NAMES):
        raise UnusableIndexError("it has another format")
    next_key, revision, _ = facts["contents"]
    if facts["uid"] != header.uid or revision > header.revision or next_key > header.next_key:
        raise UnusableIndexError("it is not of this store")
    return facts


def _digest(file: BinaryIO, check: Callable[[], None]) -> bytes:
    file.seek(_DIGEST_BYTES)
    digest = hashlib.sha256()
    while chunk := file.read(_CHUNK):
        check()
        digest.update(chunk)
    return digest.digest()
