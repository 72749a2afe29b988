"""The protocol for pictures of the same kind, and for what judgements add."""

from collections import Counter
from typing import ClassVar

import numpy as np

from lookalike import Collection, Id
from lookalike.errors import invalid
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import precision_by_k
from lookalike_server.evaluation.protocols.base import DEPTH, SUGGESTIONS, Axes, Examples, Protocol, Trial

_QDRANT = ("average_vector", "best_score", "sum_scores")


class Feedback(Protocol):
    """One stored example, then rounds in which the labels judge the suggestions. Relevant means sharing a label."""

    name = "feedback"
    default_queries = 1000
    axes: ClassVar = {
        "precision-by-k": Axes("k", "P@k, before feedback"),
        "precision-by-k-after-feedback": Axes("k", "P@k, after the last round"),
        "precision-by-round": Axes("round", "P@100", start=0),
        "unjudged-precision-by-round": Axes("round", "P@20 among the unjudged", start=0),
    }

    def baselines(self) -> list[Method]:
        if not self.rounds:
            # With one example and no judgements, all three give the same order.
            return [Method(_QDRANT[0])]
        return [Method(ranker, suggest=suggest) for suggest in (None, "informative") for ranker in _QDRANT]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        sizes = Counter(label for labels in self.labels.values() for label in labels)
        ids = sorted(i for i, labels in self.labels.items() if any(sizes[label] > 1 for label in labels))
        if not ids:
            raise invalid("No two items share a label, so no query has a right answer. Use more items.")
        return [(ids[n],) for n in random.permutation(len(ids))[:count]]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        sought = self.labels[examples[0]]

        def right(item_id: str) -> bool:
            return not sought.isdisjoint(self.labels[item_id])

        # Deep enough to hold 20 unjudged hits below all that can have been judged right.
        limit = max(DEPTH, 20 + self.rounds * SUGGESTIONS)
        pages, seconds = self._session(collection, method, Id(examples[0]), limit, right)
        overall = np.array([precision_by_k([right(i) for i in ids], DEPTH) for ids, _ in pages])
        unjudged = np.array([precision_by_k([right(i) for i in ids if i not in seen], 20) for ids, seen in pages])
        figures = {"P@20": overall[0, 19], "P@100": overall[0, 99]}
        curves = {"precision-by-k": overall[0]}
        if self.rounds:
            figures |= {f"P@100 round {number}": overall[number, 99] for number in (1, self.rounds)}
            figures[f"unjudged P@20 round {self.rounds}"] = unjudged[-1, 19]
            curves["precision-by-k-after-feedback"] = overall[-1]
            curves["precision-by-round"] = overall[:, 99]
            curves["unjudged-precision-by-round"] = unjudged[:, 19]
        return Trial(figures, curves, seconds)
