"""Builds a collection's index in one transaction, so a build that is cut short leaves nothing behind."""

import numpy as np

from lookalike_plugins.backends.postgres import catalogue, change_log, schema
from lookalike_plugins.backends.postgres.catalogue import Header, IndexStamp
from lookalike_plugins.backends.postgres.connections import BEGIN_WRITE
from lookalike_plugins.backends.postgres.index import Index, Projection, lists_for
from lookalike_plugins.backends.postgres.session import Session, key_list
from lookalike_server.api.codec import FLOAT, unpack_vectors

_CHUNK_BYTES = 2**22
_SAMPLE = 256


def is_due(header: Header, threshold: int) -> bool:
    """Lists go stale once as many items have come or gone as they were chosen for."""
    if header.index is None:
        return header.count >= threshold
    return header.count > 0 and header.turnover - header.index.turnover >= header.index.count


def build(session: Session, name: str, threshold: int, memory_bytes: int) -> None:
    """Does nothing if another server is at it. Writers wait only while the last few changes are taken in."""
    before = _claim(session, name)
    if before is None or not is_due(before, threshold) or (index := _plan(session, before, memory_bytes)) is None:
        session.script("ROLLBACK")
        return
    index.create_table()
    last = _take_in(index, before, -1)
    index.train(memory_bytes)
    session.script(f"ANALYZE items_{before.number}, terms_{before.number} (key, head), features_{before.number} (key)")
    last = _take_in(index, before, last)

    # By number, since a staged collection may have been given its name meanwhile.
    if not (found := catalogue.listed(session.run(catalogue.locking_number(before.number)))):
        session.script("ROLLBACK")
        return
    ((name, header),) = found.items()
    _take_in(index, header, last)
    _remove_gone(index, header, before.revision)
    catalogue.retire(session, header.index)
    header.index = IndexStamp(index.number, index.lists, before.count, before.turnover)
    header.revision += 1
    catalogue.save(session, name, header)
    session.script("COMMIT")


def _claim(session: Session, name: str) -> Header | None:
    if not (rows := session.script(f"{BEGIN_WRITE}; {catalogue.viewing(name)}")):
        return None
    number = catalogue.header_in(rows, name).number
    ((is_ours,),) = session.run(f"SELECT pg_try_advisory_xact_lock({schema.BUILDING}, {number})")
    # Read again, as another server may have just finished.
    if not is_ours or not (rows := session.script(catalogue.viewing(name))):
        return None
    header = catalogue.header_in(rows, name)
    return header if header.number == number else None


def _plan(session: Session, header: Header, memory_bytes: int) -> Index | None:
    table = f"features_{header.number}"
    rows = session.run(
        f"SELECT vector FROM {table} JOIN (SELECT key FROM {table} ORDER BY random() LIMIT {_SAMPLE}) drawn USING (key)"
    )
    if not rows:
        return None
    projection = Projection.fit(header.spec.metric, unpack_vectors([row[0] for row in rows], header.dimensions))
    lists = lists_for(header.count, projection.dimensions, memory_bytes)
    return Index(session, catalogue.new_number(session), lists, header.spec.metric, projection)


def _take_in(index: Index, header: Header, last: int) -> int:
    """Adds the items past the key `last`, and gives the new last. Keys are committed in order, so none is missed."""
    step = max(1, _CHUNK_BYTES // max(header.dimensions * FLOAT.itemsize, 512))
    query = f"SELECT key, vector FROM features_{header.number} WHERE key > %s ORDER BY key LIMIT {step}"
    while rows := index.session.run(query, last):
        keys, vectors = zip(*rows, strict=True)
        index.add(np.array(keys), unpack_vectors(vectors, header.dimensions))
        last = keys[-1]
        if len(rows) < step:
            break
    return last


def _remove_gone(index: Index, header: Header, since: int) -> None:
    stored = f"SELECT FROM items_{header.number} WHERE key = held.key"
    statement = f"DELETE FROM index_{index.number} held WHERE NOT EXISTS ({stored})"
    if (changes := change_log.read(index.session, header, since)) is None:
        index.session.run(statement)
    elif changes:
        index.session.run(f"{statement} AND key = ANY(%s::bigint[])", key_list({change.key for change in changes}))
