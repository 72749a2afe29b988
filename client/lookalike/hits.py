"""What a search returns."""

from dataclasses import dataclass, field
from typing import Any

from lookalike.v1 import search_pb2 as pb
from lookalike.values import decode_fields


@dataclass(frozen=True)
class Hit:
    """`score` orders the hits of one query. `similarity` is the plain measure, and compares across queries."""

    id: str
    score: float
    similarity: float
    metadata: dict[str, Any] = field(hash=False)


class Hits(list[Hit]):
    """Best first. Pages of one query join into one order while `revision` stays the same."""

    def __init__(self, response: pb.SearchResponse) -> None:
        super().__init__(Hit(hit.id, hit.score, hit.similarity, decode_fields(hit.metadata)) for hit in response.hits)
        self.ranker = response.ranker
        self.measure = response.measure
        self.revision = response.revision
