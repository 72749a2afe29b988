"""Turns the arguments of a search into a request, and streams many of them."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Real
from typing import Literal, TypedDict

from lookalike._rpc.blocking import each_of
from lookalike._rpc.connection import Connection, Pipe
from lookalike._search.examples import Examples, Identified, Ids, Vector, example_message, id_list, listed
from lookalike._search.hits import Hits
from lookalike._types.values import Value, Where, checked_count, checked_text, encode_where, write_fields
from lookalike.errors import LookalikeError, error_from, invalid, over_limit
from lookalike.v1 import search_pb2 as pb


class Query(TypedDict, total=False):
    """The keyword arguments of a search. docs/sdk.md describes each."""

    like: Examples | None
    all_of: Examples | None
    unlike: Examples | None
    relevant: Ids | None
    irrelevant: Ids | None
    where: Where | None
    limit: int
    offset: int
    ranker: str | None
    rerank: Sequence[str] | None
    measure: str | None
    options: Mapping[str, Value] | None
    exact: bool
    min_similarity: float | None
    unjudged_only: bool
    explain: bool
    collapse_copies: bool
    group_by: str | None
    suggestions: int
    suggest: Literal["informative", "top"] | None


async def search_request(connection: Connection, collection: str, query: Query) -> pb.SearchRequest:
    if not isinstance(query, Mapping):
        raise invalid(f"A query is a dict of the arguments of `search`, not a {type(query).__name__}.")
    if unknown := query.keys() - Query.__annotations__.keys():
        raise invalid(f"A search has no argument {min(unknown)!r}. It takes: {', '.join(Query.__annotations__)}.")
    floor = query.get("min_similarity")
    if not isinstance(floor, Real | None):
        raise invalid(f"`min_similarity` must be a number, not {floor!r}.")
    request = pb.SearchRequest(
        collection=collection,
        relevant=id_list(query.get("relevant")),
        irrelevant=id_list(query.get("irrelevant")),
        where=encode_where(query.get("where")),
        limit=checked_count(query.get("limit", 20), "`limit`"),
        offset=checked_count(query.get("offset", 0), "`offset`"),
        ranker=checked_text(query.get("ranker") or "", "`ranker`"),
        measure=checked_text(query.get("measure") or "", "`measure`"),
        explain=bool(query.get("explain")),
        collapse_copies=bool(query.get("collapse_copies")),
        group_by=checked_text(query.get("group_by") or "", "`group_by`"),
        exact=bool(query.get("exact")),
        min_similarity=None if floor is None else float(floor),
        unjudged_only=bool(query.get("unjudged_only")),
        suggestions=checked_count(query.get("suggestions", 0), "`suggestions`"),
        suggest=checked_text(query.get("suggest") or "", "`suggest`"),
    )
    if (rerank := query.get("rerank")) is not None:
        request.rerank.SetInParent()
        names = rerank if isinstance(rerank, list | tuple) else [rerank]
        request.rerank.names.extend(checked_text(name, "A reranker's name") for name in names)
    write_fields(request.options, query.get("options") or {})

    limits = await connection.limits()
    groups = [
        (request.like, listed(query.get("like"))),
        (request.all_of, listed(query.get("all_of"))),
        (request.unlike, listed(query.get("unlike"))),
    ]
    examples = [example for _, group in groups for example in group]

    def fill() -> None:
        for number, (field, example) in enumerate((field, example) for field, group in groups for example in group):
            # Checked as they are read, so that a list of numbers is told to use Vector instead.
            if number == limits["examples"]:
                raise over_limit(f"The search has {len(examples):,} examples", "examples", limits["examples"])
            field.append(example_message(example, limits["image_bytes"]))

    if all(isinstance(example, Identified | Vector) for example in examples):
        fill()
    else:
        await connection.transport.offload(fill)
    return request


_WINDOW_QUERIES, _WINDOW_BYTES = 32, 64 << 20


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
