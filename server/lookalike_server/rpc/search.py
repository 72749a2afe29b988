"""SearchService."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace

from lookalike._types.values import write_fields
from lookalike.v1 import search_pb2 as pb
from lookalike.v1.search_pb2_grpc import SearchServiceServicer
from lookalike_server.api import Reason, RefusalError
from lookalike_server.engine.search import request as engine
from lookalike_server.engine.search.searcher import Progress
from lookalike_server.engine.wording import invalid
from lookalike_server.rpc.load import SMALL_BYTES, keep
from lookalike_server.rpc.messages import failure_message, fields_from, picture_message
from lookalike_server.rpc.service import Service
from lookalike_server.rpc.streams import read_ahead
from lookalike_server.settings import Limits


class SearchService(Service, SearchServiceServicer):
    async def Search(self, request: pb.SearchRequest, context: object) -> pb.SearchResponse:
        response, _ = await self._run(self._answer, _search(request, self._engine.limits), Progress())
        return response

    async def SearchStream(
        self, request_iterator: AsyncIterator[pb.SearchStreamRequest], context: object
    ) -> AsyncIterator[pb.SearchStreamResponse]:
        async def result(request: pb.SearchStreamRequest) -> pb.SearchStreamResponse:
            try:
                return pb.SearchStreamResponse(answer=await self.Search(request.search, context))
            except RefusalError as refusal:
                # These are no fault of the query's. Ending the stream has the SDK send it again.
                if refusal.reason in (Reason.OVERLOADED, Reason.UNAVAILABLE):
                    raise
                return pb.SearchStreamResponse(failure=failure_message(refusal))

        running: set[asyncio.Task[pb.SearchStreamResponse | None]] = set()
        unanswered: deque[pb.SearchStreamRequest] = deque()
        has_large_replies = False

        async def early(request: pb.SearchStreamRequest) -> pb.SearchStreamResponse | None:
            """A reply that waits for its turn counts against no limit, so large ones are made only in their turn."""
            nonlocal has_large_replies
            if not has_large_replies and (response := await result(request)).ByteSize() <= SMALL_BYTES:
                return response
            has_large_replies = True
            return None

        async def start(request: pb.SearchStreamRequest) -> asyncio.Task[pb.SearchStreamResponse | None]:
            unanswered.append(request)
            running.add(task := asyncio.create_task(early(request)))
            return task

        try:
            async with read_ahead(request_iterator, start, self._engine.settings.workers) as results:
                async for task in results:
                    response = await task or await result(unanswered[0])
                    unanswered.popleft()
                    running.discard(task)
                    yield response
                    del response
        finally:
            for task in running:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # or asyncio would log that nobody looked

    async def Session(
        self, request_iterator: AsyncIterator[pb.SessionRequest], context: object
    ) -> AsyncIterator[pb.SessionResponse]:
        search: engine.Search | None = None
        # An idle session keeps only features, so nothing here holds on to a request and its files.
        while (request := await anext(request_iterator, None)) is not None:
            if request.HasField("start"):
                search = _search(request.start, self._engine.limits)
            elif search is not None and request.HasField("judge"):
                engine.check_counts(0, len(request.judge.relevant) + len(request.judge.irrelevant), self._engine.limits)
                search = replace(
                    search, relevant=list(request.judge.relevant), irrelevant=list(request.judge.irrelevant)
                )
            else:
                raise invalid("A session's first message must set `start`, and each later one `start` or `judge`.")
            del request
            response, search = await self._run(self._answer, search, Progress())
            # Each step brings all the judgements.
            search = replace(search, relevant=(), irrelevant=())
            keep.get()(search.size)
            yield pb.SessionResponse(answer=response)
            del response

    def _answer(self, search: engine.Search, progress: Progress) -> tuple[pb.SearchResponse, engine.Search]:
        answer, search = self._engine.searcher.search(search, progress)
        found = self._within_reply_limit(map(_hit_message, [*answer.hits, *answer.suggestions]))
        response = pb.SearchResponse(
            hits=found[: len(answer.hits)],
            suggestions=found[len(answer.hits) :],
            ranker=answer.ranker,
            measure=answer.measure,
            revision=answer.revision,
        )
        return response, search


def _search(request: pb.SearchRequest, limits: Limits) -> engine.Search:
    # This runs on the event loop, where translating millions of examples would stop every other call.
    examples = len(request.like) + len(request.all_of) + len(request.unlike)
    engine.check_counts(examples, len(request.relevant) + len(request.irrelevant), limits)
    return engine.Search(
        collection=request.collection,
        like=[_example(example) for example in request.like],
        all_of=[_example(example) for example in request.all_of],
        unlike=[_example(example) for example in request.unlike],
        relevant=list(request.relevant),
        irrelevant=list(request.irrelevant),
        where=request.where,
        limit=request.limit if request.HasField("limit") else engine.Search.limit,
        offset=request.offset,
        ranker=request.ranker,
        measure=request.measure,
        options=fields_from(request.options),
        exact=request.exact,
        min_similarity=request.min_similarity if request.HasField("min_similarity") else None,
        unjudged_only=request.unjudged_only,
        suggestions=request.suggestions,
        suggest=request.suggest,
        explain=request.explain,
        collapse_copies=request.collapse_copies,
        group_by=request.group_by,
    )


def _example(message: pb.Example) -> engine.Example:
    source = message.WhichOneof("source")
    box = message.crop
    crop = (box.left, box.top, box.right, box.bottom) if message.HasField("crop") else None
    return engine.Example(**{source: getattr(message, source)}, crop=crop) if source else engine.Example()


def _hit_message(hit: engine.Hit) -> pb.Hit:
    message = pb.Hit(
        id=hit.item.id,
        score=hit.score,
        similarity=hit.similarity,
        example_scores=hit.example_scores,
        front=hit.front,
        picture=picture_message(hit.item.picture),
    )
    write_fields(message.metadata, hit.item.metadata)
    for match in hit.matches:
        added = message.matches.add(similarity=match.similarity)
        if match.box:
            added.box.left, added.box.top, added.box.right, added.box.bottom = match.box
    return message
