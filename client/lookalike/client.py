"""The blocking client. Its methods are those of `AsyncClient` and `AsyncCollection`, without `await`."""

from collections.abc import Mapping
from typing import Self

from lookalike.async_client import DEFAULT_ADDRESS, AsyncClient
from lookalike.async_collection import AsyncCollection
from lookalike.blocking import blocking, iterating, wrapped
from lookalike.hits import Hit, Hits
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
    wait_until_ready = blocking(AsyncCollection.wait_until_ready)


class _NeverSuspending(AsyncClient):
    _transport = BlockingTransport


class Client:
    """A connection to a server. Calls that are safe to repeat wait `patience` seconds for it to come back."""

    def __init__(self, address: str = DEFAULT_ADDRESS, api_key: str | None = None, *, patience: float = 15) -> None:
        self._twin = _NeverSuspending(address, api_key, patience=patience)
        self.address = address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    create_collection = wrapped(AsyncClient.create_collection, Collection)
    collection = wrapped(AsyncClient.collection, Collection)
    collections = blocking(AsyncClient.collections)
    delete_collection = blocking(AsyncClient.delete_collection)
    plugins = blocking(AsyncClient.plugins)
