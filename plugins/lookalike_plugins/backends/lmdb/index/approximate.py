"""Nearest items by way of inverted lists: codes pick a shortlist, and the stored vectors order it."""

from collections.abc import Callable

import numpy as np

from lookalike_plugins.backends.lmdb.filters.selection import Selection
from lookalike_plugins.backends.lmdb.index.inverted_lists import Contents, InvertedLists
from lookalike_plugins.backends.lmdb.index.probing import shortlists
from lookalike_plugins.backends.lmdb.index.scanning import scan
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Candidates, Floats, Indices, checkpoint
from lookalike_server.api.scoring import best, exact_scores

# A shortlist is widened, to at most about _WIDEST times k, until its last distance is _SURE_GAP standard deviations of
# the quantisation error past that of rank k / 2.
_WIDEST, _SURE_GAP = 16, 4
_BYTES_AT_ONCE = 2**25


def approximate_nearest(
    index: InvertedLists,
    snapshot: LmdbReader,
    probes: Floats,
    k: int,
    among: Selection | None,
    select_all: Callable[[], Selection],
) -> list[Candidates]:
    """As `View.nearest`, among the selected items or else all."""
    header, contents = snapshot.header, index.contents
    is_whole = header.revision >= contents.complete_from
    if among is None and not (is_whole and (contents.next_key, contents.count) == (header.next_key, header.count)):
        among = select_all()
    unindexed = contents.outliers if among is None else _unindexed(index, contents, among)
    points, representable = index.quantizer.points(probes)
    if not representable.all():
        return [best(snapshot, *found, k) for found in scan(snapshot, probes, k, (among or select_all()).keys)]
    outside = scan(snapshot, probes, k, unindexed) if len(unindexed) else None
    answers: dict[int, Candidates] = {}
    pending, size = list(range(len(probes))), k + max(k // 8, 16)
    while pending:
        step = max(_BYTES_AT_ONCE // (4 * header.dimensions * size), 1)
        for start in range(0, len(pending), step):
            group = pending[start : start + step]
            distances, found = shortlists(index, contents, points[group], size, among)
            for probe, rough, keys in zip(group, distances[:, :size], found[:, :size], strict=True):
                checkpoint()
                keys = keys[keys >= 0]
                scores = _rescored(snapshot, keys, probes[probe])
                if k < len(keys) == size < _WIDEST * k and _is_too_coarse(index, rough, scores, k):
                    continue
                if outside is not None:
                    more_keys, more_scores = outside[probe]
                    keys, scores = np.concatenate([keys, more_keys]), np.concatenate([scores, more_scores])
                answers[probe] = best(snapshot, keys, scores, k)
        pending, size = [probe for probe in pending if probe not in answers], 4 * size
    return [answers[probe] for probe in range(len(probes))]


def _unindexed(index: InvertedLists, contents: Contents, among: Selection) -> Indices:
    """The selected keys that the lists lack, ascending."""
    if among.revision < contents.complete_from:
        return among.keys[(index.lists_of(among.keys) < 0) | (among.keys >= contents.next_key)]
    newer = among.keys_from(contents.next_key)
    return (
        np.concatenate([contents.outliers[among.holds(contents.outliers)], newer]) if len(contents.outliers) else newer
    )


def _rescored(snapshot: LmdbReader, keys: Indices, probe: Floats) -> Floats:
    step = max(_BYTES_AT_ONCE // (16 * len(probe)), 1)
    parts = (snapshot.vectors(keys[start : start + step]) for start in range(0, len(keys), step))
    return np.concatenate([np.empty(0), *(exact_scores(snapshot.header.spec.metric, part, probe) for part in parts)])


def _is_too_coarse(index: InvertedLists, rough: Floats, scores: Floats, k: int) -> bool:
    """Whether the codes are too coarse to tell the best from what lies past the shortlist, as among near copies."""
    quantizer = index.quantizer
    true = -2 * scores if quantizer.metric == "cosine" else -scores / quantizer.scale**2
    return bool(rough[-1] - rough[k // 2] <= _SURE_GAP * (rough - true).std())
