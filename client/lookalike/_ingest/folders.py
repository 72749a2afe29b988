"""Finds the pictures in folders, and counts the other files by kind."""

import os
import stat
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from lookalike._types.files import FileVersion, expanded, id_of, located
from lookalike._types.pictures import unreadable
from lookalike._types.reports import Failure
from lookalike.errors import invalid

_SUFFIXES = {
    "picture": "apng avif bmp gif heic heif hif jfif jpe jpeg jpg mpo png tif tiff webp",
    "RAW": "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f",
    "video": "3gp avi flv m2ts m4v mkv mod mov mp4 mpeg mpg mts webm wmv",
    "PDF": "pdf",
    "other picture format": "ai eps exr ico j2k jp2 jxl psb psd svg tga xcf",
    "side file": "aae dop identifier pp3 thm xmp",
}
_KINDS = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SIDE_FILES = frozenset({".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", ".picasa.ini"})
# Skipped like hidden folders: they hold deleted files, thumbnails and resource forks.
_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "$recycle.bin", "recycler", "system volume information", "@eadir", "#recycle", "lost+found"}
)
# Apple's Photos, iPhoto and Aperture, and Capture One, keep each picture once in a folder of originals.
_LIBRARIES = frozenset({".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".cocatalog"})
_ORIGINALS = frozenset({"originals", "masters"})


@dataclass
class Listing:
    """`versions` holds the pictures by id. Nothing is pruned below the `unreadable` paths.

    `previews` holds the folders in which a photo library keeps its own renderings of the pictures.
    """

    roots: list[Path] = field(default_factory=list)
    versions: dict[str, FileVersion] = field(default_factory=dict)
    by_inode: dict[tuple[int, int], str] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    failed: list[Failure] = field(default_factory=list)
    unreadable: set[Path] = field(default_factory=set)
    empty: set[Path] = field(default_factory=set)
    previews: set[Path] = field(default_factory=set)


def list_pictures(paths: Iterable[str | os.PathLike[str]], *, missing_ok: bool = False) -> Listing:
    """Walks the folders. A file that is given directly counts as a picture, whatever its extension.

    With `missing_ok`, a path that does not exist is taken for an empty folder.
    """
    walk = _Walk()
    for given in paths:
        if not isinstance(given, str | os.PathLike) or given == "":
            raise invalid(f"A folder is named by a str or a Path, not by {given!r}.")
        try:
            path = expanded(given)
            if stat.S_ISDIR(path.stat().st_mode):
                walk.folders.append(path.resolve())
            else:
                walk.take(located(path), path.stat(), path.is_symlink())
        except (OSError, ValueError) as error:
            if not (missing_ok and isinstance(error, FileNotFoundError)):
                raise unreadable(given, error) from None
            walk.listing.roots.append(path.resolve())
    walk.listing.roots += dict.fromkeys(walk.folders)
    walk.run()
    return walk.listing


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
                    links = {entry.name: entry.is_symlink() for entry in entries}
            except OSError as error:
                self._fail(folder, error)
                continue
            if not links:
                self.listing.empty.add(folder)
            is_linked = real != folder
            below = [path for name in sorted(links) if self._visit(path := folder / name, is_linked or links[name])]
            # Links are walked last, so that a folder that is reached both ways is listed under its real name.
            self.folders.extendleft(reversed([path for path in below if not links[path.name]]))
            self.folders.extend(path for path in below if links[path.name])

    def _visit(self, path: Path, is_link: bool) -> bool:
        """Takes a picture, counts another file, or returns True for a folder to enter."""
        kind = _kind_of(path)
        try:
            status = path.stat()
        except OSError as error:
            # It may be a link to a drive that is not mounted.
            self.listing.unreadable.add(path)
            if kind == "picture" or isinstance(error, PermissionError):
                self._fail(path, error)
            else:
                self.listing.skipped["broken link"] += 1
            return False
        if stat.S_ISDIR(status.st_mode):
            if _holds_previews(path):
                self.listing.previews.add(path)
            return not (path in self.listing.previews or _is_system_folder(path))
        if kind == "picture" and stat.S_ISREG(status.st_mode):
            self.take(path, status, is_link)
        else:
            self.listing.skipped["other" if kind == "picture" else kind] += 1
        return False

    def take(self, path: Path, status: os.stat_result, is_link: bool) -> None:
        item_id = self.listing.by_inode[status.st_dev, status.st_ino] = id_of(path)
        self.listing.versions[item_id] = FileVersion.of(status, is_link)

    def _fail(self, path: Path, error: OSError) -> None:
        self.listing.unreadable.add(path)
        cause = unreadable(path, error)
        self.listing.failed.append(Failure(id_of(path), cause.message, cause.reason))


def _kind_of(path: PurePath) -> str:
    if path.name.startswith("._") or path.name.lower() in _SIDE_FILES:
        return "side file"
    return _KINDS.get(path.suffix.lower(), "other")


def _is_system_folder(path: PurePath) -> bool:
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_FOLDERS


def _holds_previews(folder: PurePath) -> bool:
    """Whether it is where a photo library, such as Lightroom's, keeps thumbnails and renderings of its originals."""
    if folder.parent.suffix.lower() in _LIBRARIES:
        return folder.name.lower() not in _ORIGINALS
    return folder.suffix.lower() == ".lrdata"
