"""SigLIP 2 through a real server, against `transformers` on PyTorch: captions, speed, and the memory of `full`."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.indexing import camera_files, paths_of
from benchmarks.parts import import_copies
from benchmarks.recipe import BATCH, SiglipRecipe
from benchmarks.serving import connected, serving
from benchmarks.timing import Timings
from lookalike import Client, Collection, Crop, Id, Item, Text
from lookalike_server.evaluation import Estimate
from lookalike_server.evaluation.datasets import Dataset, read_dataset

_PEER = "`transformers`"
_TURNS, _PHOTOS_A_TURN, _TEXTS_A_TURN = 5, 2 * BATCH, 15
_CAMERA_PHOTOS = 16


def run(data: Path, size: int, seed: int) -> None:
    markdown.paragraph("## Text")
    coco, corel, peer = read_dataset(data / "coco", captions=True), read_dataset(data / "corel1k"), SiglipRecipe()
    with connected() as client:
        collections = {preset: client.create_collection(preset, preset) for preset in ("siglip", "full", "dino")}
        _captions({preset: collections[preset] for preset in ("siglip", "full")}, peer, coco)
        _indexing(collections, peer, paths_of(corel.subset(_TURNS * _PHOTOS_A_TURN, seed)))
    _memory(coco, corel, size, seed)


def _captions(collections: dict[str, Collection], peer: SiglipRecipe, coco: Dataset) -> None:
    """Each takes a turn at a few captions, so that a busy machine slows all alike."""
    ids, vectors = list(coco.items), peer.embed(paths_of(coco))
    for collection in collections.values():
        collection.add(coco.items.values()).raise_for_failures()
        collection.search(like=Text("a photo"))
    found, timings = defaultdict(list), defaultdict(Timings)
    for start in range(0, len(coco.captions), _TEXTS_A_TURN):
        turn = coco.captions[start : start + _TEXTS_A_TURN]
        found[_PEER] += [ids[(vectors @ timings[_PEER].time(peer.embed_text, text)).argmax()] == i for i, text in turn]
        for preset, collection in collections.items():
            found[preset] += [timings[preset].time(collection.search, like=Text(text))[0].id == i for i, text in turn]
    photos, theirs = [caption.id for caption in coco.captions], np.array(found[_PEER], float)
    rows = [
        [
            name,
            markdown.with_error(Estimate.of(own, photos)),
            markdown.with_error(Estimate.of((own - theirs).tolist(), photos), "+"),
            f"{np.mean(own[::4]):.3f}",
            f"{timings[name].median:.1f}",
            markdown.ratio(timings[_PEER].median, timings[name].median),
        ]
        for name, own in found.items()
    ]
    markdown.paragraph(f"{len(photos)} captions of {len(ids)} photos. The peer's time is for the embedding alone.")
    markdown.table(["", "Recall@1", "Difference", "Every fourth caption", "Median ms", "Times as quick"], rows)
    stored = np.array([item.vector for item in collections["siglip"].get(ids, with_vectors=True)])
    cosines = np.vecdot(stored, vectors)
    markdown.paragraph(f"The photos' vectors have a mean cosine of {cosines.mean():.4f} (lowest {cosines.min():.4f}).")


def _indexing(collections: dict[str, Collection], peer: SiglipRecipe, paths: list[Path]) -> None:
    seconds = dict.fromkeys([_PEER, *collections], 0.0)
    for start in range(0, len(paths), _PHOTOS_A_TURN):
        turn = paths[start : start + _PHOTOS_A_TURN]
        for name in seconds:
            started = time.perf_counter()
            if name == _PEER:
                peer.embed(turn)
            else:
                collections[name].add([Item(str(path), path) for path in turn]).raise_for_failures()
            seconds[name] += time.perf_counter() - started
    rows = [[name, f"{len(paths) / own:.1f}", markdown.ratio(seconds[_PEER], own)] for name, own in seconds.items()]
    markdown.table(["Corel-1K", "Photos a second", "Times the peer's with SigLIP 2"], rows)


def _memory(coco: Dataset, corel: Dataset, size: int, seed: int) -> None:
    """With both towers loaded, large files decoded, and the indexes of keypoints and patches built."""
    with serving() as server, Client(server.address) as client, tempfile.TemporaryDirectory() as folder:
        photos = client.create_collection("photos", "full")
        photos.add(coco.items.values()).raise_for_failures()
        photos.search(like=Text("a photo"))
        import_copies(photos, coco, size // len(coco.items), seed)
        files = paths_of(corel.subset(_CAMERA_PHOTOS, seed))
        photos.add_folder(camera_files(files, Path(folder), seed)).raise_for_failures()
        for file, (item_id, text) in zip(files, coco.captions[::5], strict=False):
            photos.search(like=file)
            photos.search(all_of=[Text(text), Id(item_id)])
            photos.search(like=Crop(Id(item_id), (0.2, 0.2, 0.7, 0.7)))
            photos.wait_until_ready()
        markdown.paragraph(
            f"With `full` and {photos.count():,} items, the server peaked at {server.peak_mb:.0f} MB of its own."
        )
