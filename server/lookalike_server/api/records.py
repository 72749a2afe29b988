"""What a backend stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from lookalike_server.api.features import Features

Scalar = str | bool | int | float
Value = Scalar | list[Scalar]
Metadata = Mapping[str, Value]
Metric = Literal["cosine", "l2"]


@dataclass(frozen=True)
class PictureInfo:
    """Facts about a picture file. The size is that of the upright picture, in pixels.

    `signature` is a tiny thumbnail by which copies are known. Without one, only identical files are.
    """

    width: int
    height: int
    format: str
    signature: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Item:
    """An item without its features.

    `digest` is the SHA-256 of the bytes it came from. `version` is the caller's name for those bytes.
    """

    id: str
    digest: bytes
    metadata: Metadata = field(default_factory=dict)
    version: str = ""
    picture: PictureInfo | None = None


@dataclass(frozen=True)
class Record:
    """All that is stored of one item. The working copy is a JPEG file."""

    item: Item
    features: Features
    working_copy: bytes | None = None


@dataclass(frozen=True)
class CollectionSpec:
    """What is fixed when a collection is created."""

    preset: str
    fingerprint: str
    metric: Metric
    keep_copies: bool = True


@dataclass(frozen=True)
class ModelStamp:
    """The state of a collection when a model's sample was drawn."""

    count: int
    turnover: int


@dataclass(frozen=True)
class CollectionInfo:
    """A collection at one moment.

    `uid` names its contents: it is never used twice, and changes when they are switched.
    `dimensions` is 0 until the first item fixes it. `revision` rises with every change.
    `turnover` counts the features ever stored or removed. `models` lists the fitted models by name.
    """

    name: str
    uid: str
    spec: CollectionSpec
    dimensions: int
    count: int
    revision: int
    turnover: int
    models: Mapping[str, ModelStamp]


@dataclass(frozen=True)
class Change:
    """The item `id`, held under `key`, was stored, updated or removed."""

    key: int
    id: str
