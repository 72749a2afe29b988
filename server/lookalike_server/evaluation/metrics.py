"""The measures of quality."""

from collections.abc import Sequence, Set

import numpy as np

from lookalike_server.api import Floats


def precision_by_k(relevant: Sequence[bool], depth: int) -> Floats:
    """(depth,): the relevant share of the first k hits, for k from 1. A missing hit is a wrong one."""
    return np.cumsum(_padded(relevant, depth)) / np.arange(1, depth + 1)


def average_precision(relevant: Sequence[bool], total: int, depth: int) -> float:
    """AP@depth: the sum of P@k at each relevant hit, over as many of the `total` relevant items as `depth` can hold."""
    return float(precision_by_k(relevant, depth) @ _padded(relevant, depth)) / min(total, depth)


def mqur(labels: Set[str], examples: Sequence[Set[str]]) -> float:
    """Multiple-query unique relevance, from Hsiao, Calder and Hero, "Pareto-depth for multiple-query image retrieval".

    The share of the examples' labels that an item has; 0 unless it has, for each example, one that no other has.
    """
    own = [label for label in labels if sum(label in example for example in examples) == 1]
    if any(example.isdisjoint(own) for example in examples):
        return 0.0
    sought = {label for example in examples for label in example}
    return len(labels & sought) / len(sought)


def ndcg_by_k(gains: Sequence[float], depth: int) -> Floats:
    """(depth,): (g₁ + Σ gᵢ / log₂ i) / (1 + Σ 1 / log₂ i), with i from 2 to k, as in the same paper."""
    discounts = 1 / np.log2(np.maximum(np.arange(1, depth + 1), 2))
    return np.cumsum(_padded(gains, depth) * discounts) / np.cumsum(discounts)


def _padded(values: Sequence[float], length: int) -> Floats:
    padded = np.zeros(length)
    padded[: len(values)] = values[:length]
    return padded
