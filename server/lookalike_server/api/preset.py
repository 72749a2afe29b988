"""A named recipe for a collection."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Part(BaseModel):
    """One extractor in a preset. Its vector, times `weight`, is one slice of the collection's vector."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    extractor: str
    weight: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    options: dict[str, Any] = Field(default_factory=dict)


class Preset(BaseModel):
    """Extractors, of which at most one gives regions, with a default measure and default rankers.

    A preset without parts holds the caller's own vectors. `rerankers` are those that `auto` runs, in order. With None
    it lifts copies of the example if the ranker has `copies_first`, as happens for a ranker that is asked for by name.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    description: str = ""
    parts: tuple[Part, ...] = ()
    measure: str = "cosine"
    like_ranker: str = "diffusion"
    all_of_ranker: str = "conjunction"
    rerankers: tuple[str, ...] | None = None
