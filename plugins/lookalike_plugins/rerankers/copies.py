"""Lifts near-duplicates of the example. Features alone miss some small or blurred ones."""

import threading
from typing import TypeGuard

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image, Resampling

from lookalike_server.api import Array, Arrays, Candidates, Floats, Query, Reranker, Reranking
from lookalike_server.api.signatures import copies_of, same_layout

# Copies are sought among so many of the most similar. Features say less of a thumbnail, so then among more.
_MOST_SIMILAR, _FOR_A_THUMBNAIL, _THUMBNAIL_SIDE = 100, 400, 100
# Among so many pictures of the example's layout, features cannot say which is its source, so more are looked at.
_CROWD, _MOST_IN_CROWD = 8, 4096
# A grey square of this side shows a changed number on a page, which a signature does not.
_DETAIL, _SIDE = "copies.detail", 128

# Making one takes a working copy's decoding, and every search of a layout meets the same pictures.
_remembered: LRUCache[tuple[bytes, bytes], Array] = LRUCache(_MOST_IN_CROWD)
_lock = threading.Lock()


class Copies(Reranker):
    """Puts the identical, resized and recompressed copies of a single example first, the closest leading."""

    name = "copies"
    depth = None
    gives_arrays = {_DETAIL: "1"}  # noqa: RUF012

    def extract_arrays(self, picture: Image) -> Arrays:
        return {_DETAIL: np.asarray(picture.convert("L").resize((_SIDE, _SIDE), Resampling.BILINEAR))}

    def rerank(self, query: Query, candidates: Candidates) -> Reranking | None:
        original = query.given[0].item if len(query.examples) == 1 else None
        if original is None or original.picture is None:
            return None
        nearest = np.argsort(-query.measure.pairwise(query.examples, candidates)[0], kind="stable")[:_MOST_IN_CROWD]
        is_thumbnail = min(original.picture.width, original.picture.height) < _THUMBNAIL_SIDE
        items = candidates.take(places := nearest[: _FOR_A_THUMBNAIL if is_thumbnail else _MOST_SIMILAR]).items
        of_layout = same_layout(original.picture, [item.picture for item in items])
        if is_crowd := len(of_layout) >= _CROWD:
            items = candidates.take(places := nearest).items
            of_layout = same_layout(original.picture, [item.picture for item in items])
        identical = [place for place, item in enumerate(items) if item.digest == original.digest]
        alike = [place for place in of_layout.tolist() if place not in identical]
        if alike:
            alike = [alike[each] for each in copies_of(original.picture, [items[place].picture for place in alike])]
        if len(alike) > 1 and _is_detail(own := query.given[0].array(_DETAIL)):
            alike = [alike[each] for each in _gaps(own, candidates.take(places[alike])).argsort(kind="stable")]
        wants_more = is_crowd and bool(of_layout[-1] >= len(items) // 2)
        if not (copies := [*identical, *alike]) and not wants_more:
            return None
        # Equal files tie.
        steps: dict[bytes, int] = {}
        behind = np.array([steps.setdefault(items[copy].digest, len(steps)) for copy in copies])
        scores = candidates.scores.astype(np.float64)
        scores[places[copies]] = max(scores.max(), 1) + 1e-3 * (len(steps) - behind)
        return Reranking(scores, wants_more=wants_more)


def _gaps(own: Array, copies: Candidates) -> Floats:
    """The variance of each one's difference from `own`, since JPEG shifts a plain background. Infinite if unknown."""
    keys = [(item.digest, item.picture.signature if item.picture else b"") for item in copies.items]
    with _lock:
        details = [_remembered.get(key) for key in keys]
    unknown = np.flatnonzero([detail is None for detail in details])
    for place, detail in zip(unknown.tolist(), copies.take(unknown).arrays(_DETAIL), strict=True):
        if _is_detail(detail):
            with _lock:
                details[place] = _remembered[keys[place]] = detail.copy()
    levels = own.astype(np.float32)
    return np.array([np.inf if detail is None else (detail - levels).var() for detail in details])


def _is_detail(array: Array | None) -> TypeGuard[Array]:
    """An imported array may be of any shape."""
    return array is not None and array.shape == (_SIDE, _SIDE) and array.dtype == np.uint8
