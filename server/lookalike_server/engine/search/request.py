"""A search and its answer, as the engine sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lookalike_server.api import Item, Value, over_limit
from lookalike_server.engine.wording import invalid, quoted
from lookalike_server.settings import Limits


@dataclass(frozen=True)
class Example:
    """Exactly one of the fields is set."""

    image: bytes | None = None
    id: str | None = None
    vector: bytes | None = None


@dataclass(frozen=True)
class Search:
    collection: str
    like: Sequence[Example] = ()
    unlike: Sequence[Example] = ()
    relevant: Sequence[str] = ()
    irrelevant: Sequence[str] = ()
    where: str = ""
    limit: int = 20
    offset: int = 0
    ranker: str = ""
    measure: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)
    exact: bool = False
    min_similarity: float | None = None
    unjudged_only: bool = False

    def check(self, limits: Limits) -> None:
        if not self.like:
            raise invalid("A search needs at least one example in `like`.")
        if (examples := len(self.like) + len(self.unlike)) > limits.examples:
            raise over_limit(f"The search has {examples:,} examples", "examples", limits.examples)
        if (judgements := len(self.relevant) + len(self.irrelevant)) > limits.judgements:
            raise over_limit(f"The search has {judgements:,} judgements", "judgements", limits.judgements)
        if (reach := self.limit + self.offset) > limits.hits:
            raise over_limit(f"`limit` and `offset` add up to {reach:,}", "hits", limits.hits)
        if both := set(self.relevant) & set(self.irrelevant):
            raise invalid(f"{quoted(min(both))} is judged both relevant and irrelevant. Choose one.")
        if self.min_similarity != self.min_similarity:
            raise invalid("`min_similarity` must be a number, not NaN.")


@dataclass(frozen=True)
class Hit:
    key: int
    item: Item
    score: float
    similarity: float


@dataclass(frozen=True)
class Answer:
    hits: list[Hit]
    ranker: str
    measure: str
    revision: int
