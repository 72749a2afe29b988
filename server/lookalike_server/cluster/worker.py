"""What a worker runs: from files in a shared folder to records."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from distributed import get_worker

from lookalike._types.files import path_of
from lookalike._types.pictures import picture_bytes
from lookalike._types.reports import Failure
from lookalike.errors import LookalikeError
from lookalike_server.api import Item, Preset, Reason, RefusalError
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.extraction.decoding import WORKING_SIZE, Decoder
from lookalike_server.extraction.pipeline import Pipeline
from lookalike_server.extraction.records import Draft, draft_of_file, records_from
from lookalike_server.rpc.records import record_message
from lookalike_server.thread_pools import limit_process, limit_this_thread

_PRESET = "(the collection's)"
_setting_up = threading.Lock()


@dataclass(frozen=True)
class Job:
    """How the collection's records are made, and its server's limits."""

    fingerprint: str
    rerankers: tuple[str, ...]
    keep_copies: bool
    image_bytes: int
    pixels: int
    pixels_in_flight: int


@dataclass(frozen=True)
class Extracted:
    """A serialised record, or why there is none. `size` is the file's as the worker sees it, if it does."""

    content: bytes | Failure
    worker: str = ""
    size: int | None = None


def extract_files(job: Job, ids: Sequence[str]) -> list[Extracted]:
    worker = str(get_worker().name)
    try:
        with _setting_up:
            pipeline = _loaded(job.fingerprint, job.rerankers)
            decoder = _decoder(job.image_bytes, job.pixels, job.pixels_in_flight)
        size = min(pipeline.batch_size, max(job.pixels_in_flight // WORKING_SIZE**2, 1))
    except RefusalError as refusal:
        raise RefusalError(refusal.reason, f"The worker '{worker}' cannot serve this collection. {refusal}") from None
    limit_this_thread()
    contents: dict[str, bytes | Failure] = {}
    for start in range(0, len(ids), size):
        contents |= _contents(ids[start : start + size], job, decoder, pipeline)
    return [Extracted(contents[item_id], worker, size_of(item_id)) for item_id in ids]


def size_of(item_id: str) -> int | None:
    try:
        return path_of(item_id).stat().st_size
    except OSError:
        return None


def _contents(ids: Sequence[str], job: Job, decoder: Decoder, pipeline: Pipeline) -> dict[str, bytes | Failure]:
    contents: dict[str, bytes | Failure] = {}
    drafts: dict[str, Draft] = {}
    for item_id in ids:
        try:
            image = picture_bytes(path_of(item_id), job.image_bytes)
            item = Item(item_id, hashlib.sha256(image).digest())
            drafts[item_id] = draft_of_file(image, item, decoder, pipeline, job.keep_copies)
        except (LookalikeError, RefusalError) as error:
            contents[item_id] = Failure(item_id, error.message, str(error.reason))
    for item_id, record in zip(drafts, records_from(list(drafts.values()), pipeline), strict=True):
        if isinstance(record, RefusalError):
            contents[item_id] = Failure(item_id, record.message, str(record.reason))
        else:
            contents[item_id] = record_message(record).SerializeToString()
    return contents


_decoder = cache(Decoder)


@cache
def _loaded(fingerprint: str, rerankers: tuple[str, ...]) -> Pipeline:
    """The fingerprint and the rerankers say all that a preset does of extraction, so a worker needs no settings."""
    registry = Registry((), {})
    presets = Presets(registry)
    preset = Preset(name=_PRESET, parts=presets.fingerprints.parts(fingerprint), rerankers=rerankers)
    registry.presets.add(preset, "the collection")
    pipeline, own = presets.pipeline(_PRESET)
    if not presets.fingerprints.compare(own, fingerprint):
        raise RefusalError(
            Reason.FINGERPRINT_MISMATCH,
            f"Its fingerprint is {own}, but the collection's is {fingerprint}. "
            "Install the server's versions of Lookalike, its plugins and their weights there.",
        )
    # The thread limits are never restored, since other tasks are running.
    limit_process()
    pipeline.load()
    return pipeline
