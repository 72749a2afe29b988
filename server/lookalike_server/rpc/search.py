"""SearchService."""

from lookalike.v1 import search_pb2 as pb
from lookalike.v1.search_pb2_grpc import SearchServiceServicer
from lookalike.values import write_fields
from lookalike_server.engine.search.request import Example, Hit, Search
from lookalike_server.rpc.messages import fields_from
from lookalike_server.rpc.service import Service


class SearchService(Service, SearchServiceServicer):
    async def Search(self, request: pb.SearchRequest, context: object) -> pb.SearchResponse:
        return await self._run(self._answer, request)

    def _answer(self, request: pb.SearchRequest) -> pb.SearchResponse:
        answer = self._engine.searcher.search(_search(request))
        hits = self._within_reply_limit(map(_hit_message, answer.hits))
        return pb.SearchResponse(hits=hits, ranker=answer.ranker, measure=answer.measure, revision=answer.revision)


def _search(request: pb.SearchRequest) -> Search:
    return Search(
        collection=request.collection,
        like=[_example(example) for example in request.like],
        unlike=[_example(example) for example in request.unlike],
        relevant=request.relevant,
        irrelevant=request.irrelevant,
        where=request.where,
        limit=request.limit if request.HasField("limit") else Search.limit,
        offset=request.offset,
        ranker=request.ranker,
        measure=request.measure,
        options=fields_from(request.options),
        exact=request.exact,
        min_similarity=request.min_similarity if request.HasField("min_similarity") else None,
        unjudged_only=request.unjudged_only,
    )


def _example(message: pb.Example) -> Example:
    source = message.WhichOneof("source")
    return Example(**{source: getattr(message, source)}) if source else Example()


def _hit_message(hit: Hit) -> pb.Hit:
    message = pb.Hit(id=hit.item.id, score=hit.score, similarity=hit.similarity)
    write_fields(message.metadata, hit.item.metadata)
    return message
