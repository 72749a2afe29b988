"""A feedback session. The judgements live here, so any server can take it up after a lost connection."""

from collections.abc import Generator, Mapping
from types import MappingProxyType
from typing import Any, Self

from lookalike._rpc.blocking import blocking
from lookalike._rpc.connection import Connection, Pipe, Retries
from lookalike._search.examples import Ids, id_list
from lookalike._search.hits import Hit, Hits
from lookalike._search.queries import Query, search_request
from lookalike.errors import LookalikeError, invalid
from lookalike.v1 import search_pb2 as pb

_SUGGESTIONS = 10


class AsyncSession:
    """A search that improves as its hits are judged. Start it with `async with`, or await it and close it."""

    hits: Hits

    def __init__(self, connection: Connection, collection: str, query: Query) -> None:
        self._connection = connection
        self._collection = collection
        self._query: Query = {"suggestions": _SUGGESTIONS, **query}
        self._history: list[dict[str, bool]] = []
        self._pipe: Pipe[pb.SessionResponse] | None = None
        self._busy = self._closed = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_pipe": None, "_busy": False}

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._history:
            # Files are read once, so the session goes on if they change or go.
            self._request = await search_request(self._connection, self._collection, self._query)
            first = _judged(list(self._request.relevant), list(self._request.irrelevant))
            await self._ask(first)
            self._history.append(first)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def suggestions(self) -> list[Hit]:
        """Unjudged hits that are worth judging next."""
        return self.hits.suggestions

    @property
    def judgements(self) -> Mapping[str, bool]:
        """Whether each judged id is relevant."""
        return MappingProxyType(self._history[-1])

    async def feedback(
        self, relevant: Ids | None = None, irrelevant: Ids | None = None, *, forget: Ids | None = None
    ) -> Hits:
        """Judges ids or hits, replacing any earlier judgement of them, and updates `hits` and `suggestions`.

        `forget` withdraws judgements. If the call fails, the session is as it was.
        """
        forgotten = set(id_list(forget))
        kept = {item_id: right for item_id, right in self._history[-1].items() if item_id not in forgotten}
        judgements = kept | _judged(id_list(relevant), id_list(irrelevant))
        await self._ask(judgements)
        self._history.append(judgements)
        return self.hits

    async def undo(self) -> Hits:
        """Takes back the last `feedback`."""
        if len(self._history) < 2:
            raise invalid("There is no feedback to undo.")
        await self._ask(self._history[-2])
        self._history.pop()
        return self.hits

    async def close(self) -> None:
        self._closed = True
        self._drop_stream()

    async def _ask(self, judgements: Mapping[str, bool]) -> None:
        if self._closed or self._busy:
            raise invalid("The session is closed." if self._closed else "A session takes one step at a time.")
        self._busy = True
        retries = Retries(self._connection)
        try:
            while True:
                try:
                    self.hits = Hits((await self._step(judgements)).answer)
                    return
                except LookalikeError as error:
                    self._drop_stream()
                    await retries.wait_or_raise(error)
        except BaseException:
            # An answer may still be on its way, and would be taken for the next step's.
            self._drop_stream()
            raise
        finally:
            self._busy = False

    async def _step(self, judgements: Mapping[str, bool]) -> pb.SessionResponse:
        relevant = [item_id for item_id, right in judgements.items() if right]
        irrelevant = [item_id for item_id, right in judgements.items() if not right]
        request = pb.SessionRequest(judge=pb.Judgements(relevant=relevant, irrelevant=irrelevant))
        if self._pipe is None or not self._pipe.is_open:
            self._pipe = Pipe(self._connection, pb.SessionResponse)
            self._request.relevant[:], self._request.irrelevant[:] = relevant, irrelevant
            request = pb.SessionRequest(start=self._request)
        await self._connection.check_size(request)
        self._pipe.send(request)
        return await self._pipe.receive_once()

    def _drop_stream(self) -> None:
        if self._pipe is not None:
            self._pipe.close()
            self._pipe = None


def _judged(relevant: list[str], irrelevant: list[str]) -> dict[str, bool]:
    if both := set(relevant) & set(irrelevant):
        raise invalid(f"{min(both)!r} is judged both relevant and irrelevant. Choose one.")
    return dict.fromkeys(relevant, True) | dict.fromkeys(irrelevant, False)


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
