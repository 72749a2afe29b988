"""Finds the pictures in folders."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lookalike.errors import invalid
from lookalike.file_ids import id_of, path_of
from lookalike.items import Item
from lookalike.pictures import unreadable
from lookalike.reports import Failure

PICTURE_SUFFIXES = frozenset(
    {
        ".apng",
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".hif",
        ".jfif",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
    }
)
# They hold deleted files, thumbnails and resource forks, as folders whose names start with a dot often do.
_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "$recycle.bin", "recycler", "system volume information", "@eadir", "#recycle", "lost+found"}
)


@dataclass
class Listing:
    """`versions` holds each picture's size and time of change, by id."""

    versions: dict[str, str] = field(default_factory=dict)
    skipped: int = 0
    failed: list[Failure] = field(default_factory=list)

    def items(self) -> Iterator[Item]:
        return (Item(item_id, image=path_of(item_id), version=version) for item_id, version in self.versions.items())


def list_pictures(paths: Iterable[str | os.PathLike[str]]) -> Listing:
    """A file that is named itself is taken for a picture, whatever its extension."""
    walk = _Walk()
    for given in paths:
        if not isinstance(given, str | os.PathLike) or given == "":
            raise invalid(f"A folder is named by a str or a Path, not by {given!r}.")
        try:
            path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path's raises on an unknown user
            if stat.S_ISDIR(path.stat().st_mode):
                walk.folders.append(path.resolve())
            else:
                walk.take(located(path))
        except (OSError, ValueError) as error:
            raise unreadable(given, error) from None
    walk.run()
    return walk.listing


def located(path: Path) -> Path:
    """The path that names a file given by itself, the same as when its folder is given."""
    return path.parent.resolve() / path.name


class _Walk:
    def __init__(self) -> None:
        self.listing = Listing()
        self.folders: deque[Path] = deque()
        self._seen: set[Path] = set()

    def run(self) -> None:
        roots = {root for folder in self.folders for root in folder.parents}
        while self.folders:
            folder = self.folders.popleft()
            real = folder.resolve()
            # A link to a folder above the ones given is a loop too, and would bring in all its neighbours.
            if real in self._seen or (real != folder and real in roots):
                continue
            self._seen.add(real)
            try:
                with os.scandir(folder) as entries:
                    names = sorted(entry.name for entry in entries)
            except OSError as error:
                self._fail(folder, error)
                continue
            below = [path for name in names if self._visit(path := folder / name)]
            # Links wait until last, so that a folder is listed under its own name if it has one here.
            self.folders.extendleft(reversed([path for path in below if not path.is_symlink()]))
            self.folders.extend(path for path in below if path.is_symlink())

    def _visit(self, path: Path) -> bool:
        """Takes a picture, counts another file, or returns True for a folder to enter."""
        named_as_picture = path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith("._")
        try:
            status = path.stat()
        except OSError as error:
            if named_as_picture or isinstance(error, PermissionError):
                self._fail(path, error)
            else:
                self.listing.skipped += 1
            return False
        if stat.S_ISDIR(status.st_mode):
            return not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FOLDERS
        if named_as_picture and stat.S_ISREG(status.st_mode):
            self.take(path, status)
        else:
            self.listing.skipped += 1
        return False

    def take(self, path: Path, status: os.stat_result | None = None) -> None:
        status = status or path.stat()
        self.listing.versions[id_of(path)] = f"{status.st_size}:{status.st_mtime_ns}"

    def _fail(self, path: Path, error: OSError) -> None:
        cause = unreadable(path, error)
        self.listing.failed.append(Failure(id_of(path), cause.message, cause.reason))
