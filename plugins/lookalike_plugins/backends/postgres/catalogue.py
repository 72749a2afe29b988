"""The list of collections. A collection's row is also the lock that its writers take turns on."""

import uuid
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from lookalike_plugins.backends.postgres import schema
from lookalike_plugins.backends.postgres.session import Row, Session
from lookalike_server.api import CollectionInfo, CollectionSpec, ModelStamp, Reason, RefusalError


@dataclass(frozen=True)
class IndexStamp:
    """An index, and the collection's count and turnover when its lists were chosen."""

    number: int
    lists: int
    count: int
    turnover: int


@dataclass
class Header:
    """The log has the changes after the revision `log_start`. They lie between two positions, counted in bytes.

    `list_bits` has a bit, chosen by hash, for each field that has ever held several values in one item.
    """

    number: int
    uid: str
    spec: CollectionSpec
    dimensions: int = 0
    region_dimensions: int = 0
    count: int = 0
    revision: int = 0
    turnover: int = 0
    next_key: int = 0
    log_start: int = 0
    log_first: int = 0
    log_end: int = 0
    list_bits: int = 0
    models: dict[str, ModelStamp] = field(default_factory=dict)
    index: IndexStamp | None = None

    def info(self, name: str) -> CollectionInfo:
        return CollectionInfo(
            name, self.uid, self.spec, self.dimensions, self.count, self.revision, self.turnover, dict(self.models)
        )


_HEADER = TypeAdapter(Header)
_NUMBERS = "number", "index,number"

LIST = "SELECT header::text, name FROM collections ORDER BY name"


def _named(name: str) -> str:
    """In hexadecimal, since a statement with parameters could not share its round trip."""
    return f"FROM collections WHERE name = decode('{name.encode().hex()}', 'hex')"


def viewing(name: str) -> str:
    """The query for a header that also keeps the collection's tables from being freed until the transaction ends."""
    locks = (f"pg_advisory_xact_lock_shared({schema.IN_USE}, (header #>> '{{{path}}}')::int)" for path in _NUMBERS)
    return f"SELECT header::text, {', '.join(locks)} {_named(name)}"


def locking(name: str) -> str:
    """The query for a header that waits for the collection's other writers."""
    return f"SELECT header::text {_named(name)} FOR UPDATE"


def header_in(rows: list[Row], name: str) -> Header:
    if not rows:
        raise RefusalError(Reason.COLLECTION_NOT_FOUND, f"There is no collection {name[:200]!r}. Create it first.")
    return _HEADER.validate_json(rows[0][0])


def listed(rows: list[Row]) -> dict[str, Header]:
    return {name.decode(): _HEADER.validate_json(header) for header, name in rows}


def new_number(session: Session) -> int:
    return int(session.run("SELECT nextval('numbers')")[0][0])


def create(session: Session, name: str, spec: CollectionSpec) -> Header:
    header = Header(new_number(session), uuid.uuid4().hex, spec)
    claim(session, name, header)
    schema.create_collection(session, header.number)
    return header


def claim(session: Session, name: str, header: Header) -> None:
    statement = "INSERT INTO collections VALUES (%s, %s::jsonb) ON CONFLICT DO NOTHING RETURNING true"
    if not session.run(statement, name.encode(), _HEADER.dump_json(header).decode()):
        raise RefusalError(Reason.COLLECTION_EXISTS, f"The collection {name!r} exists. Choose another name.")


def save(session: Session, name: str, header: Header) -> None:
    session.run(
        "UPDATE collections SET header = %s::jsonb WHERE name = %s", _HEADER.dump_json(header).decode(), name.encode()
    )


def remove(session: Session, name: str) -> None:
    session.run("DELETE FROM collections WHERE name = %s", name.encode())


def retire(session: Session, *owners: Header | IndexStamp | None) -> None:
    """Their tables are freed later, once no view reads them."""
    session.run("INSERT INTO retired SELECT unnest(%s::int[])", [owner.number for owner in owners if owner])
