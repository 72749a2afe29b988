"""What a word on the command line stands for: a file, or a stored item."""

import os
import re
from contextlib import suppress
from pathlib import Path

from lookalike import Collection, Crop, Id, NotFoundError, Text, id_of
from lookalike.examples import Example
from lookalike.folders import located

_CROP = re.compile(r"(.+)@((?:\d*\.?\d+,){3}\d*\.?\d+)", re.DOTALL)


def example(collection: Collection, text: str) -> Example:
    if text.startswith("text:"):
        return Text(text.removeprefix("text:"))
    try:
        return _picture(collection, text)
    except NotFoundError:
        if not (found := _CROP.fullmatch(text)):
            raise
    left, top, right, bottom = map(float, found[2].split(","))
    return Crop(_picture(collection, found[1]), (left, top, right, bottom))


def _picture(collection: Collection, text: str) -> Path | Id:
    # Unlike Path's, these do not raise on a name that is too long or starts with an unknown user.
    if not text.startswith("id:") and os.path.isfile(os.path.expanduser(text)):  # noqa: PTH111, PTH113
        return Path(text)
    try:
        return Id(stored_id(collection, text.removeprefix("id:")))
    except NotFoundError as error:
        if text.startswith("id:") or error.reason != "ITEM_NOT_FOUND":
            raise
        raise NotFoundError(
            error.reason, f"{text!r} is neither a file nor the id of an item in '{collection.name}'."
        ) from None


def stored_id(collection: Collection, text: str) -> str:
    """The id as it is, or else the one that `add` gave to a file of this path."""
    spellings = [] if text.encode(errors="replace").decode() != text else [text]
    with suppress(OSError, RuntimeError):
        spellings.append(id_of(located(Path(text).expanduser())))
    if found := collection.get(spellings):
        return found[0].id
    raise NotFoundError("ITEM_NOT_FOUND", f"There is no item {text!r} in '{collection.name}'.")
