"""Checks of `group_by` that hold on any backend."""

import numpy as np

from lookalike import Id, Item
from lookalike_server.api.filters import identity

# Far from the example lie groups that a filter for the near ones, `$nin: [0, 1, 2]`, would wrongly leave out.
RARE = [[0], [0, 1], [1, 1], [], True, "1", 1.5, None, None]
SIZE = 6000


def fill_albums(collection):
    """Three large albums, each in its own direction, and a few items of rare groups far from the item "0"."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(SIZE + len(RARE), 8)) / 4
    albums = [*(n % 3 for n in range(SIZE)), *RARE]
    centres = [*np.eye(8)[albums[:SIZE]], *[-np.eye(8)[0]] * len(RARE)]
    collection.add(
        Item(str(n), vector=centre + noise[n], metadata={"n": n} | ({} if album is None else {"album": album}))
        for n, (album, centre) in enumerate(zip(albums, centres, strict=True))
    ).raise_for_failures()


def assert_grouped_as_by_hand(collection, **query):
    seen, expected = set(), []
    for hit in collection.search(**query, limit=10_000):
        album = hit.metadata.get("album")
        if album is None or identity(album) not in seen:
            expected.append(hit)
            seen.add(identity(album) if album is not None else None)
    assert len(expected) > 1
    for offset, limit in (0, 50), (0, 2), (4, 3):
        found = collection.search(**query, group_by="album", offset=offset, limit=limit)
        assert found == expected[offset : offset + limit]


def items_read_for_few_groups(collection, monkeypatch, reader):
    """How many items a search that runs out of groups has the class `reader` read."""
    read, items = [], reader.items
    monkeypatch.setattr(reader, "items", lambda self, keys: read.append(len(keys)) or items(self, keys))
    assert len(collection.search(like=Id("0"), ranker="knn", group_by="album", limit=50)) == 3 + len(RARE)
    return sum(read)
