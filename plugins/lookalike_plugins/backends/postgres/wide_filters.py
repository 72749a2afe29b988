"""Evaluates filters of many tests in the server.

In SQL each test is a subquery, with a plan and a hash table of its own, that every item is put through. Here one
statement reads each term that any test asks for, once, and the tests are combined as masks.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lookalike_plugins.backends.postgres import terms
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.session import Session, Statement, key_list
from lookalike_server.api import Filter, checkpoint
from lookalike_server.api.filters import And, Not, Or

_MOST_SUBQUERIES = 32


def is_wide(where: Filter) -> bool:
    return sum(1 for _ in _tests(where)) > _MOST_SUBQUERIES


def condition(session: Session, where: Filter | None, header: Header) -> Statement:
    """As `terms.condition`, for a filter of any width."""
    if where is None or not is_wide(where):
        return terms.condition(where, header)
    postings = _Postings(session, where, header)
    passing = postings.mask(where)
    others_pass = bool(passing[-1])
    listed = postings.keys[passing[:-1] != others_pass]
    return f"item.key {'<> ALL' if others_pass else '= ANY'}(%s::bigint[])", [key_list(listed.tolist())]


def _tests(where: Filter) -> Iterator[terms.Test]:
    match where:
        case And() | Or():
            for clause in where.clauses:
                yield from _tests(clause)
        case Not():
            yield from _tests(where.clause)
        case _:
            yield where


class _Postings:
    """The items under the terms that a filter asks for, in order of term. `keys` has each of those items once."""

    def __init__(self, session: Session, where: Filter, header: Header) -> None:
        self._ranges = {test: terms.ranges_of(test) for test in _tests(where)}
        ranges = [each for ranges in self._ranges.values() for each in ranges]
        edges = sorted({edge for each in ranges for edge in each})
        # Cut at every edge, the ranges become pieces that do not overlap.
        depth, pieces = 0, []
        opened, closed = (Counter(each[side] for each in ranges) for side in (0, 1))
        for start, stop in pairwise(edges):
            if depth := depth + opened[start] - closed[start]:
                pieces.append((start, stop))
        found = terms.keys_within(session, header, pieces)
        self._offsets, offset = dict.fromkeys(edges, 0), 0
        for (start, stop), keys in zip(pieces, found, strict=True):
            self._offsets[start] = offset
            self._offsets[stop] = offset = offset + len(keys)
        self.keys, self._rows = np.unique(np.concatenate([np.empty(0, np.int64), *found]), return_inverse=True)

    def mask(self, where: Filter) -> NDArray[np.bool_]:
        """Whether each of `keys` passes, and last whether the other items do, which meet no test."""
        mask = np.zeros(len(self.keys) + 1, bool)
        self._mark(where, mask)
        return mask

    def _mark(self, where: Filter, mask: NDArray[np.bool_]) -> None:
        checkpoint()
        match where:
            case Or():
                for clause in where.clauses:
                    self._mark(clause, mask)
            case And():
                passing = np.ones_like(mask)
                for clause in where.clauses:
                    passing &= self.mask(clause)
                mask |= passing
            case Not():
                mask |= ~self.mask(where.clause)
            case _:
                for start, stop in self._ranges[where]:
                    mask[self._rows[self._offsets[start] : self._offsets[stop]]] = True
