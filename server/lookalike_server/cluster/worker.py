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
from lookalike_server.api import Item, Preset, Reason, Record, RefusalError
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.extraction.decoding import Decoder, encode_working_copy
from lookalike_server.extraction.pipeline import Pipeline
from lookalike_server.rpc.records import record_message
from lookalike_server.thread_pools import limit_process, limit_this_thread

_PRESET = "(the collection's)"
_setting_up = threading.Lock()


@dataclass(frozen=True)
class Job:
    """How the collection's records are made, and its server's limits."""

    fingerprint: str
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
            pipeline = _loaded(job.fingerprint)
            decoder = _decoder(job.image_bytes, job.pixels, job.pixels_in_flight)
    except RefusalError as refusal:
        raise RefusalError(refusal.reason, f"The worker '{worker}' cannot serve this collection. {refusal}") from None
    limit_this_thread()
    return [Extracted(_content(item_id, job, decoder, pipeline), worker, size_of(item_id)) for item_id in ids]


def size_of(item_id: str) -> int | None:
    try:
        return path_of(item_id).stat().st_size
    except OSError:
        return None


def _content(item_id: str, job: Job, decoder: Decoder, pipeline: Pipeline) -> bytes | Failure:
    try:
        image = picture_bytes(path_of(item_id), job.image_bytes)
        decoded = decoder.decode(image, inspect=True)
        record = Record(
            Item(item_id, hashlib.sha256(image).digest(), picture=decoded.info),
            pipeline.extract(decoded.picture),
            encode_working_copy(decoded.picture) if job.keep_copies else None,
        )
    except (LookalikeError, RefusalError) as error:
        return Failure(item_id, error.message, str(error.reason))
    return record_message(record).SerializeToString()


_decoder = cache(Decoder)


@cache
def _loaded(fingerprint: str) -> Pipeline:
    """The fingerprint holds all that a preset says of extraction, so a worker needs no settings."""
    registry = Registry((), {})
    presets = Presets(registry)
    registry.presets.add(Preset(name=_PRESET, parts=presets.fingerprints.parts(fingerprint)), "the collection")
    pipeline, own = presets.pipeline(_PRESET)
    if not presets.fingerprints.compare(own, fingerprint):
        raise RefusalError(
            Reason.FINGERPRINT_MISMATCH,
            f"Its fingerprint is {own}, but the collection's is {fingerprint}. "
            "Install the server's versions of Lookalike and its plugins there.",
        )
    # Never put back, since other tasks are running.
    limit_process()
    pipeline.load()
    return pipeline
