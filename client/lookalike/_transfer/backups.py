"""Backs collections up to a file, and restores them from one."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, closing, suppress
from functools import partial
from pathlib import Path

from lookalike._rpc.connection import Connection
from lookalike._transfer.backup_file import BackupWriter, damaged, read_frames
from lookalike._transfer.pages import AsyncImport, ExportPage, export_pages
from lookalike._types.files import FilePath, expanded
from lookalike.errors import AlreadyExistsError, LookalikeError, NotFoundError, invalid
from lookalike.v1 import collections_pb2
from lookalike.v1.transfer_pb2 import BackupFrame

Names = str | Iterable[str] | None
# Called with how many items are done, and of how many.
Counting = Callable[[int, int], object]


async def back_up(connection: Connection, path: Path, names: Names, progress: Counting | None) -> dict[str, int]:
    counts = _chosen(await _collections(connection), names, "on the server")
    offload, tally = connection.transport.offload, Tally(counts, progress)
    try:
        with closing(BackupWriter(path)) as writer:
            for name in list(counts):
                writer.mark()
                try:
                    await _save(connection, name, writer, tally)
                except NotFoundError:
                    if names is not None:
                        raise
                    # It has been deleted since the listing.
                    await offload(writer.rewind)
                    del counts[name]
            await offload(writer.finish)
    except OSError as error:
        raise invalid(f"Cannot write {str(path)!r}: {error.strerror or error}.", "FILE_UNWRITABLE") from None
    return counts


async def _save(connection: Connection, name: str, writer: BackupWriter, tally: "Tally") -> None:
    async with aclosing(export_pages(connection, name)) as pages:
        async for page in pages:
            if page.restart:
                await connection.transport.offload(writer.rewind)
            tally.advance(name, len(page.records), restart=page.restart, count=page.count)
            page.token, page.restart = "", False
            await connection.transport.offload(partial(writer.write, BackupFrame(collection=name, page=page)))


def verify_backup(path: FilePath) -> dict[str, int]:
    """Checks the whole file against its checksums and counts, and gives the number of items in each collection."""
    path, counts, unfinished, ids = expanded(path), dict[str, int](), None, set[str]()
    for frame in read_frames(path):
        if frame.collection in counts or unfinished not in (None, frame.collection):
            raise damaged(path)
        unfinished = None if frame.page.complete else frame.collection
        ids.difference_update(frame.page.removed)
        ids.update(record.item.id for record in frame.page.records)
        if frame.page.complete:
            if len(ids) != frame.page.count:
                raise damaged(path)
            counts[frame.collection], ids = len(ids), set()
    if unfinished is not None:
        raise damaged(path)
    return counts


def to_restore(path: FilePath, names: Names, new_name: str | None) -> dict[str, int]:
    counts = _chosen(verify_backup(path), names, "in the backup")
    if new_name is not None and len(counts) != 1:
        raise invalid("A new name is for one collection. Say which of the backup's it is.")
    return counts


async def restore(
    connection: Connection, path: Path, names: Names, new_name: str | None, progress: Counting | None
) -> dict[str, int]:
    offload = connection.transport.offload
    counts = await offload(partial(to_restore, path, names, new_name))
    imports = {name: AsyncImport(connection, name if new_name is None else new_name, "") for name in counts}
    existing, tally = await _collections(connection), Tally(counts, progress)
    if taken := [each.name for each in imports.values() if each.name in existing]:
        raise AlreadyExistsError(
            "COLLECTION_EXISTS",
            f"Nothing was restored, since a restore never overwrites, and these exist: {_listed(taken)}. "
            "Delete them, name only the others, or restore under a new name.",
        )
    try:
        with closing(read_frames(path)) as frames:
            while (frame := await offload(partial(next, frames, None))) is not None:
                if frame.collection in imports:
                    await imports[frame.collection].write(ExportPage.from_message(frame.page))
                    tally.advance(frame.collection, len(frame.page.records))
        # No collection appears until the server has accepted the records of them all.
        for name, each in imports.items():
            await each.finish(counts[name])
    except BaseException:
        with suppress(LookalikeError):
            for each in imports.values():
                if each.id:
                    await each.discard()
        raise
    return {each.name: counts[name] for name, each in imports.items()}


class Tally:
    """Progress over several collections. An item that changed during the backup comes twice, and counts once."""

    def __init__(self, counts: dict[str, int], progress: Counting | None) -> None:
        self._counts = counts
        self._done = dict.fromkeys(counts, 0)
        self._progress = progress

    def advance(self, name: str, records: int, *, restart: bool = False, count: int | None = None) -> None:
        """With `restart`, the records are all that is done so far. `count` is the collection's latest size."""
        if count is not None:
            self._counts[name] = count
        self._done[name] = min(records + (0 if restart else self._done[name]), self._counts[name])
        if self._progress:
            self._progress(sum(self._done[name] for name in self._counts), sum(self._counts.values()))


async def _collections(connection: Connection) -> dict[str, int]:
    listing = await connection.call(collections_pb2.ListCollectionsRequest(), collections_pb2.ListCollectionsResponse)
    return {collection.name: collection.count for collection in listing.collections}


def _chosen(counts: Mapping[str, int], names: Names, place: str) -> dict[str, int]:
    wanted = list(counts) if names is None else [names] if isinstance(names, str) else list(names)
    if missing := [name for name in wanted if name not in counts]:
        raise NotFoundError(
            "COLLECTION_NOT_FOUND", f"There is no collection {missing[0]!r} {place}. It has: {_listed(list(counts))}."
        )
    return {name: counts[name] for name in wanted}


def _listed(names: list[str]) -> str:
    return (", ".join(map(repr, names[:10])) or "none") + (f" and {len(names) - 10:,} more" if names[10:] else "")
