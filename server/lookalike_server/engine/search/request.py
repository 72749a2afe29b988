"""A search and its answer, as the engine sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL.Image import Image

from lookalike_server.api import Features, Item, Kind, Mode, Value, over_limit
from lookalike_server.engine.wording import invalid, quoted
from lookalike_server.settings import Limits

Box = tuple[float, float, float, float]

_MOST_ALL_OF = 8
_MOST_SUGGESTIONS = 100


DEFAULT_LIMIT = 20


@dataclass(slots=True)
class Example:
    """As a caller gives it: exactly one field is set, besides `crop`."""

    image: bytes | None = None
    id: str | None = None
    vector: bytes | None = None
    text: str | None = None
    crop: Box | None = None


@dataclass(slots=True)
class Upload:
    """An example that is not a whole stored item, once it has been read. `id` is the item that a crop was cut from."""

    features: Features
    fingerprint: str
    kind: Kind = "picture"
    id: str | None = None
    item: Item | None = None
    extracted: bool = True
    text: str | None = None
    picture: Image | None = None

    @property
    def size(self) -> int:
        regions, picture = self.features.regions, self.picture
        arrays = [self.features.vector, *self.features.arrays.values(), *([regions.vectors] if regions else [])]
        pixels = picture.width * picture.height if picture else 0
        return sum(array.nbytes for array in arrays) + 4 * pixels + len(self.text or "")


@dataclass(slots=True)
class Search:
    """Its examples become `Upload`s as they are read. `waits` counts its waits for each model's fit."""

    collection: str
    like: Sequence[Example | Upload] = ()
    all_of: Sequence[Example | Upload] = ()
    unlike: Sequence[Example | Upload] = ()
    relevant: Sequence[str] = ()
    irrelevant: Sequence[str] = ()
    where: str = ""
    limit: int = DEFAULT_LIMIT
    offset: int = 0
    ranker: str = ""
    rerank: Sequence[str] | None = None
    measure: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)
    exact: bool = False
    min_similarity: float | None = None
    unjudged_only: bool = False
    suggestions: int = 0
    suggest: str = ""
    explain: bool = False
    collapse_copies: bool = False
    group_by: str = ""
    verified_only: bool = False
    waits: dict[str, int] = field(default_factory=dict, init=False)

    @property
    def mode(self) -> Mode:
        return "all_of" if self.all_of else "like"

    @property
    def examples(self) -> Sequence[Example | Upload]:
        return self.all_of or self.like

    @property
    def example_ids(self) -> list[str]:
        given = (*self.examples, *self.unlike)
        return [example.id for example in given if example.id is not None]

    @property
    def needs_extraction(self) -> bool:
        return any(
            isinstance(example, Example) and (example.image, example.text, example.crop) != (None, None, None)
            for example in (*self.examples, *self.unlike)
        )

    @property
    def given_as(self) -> list[Kind]:
        return [
            example.kind if isinstance(example, Upload) else "picture" for example in (*self.examples, *self.unlike)
        ]

    @property
    def size(self) -> int:
        """About how many bytes its texts and read uploads take."""
        uploads = sum(example.size for example in (*self.examples, *self.unlike) if isinstance(example, Upload))
        return uploads + sum(map(len, [self.where, self.group_by, repr(self.options), *self.example_ids]))

    def check(self, limits: Limits) -> None:
        if bool(self.like) == bool(self.all_of):
            raise invalid("A search needs at least one example in `like`, or several in `all_of`, but not both.")
        if self.all_of and not 2 <= len(self.all_of) <= _MOST_ALL_OF:
            raise invalid(f"`all_of` takes 2 to {_MOST_ALL_OF} examples, not {len(self.all_of)}. For one, use `like`.")
        check_counts(len(self.examples) + len(self.unlike), len(self.relevant) + len(self.irrelevant), limits)
        if (reach := self.limit + self.offset) > limits.hits:
            raise over_limit(f"`limit` and `offset` add up to {reach:,}", "hits", limits.hits)
        if both := set(self.relevant) & set(self.irrelevant):
            raise invalid(f"{quoted(min(both))} is judged both relevant and irrelevant. Choose one.")
        if self.min_similarity != self.min_similarity:
            raise invalid("`min_similarity` must be a number, not NaN.")
        if self.suggestions > _MOST_SUGGESTIONS:
            raise invalid(f"A search gives at most {_MOST_SUGGESTIONS} suggestions.")
        if self.suggest not in ("", "informative", "top"):
            raise invalid(f"`suggest` is 'informative' or 'top', not {quoted(self.suggest)}.")


def check_counts(examples: int, judgements: int, limits: Limits) -> None:
    if examples > limits.examples:
        raise over_limit(f"The search has {examples:,} examples", "examples", limits.examples)
    if judgements > limits.judgements:
        raise over_limit(f"The search has {judgements:,} judgements", "judgements", limits.judgements)


@dataclass(frozen=True)
class Match:
    similarity: float
    box: Box | None


class Hit(NamedTuple):
    item: Item
    score: float
    similarity: float
    verified: bool
    example_scores: Sequence[float]
    front: int | None
    matches: Sequence[Match]


class Answer(NamedTuple):
    hits: list[Hit]
    suggestions: list[Hit]
    ranker: str
    rerankers: list[str]
    measure: str
    revision: int
