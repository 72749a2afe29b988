"""The ids that `add_folder` gives to files: their absolute paths."""

import os
import re
import sys
from pathlib import Path

_MARK = "\N{REPLACEMENT CHARACTER}"
_NOT_UNICODE = re.compile(f"[\ud800-\udfff{_MARK}]")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_ESCAPED = re.compile(f"{_MARK}([0-9A-F]{{4}})")


def id_of(path: str | os.PathLike[str]) -> str:
    """A path as an id. A byte of it that is not valid Unicode is escaped, so that `path_of` can undo it."""
    # An ASCII locale leaves the bytes of a UTF-8 name undecoded, and the file must have the id that it has elsewhere.
    text = os.fspath(Path(path).absolute())
    text = _UNDECODED.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), text)
    return _NOT_UNICODE.sub(lambda found: f"{_MARK}{ord(found[0]):04X}", text)


def path_of(item_id: str) -> Path:
    """The file that `add_folder` gave this id."""
    text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), item_id)
    return Path(os.fsdecode(text.encode(errors="surrogateescape")) if sys.getfilesystemencoding() == "ascii" else text)
