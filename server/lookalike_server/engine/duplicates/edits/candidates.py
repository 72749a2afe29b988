"""Proposes the pairs of pictures of which one may be an edit of the other, a few for each picture."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from lookalike_server.api import Filter, Floats, Indices, View, checkpoint
from lookalike_server.api.geometry import KEYPOINTS, VERSION, Keypoints, align, describe
from lookalike_server.engine.duplicates.edits.index import KeypointIndex
from lookalike_server.engine.duplicates.matching import read_working_copy
from lookalike_server.engine.items import chunks, key_array

_NEIGHBOURS = 2
# More are fetched, since some are copies of the picture itself.
_FETCHED = 6
_FEWEST_INLIERS = 6
_CACHED = 64


class Link(NamedTuple):
    """`transform`, (3, 3), takes the pixels of the item with the key `first` to those of `second`."""

    first: int
    second: int
    transform: Floats
    inliers: int


def find_links(view: View, keys: Indices, where: Filter | None) -> list[Link]:
    """Among the ascending keys, the pairs whose keypoints align, the surest first.

    Nearest neighbours by embedding are tried, and so are pictures that share descriptors, since many embeddings
    do not survive a turn or a change of colour.
    """
    aligner, index = _Aligner(view), KeypointIndex(len(keys))
    for place, (key, neighbours) in enumerate(_neighbours(view, keys, where)):
        checkpoint()
        for mirrored in False, True:
            if keypoints := aligner.keypoints(key, mirrored):
                index.add(place, keypoints, mirrored)
            for other in neighbours:
                aligner.attempt(key, other, mirrored)
    for place, partner, mirrored in index.partners():
        aligner.attempt(int(keys[place]), int(keys[partner]), mirrored)
    return sorted(aligner.links.values(), key=lambda link: -link.inliers)


def _neighbours(view: View, keys: Indices, where: Filter | None) -> Iterator[tuple[int, list[int]]]:
    compared = set(keys.tolist())
    for chunk in chunks(keys):
        for key, found in zip(chunk.tolist(), view.nearest(view.vectors(chunk), _FETCHED, where), strict=True):
            yield key, [other for other in found.keys.tolist() if other != key and other in compared][:_NEIGHBOURS]


def _is_current(version: str) -> bool:
    """A stored version is the plugin's name, a slash and the array's own version."""
    return version.partition("/")[2] == VERSION


class _Aligner:
    def __init__(self, view: View) -> None:
        self._view = view
        self.keypoints = lru_cache(_CACHED)(self._keypoints)
        self.links: dict[tuple[int, int, bool], Link] = {}

    def attempt(self, first: int, second: int, mirrored: bool) -> None:
        pair = min(first, second), max(first, second), mirrored
        if pair in self.links:
            return
        own, other = self.keypoints(first, mirrored), self.keypoints(second, False)
        if own and other and (found := align(own, other)) and found.inliers >= _FEWEST_INLIERS:
            flip = np.array([[-1, 0, own.size[0] - 1], [0, 1, 0], [0, 0, 1]]) if mirrored else np.eye(3)
            self.links[pair] = Link(first, second, np.vstack([found.affine, [0, 0, 1]]) @ flip, found.inliers)

    def _keypoints(self, key: int, mirrored: bool) -> Keypoints | None:
        """Those that are not stored are made from the working copy."""
        stored = None if mirrored else self._view.arrays(key_array([key]), [KEYPOINTS])[0].get(KEYPOINTS)
        if stored and _is_current(stored.version) and (keypoints := Keypoints.of(stored.values)) is not None:
            return keypoints
        if (working := read_working_copy(self._view, key)) is None:
            return None
        return Keypoints.of(describe(ImageOps.mirror(working) if mirrored else working))
