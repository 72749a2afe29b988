"""A part of a picture as a direction among patch codes, and where other pictures hold it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_plugins.patches.codes import (
    BITS,
    INDEXED_BITS,
    PATCHES,
    Bits,
    Patches,
    codebook,
    hamming,
    products,
    signs,
)
from lookalike_server.api import CodeIndex, Example, Floats, Indices, unit

# The weight of the patches round the box, against those in it. It is less where they are not many more than this.
_BACKGROUND, _FEW_PATCHES = 0.6, 20
# A picture's score is its best patch's, less so much of the mean of this share of its patches, the best.
# Otherwise a large lookalike would beat the thing itself where that is small.
_CONTRAST, _RIVALS = 0.4, 0.1
# A picture's best patches stand for the part in it, with weights exp(sharpness × score).
_POOLED, _SHARPNESS = 6, 10
_MOST_COMPARED = 24
# So many codes of the index are read, whatever its size.
_BUDGET = 64_000
# A box holds the patches round the best one that get this share of the way from the usual score to the best.
_BOX_LEVEL = 0.6


@dataclass(frozen=True, eq=False)
class Part:
    """Mean codes of a crop: `inside` and `outside` its box in the whole picture, and `shrunk` to a few patches.

    `bits` are some of the patches in the box.
    """

    inside: Floats
    outside: Floats
    outside_weight: float
    shrunk: Floats
    bits: Bits

    @classmethod
    def of(cls, example: Example) -> Self | None:
        """None unless it is a crop that was read as a part."""
        if example.whole is None or example.box is None or (own := Patches.of(example.array(PATCHES))) is None:
            return None
        shrunk = signs(own.bits).mean(axis=0)
        if (whole := Patches.of(example.whole.array(PATCHES))) is None:
            return cls(shrunk, shrunk, 0, shrunk, own.bits)
        shares, codes = whole.shares(example.box), signs(whole.bits)
        shares /= max(shares.max(), 1e-30)
        inside, count = shares**2 @ codes / max(float(shares @ shares), 1), np.count_nonzero(shares == 0)
        outside, mostly = codes[shares == 0].sum(axis=0) / max(count, 1), whole.bits[shares >= shares.max() / 2]
        bits = mostly[:: -(-len(mostly) // _MOST_COMPARED)]
        return cls(inside, outside, _BACKGROUND * count / (count + _FEW_PATCHES), shrunk, bits)

    def direction(self, centre: Floats | float = 0.0) -> Floats:
        """Of unit length, as seen from `centre`, the mean of the codes that it is to be told from."""
        background = self.outside_weight * (self.outside - centre)
        return unit(unit(self.inside - centre) + unit(self.shrunk - centre) - background)

    def similarities(self, pictures: Bits) -> Floats:
        """1 for the picture that it was cut from. It depends on no other picture, so it compares across searches."""
        direction = self.direction()
        in_all = unit(pooled(pictures, products(direction[None], pictures)[0])) @ direction
        best: Floats = np.maximum(self.sameness(pictures), in_all)
        return best

    def sameness(self, pictures: Bits) -> Floats:
        """The mean cosine from each of the crop's patches to its closest in each picture."""
        cosines: Floats = 1 - hamming(self.bits, pictures).min(axis=2).mean(axis=0) * 2 / BITS
        return cosines


def presence(scores: Floats) -> Floats:
    """From each patch's score to the picture's, along the last axis."""
    ascending = np.sort(scores)
    standing_out: Floats = ascending[..., -1] - _CONTRAST * mean_of_best(ascending, _RIVALS)
    return standing_out


def mean_of_best(ascending: Floats, share: float) -> Floats:
    mean: Floats = ascending[..., -max(round(share * ascending.shape[-1]), 1) :].mean(axis=-1)
    return mean


def pooled(pictures: Bits, scores: Floats) -> Floats:
    """(pictures, bits): the mean code of each one's best patches. scores: (pictures, patches)."""
    best = np.argpartition(scores, -min(_POOLED, scores.shape[1]), axis=1)[:, -_POOLED:]
    rows = np.arange(len(pictures))[:, None]
    weights = np.exp(_SHARPNESS * scores[rows, best])
    means: Floats = ((weights / weights.sum(axis=1, keepdims=True))[:, None] @ signs(pictures[rows, best]))[:, 0]
    return means


def holders(direction: Floats, index: CodeIndex, count: int) -> Indices:
    """The keys of the pictures in the index with the best patches, best first."""
    sought = direction[None, :INDEXED_BITS]
    cells = np.argsort(-products(sought, codebook()["cells"])[0], kind="stable").astype(np.uint16)
    keys, bits = index.postings(cells, _BUDGET)
    losses = -products(sought, bits.view(np.uint8))[0]
    # A picture seldom has many good patches in the index. Ties go by key, since an index's order is arbitrary.
    (best,) = (losses <= np.partition(losses, most := min(4 * count, len(keys)) - 1)[most:][:1]).nonzero()
    ordered: Indices = keys[best[np.lexsort((keys[best], losses[best]))]]
    return ordered.take(np.sort(np.unique(ordered, return_index=True)[1])[:count])


def box_of(direction: Floats, picture: Patches) -> tuple[float, float, float, float]:
    """Round the best patch and the good ones that touch it, in fractions."""
    from scipy.ndimage import find_objects, label

    scores = products(direction[None], picture.bits)[0].reshape(picture.grid)
    usual = min(np.median(scores), scores.max() / 4)
    blobs, _ = label(scores >= min(usual + _BOX_LEVEL * (scores.max() - usual), scores.max()), np.ones((3, 3)))
    (down, across), (rows, columns) = find_objects(blobs)[blobs.flat[scores.argmax()] - 1], picture.grid
    return across.start / columns, down.start / rows, across.stop / columns, down.stop / rows
