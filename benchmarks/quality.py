"""What the approximate index costs in quality: forced on, against `exact=True` on the same collection."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.search import knn
from benchmarks.serving import connected
from benchmarks.synthetic import synthetic
from benchmarks.timing import measure
from benchmarks.workload import HITS, Query, best
from lookalike import Client, Collection, Item
from lookalike_server.api import unit
from lookalike_server.evaluation import Estimate, Method, Result
from lookalike_server.evaluation.datasets import Dataset, read_dataset
from lookalike_server.evaluation.protocols import Feedback, Pairs, Protocol

_ROUNDS = 4
# The usual 20 of MIML's 2,000.
_SHARED_SHARE = 0.01


def run(vectors_file: Path, miml: Path, queries: int, photos: int, distractors: int, seed: int) -> None:
    markdown.paragraph("## Quality with the index forced on")
    with connected(force_index=True) as client:
        corel = read_dataset(vectors_file)
        collection = _filled(client, "corel", "vectors", corel)
        for ranker, rounds in ("knn", 0), ("auto", _ROUNDS):
            protocol = Feedback(corel, rounds, 0, False, seed)
            _compare("Corel-10K's vectors", collection, protocol, ranker, queries)
        _left_out(client, vectors_file, queries, seed)

        scenes = read_dataset(miml).subset(photos, seed)
        protocol = Pairs(scenes, 0, max(1, round(_SHARED_SHARE * len(scenes.items))), False, seed)
        collection = _filled(client, "miml", "dino", scenes)
        _compare(f"{len(scenes.items):,} photos of MIML", collection, protocol, "auto", queries)

        stored = collection.get(list(scenes.items), with_vectors=True)
        others = {f"distractor {n}": row for n, row in enumerate(synthetic(vectors_file, distractors, seed)[0])}
        vectors = {item.id: item.vector for item in stored} | others
        items = {name: Item(name, vector=vector) for name, vector in vectors.items()}
        hidden = replace(scenes, items=items, labels=dict.fromkeys(others, frozenset()) | dict(scenes.labels))
        title = f"Their `dino` vectors, without regions, among {distractors:,} synthetic ones that all count as wrong"
        _compare(title, _filled(client, "hidden", "vectors", hidden), replace(protocol, data=hidden), "auto", queries)


def _filled(client: Client, name: str, preset: str, dataset: Dataset) -> Collection:
    collection = client.create_collection(name, preset, keep_copies=False)
    collection.add(dataset.items.values()).raise_for_failures()
    collection.wait_until_ready()
    return collection


def _compare(title: str, collection: Collection, protocol: Protocol, ranker: str, queries: int) -> None:
    method, drawn = Method(ranker), protocol.draw(queries, np.random.default_rng(protocol.seed))

    def result(protocol: Protocol) -> Result:
        # The first query starts the fitting of the ranker's models.
        protocol.trial(collection, method, drawn[0])
        collection.wait_until_ready()
        return Result.of(ranker, [protocol.trial(collection, method, examples) for examples in drawn], protocol)

    exact = result(replace(protocol, exact=True))
    indexed = result(protocol).against(exact)
    rows = [
        [name, *map(markdown.with_error, (figure, indexed.figures[name])), markdown.with_error(change, "+")]
        for (name, figure), change in zip(exact.figures.items(), indexed.differences.values(), strict=True)
    ]
    rows.append(["Median, ms", f"{exact.median_ms:.1f}", f"{indexed.median_ms:.1f}", ""])
    markdown.paragraph(f"{title}: `{ranker}`, protocol `{protocol.name}`, {len(drawn):,} queries.")
    markdown.table(["", "Exact", "Index", "Difference"], rows)


def _left_out(client: Client, vectors_file: Path, queries: int, seed: int) -> None:
    """Leaves out a tenth of the categories and, to compare with, a twentieth of the other items."""
    with np.load(vectors_file) as file:
        vectors, labels = unit(file["vectors"].astype(np.float32)), file["labels"]
    random = np.random.default_rng(seed)
    categories = np.unique(labels)
    foreign = np.isin(labels, random.permutation(categories)[: len(categories) // 10])
    familiar = ~foreign & (random.random(len(labels)) < 0.05)
    kept = vectors[~foreign & ~familiar]
    collection = client.create_collection("left-out", "vectors")
    collection.add(Item(str(n), vector=vector) for n, vector in enumerate(kept)).raise_for_failures()
    knn(collection, Query(kept[0]))
    collection.wait_until_ready()
    rows = []
    for name, chosen in ("in the collection", familiar), ("left out", foreign):
        points = random.permutation(vectors[chosen])[:queries]
        asked = [Query(point, nearest=frozenset(best(kept @ point))) for point in points]
        timings = measure(partial(knn, collection), asked)
        recall = markdown.with_error(Estimate.of(timings.recalls))
        rows.append([name, recall, f"{timings.median:.1f}", len(timings.recalls)])
    markdown.paragraph(f"`knn` among {len(kept):,} of Corel-10K's vectors, with the others as queries.")
    markdown.table(["The query's category is", f"Recall@{HITS}", "Median, ms", "Queries"], rows)
