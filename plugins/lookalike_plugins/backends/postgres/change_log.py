"""What a collection's latest commits changed."""

import msgpack

from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.session import Session
from lookalike_server.api import Change
from lookalike_server.api.codec import pack

LOG_BYTES = 4 * 2**20


def read(session: Session, header: Header, since: int) -> list[Change] | None:
    if since < header.log_start:
        return None
    query = "SELECT entries FROM changes WHERE owner = %s AND revision > %s ORDER BY revision"
    return [Change(*entry) for (row,) in session.run(query, header.number, since) for entry in msgpack.unpackb(row)]


def append(session: Session, header: Header, entries: list[tuple[int, str]]) -> None:
    """Logs keys and ids under the header's revision. Once the log is twice its size, the older half goes."""
    packed = pack(entries)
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
