"""The client for asyncio. `Client` runs these same methods without an event loop."""

from typing import ClassVar, Self

from lookalike.async_collection import AsyncCollection
from lookalike.connection import Connection
from lookalike.descriptions import CollectionInfo, Plugins
from lookalike.transports import AsyncioTransport, Transport
from lookalike.v1 import collections_pb2 as pb
from lookalike.v1 import server_pb2
from lookalike.values import checked_text

DEFAULT_ADDRESS = "127.0.0.1:50051"


class AsyncClient:
    """A connection to a server. Calls that are safe to repeat wait `patience` seconds for it to come back."""

    _transport: ClassVar[type[Transport]] = AsyncioTransport

    def __init__(self, address: str = DEFAULT_ADDRESS, api_key: str | None = None, *, patience: float = 15) -> None:
        self._connection = Connection(self._transport, address, api_key, patience)
        self.address = address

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
            name=name,
            preset=checked_text(preset or "", "`preset`"),
            exist_ok=exist_ok,
            discard_copies=not keep_copies,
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

    async def plugins(self) -> Plugins:
        """The server's extractors, measures, rankers, presets and backends, with their options."""
        return Plugins(await self._connection.call(server_pb2.ListPluginsRequest(), server_pb2.ListPluginsResponse))
