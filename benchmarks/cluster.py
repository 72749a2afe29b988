"""Indexing photos with one Dask worker, and with two."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import markdown
from benchmarks.serving import connected
from lookalike import Client
from lookalike_server.cluster import dask_workers
from lookalike_server.evaluation.datasets import read_dataset

_ROUNDS = 3
# Enough tasks that every worker gets one, and so loads its model.
_WARMING_PHOTOS = 48


def run(corel1k: Path, photos: int, seed: int) -> None:
    from tests.support.cluster import running_cluster

    markdown.paragraph("## Indexing on Dask")
    sources = [Path(str(item.image)) for item in read_dataset(corel1k).subset(photos, seed).items.values()]
    rates = {}
    with tempfile.TemporaryDirectory() as folder, connected() as client, running_cluster() as cluster:
        paths = [Path(shutil.copy(path, Path(folder, f"{n}{path.suffix}"))) for n, path in enumerate(sources)]
        for workers in 1, 2:
            cluster.start_workers(f"worker{workers}")
            _rate(client, cluster.address, paths[:_WARMING_PHOTOS])
            rates[workers] = sorted(_rate(client, cluster.address, [Path(folder)]) for _ in range(_ROUNDS))
    markdown.paragraph(
        f"{len(paths):,} photos of Corel-1K with `dino`, from files to durable items in a new collection. Each worker "
        "is a process with one thread, and has loaded its model. The scheduler, the server and the client share the "
        f"workers' cores. The median of {_ROUNDS} runs."
    )
    medians = {workers: statistics.median(each) for workers, each in rates.items()}
    markdown.table(
        ["Workers", "Photos a second", "Slowest to fastest run", "Times one worker's"],
        [
            [
                workers,
                f"{medians[workers]:.1f}",
                f"{each[0]:.1f} to {each[-1]:.1f}",
                f"{medians[workers] / medians[1]:.2f}",
            ]
            for workers, each in rates.items()
        ],
    )


def _rate(client: Client, scheduler: str, paths: list[Path]) -> float:
    collection = client.create_collection("photos", "dino")
    with dask_workers(scheduler) as send:
        started = time.perf_counter()
        report = collection.add_folder(paths, send=send)
        seconds = time.perf_counter() - started
    report.raise_for_failures()
    client.delete_collection("photos")
    return report.added / seconds
