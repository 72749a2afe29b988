"""What a backend stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lookalike_server.api.features import Array, Features

Scalar = str | bool | int | float
Value = Scalar | list[Scalar]
Metadata = Mapping[str, Value]
Metric = Literal["cosine", "l2"]

NO_KEY = -1
PICTURE_FIELDS = ("picture.width", "picture.height", "picture.format", "picture.file_size", "picture.taken")


@dataclass(frozen=True)
class PictureInfo:
    """Facts about a picture file. The size is that of the upright picture, in pixels.

    `signature` is a tiny thumbnail by which copies are known. Without one, only identical files are.
    `file_size` is in bytes. `taken` is the camera's local time, as 2020-05-31T14:03:00, or empty if unknown.
    """

    width: int
    height: int
    format: str
    signature: bytes = field(default=b"", repr=False)
    file_size: int = 0
    taken: str = ""

    @property
    def fields(self) -> dict[str, Value]:
        """As filters see them."""
        values: tuple[Value, ...] = self.width, self.height, self.format, self.file_size, self.taken
        return {name: value for name, value in zip(PICTURE_FIELDS, values, strict=True) if value}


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

    @property
    def fields(self) -> Metadata:
        """What filters and `group_by` see: the metadata, and the picture's own facts."""
        return self.metadata if self.picture is None else {**self.metadata, **self.picture.fields}


class StoredArray(NamedTuple):
    """An item's array, with the version of the code that made it."""

    version: str
    values: Array


@dataclass(frozen=True)
class Record:
    """All that is stored of one item. The working copy is a JPEG file. `features.arrays` is not read."""

    item: Item
    features: Features
    working_copy: bytes | None = None
    arrays: Mapping[str, StoredArray] = field(default_factory=dict)


@dataclass(frozen=True)
class Pruned:
    """An item whose file was pruned, moved or replaced. It is kept for its metadata, in case those bytes return.

    `heir` is the id that took its fields over: its own if the file was replaced in place, and empty if none did.
    """

    item: Item
    heir: str = ""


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

    `uid` names its contents: it is never used twice, and changes when they are switched or may have lost writes.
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
    """The item `id`, held under `key`, was stored, updated or removed. With `NO_KEY`, its pruned items changed."""

    key: int
    id: str
