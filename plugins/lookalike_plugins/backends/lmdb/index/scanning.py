"""Exact search straight from LMDB's blocks, in a few megabytes of memory."""

from collections.abc import Iterator

from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Floats, Indices
from lookalike_server.api.exact import Block, closest

_READ_AT_ONCE = 1024
# Below this share of the items, fetching the wanted ones beats passing over all.
_FETCH_SHARE = 1 / 4


def scan(snapshot: LmdbReader, probes: Floats, k: int, among: Indices | None) -> list[tuple[Indices, Floats]]:
    """For each probe, the keys and exact scores of its k closest, and of all that tie with them.

    `among` holds ascending keys; None stands for all.
    """
    metric = snapshot.header.spec.metric
    blocks = (Block.of(metric, keys, vectors) for keys, vectors in _batches(snapshot, among) if len(keys))
    return closest(metric, blocks, probes, k)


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
