"""What a word on the command line stands for: a file, a stored item or a field."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from lookalike import Collection, Crop, Id, InvalidArgumentError, NotFoundError, Text, id_of
from lookalike._ingest.folders import located
from lookalike._search.examples import Example
from lookalike._types.values import Where
from lookalike_server.api import PICTURE_FIELDS
from lookalike_server.cli.output import note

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


def judged_ids(collection: Collection, texts: Iterable[str]) -> Iterator[str]:
    """A judgement on an item that has gone is ignored, but not in silence."""
    for text in texts:
        try:
            yield stored_id(collection, text)
        except NotFoundError as error:
            note(f"{error} That judgement is ignored.")


def note_unknown_fields(collection: Collection, where: Where | None, group_by: str | None = None) -> None:
    """A mistyped field matches nothing, or with $ne everything, and would give no other sign."""
    for field in dict.fromkeys([*_fields_in(where), *filter(None, [group_by])]):
        with suppress(InvalidArgumentError):  # a malformed filter is the command's own to report
            if not collection.count({field: {"$exists": True}}):
                known = {name for item in islice(collection.items(), 1000) for name in item.metadata}
                close = get_close_matches(field, [*known, *PICTURE_FIELDS], 1, 0.5)
                note(
                    f"No item in '{collection.name}' has the field {field!r}."
                    + "".join(f" Did you mean {name!r}?" for name in close)
                )


def _fields_in(where: object) -> Iterator[str]:
    if isinstance(where, list):
        for clause in where:
            yield from _fields_in(clause)
    elif isinstance(where, dict):
        for name, value in where.items():
            yield from _fields_in(value) if name.startswith("$") else [name]
