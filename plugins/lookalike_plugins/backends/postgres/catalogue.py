"""The list of collections, and their change logs. A collection's row is also the lock that its writers take turns on.

A database that fails over to a standby that lagged, or is restored, gives out keys and revisions a second time, and
nothing in it tells that from a plain restart. So a uid starts with the database's epoch, which all of these change,
and what was cached or promised under the old uid is never looked up again.
"""

import uuid
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from lookalike_plugins.backends.postgres import schema
from lookalike_plugins.backends.postgres.session import Row, Session
from lookalike_server.api import CollectionInfo, CollectionSpec
from lookalike_server.api.codec import pack
from lookalike_server.api.storage import LOG_BYTES, BaseHeader, LogEntry, name_taken, no_such_collection


@dataclass(frozen=True)
class IndexStamp:
    """An index, and the collection's count and turnover when its lists were chosen."""

    number: int
    lists: int
    count: int
    turnover: int


@dataclass(kw_only=True)
class Header(BaseHeader):
    """The change log lies between the positions `log_first` and `log_end`, counted in bytes.

    `list_bits` has a bit, chosen by hash, for each field that has ever held several values in one item.
    `first_uid` is the uid that it was created with.
    """

    log_first: int = 0
    log_end: int = 0
    list_bits: int = 0
    index: IndexStamp | None = None
    first_uid: str = ""

    @property
    def info(self) -> CollectionInfo:
        # A rebuild outlasts a restart, since it compares both collections again. An import cannot tell what was lost.
        is_rebuild = self.name.endswith("/rebuild") and self.first_uid
        return replace(super().info, uid=self.first_uid) if is_rebuild else super().info


_HEADER = TypeAdapter(Header)
_NUMBERS = "number", "index,number"

# A promoted standby or a restored data directory has another postmaster. A restored dump has other files.
_EPOCH = """
    left(encode(sha256(
        timestamptz_send(pg_postmaster_start_time()) || textsend(pg_relation_filepath('collections'))
    ), 'hex'), 16)
"""
_CURRENT = f"jsonb_set(header, '{{uid}}', to_jsonb({_EPOCH} || right(header ->> 'uid', 32)))::text, name"

LIST = f"SELECT {_CURRENT} FROM collections ORDER BY name"


def _named(name: str) -> str:
    """The name is inlined in hexadecimal, since a statement with parameters could not share a round trip with BEGIN."""
    return f"FROM collections WHERE name = decode('{name.encode().hex()}', 'hex')"


def viewing(name: str) -> str:
    """The query for a header that also keeps the collection's tables from being freed until the transaction ends."""
    locks = (f"pg_advisory_xact_lock_shared({schema.IN_USE}, (header #>> '{{{path}}}')::int)" for path in _NUMBERS)
    return f"SELECT {_CURRENT}, {', '.join(locks)} {_named(name)}"


def locking(name: str) -> str:
    """The query for a header that waits for the collection's other writers."""
    return f"SELECT {_CURRENT} {_named(name)} FOR UPDATE"


def locking_number(number: int) -> str:
    """As `locking`, for a collection whose name may have changed."""
    return f"SELECT {_CURRENT} FROM collections WHERE header -> 'number' = '{number}' FOR UPDATE"


def headers_in(rows: list[Row]) -> list[Header]:
    return [replace(_HEADER.validate_json(header), name=name.decode()) for header, name, *_ in rows]


def header_in(rows: list[Row], name: str) -> Header:
    if not rows:
        raise no_such_collection(name)
    return headers_in(rows)[0]


def _json(header: Header) -> str:
    """Leaves out the name, which has a column of bytes, since the database's encoding may not hold it."""
    return _HEADER.dump_json(header, exclude={"name"}).decode()


def new_number(session: Session) -> int:
    return int(session.run("SELECT nextval('numbers')")[0][0])


def create(session: Session, name: str, spec: CollectionSpec) -> Header:
    uid = session.run(f"SELECT {_EPOCH}")[0][0] + uuid.uuid4().hex
    header = Header(name=name, number=new_number(session), uid=uid, spec=spec, first_uid=uid)
    claim(session, name, header)
    schema.create_collection(session, header.number)
    return header


def claim(session: Session, name: str, header: Header) -> None:
    statement = "INSERT INTO collections VALUES (%s, %s::jsonb) ON CONFLICT DO NOTHING RETURNING true"
    if not session.run(statement, name.encode(), _json(header)):
        raise name_taken(name)


def save(session: Session, header: Header) -> None:
    session.run("UPDATE collections SET header = %s::jsonb WHERE name = %s", _json(header), header.name.encode())


def remove(session: Session, name: str) -> None:
    session.run("DELETE FROM collections WHERE name = %s", name.encode())


def retire(session: Session, *owners: Header | IndexStamp | None) -> None:
    """Their tables are freed later, once no view reads them."""
    session.run("INSERT INTO retired SELECT unnest(%s::int[])", [owner.number for owner in owners if owner])


def read_log(session: Session, header: Header, since: int) -> list[bytes]:
    query = "SELECT entries FROM changes WHERE owner = %s AND revision > %s ORDER BY revision"
    return [packed for (packed,) in session.run(query, header.number, since)]


def append_to_log(session: Session, header: Header, entries: list[LogEntry]) -> None:
    """Logs keys and ids under the header's revision. Once the log is twice its size, the older half goes."""
    packed = pack([entry[:2] for entry in entries])
    if len(packed) > LOG_BYTES:
        header.log_start = header.revision
        return
    session.run("INSERT INTO changes VALUES (%s, %s, %s, %b)", header.number, header.revision, header.log_end, packed)
    header.log_end += len(packed)
    if header.log_end - header.log_first > 2 * LOG_BYTES:
        header.log_first = header.log_end - LOG_BYTES
        statement = "DELETE FROM changes WHERE owner = %s AND position < %s RETURNING revision"
        forgotten = session.run(statement, header.number, header.log_first)
        header.log_start = max([header.log_start, *(revision for (revision,) in forgotten)])
