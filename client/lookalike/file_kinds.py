"""Tells from a file's name what it is."""

from pathlib import PurePath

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
# They hold deleted files, thumbnails and resource forks, as folders whose names start with a dot often do.
_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "$recycle.bin", "recycler", "system volume information", "@eadir", "#recycle", "lost+found"}
)
# Apple's Photos, iPhoto and Aperture, and Capture One, keep each picture once in a folder of originals.
_LIBRARIES = frozenset({".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".cocatalog"})
_ORIGINALS = frozenset({"originals", "masters"})


def kind_of(path: PurePath) -> str:
    if path.name.startswith("._") or path.name.lower() in _SIDE_FILES:
        return "side file"
    return _KINDS.get(path.suffix.lower(), "other")


def is_system_folder(path: PurePath) -> bool:
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_FOLDERS


def holds_previews(folder: PurePath) -> bool:
    """Whether it is where a photo library, such as Lightroom's, keeps thumbnails and renderings of its originals."""
    if folder.parent.suffix.lower() in _LIBRARIES:
        return folder.name.lower() not in _ORIGINALS
    return folder.suffix.lower() == ".lrdata"
