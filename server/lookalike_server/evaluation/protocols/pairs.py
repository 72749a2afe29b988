"""The protocol for pictures that hold two things at once."""

import time
from collections import Counter
from itertools import combinations
from typing import ClassVar

import numpy as np

from lookalike import Collection, Id
from lookalike.errors import invalid
from lookalike_server.evaluation.datasets import Labels
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import mqur, ndcg_by_k
from lookalike_server.evaluation.protocols.base import DEPTH, Axes, Examples, Protocol, Trial


class Pairs(Protocol):
    """Two examples, each with one label of a pair and without the other. The best hits have the labels of both."""

    name = "pairs"
    mode = "all_of"
    default_queries = 400
    axes: ClassVar = {"ndcg-by-k": Axes("k", "nDCG@k")}

    def baselines(self) -> list[Method]:
        return [Method("mean_vector"), Method("worst_similarity"), Method("maxsim")]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        pairs = label_pairs(self.labels, self.min_shared)
        if not pairs:
            raise invalid(
                f"No two labels share {self.min_shared} items and each have as many without the other. "
                "Lower --min-shared, or use --protocol feedback."
            )
        having: dict[str, list[str]] = {}
        for item_id in sorted(self.labels):
            for label in self.labels[item_id]:
                having.setdefault(label, []).append(item_id)

        def one(label: str, without: str) -> str:
            ids = [item_id for item_id in having[label] if without not in self.labels[item_id]]
            return ids[random.integers(len(ids))]

        chosen = (pairs[random.integers(len(pairs))] for _ in range(count))
        return [(one(a, without=b), one(b, without=a)) for a, b in chosen]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        started = time.perf_counter()
        hits = collection.search(all_of=[Id(i) for i in examples], limit=DEPTH, **self._arguments(method))
        seconds = time.perf_counter() - started
        sought = [self.labels[example] for example in examples]
        ndcg = ndcg_by_k([mqur(self.labels[hit.id], sought) for hit in hits], DEPTH)
        return Trial({"nDCG@20": ndcg[19]}, {"ndcg-by-k": ndcg}, [seconds])


def label_pairs(labels: Labels, least: int) -> list[tuple[str, str]]:
    """The pairs of labels that share at least `least` items, and each have as many without the other."""
    sizes = Counter(label for own in labels.values() for label in own)
    shared = Counter(pair for own in labels.values() for pair in combinations(sorted(own), 2))
    return sorted((a, b) for (a, b), both in shared.items() if min(both, sizes[a] - both, sizes[b] - both) >= least)
