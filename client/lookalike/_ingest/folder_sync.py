"""Syncs a collection with folders. The whole plan is made before anything is written."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from lookalike._ingest.adding import Progress, add_items
from lookalike._ingest.folders import Listing, list_pictures
from lookalike._ingest.moves import MissingFiles, Moves, file_is_gone, find_moves, former_ids, missing_below
from lookalike._rpc.connection import Connection
from lookalike._tables.applying import clear_fields, new_values, sample_other_items
from lookalike._tables.file_matching import named_ids
from lookalike._tables.metadata_table import FILE_KEYS, Changes, KeyedRows, TableSource
from lookalike._types.files import id_of, path_of
from lookalike._types.items import Item, StoredItem, StoredItems
from lookalike._types.reports import AddReport
from lookalike.errors import FailedPreconditionError
from lookalike.v1 import items_pb2 as pb

Confirm = bool | Callable[[str], bool]
# Stores items in the named collection, and counts them in the report. One without an image only brings metadata.
Sender = Callable[[Connection, str, Iterable[Item], AddReport, Progress | None], Awaitable[object]]

_PER_CALL = 2000


@dataclass
class FolderSync:
    """One call of `add_folder`: `plan`, and then `dry_run` or `apply`."""

    connection: Connection
    collection: StoredItems
    report: AddReport = field(default_factory=AddReport)
    _listing: Listing = field(default_factory=Listing)
    _changes: Changes = field(default_factory=dict)
    _stored: dict[str, StoredItem] = field(default_factory=dict)
    _pending: dict[str, None] = field(default_factory=dict)  # the new and changed files' ids, in order
    _moves: Moves = field(default_factory=Moves)
    _edited: set[str] = field(default_factory=set)  # the moved files whose content changed too
    _missing: list[MissingFiles] = field(default_factory=list)

    async def plan(
        self, paths: Sequence[str | os.PathLike[str]], table: TableSource | None, prune: bool, missing_ok: bool
    ) -> None:
        offload, report = self.connection.transport.offload, self.report
        listing = self._listing = await offload(partial(list_pictures, paths, missing_ok=missing_ok))
        report.skipped_kinds, report.failed = listing.skipped, listing.failed
        report.skipped, report.total = listing.skipped.total(), len(listing.versions) + len(listing.failed)
        rows = None if table is None else await offload(partial(KeyedRows, table, FILE_KEYS))
        self._stored = {item.id: item for item in await self.collection.get(listing.versions)}
        self._pending = {
            item_id: None
            for item_id, version in listing.versions.items()
            if item_id not in self._stored or self._stored[item_id].version != str(version)
        }
        self._moves = await offload(partial(find_moves, listing, self._pending, await self._items_of_pending_sizes()))
        await self._find_edited_moves()
        if rows:
            await self._plan_table(rows)
        for folder in listing.roots if prune else ():
            below = [item async for item in self.collection.items(prefix=os.path.join(id_of(folder), ""))]  # noqa: PTH118
            self._missing.append(await offload(partial(missing_below, folder, below, listing, self._moves)))

    async def _plan_table(self, rows: KeyedRows) -> None:
        offload, sources = self.connection.transport.offload, self._moves.sources
        matches = await offload(partial(rows.files, self._listing.versions, self._listing.roots))
        self.report.unmatched = rows.unmatched(matches)
        # A moved file takes its item's metadata along, so a new file under its old name starts with none.
        vacated = self._moves.old_ids()
        items = {each: item for each, item in self._stored.items() if each not in vacated} | sources
        stored = {each: items[each].metadata for each in named_ids(matches) if each in items}
        others = await sample_other_items(self.collection, rows.columns, {items[each].id for each in stored})
        # The server decides which metadata a new picture inherits, so such a file is sent with its whole row.
        self._changes = await offload(partial(rows.changes, matches, stored, others, whole=self._to_send))

    async def _find_edited_moves(self) -> None:
        """Recognises a file that was edited and moved with its folder, by its path within that folder."""
        sources = self._moves.sources
        unexplained = [new for new in self._pending if new not in sources and new not in self._stored]
        former, taken = former_ids(self._moves, unexplained), self._moves.old_ids()
        stored = await self.collection.get(old for old in former.values() if old not in taken)
        gone = {item.id: item for item in stored if file_is_gone(item)}
        for new, old in former.items():
            if old in gone:
                sources[new] = gone.pop(old)
                self._edited.add(new)

    async def _items_of_pending_sizes(self) -> list[StoredItem]:
        """The items that a new or changed file might have been moved from: those with the same file size."""
        sizes = sorted({self._listing.versions[item_id].size for item_id in self._pending})
        step = (await self.connection.limits())["filter_values"]
        return [
            item
            for start in range(0, len(sizes), step)
            async for item in self.collection.items({"picture.file_size": {"$in": sizes[start : start + step]}})
        ]

    @property
    def _gone(self) -> list[str]:
        return sorted({item.id for missing in self._missing for item in missing.gone})

    @cached_property
    def _to_send(self) -> set[str]:
        """The files whose content is new to their id, once the moves are made."""
        return (
            self._pending.keys() - self._moves.sources.keys() - {item.id for item in self._moves.touched} | self._edited
        )

    def dry_run(self) -> AddReport:
        """The report as it would be, if every new file can be read."""
        report, vacated = self.report, self._moves.old_ids()
        for item_id in self._listing.versions:
            if item_id in self._edited:
                report.updated += 1
            elif item_id in self._moves.sources:
                report.moved += 1
            elif item_id not in self._stored or item_id in vacated:
                report.added += 1
            elif item_id in self._to_send or self._changes.get(item_id):
                report.updated += 1
            else:
                report.unchanged += 1
        report.pruned_ids = self._gone
        return report

    def confirm_pruning(self, confirm: Confirm) -> None:
        for missing in filter(lambda missing: missing.is_large, self._missing):
            counts = f"{len(missing.gone):,} of the {missing.stored:,} items"
            question = f"{counts} under {missing.folder} have no file there."
            if not (confirm(question) if callable(confirm) else confirm):
                raise FailedPreconditionError(
                    "PRUNE_NOT_CONFIRMED",
                    f"{question} Is a drive not mounted? Nothing was changed. To drop them, "
                    "pass confirm=True or --yes.",
                )

    async def apply(self, progress: Progress | None, send: Sender | None) -> AddReport:
        report, name = self.report, self.collection.name
        for moves in self._move_batches():
            request = pb.MoveItemsRequest(collection=name, moves=moves)
            await self.connection.call(request, pb.MoveItemsResponse, repeatable=False)
        moved = self._moves.sources.keys() - self._edited
        updates = [Item(new, metadata=values) for new in moved if (values := new_values(self._changes, new))]
        failed = (await self.collection.add(updates)).failed if updates else []
        report.failed += failed
        report.moved = len(moved) - len(failed)
        send = send or partial(add_items, lasting=True)
        await send(self.connection, name, self._items(), report, progress)
        await clear_fields(self.collection, self._changes, report.failed)
        await self._prune()
        return report

    async def _prune(self) -> None:
        ids = self.report.pruned_ids = self._gone
        for start in range(0, len(ids), _PER_CALL):
            request = pb.PruneItemsRequest(collection=self.collection.name, ids=ids[start : start + _PER_CALL])
            await self.connection.call(request, pb.PruneItemsResponse)

    def _move_batches(self) -> Iterator[list[pb.Move]]:
        """Moves that take one another's ids, as in a swap or a renumbering, must go in one call."""
        sources, vacated = self._moves.sources, self._moves.old_ids()
        linked, free = list[pb.Move](), list[pb.Move]()
        for target, item in {**sources, **{item.id: item for item in self._moves.touched}}.items():
            # An edited file keeps its old version until it has been sent.
            version = "" if target in self._edited else str(self._listing.versions[target])
            move = pb.Move(source=item.id, target=target, digest=bytes.fromhex(item.digest), version=version)
            (linked if target in vacated or item.id in sources else free).append(move)
        if linked:
            yield linked
        yield from (free[start : start + _PER_CALL] for start in range(0, len(free), _PER_CALL))

    def _items(self) -> Iterator[Item]:
        """The files and metadata that remain to be sent. Files that need nothing sent are counted in the report."""
        for item_id, version in self._listing.versions.items():
            values = new_values(self._changes, item_id)
            if item_id in self._to_send:
                yield Item(item_id, path_of(item_id), metadata=values, version=str(version))
            elif item_id in self._moves.sources:
                continue
            elif values:
                yield Item(item_id, metadata=values)
            elif self._changes.get(item_id):
                self.report.updated += 1  # its row only clears fields
            else:
                self.report.unchanged += 1
