"""The records, filters and checks that the topics of the contract share."""

import hashlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import ArrayLike

from lookalike_server.api import (
    Backend,
    CollectionSpec,
    Features,
    Filter,
    Floats,
    Indices,
    Item,
    Metadata,
    Metric,
    ModelStamp,
    PictureInfo,
    Reader,
    Reason,
    Record,
    RefusalError,
    Regions,
    StoredArray,
    Value,
    View,
)
from lookalike_server.api.filters import And, Compare, Exists, In, Not, Or

NAME = "photos"
SPEC = CollectionSpec("vectors", "fingerprint", "cosine")
STAMP = ModelStamp(count=3, turnover=5)
PATIENCE_S = 30

ODD_IDS = [
    *("a", "A", "a ", "a\0", "a\0b", "\0", "%_'\"\\/", "é", "e\u0301", "\uffff", "😀"),
    *("p" * 399, "p" * 400, "p" * 401, "p" * 399 + "é", "p" * 399 + "è", "😀" * 1024),
    *("p" * 4095 + last for last in "cab"),
]
ODD_VALUES: list[Value] = [
    *(True, False, 0, 1, 1.0, 0.1, -1e300, "1", "", "a\0b", "é", "Z"),
    *(2**53, 2**53 + 1, float(2**53), 2**63 - 1, 2**63 - 2, -(2**63)),
    [],
    [1],
    [True],
    [1, "a", 2.5],
    ["a", 1],
]
FILTERS: list[Filter] = [
    *(In("x", (value,)) for value in ODD_VALUES),
    *(Compare("x", side, bound) for side in ("$gt", "$gte", "$lt", "$lte") for bound in (1, 2**53, "a", False)),
    *(In("x", ()), In("x", (0, "a")), In("absent", (1,)), Exists("x"), Not(Exists("x")), Not(In("x", (1,)))),
    *(Exists("x", as_list=True), Not(Exists("x", as_list=True))),
    *(And(()), Or(()), And((Compare("x", "$gt", 2), Compare("x", "$lt", 2))), Or((In("x", (0,)), Exists("y")))),
]


def record(id_: str, vector: ArrayLike = (1, 0), **metadata: Value) -> Record:
    digest = hashlib.sha256(id_.encode()).digest()
    return Record(Item(id_, digest, metadata), Features(np.asarray(vector, np.float32)))


def put(backend: Backend, records: Sequence[Record], name: str = NAME) -> None:
    with backend.write(name) as transaction:
        transaction.put(records)


def delete(backend: Backend, ids: Sequence[str], name: str = NAME) -> None:
    with backend.write(name) as transaction:
        transaction.delete(keys_of(transaction, ids))


def wait_until_ready(backend: Backend, name: str = NAME) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not all(backend.refresh(info) for info in backend.collections() if info.name == name):
        assert time.monotonic() < deadline, "The backend's background work does not end."
        time.sleep(0.005)


def keys_of(reader: Reader, ids: Sequence[str]) -> Indices:
    found = reader.find(ids)
    return np.array([found[id_] for id_ in ids], np.int64)


def ids_of(reader: Reader, keys: Indices) -> list[str]:
    return [item.id for item in reader.items(keys)]


def nearest_ids(view: View, probe: ArrayLike, k: int, where: Filter | None = None) -> list[str]:
    (found,) = view.nearest(np.array([probe], np.float32), k, where, exact=True)
    return ids_of(view, found.keys)


def literal_nearest(records: Sequence[Record], probe: Floats, k: int, metric: Metric = "cosine") -> list[str]:
    """What `nearest` means, in plain Python."""

    def distance(candidate: Record) -> float:
        a, b = candidate.features.vector.tolist(), probe.tolist()
        if metric == "l2":
            return math.dist(a, b)
        lengths = math.hypot(*a) * math.hypot(*b)
        return -math.fsum(x * y for x, y in zip(a, b, strict=True)) / lengths if lengths else 0.0

    return [id_ for _, id_ in sorted((distance(each), each.item.id) for each in records)[:k]]


@contextmanager
def refused(reason: Reason) -> Iterator[None]:
    with pytest.raises(RefusalError) as caught:
        yield
    assert caught.value.reason == reason


def random_vectors(count: int, dimensions: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)


def numbered_records(vectors: Floats) -> list[Record]:
    """Records whose ids are not in the order of their keys."""
    return [record(f"{n * 7919 % 10007}", vector, n=n) for n, vector in enumerate(vectors)]


def picture_record(id_: str, regions: int) -> Record:
    values = random_vectors(regions, 3 + 1 + 4, seed=regions)
    item = replace(record(id_, year=2020).item, version="v1", picture=PictureInfo(640, 480, "JPEG", b"\0\xff"))
    features = Features(values[0, :5], Regions(values[:, :3], values[:, 3], values[:, 4:]))
    return Record(item, features, working_copy=values.tobytes() * 300, arrays={"points": StoredArray("1", values)})


def assert_holds(reader: Reader, records: Sequence[Record]) -> None:
    """The reader has just these records, whole."""
    keys = keys_of(reader, [each.item.id for each in records])
    assert reader.info.count == len(records)
    assert reader.matching(None).tolist() == sorted(keys.tolist())
    assert reader.items(keys) == [each.item for each in records]
    assert reader.vectors(keys).dtype == np.float32
    assert reader.vectors(keys).tolist() == [each.features.vector.tolist() for each in records]
    assert [reader.working_copy(key) for key in keys.tolist()] == [each.working_copy for each in records]
    assert reader.working_copies(keys) == [each.working_copy for each in records]
    assert list(map(described, reader.arrays(keys))) == [described(each.arrays) for each in records]
    batch = reader.regions(keys)
    for position, each in enumerate(records):
        if each.features.regions is None:
            assert batch is None
        else:
            assert batch is not None
            assert_array_equal(batch[position].vectors, each.features.regions.vectors)
            assert_array_equal(batch[position].weights, each.features.regions.weights)
            assert_array_equal(batch[position].boxes, each.features.regions.boxes)


def described(arrays: Mapping[str, StoredArray]) -> Mapping[str, object]:
    """Arrays in a form that `==` compares bit for bit."""
    return {name: (version, each.dtype, each.shape, each.tobytes()) for name, (version, each) in arrays.items()}


def typed(metadata: Metadata) -> Mapping[str, str]:
    """Tells apart what Python calls equal: True, 1 and 1.0."""
    return {name: repr(value) for name, value in metadata.items()}
