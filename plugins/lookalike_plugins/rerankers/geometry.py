"""Finds the example's very thing, by keypoints that agree on where it lies."""

import threading

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_server.api import (
    Arrays,
    Candidates,
    Floats,
    Indices,
    Query,
    Reason,
    RefusalError,
    Reranker,
    Reranking,
    checkpoint,
    unit,
)
from lookalike_server.api.geometry import KEYPOINTS, VERSION, Alignment, Keypoints, align, describe, votes

_SHORTLIST = 100
# An ordinary search makes missing keypoints for so many candidates, and stops once it has verified so many.
_MOST_MADE, _MOST_VERIFIED = 16, 24
# Candidates are aligned in order of votes until so many have failed.
_MISSES = 3
_VERIFYING_INLIERS, _VERIFYING_EXTENT = 13, 0.02
# Unrelated pictures often reach this many inliers. Beyond it, a rank is divided by this power of the excess.
_CHANCE_INLIERS, _LIFT = 5, 8
_REMEMBERED_PAIRS = 2**14


class Geometry(Reranker):
    """Puts first the pictures in which keypoints locate an example's thing, and marks them as verified."""

    name = "geometry"
    depth = 400
    verifies = True
    gives_arrays = {KEYPOINTS: VERSION}  # noqa: RUF012

    def extract_arrays(self, picture: Image) -> Arrays:
        return {KEYPOINTS: describe(picture)}

    def rerank(self, query: Query, candidates: Candidates) -> Reranking | None:
        count = len(query.examples)
        inliers, verified = np.zeros(len(candidates)), np.zeros(len(candidates), bool)
        boxes = np.full((count, len(candidates), 4), np.nan)
        unseen: set[int] = set()
        for number, given in enumerate(query.given[:count]):
            if (example := Keypoints.of(given.array(KEYPOINTS))) is None and query.verified_only:
                raise _cannot_look(f"example {number + 1} is no picture, or has no working copy. Give a picture file")
            if not example:
                continue
            places = _shortlist(query.examples.vectors[number], candidates)
            pictures = _keypoints(candidates, places, query.verified_only)
            unseen.update(set(places.tolist()) - pictures.keys())
            for place, alignment in _alignments(example, pictures, query.verified_only).items():
                inliers[place] = max(inliers[place], alignment.inliers)
                if _verifies(alignment):
                    verified[place], boxes[number, place] = True, alignment.box
        if query.verified_only and unseen and not verified.any():
            raise _cannot_look(f"{len(unseen)} likely items have no keypoints and no working copies. Add them again")
        if inliers.max() <= _CHANCE_INLIERS:
            return None
        return Reranking(_lifted(candidates.scores, inliers, verified), boxes, verified)


def _shortlist(example: Floats, candidates: Candidates) -> Indices:
    """The best by the ranker or by plain cosine, in turns, since a ranker may prefer a cluster to a lone match."""
    by_cosine = np.argsort(-(unit(candidates.vectors) @ example), kind="stable").argsort()
    return np.argsort(np.minimum(np.arange(len(candidates)) + 0.5, by_cosine), kind="stable")[:_SHORTLIST]


def _keypoints(candidates: Candidates, places: Indices, thorough: bool) -> dict[int, Keypoints]:
    """By place, for those that have any stored or can be given them."""
    made = len(places) if thorough else _MOST_MADE
    arrays = candidates.take(places[:made]).arrays(KEYPOINTS)
    arrays += candidates.take(places[made:]).arrays(KEYPOINTS, make=False)
    pairs = zip(places.tolist(), map(Keypoints.of, arrays), strict=True)
    return {place: keypoints for place, keypoints in pairs if keypoints is not None}


def _alignments(example: Keypoints, pictures: dict[int, Keypoints], thorough: bool) -> dict[int, Alignment]:
    found: dict[int, Alignment] = {}
    untried, verified = dict(pictures), 0
    while untried:
        places = list(untried)
        order = np.argsort(-votes(example, list(untried.values())), kind="stable")
        misses, before = 0, verified
        for place in (places[each] for each in order.tolist()):
            checkpoint()
            if alignment := _aligned(example, untried.pop(place)):
                found[place] = alignment
            if alignment and _verifies(alignment):
                verified += 1
            else:
                misses += 1
            if verified == _MOST_VERIFIED and not thorough:
                return found
            if misses == _MISSES:
                break
        # Several good matches take the votes that a fainter one would have had, so the rest vote again.
        if verified - before < 2:
            break
    return found


# Later pages and a session's later rounds meet the same pairs.
@cached(LRUCache(_REMEMBERED_PAIRS), key=lambda *pair: tuple(each.identity for each in pair), lock=threading.Lock())
def _aligned(example: Keypoints, picture: Keypoints) -> Alignment | None:
    return align(example, picture)


def _verifies(alignment: Alignment) -> bool:
    """A shared watermark or date stamp gives many inliers, but covers too little of either picture."""
    return alignment.inliers >= _VERIFYING_INLIERS and alignment.extent >= _VERIFYING_EXTENT


def _lifted(scores: Floats, inliers: Floats, verified: NDArray[np.bool_]) -> Floats:
    """The scores descend. An item with some inliers takes that of a better rank, and a verified one tops them all."""
    scores = scores.astype(np.float64)
    ranks = 1 + (-scores).searchsorted(-scores)
    excess = np.clip(inliers, _CHANCE_INLIERS, _VERIFYING_INLIERS) / _CHANCE_INLIERS
    moved = np.interp(ranks / excess**_LIFT, np.arange(len(scores) + 1), [scores[0] + 1e-3, *scores.tolist()])
    lifted: Floats = np.where(verified, scores[0] + 1e-3 * (inliers + 1 / (1 + ranks)), moved)
    return lifted


def _cannot_look(cause: str) -> RefusalError:
    return RefusalError(Reason.UNSUPPORTED_QUERY, f"`verified_only` cannot tell whether there is a match: {cause}.")
