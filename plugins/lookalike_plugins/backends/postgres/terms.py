"""Fields as terms, and filters as conditions on them.

A term is a hash of a field's name, a byte for the kind of value, and the value in bytes that sort as it does. So
every test is an equality or a range of bytes, which no collation or cast can bend. A list has a term for each element,
and one for itself. B-trees take only so many bytes, so a term is stored as a head and a tail.
"""

import hashlib
import struct
from collections.abc import Iterator, Sequence

from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.session import Session, unpack_keys
from lookalike_server.api import Filter, Indices, Metadata, Value
from lookalike_server.api.codec import pack
from lookalike_server.api.filters import And, Compare, Exists, In, Not, Or

Test = In | Compare | Exists
# The first term that passes, and the first after it that does not.
Range = tuple[bytes, bytes]

_HEAD = 256
# The planner tries every way to join the tests, which takes too long for more than a few.
_MOST_JOINED = 6


def rows_of(key: int, fields: Metadata) -> Iterator[tuple[int, bytes, bytes]]:
    for name, value in fields.items():
        prefix = _prefix(name)
        for encoded in {_encoded(each) for each in [value, *(value if isinstance(value, list) else ())]}:
            term = prefix + encoded
            yield key, term[:_HEAD], term[_HEAD:]


def list_bits(fields: Metadata) -> int:
    """What these fields add to a header's `list_bits`."""
    return sum({_bit(name) for name, value in fields.items() if isinstance(value, list) and len(value) > 1})


def condition(where: Filter | None, header: Header) -> tuple[str, list[object]]:
    """SQL that holds for the rows of a table `item` whose `key` passes, and its parameters."""
    if where is None:
        return "true", []
    writer = _Writer(header)
    text = writer.clause(where)
    return (text if writer.tests <= _MOST_JOINED else f"({text}) IS TRUE"), writer.values


def ranges_of(test: Test) -> list[Range]:
    """The terms that pass. With a zero byte added, a term is the least that sorts after it."""
    prefix = _prefix(test.field)
    match test:
        case Exists():
            return [(prefix + b"l", prefix + b"m") if test.as_list else (prefix, prefix + b"\xff")]
        case In():
            return [(term := prefix + _encoded(value), term + b"\0") for value in test.values]
        case Compare():
            bound = _encoded(test.bound)
            edge = prefix + bound + (b"\0" if test.operator in ("$gt", "$lte") else b"")
            is_lower = test.operator in ("$gt", "$gte")
            return [(edge, prefix + bytes([bound[0] + 1])) if is_lower else (prefix + bound[:1], edge)]


def keys_within(session: Session, header: Header, ranges: Sequence[Range]) -> list[Indices]:
    """For each range, the key of each term in it."""
    query = f"""
        SELECT (
            SELECT string_agg(int8send(key), '') FROM terms_{header.number}
            WHERE head BETWEEN substr(start, 1, {_HEAD}) AND substr(stop, 1, {_HEAD})
            AND head || tail >= start AND head || tail < stop
        ) FROM unnest(%b::bytea[], %b::bytea[]) WITH ORDINALITY AS wanted (start, stop, place) ORDER BY place
    """
    rows = session.run(query, [start for start, _ in ranges], [stop for _, stop in ranges])
    return [unpack_keys(packed) for (packed,) in rows]


def _prefix(field: str) -> bytes:
    return hashlib.blake2b(field.encode(), digest_size=16).digest()


def _bit(field: str) -> int:
    return 1 << _prefix(field)[0]


def _encoded(value: Value) -> bytes:
    if isinstance(value, list):
        return b"l" + hashlib.sha256(pack([_encoded(element) for element in value])).digest()
    if isinstance(value, str):
        return b"t" + value.encode()
    if isinstance(value, bool):
        return b"b" + bytes([value])
    # The nearest double, then how far a large integer is from it. Adding 0 turns −0 into 0.
    nearest = float(value) + 0.0
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
    rest = value - int(nearest) if isinstance(value, int) else 0
    return b"n" + struct.pack(">QH", bits ^ (2**64 - 1 if nearest < 0 else 2**63), rest + 2**15)


class _Writer:
    def __init__(self, header: Header) -> None:
        self._header = header
        self.values: list[object] = []
        self.tests = 0

    def clause(self, where: Filter) -> str:
        match where:
            case And():
                return f"({' AND '.join(self._each_of(where.clauses)) or 'true'})"
            case Or():
                return f"({' OR '.join(map(self.clause, where.clauses)) or 'false'})"
            case Not():
                return f"(NOT {self.clause(where.clause)})"
            case In():
                return self._among([term for term, _ in ranges_of(where)])
            case Exists() | Compare():
                return self._within(*ranges_of(where)[0])

    def _each_of(self, clauses: Sequence[Filter]) -> Iterator[str]:
        """Bounds on one field make one narrow range, unless a list could meet each with another element."""
        ranges: dict[str, list[Range]] = {}
        for clause in clauses:
            if isinstance(clause, Compare) and not _bit(clause.field) & self._header.list_bits:
                ranges.setdefault(clause.field, []).extend(ranges_of(clause))
            else:
                yield self.clause(clause)
        for bounds in ranges.values():
            yield self._within(max(start for start, _ in bounds), min(stop for _, stop in bounds))

    def _among(self, terms: list[bytes]) -> str:
        if all(len(term) < _HEAD for term in terms):
            return self._test("head = ANY(%b::bytea[])", terms)
        heads = [term[:_HEAD] for term in terms]
        return self._test("head = ANY(%b::bytea[]) AND head || tail = ANY(%b::bytea[])", heads, terms)

    def _within(self, start: bytes, stop: bytes) -> str:
        if max(len(start), len(stop)) <= _HEAD:
            return self._test("head >= %b AND head < %b", start, stop)
        test = "head BETWEEN %b AND %b AND head || tail >= %b AND head || tail < %b"
        return self._test(test, start[:_HEAD], stop[:_HEAD], start, stop)

    def _test(self, test: str, *values: object) -> str:
        self.values += values
        self.tests += 1
        return f"EXISTS (SELECT FROM terms_{self._header.number} term WHERE term.key = item.key AND {test})"
