"""Finds the example's very thing, by keypoints that agree on where it lies."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache, cached
from PIL.Image import Image

from lookalike_server.api import (
    Array,
    Arrays,
    Candidates,
    CodeIndex,
    Codes,
    Floats,
    Indices,
    Query,
    Reranker,
    Reranking,
    cannot_verify,
    checkpoint,
    unit,
)
from lookalike_server.api.geometry import (
    KEYPOINTS,
    NO_KEYPOINTS,
    VERSION,
    Alignment,
    Keypoints,
    align,
    describe,
    likeliest,
    votes,
)

# Keypoints are read for so many of the best candidates. An ordinary search reads fewer beside the index's nominees.
_SHORTLIST, _BESIDE_NOMINEES, _NOMINEES = 100, 16, 10
# The most codes that are compared in the index: by an ordinary search, and for `verified_only`.
_BUDGET, _THOROUGH_BUDGET = 70_000, 300_000
# An ordinary search makes missing keypoints for so many candidates, and stops once it has verified so many.
_MOST_MADE, _MOST_VERIFIED = 16, 24
# Candidates are aligned in order of votes until so many fail, or in an ordinary search one with few votes.
_MISSES, _FEW_VOTES = 3, 60
_VERIFYING_INLIERS = 13
# A shared watermark or date stamp gives many inliers, in a narrow strip. Such count as this many at most.
_LEAST_BREADTH, _MOST_NARROW_INLIERS = 0.07, 6
# Unrelated pictures often reach this many inliers.
_CHANCE_INLIERS = 4
# Distances differ by this share of their mean by chance.
_NOISE = 0.03
# A handicap is a ratio of distances, to at most this power. That of a verified item has a limit.
_MOST_POWER, _MOST_HANDICAP = 12, 6
_REMEMBERED_PAIRS = 2**14


class Geometry(Reranker):
    """Puts first the pictures in which keypoints locate an example's thing, and marks them as verified."""

    name = "geometry"
    depth = 400
    verifies = True
    gives_arrays = {KEYPOINTS: VERSION}  # noqa: RUF012
    indexes = KEYPOINTS
    _nominees: Sequence[Indices] = ()

    def extract_arrays(self, picture: Image) -> Arrays:
        return {KEYPOINTS: describe(picture)}

    def codes(self, array: Array) -> Codes:
        return (Keypoints.of(array) or NO_KEYPOINTS).codes

    def nominate(self, query: Query, index: CodeIndex) -> Indices:
        examples = (Keypoints.of(given.array(KEYPOINTS)) for given in query.given[: len(query.examples)])
        # A filter may leave out some of the nominees.
        count, budget = (_SHORTLIST, _THOROUGH_BUDGET) if query.verified_only else (2 * _NOMINEES, _BUDGET)
        self._nominees = [likeliest(example or NO_KEYPOINTS, index, count, budget) for example in examples]
        return np.concatenate(self._nominees)

    def rerank(self, query: Query, candidates: Candidates) -> Reranking | None:
        count, thorough = len(query.examples), query.verified_only
        ranks, verified = np.full(len(candidates), np.inf), np.zeros(len(candidates), bool)
        boxes = np.full((count, len(candidates), 4), np.nan)
        distances = 1 - unit(query.examples.vectors) @ unit(candidates.vectors).T
        for number, given in enumerate(query.given[:count]):
            if (example := Keypoints.of(given.array(KEYPOINTS))) is None and thorough:
                raise cannot_verify(f"example {number + 1} is no picture, or has no working copy. Give a picture file")
            if example is None:
                continue
            places = _shortlist(distances[number])
            if self._nominees:
                places = _with_nominees(places, self._nominees[number], candidates, thorough)
            pictures = _keypoints(candidates, places, thorough)
            handicaps = _handicaps(distances[number])
            for place, alignment in _alignments(example, pictures, thorough).items():
                if _verifies(alignment):
                    verified[place], boxes[number, place] = True, alignment.box
                elif query.relevant or query.negatives:
                    # A faint match says less than what the ranker has learnt.
                    continue
                ranks[place] = min(ranks[place], _deserved_rank(alignment, handicaps[place], handicaps))
        if np.isinf(ranks).all():
            return None
        scores = candidates.scores.astype(np.float64)
        deserved = np.interp(ranks, np.arange(len(scores) + 1), [scores[0] + 1e-2, *scores.tolist()])
        return Reranking(np.maximum(scores, deserved), boxes, verified)


def _shortlist(distances: Floats) -> Indices:
    """The best by the ranker or by plain cosine, in turns, since a ranker may prefer a cluster to a lone match."""
    by_cosine = distances.argsort(kind="stable").argsort()
    return np.argsort(np.minimum(np.arange(len(distances)) + 0.5, by_cosine), kind="stable")[:_SHORTLIST]


def _with_nominees(shortlist: Indices, nominees: Indices, candidates: Candidates, thorough: bool) -> Indices:
    """The nominees that the search does not allow are not among the candidates."""
    places = {key: place for place, key in enumerate(candidates.keys.tolist())}
    allowed = [places[key] for key in nominees.tolist() if key in places]
    chosen = (
        [*shortlist.tolist(), *allowed] if thorough else [*shortlist[:_BESIDE_NOMINEES].tolist(), *allowed[:_NOMINEES]]
    )
    return np.array(list(dict.fromkeys(chosen)))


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
        tally = votes(example, list(untried.values()))
        misses, before = 0, verified
        for each in np.argsort(-tally, kind="stable").tolist():
            checkpoint()
            place = places[each]
            if alignment := _aligned(example, untried.pop(place)):
                found[place] = alignment
            if alignment and _verifies(alignment):
                verified += 1
            else:
                misses += 1
            if verified == _MOST_VERIFIED and not thorough:
                return found
            if misses == _MISSES or (place not in found and tally[each] < _FEW_VOTES and not thorough):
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
    return _inliers(alignment) >= _VERIFYING_INLIERS


def _inliers(alignment: Alignment) -> int:
    return alignment.inliers if alignment.breadth >= _LEAST_BREADTH else min(alignment.inliers, _MOST_NARROW_INLIERS)


def _handicaps(distances: Floats) -> Floats:
    """How many times the nearest one's inliers each needs to draw level. That grows as the nearest stands out more.

    So a shared frame or outline does not displace a far nearer picture, such as another view of a plain object.
    """
    mean = float(distances.mean())
    padded = distances.astype(np.float64) + _NOISE * mean + 1e-6
    handicaps: Floats = (padded / padded.min()) ** min((mean / padded.min()) ** 2 / 2, _MOST_POWER)
    return handicaps


def _deserved_rank(alignment: Alignment, own: float, handicaps: Floats) -> float:
    """Where it would stand among pictures that match only by chance. Below 1 is ahead of them all."""
    excess = _inliers(alignment) / _CHANCE_INLIERS
    if _verifies(alignment):
        # It comes just after the nearest at worst.
        left = min(own, _MOST_HANDICAP) / excess
        return left if left < 1 else 2 - 1 / left
    return own / excess if own < excess else np.count_nonzero(handicaps <= own / excess) + 0.5
