"""Searches inverted lists with an adaptive `nprobe`: each query goes on while farther lists still yield neighbours.

No fixed number of lists would do: a probe amid a cluster needs a few, and one far from any item needs most.
"""

import numpy as np

from lookalike_plugins.backends.lmdb.filters.selection import Selection
from lookalike_plugins.backends.lmdb.index.inverted_lists import Contents, InvertedLists
from lookalike_server.api import Floats, Indices, checkpoint

# The first round scans at least FIRST_LISTS lists, holding at least FIRST_ITEMS items for each of the k wanted.
FIRST_LISTS = 8
FIRST_ITEMS = 4
# A query has settled once the farther half of the items scanned gave at most this share of (k - _FIRST_FEW) results.
LATE_SHARE = 0.1
_FIRST_FEW, _FEWEST_JUDGED = 48, 64
# It then also scans any list whose points could be close enough, within this many standard deviations. The number is
# large because the estimate assumes spherical lists, and real ones are not.
DEVIATIONS = 8
_COUNTED_KEYS = 2**16


def shortlists(
    index: InvertedLists, contents: Contents, points: Floats, k: int, among: Selection | None
) -> tuple[Floats, Indices]:
    """(points, at least k): the squared distances and keys of the closest codes, closest first, padded with key -1."""
    k = max(k, _FEWEST_JUDGED)
    sizes = contents.sizes if among is None else _spread(index, contents, among)
    occupied = np.flatnonzero(sizes)
    to_lists = index.quantizer.distances(points)
    order = occupied.take(to_lists.take(occupied, axis=1).argsort(axis=1))
    to_lists += np.einsum("ij,ij->i", points, points)[:, None]
    covered = sizes[order].cumsum(axis=1)
    distances, keys = np.full((len(points), k), np.inf, np.float32), np.full((len(points), k), -1)
    # For each probe that goes on, how many lists it has scanned, and will have after this round.
    spans = {probe: (0, max(_reach(row, FIRST_ITEMS * k), FIRST_LISTS)) for probe, row in enumerate(covered)}
    while spans and len(occupied):
        checkpoint()
        lists = np.full((len(spans), min(max(stop - start for start, stop in spans.values()), len(occupied))), -1)
        for row, (probe, (start, stop)) in zip(lists, spans.items(), strict=True):
            next_lists = order[probe, start:stop]
            row[: len(next_lists)] = next_lists
        found = index.scan(points[list(spans)], lists, k, among, contents.next_key)
        for (probe, (start, stop)), near, near_keys in zip(list(spans.items()), *found, strict=True):
            if start:
                near, near_keys = np.concatenate([distances[probe], near]), np.concatenate([keys[probe], near_keys])
            best = np.where(near_keys < 0, np.inf, near).argsort(kind="stable")[:k]
            distances[probe], keys[probe] = near[best], near_keys[best]
            if stop >= len(occupied):
                del spans[probe]
            elif not _has_settled(index, keys[probe], order[probe, :stop], covered[probe, :stop]):
                spans[probe] = stop, _reach(covered[probe], 2 * covered[probe, stop - 1])
            elif more := _within_chance(index, to_lists[probe], order[probe, stop:], distances[probe, k // 4]):
                spans[probe] = stop, stop + min(more, stop)
            else:
                del spans[probe]
    return distances, keys


def _reach(covered: Floats, items: float) -> int:
    """How many lists it takes to cover so many items."""
    return int(covered.searchsorted(items)) + 1


def _has_settled(index: InvertedLists, keys: Indices, scanned: Indices, covered: Floats) -> bool:
    if keys[-1] < 0:
        return False
    is_late = np.zeros(len(index.quantizer.centroids), bool)
    is_late[scanned[min(_reach(covered, covered[-1] / 2), len(scanned) - FIRST_LISTS // 2) :]] = True
    return bool(np.count_nonzero(is_late[index.lists_of(keys)]) <= LATE_SHARE * (len(keys) - _FIRST_FEW))


def _within_chance(index: InvertedLists, to_lists: Floats, left: Indices, bar: float) -> int:
    """How many more lists to scan, to include all that may hold a point closer than `bar`.

    For a query far from all items, a few lists can hold all the best so far by chance, while others hold better.
    """
    squares, radii = to_lists.take(left).clip(0), index.quantizer.radii.take(left)
    deviations = 2 * radii * np.sqrt(squares / index.quantizer.centroids.shape[1])
    return int(np.flatnonzero(squares + radii**2 - DEVIATIONS * deviations < bar).max(initial=-1)) + 1


def _spread(index: InvertedLists, contents: Contents, among: Selection) -> Floats:
    """About how many of the selected items each list holds, and 0 only if it has none."""
    if among.count > 0.9 * contents.count:
        return contents.sizes.astype(float)
    if (spread := among.spreads.get(contents)) is None:
        step = among.count // _COUNTED_KEYS + 1
        counts = np.bincount(index.lists_of(among.every(step)) + 1, minlength=len(contents.sizes) + 1)[1:]
        spread = among.spreads[contents] = counts * step + (0.01 if step > 1 else 0.0)
    return spread
