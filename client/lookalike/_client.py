"""The clients. `Client` runs the methods of `AsyncClient` without an event loop."""

from collections.abc import Sequence
from typing import ClassVar, Self

from lookalike._collection import AsyncCollection, Collection
from lookalike._rpc.blocking import blocking, wrapped
from lookalike._rpc.connection import Connection
from lookalike._rpc.endpoints import Endpoints, Tls
from lookalike._rpc.transports import AsyncioTransport, BlockingTransport, Transport
from lookalike._transfer.backups import Counting, Names, back_up, restore
from lookalike._transfer.pages import AsyncImport, Import
from lookalike._types.files import FilePath, expanded
from lookalike._types.reports import CollectionInfo, Plugins
from lookalike._types.values import checked_text
from lookalike.v1 import collections_pb2 as pb
from lookalike.v1 import server_pb2

DEFAULT_ADDRESS = "127.0.0.1:50051"


class AsyncClient:
    """A connection to a server, or to the first of several that answers.

    `tls` is True, or the PEM file of a certificate to trust. A call may take `timeout` seconds, and one that is safe to
    repeat is tried for `patience` seconds while the server is away or busy.
    """

    _transport: ClassVar[type[Transport]] = AsyncioTransport

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        api_key: str | None = None,
        *,
        tls: Tls = False,
        timeout: float | None = 60,
        patience: float = 15,
    ) -> None:
        self._connection = Connection(Endpoints(self._transport, address, api_key, tls), timeout, patience)
        self.address = self._connection.address

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def create_collection(
        self, name: str, preset: str | None = None, *, exist_ok: bool = False, keep_copies: bool = True
    ) -> AsyncCollection:
        """Creates a collection and loads its model. Without `preset` it has the server's default, `dino`."""
        collection = AsyncCollection(self._connection, name)
        request = pb.CreateCollectionRequest(
            name=name, preset=checked_text(preset or "", "`preset`"), exist_ok=exist_ok, discard_copies=not keep_copies
        )
        await self._connection.call(request, pb.CreateCollectionResponse, repeatable=exist_ok)
        return collection

    async def collection(self, name: str) -> AsyncCollection:
        """Opens a collection that exists."""
        collection = AsyncCollection(self._connection, name)
        await collection.info()
        return collection

    async def collections(self) -> list[CollectionInfo]:
        """All collections, in order of name."""
        response = await self._connection.call(pb.ListCollectionsRequest(), pb.ListCollectionsResponse)
        return [CollectionInfo.from_message(message) for message in response.collections]

    async def delete_collection(self, name: str) -> None:
        """Deletes a collection and all its items."""
        request = pb.DeleteCollectionRequest(name=checked_text(name, "A collection's name"))
        await self._connection.call(request, pb.DeleteCollectionResponse, repeatable=False)

    async def backup(
        self, path: FilePath, collections: Names = None, *, progress: Counting | None = None
    ) -> dict[str, int]:
        """Writes the collections, by default all, to a new local file. Gives the number of items in each."""
        return await back_up(self._connection, expanded(path), collections, progress)

    async def restore(
        self,
        path: FilePath,
        collections: Names = None,
        *,
        new_name: str | None = None,
        progress: Counting | None = None,
    ) -> dict[str, int]:
        """Verifies a backup and creates its collections, whose names must be free. Gives their numbers of items."""
        return await restore(self._connection, expanded(path), collections, new_name, progress)

    async def start_import(self, name: str, *, resume: str = "") -> AsyncImport:
        """Takes the pages of an export, for a new collection. `resume` is the `id` of an unfinished import."""
        return AsyncImport(self._connection, name, resume)

    async def plugins(self) -> Plugins:
        """The server's extractors, measures, rankers, rerankers, presets and backends, with their options."""
        return Plugins(await self._connection.call(server_pb2.ListPluginsRequest(), server_pb2.ListPluginsResponse))


class _BlockingTwin(AsyncClient):
    """Its coroutines never suspend, so `Client` can run them without an event loop."""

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
        self._twin = _BlockingTwin(address, api_key, tls=tls, timeout=timeout, patience=patience)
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
