"""Whole records, as they are exported and imported."""

from dataclasses import dataclass, field
from typing import Self

from google.protobuf.message import DecodeError

from lookalike._types.items import StoredItem
from lookalike.errors import invalid
from lookalike.v1 import transfer_pb2 as pb


@dataclass(frozen=True)
class Spec:
    """How a collection's features were made."""

    preset: str
    fingerprint: str
    metric: str
    keep_copies: bool

    @classmethod
    def from_message(cls, message: pb.CollectionSpec) -> Self:
        return cls(message.preset, message.fingerprint, message.metric, message.keep_copies)


@dataclass(frozen=True)
class Record:
    """All that is stored of one item. `data` is a serialised `lookalike.v1.Record`."""

    data: bytes = field(repr=False)

    @property
    def item(self) -> StoredItem:
        return StoredItem.from_message(self.to_message().item)

    @classmethod
    def from_message(cls, message: pb.Record) -> Self:
        return cls(message.SerializeToString(deterministic=True))

    def to_message(self) -> pb.Record:
        try:
            return pb.Record.FromString(self.data)
        except (DecodeError, TypeError):
            raise invalid("A record's `data` must be a serialised lookalike.v1.Record.") from None


@dataclass(frozen=True)
class ExportPage:
    """`records` and `removed` apply to what the earlier pages gave, or with `restart` to nothing.

    `pruned` holds the metadata that is kept under those ids, as serialised `lookalike.v1.PrunedItems`.

    Once a page is `complete`, the result is the collection as it then was, with `count` items.
    """

    spec: Spec
    restart: bool
    records: list[Record] = field(repr=False)
    removed: list[str] = field(repr=False)
    token: str
    complete: bool
    count: int
    pruned: list[bytes] = field(default_factory=list, repr=False)

    @classmethod
    def from_message(cls, message: pb.ExportResponse) -> Self:
        return cls(
            Spec.from_message(message.spec),
            message.restart,
            [Record.from_message(record) for record in message.records],
            list(message.removed),
            message.token,
            message.complete,
            message.count,
            [each.SerializeToString(deterministic=True) for each in message.pruned],
        )
