"""The protocol for a part: a box in a stored picture finds the other pictures with its label."""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from lookalike import Collection, Crop, Id
from lookalike.errors import invalid
from lookalike_server.api import RefusalError
from lookalike_server.evaluation.datasets import Box
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import average_precision
from lookalike_server.evaluation.protocols.base import Axes, Examples, Protocol, Trial
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.settings import Limits

_BOXES_A_LABEL, _LEAST_PIXELS = 4, 48
_SMALL_SHARE = 0.05
_LIMITS = Limits()


class Crops(Protocol):
    """A query is an id, a label and the place of a box. Suggestions are judged as whole pictures."""

    name = "crops"
    default_queries = 1000
    default_rounds = 2
    axes: ClassVar = {"map-by-round": Axes("round", "mAP", start=0)}

    def baselines(self) -> list[Method]:
        return [Method("average_vector")]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        taken, drawn = Counter[str](), list[Examples]()
        for place in random.permutation(len(self.data.boxes)).tolist():
            box = self.data.boxes[place]
            if taken[box.label] < _BOXES_A_LABEL and self._having(box.label) - {box.id} and self._is_large(box):
                taken[box.label] += 1
                drawn.append((box.id, box.label, str(place)))
        if len(drawn) < 2:
            raise invalid(
                f"The protocol crops needs at least two boxes of {_LEAST_PIXELS} pixels or more each way, whose labels "
                f"other pictures have too, and {self.data.path.parent} gives {len(drawn)}."
            )
        return drawn[:count]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        box, depth = self.data.boxes[int(examples[2])], min(len(self.labels), _LIMITS.hits)
        right = self._having(box.label) - {box.id}
        small = {item_id for item_id in right if 0 < self._shares[item_id, box.label] < _SMALL_SHARE}
        pages, seconds = self._session(collection, method, Crop(Id(box.id), box=box.edges), depth, right.__contains__)
        figures = {}
        for name, sought in ("mAP", right), ("small", small):
            for number, (ids, _) in enumerate(pages) if sought else ():
                relevant = [item_id in sought for item_id in ids if item_id in sought or item_id not in right]
                figures[f"{name} round {number}" if number else name] = average_precision(relevant, len(sought), depth)
        return Trial(figures, {"map-by-round": np.array(list(figures.values())[: len(pages)])}, seconds)

    def _having(self, label: str) -> set[str]:
        return self._by_label.get(label, set())

    @cached_property
    def _by_label(self) -> dict[str, set[str]]:
        ids: dict[str, set[str]] = {}
        for item_id, labels in self.labels.items():
            for label in labels:
                ids.setdefault(label, set()).add(item_id)
        return ids

    @cached_property
    def _shares(self) -> dict[tuple[str, str], float]:
        """By id and label, how much of the picture those boxes cover, counting any overlap twice."""
        shares = defaultdict[tuple[str, str], float](float)
        for item_id, label, (left, top, right, bottom) in self.data.boxes:
            shares[item_id, label] += (right - left) * (bottom - top)
        return shares

    def _is_large(self, box: Box) -> bool:
        """False for a picture that cannot be read, which is reported when it is added."""
        try:
            data = Path(str(self.data.items[box.id].image)).read_bytes()
            picture = Decoder(_LIMITS.image_bytes, _LIMITS.pixels, _LIMITS.pixels_in_flight).decode(data).picture
        except (OSError, RefusalError):
            return False
        left, top, right, bottom = box.edges
        return min((right - left) * picture.width, (bottom - top) * picture.height) >= _LEAST_PIXELS
