"""The tree that a `where` filter becomes. `matches`, on `Item.fields`, defines its meaning: MongoDB's."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from lookalike_server.api.cancellation import checkpoint
from lookalike_server.api.records import Metadata, Scalar, Value

Operator = Literal["$gt", "$gte", "$lt", "$lte"]

_OPERATORS: dict[Operator, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def kind_of(value: Scalar) -> Literal["text", "boolean", "number"]:
    """Values of different kinds are never equal or ordered: 1 is 1.0, but neither is true or "1"."""
    return "text" if isinstance(value, str) else "boolean" if isinstance(value, bool) else "number"


def identity(value: Value) -> object:
    """Hashable, and equal for just those values that a filter takes to be equal."""
    return tuple(map(identity, value)) if isinstance(value, list) else (kind_of(value), value)


@dataclass(frozen=True, eq=False)
class In:
    """The field equals one of the values, or is a list that holds one of them."""

    field: str
    values: tuple[Value, ...]

    @cached_property
    def _wanted(self) -> frozenset[object]:
        return frozenset(map(identity, self.values))

    def matches(self, metadata: Metadata) -> bool:
        value = metadata.get(self.field)
        if value is None:
            return False
        return identity(value) in self._wanted or (
            isinstance(value, list) and not self._wanted.isdisjoint(map(identity, value))
        )


@dataclass(frozen=True, eq=False)
class Compare:
    """The field, or an element if it is a list, is of the bound's kind and on the given side of it."""

    field: str
    operator: Operator
    bound: Scalar

    def matches(self, metadata: Metadata) -> bool:
        value = metadata.get(self.field, [])
        holds, kind = _OPERATORS[self.operator], kind_of(self.bound)
        elements = value if isinstance(value, list) else [value]
        return any(kind_of(element) == kind and holds(element, self.bound) for element in elements)


@dataclass(frozen=True, eq=False)
class Exists:
    """The field is there. With `as_list`, it is there and is a list."""

    field: str
    as_list: bool = False

    def matches(self, metadata: Metadata) -> bool:
        return isinstance(metadata.get(self.field), list) if self.as_list else self.field in metadata


@dataclass(frozen=True, eq=False)
class Not:
    clause: "Filter"

    def matches(self, metadata: Metadata) -> bool:
        return not self.clause.matches(metadata)


@dataclass(frozen=True, eq=False)
class And:
    clauses: tuple["Filter", ...]

    def matches(self, metadata: Metadata) -> bool:
        checkpoint()
        return all(clause.matches(metadata) for clause in self.clauses)


@dataclass(frozen=True, eq=False)
class Or:
    clauses: tuple["Filter", ...]

    def matches(self, metadata: Metadata) -> bool:
        checkpoint()
        return any(clause.matches(metadata) for clause in self.clauses)


Filter = In | Compare | Exists | Not | And | Or
