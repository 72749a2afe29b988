"""The ids that `add_folder` gives to files: their absolute paths."""

import os
import re
from pathlib import Path

_MARK = "\N{REPLACEMENT CHARACTER}"
_NOT_UNICODE = re.compile(f"[\ud800-\udfff{_MARK}]")
_ESCAPED = re.compile(f"{_MARK}([0-9A-F]{{4}})")


def id_of(path: str | os.PathLike[str]) -> str:
    """A path as an id. A byte of it that is not valid Unicode is escaped, so that `path_of` can undo it."""
    return _NOT_UNICODE.sub(lambda found: f"{_MARK}{ord(found[0]):04X}", os.fspath(Path(path).absolute()))


def path_of(item_id: str) -> Path:
    """The file that `add_folder` gave this id."""
    return Path(_ESCAPED.sub(lambda found: chr(int(found[1], 16)), item_id))
