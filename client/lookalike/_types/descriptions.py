"""What a server says of its collections and plugins."""

import json
from dataclasses import dataclass, fields
from typing import Any, Self

from lookalike.v1 import collections_pb2, server_pb2


@dataclass(frozen=True)
class CollectionInfo:
    """`problem` says why no pictures can be added to it or uploaded as examples, and is empty if they can."""

    name: str
    preset: str
    count: int
    dimensions: int
    revision: int
    keep_copies: bool
    ready: bool
    problem: str
    fingerprint: str
    background_failure: str = ""

    @classmethod
    def from_message(cls, message: collections_pb2.Collection) -> Self:
        return cls(**{field.name: getattr(message, field.name) for field in fields(cls)})


@dataclass(frozen=True)
class PluginInfo:
    """`options` holds a JSON Schema for each option."""

    kind: str
    name: str
    description: str
    source: str
    options: dict[str, dict[str, Any]]


class Plugins(list[PluginInfo]):
    """`problems` names each plugin that was skipped, and why."""

    def __init__(self, response: server_pb2.ListPluginsResponse) -> None:
        super().__init__(
            PluginInfo(p.kind, p.name, p.description, p.source, {o.name: json.loads(o.schema) for o in p.options})
            for p in response.plugins
        )
        self.problems = list(response.problems)
