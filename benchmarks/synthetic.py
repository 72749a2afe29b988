"""A synthetic set of any size, made from a few thousand real vectors.

Each vector mixes a real one with two of its 50 nearest neighbours, and adds a little noise. Such a set is more
clustered than real photos are, so it flatters an index: check recall on real vectors too.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS = 50
# The noise's length, beside vectors of length 1.
NOISE = 0.1
_AT_ONCE = 2048


def synthetic(vectors_file: str | Path, count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """(count, dimensions) unit vectors, and for each the number of its real vector's category.

    The file is an .npz with `vectors` and `labels`. A smaller set is the start of a larger one of the same seed,
    so draw queries with another.
    """
    with np.load(vectors_file) as file:
        real = _unit(file["vectors"].astype(np.float32))
        _, categories = np.unique(file["labels"], return_inverse=True)
    neighbours = _neighbours(real)
    dimensions = real.shape[1]
    random = np.random.default_rng(seed)
    vectors, labels = np.empty((count, dimensions), np.float32), np.empty(count, np.int64)
    for start in range(0, count, _AT_ONCE):
        sources = random.integers(len(real), size=_AT_ONCE)
        first = random.integers(NEIGHBOURS, size=_AT_ONCE)
        second = (first + random.integers(1, NEIGHBOURS, size=_AT_ONCE)) % NEIGHBOURS
        parents = np.column_stack([sources, neighbours[sources, first], neighbours[sources, second]])
        weights = random.dirichlet(np.ones(3), _AT_ONCE).astype(np.float32)
        mixed = _unit(np.einsum("ip,ipd->id", weights, real[parents]))
        mixed += NOISE / dimensions**0.5 * random.standard_normal(mixed.shape, np.float32)
        vectors[start : start + _AT_ONCE] = _unit(mixed)[: count - start]
        labels[start : start + _AT_ONCE] = categories[sources[: count - start]]
    return vectors, labels


def _neighbours(real: NDArray[np.float32]) -> NDArray[np.int64]:
    """(vectors, NEIGHBOURS), without each vector itself."""
    found = []
    for start in range(0, len(real), _AT_ONCE):
        distances = -real[start : start + _AT_ONCE] @ real.T
        np.fill_diagonal(distances[:, start:], np.inf)
        found.append(np.sort(distances.argpartition(NEIGHBOURS)[:, :NEIGHBOURS]))
    return np.concatenate(found)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
