"""Tells an edit from another photo, when a file's name has new content."""

import re
from pathlib import PureWindowsPath

from lookalike_server.api import Item

# Names that cameras count up and use again, so they say nothing of the picture.
_CAMERA_NAME = re.compile(
    r"((c?imgp?|img_e|_mg|_?dsc[a-z]?|dcp|dji|gopr|pict|sam|sdc|scan)[_ -]?\d+"
    r"|1\d\d_\d{4}|p1[0-9]\d0\d{3}|p[a-c][0-3]\d{5})( \(\d+\))?",
    re.IGNORECASE,
)
_ORIGINAL = re.compile(r"orig(inals?)?|unedited|old|bak|backup|before|prev(ious)?|copy", re.IGNORECASE)
_NUMBER = re.compile(r"v?\d{1,2}")
_WORD = re.compile(r"[^\W_]+")


def _has_camera_name(item: Item) -> bool:
    path = _path(item.id)
    return path.parent.parent.name == "DCIM" or _CAMERA_NAME.fullmatch(path.stem) is not None


def is_another_shot(old: Item, new: Item) -> bool:
    """Whether a camera has used the name again."""
    times = _taken(old), _taken(new)
    return all(times) and times[0] != times[1] and _has_camera_name(old)


def is_edit(old: Item, moved_to: str, new: Item) -> bool:
    """Whether `new` took the place of `old` as its edit or re-shoot, and `old` was only put aside, at `moved_to`."""
    before, after = _path(old.id), _path(moved_to)
    was, now = _WORD.findall(before.stem), _WORD.findall(after.stem)
    if _taken(old) and _taken(old) == _taken(new):
        # The frames of a burst share their second, and may be renumbered.
        is_renumbered = after != before and re.sub(r"\d", "", str(after)) == re.sub(r"\d", "", str(before))
        return not is_renumbered
    if not moved_to or is_another_shot(old, new):
        return False
    if after.parent.parent == before.parent and after.name == before.name:
        folder = after.parent.name
        return bool(_ORIGINAL.fullmatch(folder)) and (folder.lower().startswith("orig") or not _has_camera_name(old))
    is_numbered = now[:-1] == was and _NUMBER.fullmatch(now[-1]) if now else False
    return after.parent == before.parent and bool(is_numbered or any(map(_ORIGINAL.fullmatch, set(now) - set(was))))


def _taken(item: Item) -> str:
    return item.picture.taken if item.picture else ""


def _path(item_id: str) -> PureWindowsPath:
    """The client's system is not known, and this kind of path takes both separators."""
    return PureWindowsPath(item_id)
