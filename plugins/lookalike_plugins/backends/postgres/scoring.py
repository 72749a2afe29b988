"""Exact closeness, which pgvector's float32 sums cannot give. Higher is closer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_server.api import Floats, Indices, Metric, Reader, unit

_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW = float(np.finfo(np.float32).smallest_normal)
# Scores that agree to this many digits tie. The slack keeps all that might among the contenders.
_DIGITS = 12
_TIE_SLACK = 1e-10


@dataclass(frozen=True, eq=False)
class Block:
    """keys: (items,). vectors: (items, dimensions). lengths: (items,), in float64."""

    keys: Indices
    vectors: Floats
    lengths: Floats

    @classmethod
    def of(cls, keys: Indices, vectors: Floats) -> Self:
        return cls(keys, vectors, np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)))

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.vectors.nbytes + self.lengths.nbytes

    def contenders(self, metric: Metric, probe: Floats, k: int) -> tuple[Indices, Floats]:
        """The keys and exact scores of all that a float32 product, at its worst error, leaves among the k closest."""
        probe = probe.astype(np.float64)
        rough = self.vectors @ unit(probe).astype(np.float32)
        errors = (len(probe) + 2) * (_EPSILON * self.lengths + _UNDERFLOW)
        if metric == "cosine":
            scales = 1 / np.where(self.lengths > 0, self.lengths, np.inf)
            rough, errors = rough * scales, errors * scales + _TIE_SLACK
        else:
            # −|x − p|² = 2 x·p − |x|² + a constant.
            reach, squares = np.linalg.norm(probe), self.lengths**2
            rough, errors = 2 * reach * rough - squares, 2 * reach * errors + _TIE_SLACK * (squares + reach**2)
        rows = np.flatnonzero(rough + errors >= _kth_highest(rough - errors, k))
        return self.keys[rows], scores_of(metric, self.vectors[rows], probe)


def _kth_highest(scores: Floats, k: int) -> float:
    return float(np.partition(scores, -k)[-k]) if len(scores) > k else -np.inf


def scores_of(metric: Metric, vectors: Floats, probe: Floats) -> Floats:
    # einsum, unlike BLAS, gives a row the same last bits wherever it stands.
    vectors, probe = vectors.astype(np.float64), probe.astype(np.float64)
    if metric == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) * (probe @ probe))
        cosines: Floats = np.einsum("ij,j->i", vectors, probe) / np.where(lengths > 0, lengths, 1)
        return cosines.round(_DIGITS)
    vectors -= probe
    fractions, exponents = np.frexp(-np.einsum("ij,ij->i", vectors, vectors))
    rounded: Floats = np.ldexp(fractions.round(_DIGITS), exponents)
    return rounded


def leading(keys: Indices, scores: Floats, k: int) -> tuple[Indices, Floats]:
    """The k of highest score, and any that tie with the last."""
    kept = scores >= _kth_highest(scores, k)
    return keys[kept], scores[kept]


def best(reader: Reader, keys: Indices, scores: Floats, k: int) -> Indices:
    """The k keys of highest score, in order. Ids are read only to break ties."""
    keys, scores = leading(keys, scores, k)
    order = np.argsort(-scores)
    keys, scores = keys[order], scores[order]
    if len(same := np.flatnonzero(scores[1:] == scores[:-1])):
        tied = np.union1d(same, same + 1)
        ids = [item.id for item in reader.items(keys[tied])]
        keys[tied] = [key for _, _, key in sorted(zip((-scores[tied]).tolist(), ids, keys[tied].tolist(), strict=True))]
    return keys[:k]
