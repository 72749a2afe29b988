"""Tells an edit from another photo, when a file's name has new content."""

import re
from pathlib import PureWindowsPath

from lookalike_server.api import Item

# Names that cameras count up and use again, so they say nothing of the picture.
_CAMERA_NAME = re.compile(r"(c?imgp?|_mg|_?dsc[a-z]?|dcp|dji|gopr|pict|sam)[_-]?\d+", re.IGNORECASE)
_ORIGINAL = re.compile(r"orig(inals?)?|unedited|old|bak|backup", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")


def has_camera_name(item: Item) -> bool:
    return _CAMERA_NAME.fullmatch(_path(item.id).stem) is not None


def is_another_shot(old: Item, new: Item) -> bool:
    """Whether a camera has used the name again."""
    times = _taken(old), _taken(new)
    return all(times) and times[0] != times[1] and has_camera_name(old)


def is_edit(old: Item, moved_to: str, new: Item) -> bool:
    """Whether `new` took the place of `old` as its edit or re-shoot, and `old` was only put aside, at `moved_to`."""
    if _taken(old) and _taken(old) == _taken(new):
        return True
    if not moved_to or is_another_shot(old, new):
        return False
    before, after = _path(old.id), _path(moved_to)
    if after.parent.parent == before.parent:
        return after.name == before.name and after.parent.name.lower() in ("original", "originals")
    was, now = _WORD.findall(before.stem), _WORD.findall(after.stem)
    has_suffix = len(now) > len(was) and now[: len(was)] == was
    return after.parent == before.parent and (has_suffix or any(map(_ORIGINAL.fullmatch, set(now) - set(was))))


def _taken(item: Item) -> str:
    return item.picture.taken if item.picture else ""


def _path(item_id: str) -> PureWindowsPath:
    """The client's system is not known, and this kind of path takes both separators."""
    return PureWindowsPath(item_id)
