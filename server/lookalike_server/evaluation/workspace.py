"""Keeps each dataset's features between runs, in a data folder of its own."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from tqdm import tqdm

from lookalike import AddReport, Collection, Failure
from lookalike.errors import invalid
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.evaluation.datasets import Dataset
from lookalike_server.evaluation.sources import source_digest
from lookalike_server.serving import client_for, running
from lookalike_server.settings import Settings


def folder_for(cache: str | os.PathLike[str] | None, *identity: object) -> Path:
    chosen = cache or os.environ.get("LOOKALIKE_CACHE")
    root = Path(chosen).expanduser() if chosen else user_cache_path("lookalike", appauthor=False)
    return root.resolve() / "eval" / _digest(*identity)


def collection_name(registry: Registry, preset: str, dataset: Dataset) -> str:
    """Changes with whatever spoils stored features and is not in the fingerprint that the server checks."""
    recipe = registry.presets[preset]
    source = source_digest(registry.extractors[part.extractor] for part in recipe.parts) or uuid.uuid4()
    return f"eval-{_digest(registry.measures[recipe.measure].metric, dataset.dimensions, source)}"


@contextmanager
def opened(
    folder: Path, name: str, preset: str, settings: Settings, plugins: Sequence[object], say: Callable[[str], object]
) -> Iterator[Collection]:
    """Serves the folder, with this collection alone in it."""
    # Whatever store the settings name holds the user's own collections.
    options = {} if settings.backend else settings.backend_options
    settings = settings.model_copy(update={"data": folder, "backend": None, "backend_options": options})
    with ExitStack() as stack:
        lock = FileLock(f"{folder}.lock")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock.acquire(blocking=False))
        except Timeout:
            say("Waiting for another evaluation of this dataset and preset. To run both at once, use another cache.")
            stack.enter_context(lock.acquire())
        except OSError as error:
            raise invalid(f"Cannot keep features in {folder.parent}: {error}. Set LOOKALIKE_CACHE.") from None
        address = stack.enter_context(running(settings, plugins, private=True)).local
        client = stack.enter_context(client_for(address, settings))
        for stale in client.collections():
            if stale.name != name or stale.problem:
                say("The stored features may be out of date, so they are made again.")
                client.delete_collection(stale.name)
        yield client.create_collection(name, preset, exist_ok=True, keep_copies=False)


def fill(collection: Collection, dataset: Dataset, bar: "tqdm[Any]") -> list[Failure]:
    """Makes the collection hold just the dataset's items, less those that fail."""

    def show(report: AddReport) -> None:
        bar.update(report.done - bar.n)

    failed = collection.add(dataset.items.values(), progress=show).failed
    # A replacement that fails keeps the old item.
    wanted = dataset.items.keys() - {failure.id for failure in failed}
    if unwanted := [item.id for item in collection.items() if item.id not in wanted]:
        collection.delete(unwanted)
    collection.wait_until_ready()
    return failed


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii([str(value) for value in values]).encode()).hexdigest()[:16]
