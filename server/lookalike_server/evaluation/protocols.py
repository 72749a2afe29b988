"""How queries are drawn, put to the server and scored. A new protocol is a subclass, listed in `PROTOCOLS`."""

import io
import sys
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from lookalike import Collection, Crop, Id
from lookalike._types.pictures import unreadable
from lookalike.errors import invalid
from lookalike_server.api import Floats, Mode
from lookalike_server.evaluation.datasets import Dataset, Labels
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import mqur, ndcg_by_k, precision_by_k
from lookalike_server.extraction.decoding import Decoder

DEPTH = 100
_FOUND_DEPTH = 20
_SUGGESTIONS = 10
_COPY_QUALITY = 60
_QDRANT = ("average_vector", "best_score", "sum_scores")

Examples = tuple[str, ...]


@dataclass(frozen=True)
class Axes:
    """What a curve shows. Its x counts up from `start`."""

    x: str
    y: str
    start: int = 1


@dataclass(frozen=True)
class Trial:
    """One method on one query. `seconds` has the time of each request."""

    figures: Mapping[str, float]
    curves: Mapping[str, Floats]
    seconds: list[float]


@dataclass(frozen=True)
class Protocol(ABC):
    name: ClassVar[str]
    default_queries: ClassVar[int]
    axes: ClassVar[Mapping[str, Axes]]
    mode: ClassVar[Mode] = "like"

    data: Dataset
    rounds: int
    min_shared: int
    exact: bool
    seed: int

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @abstractmethod
    def baselines(self) -> list[Method]: ...

    @abstractmethod
    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        """Up to `count` queries. Asking for more leaves the first ones as they were."""

    @abstractmethod
    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial: ...

    def _arguments(self, method: Method) -> dict[str, Any]:
        chosen = {"ranker": method.ranker, "rerank": method.rerank, "measure": method.measure}
        return {**chosen, "options": method.options, "exact": self.exact}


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

        pages, seconds = self._session(collection, method, Id(examples[0]), right)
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

    def _session(
        self, collection: Collection, method: Method, example: Id, right: Callable[[str], bool]
    ) -> tuple[list[tuple[list[str], set[str]]], list[float]]:
        """For each round from 0, the hits' ids with those judged so far; and how long each took."""
        # Deep enough to hold 20 unjudged hits below all that can have been judged right.
        limit = max(DEPTH, 20 + self.rounds * _SUGGESTIONS)
        arguments: dict[str, Any] = {**self._arguments(method), "like": example, "limit": limit}
        started = time.perf_counter()
        if not self.rounds:
            hits = collection.search(**arguments)
            seconds = [time.perf_counter() - started]
            return [([hit.id for hit in hits], set())], seconds
        arguments |= {"suggest": method.suggest, "suggestions": _SUGGESTIONS}
        with collection.session(**arguments) as session:
            seconds = [time.perf_counter() - started]
            pages = [([hit.id for hit in session.hits], set[str]())]
            for _ in range(self.rounds):
                shown = [hit.id for hit in session.suggestions]
                relevant, irrelevant = [i for i in shown if right(i)], [i for i in shown if not right(i)]
                if shown:
                    started = time.perf_counter()
                    session.feedback(relevant=relevant, irrelevant=irrelevant)
                    seconds.append(time.perf_counter() - started)
                pages.append(([hit.id for hit in session.hits], pages[-1][1].union(shown)))
        return pages, seconds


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


class Copies(Protocol):
    """A stored picture is sought by uploading a poor copy of it, and then a crop of a quarter of it."""

    name = "copies"
    default_queries = 500
    axes: ClassVar = {
        "copy-found-by-k": Axes("k", "originals among the first k, for a copy"),
        "crop-found-by-k": Axes("k", "originals among the first k, for a crop"),
    }

    def baselines(self) -> list[Method]:
        return [Method(_QDRANT[0])]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        if self.data.dimensions:
            raise invalid(f"The protocol copies needs pictures, and {self.data.path} holds vectors.")
        ids = sorted(self.data.items)
        return [(ids[n],) for n in random.permutation(len(ids))[:count]]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        (original,) = collection.get(examples)
        file = Path(str(self.data.items[original.id].image))
        # Seeded by the id, so that every method gets the same crop.
        left, top = np.random.default_rng([self.seed, zlib.crc32(original.id.encode())]).uniform(0, 0.5, 2).tolist()
        crop = Crop(file, box=(left, top, left + 0.5, top + 0.5))
        uploads: dict[str, bytes | Crop] = {"copy": half_size_copy(file), "crop": crop}
        figures, curves, seconds = {}, {}, []
        for kind, upload in uploads.items():
            started = time.perf_counter()
            hits = collection.search(like=upload, limit=_FOUND_DEPTH, **self._arguments(method))
            seconds.append(time.perf_counter() - started)
            # Nothing could tell the original from another file with the same bytes.
            digests = [item.digest for item in collection.get(hits)]
            rank = digests.index(original.digest) if original.digest in digests else _FOUND_DEPTH
            figures[f"first for a {kind}"] = float(rank == 0)
            curves[f"{kind}-found-by-k"] = (np.arange(_FOUND_DEPTH) >= rank).astype(float)
        return Trial(figures, curves, seconds)


PROTOCOLS: dict[str, type[Protocol]] = {kind.name: kind for kind in (Feedback, Pairs, Copies)}


def half_size_copy(file: Path) -> bytes:
    """A JPEG of half the width and height of the picture as the server sees it, whatever its format and profile."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    # The server has accepted this file, so it needs no limits here.
    picture = Decoder(sys.maxsize, sys.maxsize, sys.maxsize).decode(data).picture
    half = picture.resize(((picture.width + 1) // 2, (picture.height + 1) // 2), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    half.save(buffer, "JPEG", quality=_COPY_QUALITY)
    return buffer.getvalue()


def label_pairs(labels: Labels, least: int) -> list[tuple[str, str]]:
    """The pairs of labels that share at least `least` items, and each have as many without the other."""
    sizes = Counter(label for own in labels.values() for label in own)
    shared = Counter(pair for own in labels.values() for pair in combinations(sorted(own), 2))
    return sorted((a, b) for (a, b), both in shared.items() if min(both, sizes[a] - both, sizes[b] - both) >= least)


def protocol_for(name: str | None, labels: Labels, min_shared: int) -> type[Protocol]:
    if name is None:
        return Pairs if label_pairs(labels, min_shared) else Feedback
    if name not in PROTOCOLS:
        raise invalid(f"There is no protocol {name!r}. Choose from: {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
