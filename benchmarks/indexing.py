"""Indexing photos through a real server, against `transformers` on PyTorch: its speed, and its precision."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from benchmarks import markdown
from benchmarks.recipe import BATCH, SAME_SIZE, USUAL, Recipe
from benchmarks.serving import connected, serving
from benchmarks.workload import HITS, best
from lookalike import Client, Collection, Id, Item
from lookalike_server.evaluation import Estimate
from lookalike_server.evaluation.datasets import Dataset, read_dataset

_CAMERA_SIZE = (4000, 3000)
# Together these give the few megabytes of a camera's file, which decoding takes time in proportion to.
_GRAIN, _QUALITY = 4, 93
_PEER_PHOTOS = {USUAL: 4 * BATCH, SAME_SIZE: 10 * BATCH}


def speed(corel1k: Path, small_photos: int, camera_photos: int, seed: int) -> None:
    markdown.paragraph("## Indexing")
    recipe = _recipe()
    dataset = read_dataset(corel1k)
    with tempfile.TemporaryDirectory() as folder:
        large = camera_files(paths_of(dataset.subset(camera_photos, seed)), Path(folder), seed)
        megabytes = np.mean([path.stat().st_size for path in large]) / 1e6
        with connected() as client:
            # The first use on a machine builds the model, which is no part of indexing.
            client.create_collection("photos", "dino")
        rows = _speed_rows(f"12 megapixels, {megabytes:.1f} MB", large, recipe, USUAL)
    rows += _speed_rows("384 × 256", paths_of(dataset.subset(small_photos, seed)), recipe, SAME_SIZE)
    markdown.paragraph(
        "Corel-1K's JPEGs, enlarged with a little noise and as they are. Lookalike goes from files to durable items, "
        f"through the SDK and a server process. The peer runs the same model in float32, in batches of {BATCH} with "
        "PyTorch on every core. It decodes on one thread, has no hop and stores nothing."
    )
    markdown.table(["Photos", "Indexer", "Count", "Photos a second", "Times the peer's", "Peak memory, MB"], rows)


def precision(corel10k: Path, photos: int, seed: int) -> None:
    markdown.paragraph("## Precision beside `transformers`")
    if not (recipe := _recipe()):
        return
    dataset = read_dataset(corel10k).subset(photos, seed)
    ids, labels = list(dataset.items), dataset.labels

    def precisions(pages: list[list[str]]) -> list[float]:
        return [sum(labels[hit] == labels[i] for hit in page) / HITS for i, page in zip(ids, pages, strict=True)]

    vectors = recipe.embed(paths_of(dataset))
    others = ~np.eye(len(ids), dtype=bool)
    theirs = precisions(
        [[ids[n] for n in best(vectors @ one, rest)] for one, rest in zip(vectors, others, strict=True)]
    )
    rows = [[f"{USUAL}, exact cosine", markdown.with_error(Estimate.of(theirs)), ""]]
    with connected() as client:
        collection = client.create_collection("photos", "dino")
        collection.add(dataset.items.values()).raise_for_failures()
        for ranker in "knn", "auto":
            ours = precisions(_pages(collection, ids, ranker))
            gain = markdown.with_error(Estimate.of(np.subtract(ours, theirs).tolist()), "+")
            rows.append([f"Lookalike, `dino`, `{ranker}`", markdown.with_error(Estimate.of(ours)), gain])
    markdown.paragraph(f"{len(ids):,} photos of Corel-10K, chosen at random; each is a query among the others.")
    markdown.table(["", f"P@{HITS}", "Difference from the peer"], rows)


def _recipe() -> Recipe | None:
    try:
        return Recipe()
    except ImportError as error:
        markdown.paragraph(f"`transformers` was not measured: {error}. Install the `bench` extra.")
        return None


def paths_of(dataset: Dataset) -> list[Path]:
    return [Path(str(item.image)) for item in dataset.items.values()]


def _pages(collection: Collection, ids: list[str], ranker: str) -> list[list[str]]:
    collection.search(like=Id(ids[0]), ranker=ranker)
    collection.wait_until_ready()
    queries = ({"like": Id(item_id), "ranker": ranker, "limit": HITS} for item_id in ids)
    return [[hit.id for hit in hits] for hits in collection.search_many(queries)]


def _speed_rows(title: str, paths: list[Path], recipe: Recipe | None, variant: str) -> list[list[object]]:
    with serving() as server, Client(server.address) as client:
        collection = client.create_collection("photos", "dino")
        started = time.perf_counter()
        collection.add([Item(str(path), image=path) for path in paths]).raise_for_failures()
        rate = len(paths) / (time.perf_counter() - started)
    ours = [title, "Lookalike, `dino`", len(paths), f"{rate:.1f}"]
    if not recipe:
        return [[*ours, "", f"{server.peak_mb:.0f}"]]
    sample = paths[:: -(-len(paths) // _PEER_PHOTOS[variant])]
    peer = recipe.photos_a_second(sample, variant)
    return [
        [*ours, f"{rate / peer:.1f}", f"{server.peak_mb:.0f}"],
        [title, variant, len(sample), f"{peer:.1f}", "", ""],
    ]


def camera_files(sources: list[Path], folder: Path, seed: int) -> list[Path]:
    noise = 128 + _GRAIN * np.random.default_rng(seed).standard_normal(_CAMERA_SIZE[::-1], np.float32)
    landscape = Image.fromarray(noise.round().astype(np.uint8)).convert("RGB")
    portrait = landscape.transpose(Image.Transpose.TRANSPOSE)

    def enlarge(number: int) -> Path:
        path = folder / f"{number}.jpg"
        with Image.open(sources[number]) as picture:
            grain = landscape if picture.width >= picture.height else portrait
            ImageChops.add(picture.convert("RGB").resize(grain.size), grain, offset=-128).save(path, quality=_QUALITY)
        return path

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(enlarge, range(len(sources))))
