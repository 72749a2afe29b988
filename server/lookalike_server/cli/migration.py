"""Pipes one server's exports into another's imports, and notes how far each has got."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError

from lookalike import AlreadyExistsError, Client, Collection, LookalikeError, NotFoundError


class Bookmark(BaseModel):
    """What the target has acknowledged. `count` is known once that is the whole collection."""

    import_id: str = ""
    token: str = ""
    sent: int = 0
    count: int | None = None


class Bookmarks:
    """A file for each collection. A wrong one does no harm: the source checks its token, and the target its id."""

    def __init__(self, folder: Path, source: str, target: str) -> None:
        self._folder = folder
        self._route = source, target

    def read(self, name: str) -> Bookmark:
        try:
            return Bookmark.model_validate_json(self._file(name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return Bookmark()

    def write(self, name: str, bookmark: Bookmark) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._file(name).with_suffix(".partial")
        # A token holds an item's id.
        draft.touch(0o600)
        draft.write_bytes(bookmark.model_dump_json().encode())
        draft.replace(self._file(name))

    def remove(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(json.dumps([*self._route, name]).encode()).hexdigest()[:32]}.json"


class _ImportGoneError(LookalikeError):
    """The target no longer has the unfinished import."""


def migrate(
    source: Client, target: Client, names: Sequence[str], bookmarks: Bookmarks, progress: Callable[[int, int], object]
) -> list[str]:
    """Copies the named collections, or all, and gives their names."""
    chosen = [source.collection(name).info() for name in names] or source.collections()
    if not chosen:
        raise NotFoundError("COLLECTION_NOT_FOUND", "The source has no collections. Is it the one that you meant?")
    totals = {each.name: each.count for each in chosen}
    existing = [each.name for each in target.collections() if each.name in totals]
    if taken := [name for name in existing if not _is_our_copy(target, name, bookmarks.read(name))]:
        raise AlreadyExistsError(
            "COLLECTION_EXISTS",
            f"Nothing was copied, since a migration never overwrites, and the target has {', '.join(map(repr, taken))}."
            " Delete them there, or name only the others.",
        )
    done = {name: totals[name] for name in existing}

    def show(name: str, sent: int, total: int) -> None:
        # An item that changes meanwhile is sent twice, and counts once.
        done[name], totals[name] = min(sent, total), total
        progress(sum(done.values()), sum(totals.values()))

    for name in [name for name in totals if name not in existing]:
        copy = partial(_copy, source.collection(name), target, bookmarks, partial(show, name))
        bookmark = bookmarks.read(name)
        try:
            copy(bookmark)
        except _ImportGoneError:
            if not bookmark.import_id:
                raise
            copy(Bookmark())
    # Only now, so that an interrupted run knows the collections that it has finished.
    for name in totals:
        bookmarks.remove(name)
    return list(totals)


def _is_our_copy(target: Client, name: str, bookmark: Bookmark) -> bool:
    if bookmark.count is None:
        return False
    try:
        # Finishing again succeeds only for the import that made the collection.
        target.start_import(name, resume=bookmark.import_id).finish(bookmark.count)
    except AlreadyExistsError:
        return False
    return True


def _copy(
    collection: Collection, target: Client, bookmarks: Bookmarks, show: Callable[[int, int], None], start: Bookmark
) -> None:
    copy, sent = target.start_import(collection.name, resume=start.import_id), start.sent
    for page in collection.export(start.token):
        with _noticing_loss():
            copy.write(page)
            sent = len(page.records) + (0 if page.restart else sent)
            count = page.count if page.complete else None
            bookmarks.write(collection.name, Bookmark(import_id=copy.id, token=page.token, sent=sent, count=count))
            if page.complete:
                copy.finish(page.count)
        show(sent, page.count)


@contextmanager
def _noticing_loss() -> Iterator[None]:
    """An export that is outrun by writes has the same reason, but is no cause to begin again."""
    try:
        yield
    except LookalikeError as error:
        if error.reason == "COLLECTION_CHANGED":
            raise _ImportGoneError(error.reason, error.message) from None
        raise
