"""Nearest items by way of inverted lists: codes pick a shortlist, and the stored vectors order it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lookalike_plugins.backends.lmdb.filters.selection import Mask, Selection
from lookalike_plugins.backends.lmdb.index.exact import scan
from lookalike_plugins.backends.lmdb.index.inverted_lists import InvertedLists
from lookalike_plugins.backends.lmdb.index.list_search import closest_codes
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Candidates, Floats, Indices, checkpoint
from lookalike_server.api.scoring import MOST_VECTORS, best, exact_scores

# A shortlist this long costs little more than a short one, and also serves the second stage of a search.
_SHORTEST = 160
# Where the codes are too coarse to tell the best from what lies past the shortlist, as among near-duplicates, the
# shortlist is widened, to at most about this many times k.
_WIDEST = 16
# Codes within this many standard deviations of the quantisation error are scored again from their vectors.
_MARGIN = 5
_MOST_OUTLIERS_IN_MEMORY = 1024
_MOST_KEPT = 16
# Post-filtering is tried if so many of a sample pass. Steps of the golden ratio do not fall in with periodic fields.
_LEAST_SHARE, _LONGEST_POST_FILTERED = 0.25, 768
_SAMPLE = np.sort(np.arange(96) * (5**0.5 - 1) / 2 % 1)

# Keys and their exact scores.
_Scanned = tuple[Indices, Floats]


@dataclass
class _Shortlist:
    """The closest codes, closest first. `scores` and `vectors` are those of the first so many."""

    distances: Floats
    keys: Indices
    scores: Floats | None = None
    vectors: Floats | None = None


class ApproximateSearch:
    """Searches one snapshot, among the selected items or else all. It keeps short shortlists for a larger k."""

    def __init__(
        self, index: InvertedLists, snapshot: LmdbReader, among: Selection | None, select_all: Callable[[], Selection]
    ) -> None:
        header, contents = snapshot.header, index.contents
        self._index, self._contents, self._metric = index, contents, header.spec.metric
        is_whole = header.revision >= contents.complete_from
        if among is None and not (is_whole and (contents.next_key, contents.count) == (header.next_key, header.count)):
            among = select_all()
        self._among = among
        self._kept: dict[bytes, _Shortlist] = {}
        # The items that the lists lack are a few outliers, which are kept in memory, and the unindexed.
        self._outliers, self._unindexed = contents.outliers, contents.outliers[:0]
        if among is not None and not is_whole:
            is_lacking = (index.lists_of(among.keys) < 0) | (among.keys >= contents.next_key)
            self._outliers, self._unindexed = self._unindexed, among.keys[is_lacking]
        elif among is not None and contents.next_key < header.next_key:
            self._unindexed = among.keys_from(contents.next_key)
        if len(outliers := self._outliers) > _MOST_OUTLIERS_IN_MEMORY:
            self._outliers, self._unindexed = outliers[:0], np.concatenate([self._selected(outliers), self._unindexed])

    def nearest(self, snapshot: LmdbReader, probes: Floats, k: int) -> list[Candidates | None]:
        """As `View.nearest`. None for a probe that is zero, or too far out to be compared with codes."""
        size = max(k + k // 8, _SHORTEST)
        answers: list[Candidates | None] = []
        for probe, point, shortlist, scanned in self._shortlists(snapshot, probes, k, size, self._unindexed):
            if shortlist is None:
                answers.append(None)
                continue
            wanted = size
            while len(shortlist.keys) == wanted < _WIDEST * k and self._is_blurred(shortlist, k):
                wanted *= 4
                codes = closest_codes(self._index, self._contents, point[None], wanted, self._among)
                shortlist = _Shortlist(*next(codes))
            answers.append(self._best(snapshot, probe, point, k, shortlist, scanned, self._selected))
        return answers

    def post_filtered(
        self, snapshot: LmdbReader, probes: Floats, k: int, passing: Callable[[Indices], Mask]
    ) -> list[Candidates | None]:
        """The nearest that pass, out of a longer unfiltered shortlist. None where too few of them do.

        For a filter that passes many items, this saves evaluating it on the whole collection.
        """
        header = snapshot.header
        share = np.count_nonzero(passing((_SAMPLE * header.next_key).astype(np.int64))) / len(_SAMPLE)
        share *= header.next_key / header.count
        if share < _LEAST_SHARE or (size := max(int(2 * k / min(share, 1)), _SHORTEST)) > _LONGEST_POST_FILTERED:
            return [None] * len(probes)

        def selected(keys: Indices) -> Indices:
            return keys[passing(keys)] if len(keys) else keys

        answers: list[Candidates | None] = []
        for probe, point, codes, scanned in self._shortlists(snapshot, probes, k, size, selected(self._unindexed)):
            answers.append(None)
            if codes and len(codes.keys) == size:
                passes = passing(codes.keys)
                shortlist = _Shortlist(codes.distances[passes], codes.keys[passes])
                # The end of a shortlist lacks more of the true neighbours than its start.
                if self._bar(shortlist, k - 1) < codes.distances[3 * size // 4]:
                    answers[-1] = self._best(snapshot, probe, point, k, shortlist, scanned, selected)
        return answers

    def _shortlists(
        self, snapshot: LmdbReader, probes: Floats, k: int, size: int, unindexed: Indices
    ) -> Iterator[tuple[Floats, Floats, _Shortlist | None, _Scanned | None]]:
        """Each probe with its point, its `size` closest codes, and its k closest of the `unindexed`."""
        points, representable = self._index.quantizer.points(probes)
        kept = [self._kept.get(probe.tobytes()) if size == _SHORTEST else None for probe in probes]
        is_new = [fits and not shortlist for fits, shortlist in zip(representable.tolist(), kept, strict=True)]
        found = closest_codes(self._index, self._contents, points if all(is_new) else points[is_new], size, self._among)
        outside = scan(snapshot, probes, k, unindexed) if len(unindexed) else [None] * len(probes)
        for place, shortlist in enumerate(kept):
            checkpoint()
            if is_new[place]:
                shortlist = _Shortlist(*next(found))
                if size == _SHORTEST and len(self._kept) < _MOST_KEPT:
                    self._kept[probes[place].tobytes()] = shortlist
            yield probes[place], points[place], shortlist, outside[place]

    def _best(
        self,
        snapshot: LmdbReader,
        probe: Floats,
        point: Floats,
        k: int,
        shortlist: _Shortlist,
        scanned: _Scanned | None,
        selected: Callable[[Indices], Indices],
    ) -> Candidates:
        """Of the shortlist, the scanned items and the selected outliers, by their stored vectors."""
        bar = self._bar(shortlist, k - 1)
        keys, scores, vectors = self._rescored(snapshot, shortlist, probe, bar)
        others = [scanned] if scanned else []
        if len(self._outliers):
            offsets = self._index.points_of_outliers(self._outliers, snapshot) - point
            # NaN, which stands for an outlier whose point is not known, must pass.
            if len(near := selected(self._outliers[~(np.vecdot(offsets, offsets) > bar)])):
                others.append((near, exact_scores(self._metric, snapshot.vectors(near), probe)))
        if others:
            keys, scores = map(np.concatenate, zip((keys, scores), *others, strict=True))
        return best(snapshot, keys, scores, k, None if others else vectors)

    def _selected(self, keys: Indices) -> Indices:
        return keys[self._among.holds(keys)] if self._among is not None and len(keys) else keys

    def _is_blurred(self, shortlist: _Shortlist, k: int) -> bool:
        """Whether its last code cannot be told from those amid the best k."""
        return bool(shortlist.distances[-1] <= self._bar(shortlist, k // 2))

    def _bar(self, shortlist: _Shortlist, place: int) -> float:
        """The squared distance up to which a code may stand for a closer item than the one at this place."""
        if place >= len(shortlist.keys):
            return np.inf
        square = float(shortlist.distances[place])
        # Rounding to 256 levels is off by a 12th of a step's square, and float32 adds an error of its own.
        deviation = 2 * (square / 12) ** 0.5 * (2 * self._index.quantizer.reach / 255) + 1e-6 * square
        return float(square + _MARGIN * deviation)

    def _rescored(
        self, snapshot: LmdbReader, shortlist: _Shortlist, probe: Floats, bar: float
    ) -> tuple[Indices, Floats, Floats | None]:
        """The keys of the codes within the bar, with their exact scores, and their vectors unless they are many."""
        keys = shortlist.keys[: shortlist.distances.searchsorted(np.float32(bar), "right")]
        if len(keys) > MOST_VECTORS:
            parts = np.array_split(keys, len(keys) // 1024)
            return (
                keys,
                np.concatenate([exact_scores(self._metric, snapshot.vectors(part), probe) for part in parts]),
                None,
            )
        known = 0 if shortlist.scores is None else min(len(shortlist.scores), len(keys))
        vectors = snapshot.vectors(keys[known:])
        scores = exact_scores(self._metric, vectors, probe)
        if shortlist.scores is not None and shortlist.vectors is not None:
            scores = np.concatenate([shortlist.scores[:known], scores])
            vectors = np.concatenate([shortlist.vectors[:known], vectors])
        shortlist.scores, shortlist.vectors = scores, vectors
        return keys, scores, vectors
