"""Sends a folder's new files as the records that a cluster makes of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from lookalike._collection import AsyncCollection
from lookalike._ingest.adding import Progress, add_items
from lookalike._rpc.connection import Connection
from lookalike._transfer.records import Record
from lookalike._types.files import FileVersion
from lookalike._types.items import Item
from lookalike._types.reports import AddReport, Failure
from lookalike._types.values import write_fields
from lookalike.errors import LookalikeError, NotFoundError, invalid, over_limit
from lookalike.v1 import collections_pb2 as pb
from lookalike_server.cluster.tasks import Cluster
from lookalike_server.cluster.worker import Extracted, Job, size_of
from lookalike_server.extraction.pipeline import OWN_VECTORS


@dataclass(frozen=True)
class ClusterSender:
    cluster: Cluster

    async def __call__(
        self, connection: Connection, name: str, items: Iterable[Item], report: AddReport, progress: Progress | None
    ) -> None:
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

        batches = self.cluster.extract(job, files())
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
