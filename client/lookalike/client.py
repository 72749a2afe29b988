"""The blocking client. Its methods are those of `AsyncClient` and `AsyncCollection`, without `await`."""

from collections.abc import Mapping, Sequence
from typing import Self

from lookalike.async_client import DEFAULT_ADDRESS, AsyncClient
from lookalike.async_collection import AsyncCollection
from lookalike.blocking import blocking, iterating, wrapped
from lookalike.endpoints import Tls
from lookalike.hits import Hit, Hits
from lookalike.importing import AsyncImport
from lookalike.session import AsyncSession
from lookalike.transports import BlockingTransport


class Session:
    """A search that improves as its hits are judged. Close it, or use it in a `with` block."""

    def __init__(self, twin: AsyncSession) -> None:
        self._twin = twin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def hits(self) -> Hits:
        return self._twin.hits

    @property
    def suggestions(self) -> list[Hit]:
        return self._twin.suggestions

    @property
    def judgements(self) -> Mapping[str, bool]:
        return self._twin.judgements

    feedback = blocking(AsyncSession.feedback)
    undo = blocking(AsyncSession.undo)
    close = blocking(AsyncSession.close)


class Import:
    """A collection being filled from an export. To go on in another process, keep `id` and the last page's `token`."""

    def __init__(self, twin: AsyncImport) -> None:
        self._twin = twin

    @property
    def id(self) -> str:
        return self._twin.id

    write = blocking(AsyncImport.write)
    finish = blocking(AsyncImport.finish)
    discard = blocking(AsyncImport.discard)


class Collection:
    """One collection on a server. It may be shared between threads."""

    def __init__(self, twin: AsyncCollection) -> None:
        self._twin = twin
        self.name = twin.name

    def __repr__(self) -> str:
        return repr(self._twin)

    info = blocking(AsyncCollection.info)
    add = blocking(AsyncCollection.add)
    add_folder = blocking(AsyncCollection.add_folder)
    get = blocking(AsyncCollection.get)
    items = iterating(AsyncCollection.items)
    count = blocking(AsyncCollection.count)
    update = blocking(AsyncCollection.update)
    apply_table = blocking(AsyncCollection.apply_table)
    delete = blocking(AsyncCollection.delete)
    search = blocking(AsyncCollection.search)
    search_many = iterating(AsyncCollection.search_many)
    session = wrapped(AsyncCollection.session, Session)
    duplicates = blocking(AsyncCollection.duplicates)
    export = iterating(AsyncCollection.export)
    import_records = blocking(AsyncCollection.import_records)
    rebuild = blocking(AsyncCollection.rebuild)
    wait_until_ready = blocking(AsyncCollection.wait_until_ready)


class _NeverSuspending(AsyncClient):
    _transport = BlockingTransport


class Client:
    """A connection to a server, or to the first of several that answers.

    `tls` is True, or the PEM file of a certificate to trust. A call may take `timeout` seconds, and one that is safe to
    repeat is tried for `patience` seconds while the server is away or busy.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        api_key: str | None = None,
        *,
        tls: Tls = False,
        timeout: float | None = 60,
        patience: float = 15,
    ) -> None:
        self._twin = _NeverSuspending(address, api_key, tls=tls, timeout=timeout, patience=patience)
        self.address = self._twin.address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    create_collection = wrapped(AsyncClient.create_collection, Collection)
    collection = wrapped(AsyncClient.collection, Collection)
    collections = blocking(AsyncClient.collections)
    delete_collection = blocking(AsyncClient.delete_collection)
    backup = blocking(AsyncClient.backup)
    restore = blocking(AsyncClient.restore)
    start_import = wrapped(AsyncClient.start_import, Import)
    plugins = blocking(AsyncClient.plugins)
