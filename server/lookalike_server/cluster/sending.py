"""Has a Dask cluster make the records of a folder's new files, and stores them.

It keeps a bounded number of tasks on the cluster, and finds any file that kills workers.
"""

import re
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import distributed

from lookalike._collection import AsyncCollection
from lookalike._ingest.adding import Progress, add_items
from lookalike._rpc.connection import Connection
from lookalike._transfer.pages import Record
from lookalike._types.files import FileVersion
from lookalike._types.items import Item
from lookalike._types.reports import AddReport, Failure
from lookalike._types.values import write_fields
from lookalike.errors import LookalikeError, NotFoundError, UnavailableError, error_for, invalid, over_limit
from lookalike.v1 import collections_pb2 as pb
from lookalike_server.api import Reason, RefusalError
from lookalike_server.cluster.worker import Extracted, Job, extract_files, size_of
from lookalike_server.extraction.pipeline import OWN_VECTORS
from lookalike_server.rpc.status import CODES

Results = list[tuple[Item, Extracted]]

_FILES_A_TASK = 16
# Results are taken in order, so each thread needs work in hand while a slow task holds the others up.
_TASKS_A_THREAD, _MOST_TASKS = 4, 4096
_TASKS_A_COMMIT = 8
_CONNECT_SECONDS, _POLL_SECONDS, _WORKERLESS_SECONDS = 10, 2, 120
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")


class Cluster:
    def __init__(self, scheduler: str) -> None:
        # Given no address, Dask would start a cluster of its own.
        if not _ADDRESS.fullmatch(scheduler):
            raise invalid(f"A scheduler's address is HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT, not {scheduler!r}.")
        self._scheduler = scheduler
        try:
            self._client: Any = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            raise UnavailableError("UNAVAILABLE", f"No Dask scheduler answers at {scheduler}. ({error})") from None

    def close(self) -> None:
        """The scheduler then drops the tasks that are left."""
        self._client.close()

    async def send(
        self, connection: Connection, name: str, items: Iterable[Item], report: AddReport, progress: Progress | None
    ) -> None:
        """A `Sender` for `add_folder`."""
        collection = AsyncCollection(connection, name)
        request, limits = pb.GetCollectionRequest(name=name), await connection.limits()
        info = (await connection.call(request, pb.GetCollectionResponse)).collection
        if info.fingerprint == OWN_VECTORS:
            raise invalid(f"'{name}' holds your own vectors. Add pictures to one with a preset such as 'dino'.")
        decoding = limits["image_bytes"], limits["pixels"], limits["pixels_in_flight"]
        job = Job(info.fingerprint, tuple(info.array_rerankers), info.keep_copies, *decoding)
        described: list[Item] = []

        def files() -> Iterator[Item]:
            for item in items:
                if item.image is None:
                    described.append(item)
                else:
                    yield item

        batches = self.extract(job, files())
        while results := await connection.transport.offload(partial(next, batches, None)):
            contents = [_record(file, extracted, job, limits["request_bytes"]) for file, extracted in results]
            records = [each for each in contents if isinstance(each, Record)]
            stored = await collection.import_records(records, job.fingerprint)
            report.added += stored.added
            report.updated += stored.updated
            report.unchanged += stored.unchanged
            report.failed += [each for each in contents if isinstance(each, Failure)] + stored.failed
            if progress:
                progress(report)
        await add_items(connection, name, described, report, progress, lasting=True)

    def extract(self, job: Job, files: Iterator[Item]) -> Generator[Results]:
        """Gives each file's result, a few at a time and in order."""
        try:
            yield from self._extract(job, files)
        except RefusalError as refusal:
            raise error_for(CODES[refusal.reason], refusal.reason, refusal.message) from None
        except LookalikeError:
            raise
        except Exception as error:  # Dask has no common class for a lost scheduler, or a task that cannot be loaded
            raise UnavailableError(
                "UNAVAILABLE",
                f"The Dask cluster at {self._scheduler} failed ({type(error).__name__}: {error}). Check that it is up, "
                "with this version of Lookalike on its scheduler and workers. What was finished is kept.",
            ) from error

    def _extract(self, job: Job, files: Iterator[Item]) -> Generator[Results]:
        window: deque[tuple[list[Item], Any]] = deque()

        def fill() -> None:
            room = min(_TASKS_A_THREAD * max(self._threads(), 1), _MOST_TASKS)
            while len(window) < room and (batch := list(islice(files, _FILES_A_TASK))):
                window.append((batch, self._submit(job, batch)))

        fill()
        while window:
            results: Results = []
            for _ in range(_TASKS_A_COMMIT):
                batch, task = window.popleft()
                if (extracted := self._wait(task)) is None:
                    # Dask blames a worker's death on all its tasks, so each file is tried again alone.
                    for _, other in window:
                        self._wait(other)
                    extracted = [self._alone(job, file) for file in batch]
                results += zip(batch, extracted, strict=True)
                if not (window and window[0][1].done()):
                    break
            fill()
            yield results

    def _alone(self, job: Job, file: Item) -> Extracted:
        if extracted := self._wait(self._submit(job, [file])):
            return extracted[0]
        cause = "Each worker that was given this file died. It may crash a decoder or a plugin, or need more memory."
        return Extracted(Failure(file.id, cause, Reason.PLUGIN_FAILED.value))

    def _submit(self, job: Job, batch: Sequence[Item]) -> Any:
        return self._client.submit(extract_files, job, tuple(file.id for file in batch), pure=False)

    def _wait(self, task: Any) -> list[Extracted] | None:
        """None if the scheduler, which runs a dead worker's tasks again, has given up on this one."""
        had_workers = time.monotonic()
        while True:
            try:
                extracted: list[Extracted] = task.result(timeout=_POLL_SECONDS)
            except distributed.KilledWorker:
                return None
            except TimeoutError:
                if task.status == "error" and isinstance(task.exception(), TimeoutError):
                    raise
            else:
                return extracted
            if self._threads():
                had_workers = time.monotonic()
            elif time.monotonic() - had_workers > _WORKERLESS_SECONDS:
                raise UnavailableError(
                    "UNAVAILABLE",
                    f"The Dask scheduler at {self._scheduler} has had no workers for {_WORKERLESS_SECONDS} seconds. "
                    "Start some, and add again. What was finished is kept.",
                )

    def _threads(self) -> int:
        return sum(self._client.nthreads().values())


def _record(file: Item, extracted: Extracted, job: Job, request_bytes: int) -> Record | Failure:
    _check_same_file(file, extracted)
    if isinstance(extracted.content, Failure):
        return extracted.content
    message = Record(extracted.content).to_message()
    message.item.version = file.version or ""
    try:
        write_fields(message.item.metadata, file.metadata or {})
        # A request also holds the fingerprint and the collection's name.
        if (size := message.ByteSize()) > request_bytes - len(job.fingerprint) - 1024:
            raise over_limit(f"The item has {size:,} bytes", "request_bytes", request_bytes)
    except LookalikeError as error:
        return Failure(file.id, error.message, error.reason)
    return Record.from_message(message)


def _check_same_file(file: Item, extracted: Extracted) -> None:
    """By size alone, since two mounts of one folder may round its times differently."""
    listed = FileVersion.parse(file.version)
    # A file that has also changed or gone here is no fault of the worker's.
    if extracted.worker and listed and extracted.size != listed.size == size_of(file.id):
        sees = "cannot see" if extracted.size is None else "sees another file at"
        raise NotFoundError(
            "FILE_NOT_FOUND",
            f"The worker '{extracted.worker}' {sees} {file.id!r}. Mount the folder at the same path on every worker.",
        )
