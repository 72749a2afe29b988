"""What extractors produce, and what measures and rankers work on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Array = Floats | Indices
Arrays = Mapping[str, Array]
# Left, top, right and bottom, in fractions of a picture.
Box = tuple[float, float, float, float]


def unit(vectors: Floats) -> Floats:
    """Scales along the last axis to length 1. A zero vector stays zero."""
    with np.errstate(all="ignore"):
        squares = np.vecdot(vectors, vectors)
    if squares.size and not (squares.min() > 1e-24 and squares.max() < 1e36):
        # Several times slower, but safe from underflow and overflow.
        squares = np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64)
        squares = np.where(squares > 0, squares, 1)
    scaled: Floats = vectors * (1 / np.sqrt(squares)).astype(np.result_type(vectors, np.float32), copy=False)[..., None]
    return scaled


@dataclass(frozen=True, eq=False)
class Regions:
    """The parts of one picture: at least one.

    vectors: (regions, dimensions). weights: (regions,), summing to 1.
    boxes: (regions, 4), as left, top, right and bottom in fractions of the picture.
    """

    vectors: Floats
    weights: Floats
    boxes: Floats


@dataclass(frozen=True, eq=False)
class Features:
    """One item's vector, of shape (dimensions,), and any regions and named arrays that the extractor gives."""

    vector: Floats
    regions: Regions | None = None
    arrays: Arrays = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RegionBatch:
    """The regions of several pictures, end to end. Picture i owns rows offsets[i]:offsets[i + 1]."""

    vectors: Floats
    weights: Floats
    boxes: Floats
    offsets: Indices

    @classmethod
    def of(cls, pictures: Sequence[Regions]) -> Self:
        offsets = np.cumsum([0, *(len(regions.weights) for regions in pictures)])
        if not pictures:
            empty = np.empty((0, 4), np.float32)
            return cls(empty[:, :0], empty[:, 0], empty, offsets)
        return cls(
            np.concatenate([regions.vectors for regions in pictures]),
            np.concatenate([regions.weights for regions in pictures]),
            np.concatenate([regions.boxes for regions in pictures]),
            offsets,
        )

    @property
    def starts(self) -> Indices:
        """Each picture's first row, as `numpy.ufunc.reduceat` takes them."""
        return self.offsets[:-1]

    @property
    def counts(self) -> Indices:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, picture: int) -> Regions:
        rows = slice(self.offsets[picture], self.offsets[picture + 1])
        return Regions(self.vectors[rows], self.weights[rows], self.boxes[rows])

    def take(self, pictures: Indices) -> "RegionBatch":
        counts = self.counts[pictures]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.repeat(self.starts[pictures] - offsets[:-1], counts) + np.arange(offsets[-1])
        return RegionBatch(self.vectors[rows], self.weights[rows], self.boxes[rows], offsets)

    @classmethod
    def join(cls, batches: Sequence["RegionBatch"]) -> Self:
        return cls(
            np.concatenate([batch.vectors for batch in batches]),
            np.concatenate([batch.weights for batch in batches]),
            np.concatenate([batch.boxes for batch in batches]),
            np.cumsum(np.concatenate([[0], *(batch.counts for batch in batches)])),
        )


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """The features of several items. vectors: (items, dimensions).

    `keys` is the engine's, for caching: it names the stored items, with -1 for others.
    """

    vectors: Floats
    regions: RegionBatch | None = None
    keys: Indices | None = None

    @classmethod
    def of(cls, items: Sequence[Features]) -> Self:
        """Stacks one or more items. The batch has regions only if all of them do."""
        regions = [item.regions for item in items if item.regions is not None]
        return cls(
            np.stack([item.vector for item in items]), RegionBatch.of(regions) if len(regions) == len(items) else None
        )

    @staticmethod
    def join(*batches: "FeatureBatch") -> "FeatureBatch":
        """Puts batches end to end. The result has regions only if all that hold items do."""
        filled = [batch for batch in batches if len(batch)]
        if len(filled) <= 1:
            return filled[0] if filled else batches[0]
        regions = [batch.regions for batch in filled if batch.regions is not None]
        return FeatureBatch(
            np.concatenate([batch.vectors for batch in filled]),
            RegionBatch.join(regions) if len(regions) == len(filled) else None,
            np.concatenate([np.full(len(batch), -1) if batch.keys is None else batch.keys for batch in filled]),
        )

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, item: int) -> Features:
        return Features(self.vectors[item], None if self.regions is None else self.regions[item])

    def __iter__(self) -> Iterator[Features]:
        return (self[item] for item in range(len(self)))

    def take(self, items: Indices) -> "FeatureBatch":
        regions = None if self.regions is None else self.regions.take(items)
        return FeatureBatch(self.vectors[items], regions, None if self.keys is None else self.keys[items])
