"""Exact search straight from LMDB's blocks, in a few megabytes of memory."""

from collections.abc import Iterator

import numpy as np

from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Floats, Indices, Metric, checkpoint, unit
from lookalike_server.api.scoring import exact_scores

_EPSILON = float(np.finfo(np.float32).eps)
# Below this, a sum of float32 squares may have lost digits to underflow.
_TINY = 1e-28
_READ_AT_ONCE = 1024
# Below this share of the items, fetching the wanted ones beats passing over all.
_FETCH_SHARE = 1 / 4


def scan(snapshot: LmdbReader, probes: Floats, k: int, among: Indices | None) -> list[tuple[Indices, Floats]]:
    """For each probe, the keys and exact scores of its k closest, and of all that tie with them.

    `among` holds ascending keys; None stands for all.
    """
    metric = snapshot.header.spec.metric
    leaders = [_Leaders(k) for _ in probes]
    for keys, vectors in _batches(snapshot, among):
        checkpoint()
        for probe, found, ceilings in zip(probes, leaders, _ceilings(metric, vectors, probes), strict=True):
            # Overflow leaves NaN, which must pass.
            hopeful = ~(ceilings < found.floor)
            if len(keys) > k and found.floor == -np.inf:
                likeliest = np.argpartition(-ceilings, k)[:k]
                hopeful = ~(ceilings < exact_scores(metric, vectors[likeliest], probe).min())
            if hopeful.any():
                found.add(keys[hopeful], exact_scores(metric, vectors[hopeful], probe))
    return [found.pruned() for found in leaders]


class _Leaders:
    """The best so far. Nothing below `floor` can be among the k best."""

    def __init__(self, k: int) -> None:
        self.floor = np.float64(-np.inf)
        self._k = self._room = k
        self._keys: list[Indices] = [np.empty(0, np.int64)]
        self._scores: list[Floats] = [np.empty(0)]

    def add(self, keys: Indices, scores: Floats) -> None:
        self._keys.append(keys)
        self._scores.append(scores)
        self._room -= len(keys)
        if self._room <= 0:
            self.pruned()

    def pruned(self) -> tuple[Indices, Floats]:
        keys, scores = np.concatenate(self._keys), np.concatenate(self._scores)
        if len(keys) >= self._k:
            self.floor = np.partition(scores, -self._k)[-self._k]
            keys, scores = keys[scores >= self.floor], scores[scores >= self.floor]
        self._keys, self._scores, self._room = [keys], [scores], len(keys) // 2
        return keys, scores


def _batches(snapshot: LmdbReader, among: Indices | None) -> Iterator[tuple[Indices, Floats]]:
    if among is None or len(among) == snapshot.header.count:
        yield from snapshot.blocks.batches(0)
    elif len(among) < _FETCH_SHARE * snapshot.header.count:
        for start in range(0, len(among), _READ_AT_ONCE):
            keys = among[start : start + _READ_AT_ONCE]
            yield keys, snapshot.blocks.read(keys)
    else:
        for keys, vectors in snapshot.blocks.batches(int(among[0])):
            wanted = among.take(among.searchsorted(keys), mode="clip") == keys
            yield keys[wanted], vectors[wanted]


def _ceilings(metric: Metric, vectors: Floats, probes: Floats) -> Floats:
    """(probes, vectors): the float32 score plus the most by which it can be off."""
    error = 2 * (vectors.shape[1] + 8) * _EPSILON
    with np.errstate(all="ignore"):
        if metric == "cosine":
            squares = np.einsum("ij,ij->i", vectors, vectors)
            lengths = np.where((squares > _TINY) & (squares < np.inf), np.sqrt(squares), np.nan)
            cosines: Floats = (vectors @ unit(probes).astype(np.float32).T).T / lengths + error
            return cosines
        # Near the probes, little cancels.
        centre = probes.mean(axis=0).astype(np.float32)
        vectors, offsets = vectors - centre, (probes - centre).astype(np.float32)
        squares = np.einsum("ij,ij->i", vectors, vectors) + np.einsum("ij,ij->i", offsets, offsets)[:, None]
        closeness: Floats = 2 * (vectors @ offsets.T).T - (1 - error) * squares + _TINY
        closeness[np.isinf(closeness)] = np.nan
        return closeness
