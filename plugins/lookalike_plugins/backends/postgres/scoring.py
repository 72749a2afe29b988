"""Exact closeness, which pgvector's float32 sums cannot give. Higher is closer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_server.api import Floats, Indices, Metric, unit
from lookalike_server.api.scoring import TIE_SLACK, exact_scores, kth_highest, product_errors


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
        errors = product_errors(self.lengths, len(probe))
        if metric == "cosine":
            scales = 1 / np.where(self.lengths > 0, self.lengths, np.inf)
            rough, errors = rough * scales, errors * scales + TIE_SLACK
        else:
            # −|x − p|² = 2 x·p − |x|² + a constant.
            reach, squares = np.linalg.norm(probe), self.lengths**2
            rough, errors = 2 * reach * rough - squares, 2 * reach * errors + TIE_SLACK * (squares + reach**2)
        rows = np.flatnonzero(rough + errors >= kth_highest(rough - errors, k))
        return self.keys[rows], exact_scores(metric, self.vectors[rows], probe)
