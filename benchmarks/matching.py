"""Finding the same thing: among distractors, where geometry cannot help, and what it costs."""

import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks import markdown
from benchmarks.serving import Server, serving
from benchmarks.timing import Timings
from lookalike import Client, Collection, Id, Item
from lookalike_server.evaluation import Estimate
from lookalike_server.evaluation.datasets import Dataset, read_dataset

_ADDED_A_TURN, _SOUGHT_A_TURN = 100, 10
# Two halves of the budget, and 12 bytes a keypoint.
_BUDGET_PER_KEYPOINT = 24


def run(data: Path, queries: int, seed: int, other: str | None) -> None:
    """`other` is the `lookalike` command of another version, whose costs are measured in turns with ours."""
    markdown.paragraph("## The same thing")
    smvs, corel = read_dataset(data / "smvs"), read_dataset(data / "corel10k")
    photos = random.Random(seed).sample(list(corel.items.values()), queries)
    with ExitStack() as stack:
        servers = [stack.enter_context(serving(command=command)) for command in [None, *([other] if other else [])]]
        clients = [stack.enter_context(Client(server.address)) for server in servers]
        sets = {"corel10k": corel, "corel1k": read_dataset(data / "corel1k"), "smvs": smvs}
        rows = [row for name, dataset in sets.items() for row in _indexing(servers, clients, name, dataset)]
        rows += _searching([client.collection("corel10k") for client in clients], photos, smvs)
        markdown.table(["Cost", "Ours", *["The other version", "Ratio"] * bool(other)], rows)

        alone, crowded = clients[0].collection("smvs"), clients[0].collection("corel10k")
        strangers = [bool(alone.search(like=Path(str(photo.image)), verified_only=True)) for photo in photos]
        markdown.paragraph(f"Corel photos with a match among SMVS's items: {sum(strangers)} of {len(strangers)}.")
        _other_views(crowded, photos, seed)
        crowded.add(smvs.items.values()).raise_for_failures()
        rows = [["Alone", *_snapshots(alone, smvs)], ["With Corel-10K", *_snapshots(crowded, smvs)]]
        count = crowded.info().count
        for kept in 250, 125:
            servers[0].stop()
            servers[0].start(code_index_bytes=_BUDGET_PER_KEYPOINT * kept * count)
            with Client(servers[0].address) as client:
                rows.append([f"and {kept} keypoints indexed", *_snapshots(client.collection("corel10k"), smvs)])
        markdown.table(["SMVS", "Top-1", "Verified", "Falsely"], rows)


def _indexing(servers: list[Server], clients: list[Client], name: str, dataset: Dataset) -> list[list[object]]:
    collections, items = [client.create_collection(name, "dino") for client in clients], list(dataset.items.values())
    seconds, before = np.zeros(len(servers)), np.array([server.bytes_on_disk() for server in servers])
    for start in range(0, len(items), _ADDED_A_TURN):
        for number, collection in enumerate(collections):
            started = time.perf_counter()
            collection.add(items[start : start + _ADDED_A_TURN]).raise_for_failures()
            seconds[number] += time.perf_counter() - started
    grown = np.array([server.bytes_on_disk() for server in servers]) - before
    return [_row(f"{name}, photos a second", len(items) / seconds), _row("kB a photo", grown / len(items) / 1000)]


def _searching(collections: list[Collection], photos: list[Item], smvs: Dataset) -> list[list[object]]:
    cases: dict[str, Sequence[Id | Path]] = {
        "by id": [Id(photo.id) for photo in photos[:300]],
        "by upload": [Path(str(photo.image)) for photo in photos[-150:]],
        "by a snapshot": [Path(str(query.image)) for query, _ in smvs.queries.values()][::2],
    }
    for collection in collections:
        collection.search(like=Id(photos[-1].id))
        collection.wait_until_ready()
    rows = []
    for title, examples in cases.items():
        timings = [Timings() for _ in collections]
        for start in range(0, len(examples), _SOUGHT_A_TURN):
            for collection, timing in zip(collections, timings, strict=True):
                for example in examples[start : start + _SOUGHT_A_TURN]:
                    timing.time(collection.search, like=example)
        rows.append(_row(f"`auto` among 10,000 {title}, median ms", [timing.median for timing in timings]))
    return rows


def _row(title: str, values: Sequence[float]) -> list[object]:
    return [title, *(f"{value:.1f}" for value in values), *(f"{values[0] / other:.2f}" for other in values[1:])]


def _snapshots(collection: Collection, smvs: Dataset) -> list[str]:
    labels, figures = smvs.labels, []
    for query, sought in smvs.queries.values():
        first, verified = (
            [labels.get(hit.id) == sought for hit in collection.search(like=Path(str(query.image)), verified_only=only)]
            for only in (False, True)
        )
        figures.append([first[0], any(verified[:1]), not all(verified)])
    return [markdown.with_error(Estimate.of(column)) for column in np.array(figures, float).T.tolist()]


def _other_views(collection: Collection, photos: list[Item], seed: int) -> None:
    """A mirror image leaves geometry nothing to find, so it could only do harm."""
    chance, firsts = random.Random(seed), []
    for photo in photos:
        with Image.open(str(photo.image)) as picture:
            mirrored, (width, height) = ImageOps.mirror(picture.convert("RGB")), picture.size
        corners = np.array([0, 0, 0, 1, 1, 1, 1, 0])
        quad = np.abs(corners - [chance.uniform(0, 0.22) for _ in corners]) * np.tile([width, height], 4)
        warped = mirrored.transform(mirrored.size, Image.Transform.QUAD, quad.tolist(), Image.Resampling.BICUBIC)
        view = ImageEnhance.Brightness(warped).enhance(chance.uniform(0.7, 1.2))
        firsts.append([collection.search(like=view, ranker=ranker)[0].id == photo.id for ranker in ("knn", "auto")])
    knn, auto = np.array(firsts, float).T
    cells = [markdown.with_error(Estimate.of(each.tolist())) for each in (knn, auto, auto - knn)]
    markdown.table(["Top-1", "`knn`", "`auto`", "Difference"], [["Mirrored and warped views of Corel-10K", *cells]])
