"""The protocol for text: each caption searches for the picture that it describes."""

import time
from functools import cached_property
from typing import ClassVar

import numpy as np

from lookalike import Collection, Failure, LookalikeError, Text
from lookalike.errors import invalid
from lookalike_server.api import Reason
from lookalike_server.evaluation.datasets import Caption
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.protocols.base import Axes, Examples, Protocol, Trial

SHORT_TEXT = Text("a photo")
_RECALL_AT = 1, 5, 10
_DEPTH = max(_RECALL_AT)


class Captions(Protocol):
    """A query is an id and a caption. A caption that several pictures share is asked once, and any of them is right."""

    name = "captions"
    default_queries = 1000
    default_preset = "siglip"
    axes: ClassVar = {"recall-by-k": Axes("k", "recall@k")}

    def baselines(self) -> list[Method]:
        # For one text this is plain similarity, by which image-text models are usually scored.
        return [Method("average_vector")]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        distinct = [same[0] for same in self._by_text.values()]
        if (pictures := len({caption.id for caption in distinct})) < 2:
            raise invalid(
                f"The protocol captions needs at least two pictures with different captions, and {self.data.path} "
                f"gives {pictures}. Add rows to captions.csv, or raise any --subset."
            )
        drawn: list[Examples] = [tuple(distinct[n]) for n in random.permutation(len(distinct))]
        # A standard error takes two pictures, however few queries are asked for.
        drawn.insert(1, drawn.pop(next(n for n, query in enumerate(drawn) if query[0] != drawn[0][0])))
        return drawn[:count]

    def cluster(self, examples: Examples) -> str:
        """A picture that is hard to find by one of its captions tends to be so by the others."""
        return examples[0]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        item_id, text = examples
        arguments = {**self._arguments(method), "limit": _DEPTH}
        started, hits, refused = time.perf_counter(), [], None
        try:
            hits = list(collection.search(like=Text(text), **arguments))
        except LookalikeError as error:
            if error.reason not in (Reason.LIMIT_EXCEEDED, Reason.INVALID_ARGUMENT):
                raise
            refused = Failure(item_id, error.message, error.reason)
        seconds = time.perf_counter() - started
        if refused:
            # If the method is at fault and not the caption, this raises too.
            collection.search(like=SHORT_TEXT, **arguments)
        # By digest, since nothing could tell the picture from another file with the same bytes.
        right = {item.digest for item in collection.get([caption.id for caption in self._by_text[text.casefold()]])}
        rank = next((n for n, item in enumerate(collection.get(hits)) if item.digest in right), _DEPTH)
        found = (np.arange(_DEPTH) >= rank).astype(float)
        return Trial({f"recall@{k}": found[k - 1] for k in _RECALL_AT}, {"recall-by-k": found}, [seconds], refused)

    @cached_property
    def _by_text(self) -> dict[str, list[Caption]]:
        """Sorted, so that the order of the table's rows does not change the queries."""
        captions: dict[str, list[Caption]] = {}
        for caption in sorted(self.data.captions):
            captions.setdefault(caption.text.casefold(), []).append(caption)
        return captions
