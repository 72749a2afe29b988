"""Sends many queries down one stream."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import closing

from lookalike.blocking import each_of
from lookalike.connection import Connection, Pipe
from lookalike.errors import LookalikeError, error_from, invalid
from lookalike.hits import Hits
from lookalike.queries import Query, search_request
from lookalike.v1 import search_pb2 as pb

_WINDOW_QUERIES, _WINDOW_BYTES = 16, 64 << 20


async def search_many(
    connection: Connection, collection: str, queries: Iterable[Query] | AsyncIterable[Query], return_errors: bool
) -> AsyncGenerator[Hits | LookalikeError]:
    if isinstance(queries, Mapping):
        raise invalid("`search_many` takes several dicts. For one query, use `search`.")
    # The size of each request that was sent, or the error that kept it here.
    window: deque[int | LookalikeError] = deque()

    async def next_result() -> Hits | LookalikeError:
        error = window.popleft()
        if not isinstance(error, LookalikeError):
            response = await pipe.receive()
            if response.HasField("answer"):
                return Hits(response.answer)
            error = error_from(response.failure)
        if not return_errors:
            raise error
        return error

    await connection.limits()
    with closing(Pipe(connection, pb.SearchStreamResponse)) as pipe:
        async for query in each_of(queries):
            try:
                request = pb.SearchStreamRequest(search=await search_request(connection, collection, query))
                await connection.check_size(request)
            except LookalikeError as error:
                window.append(error)
            else:
                pipe.send(request)
                window.append(request.ByteSize())
            while len(window) >= _WINDOW_QUERIES or sum(n for n in window if isinstance(n, int)) > _WINDOW_BYTES:
                yield await next_result()
        while window:
            yield await next_result()
