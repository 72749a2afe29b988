"""Makes items of a staged collection equal those of the live one, but for their features."""

from collections.abc import Mapping, Sequence

from lookalike_server.api import Features, Item, Reader, Record, Transaction
from lookalike_server.engine.items import key_array, same_metadata
from lookalike_server.engine.transfer.following import features_under


def _keyed_items(reader: Reader, ids: Sequence[str]) -> dict[str, tuple[int, Item]]:
    keys = list(reader.find(ids).values())
    return {item.id: (key, item) for key, item in zip(keys, reader.items(key_array(keys)), strict=True)}


def lacking(live: Reader, staged: Reader, ids: Sequence[str]) -> dict[str, tuple[int, Item]]:
    """The live keys and items of those ids whose pictures `staged` does not have under them."""
    held = _keyed_items(staged, ids)
    return {
        item_id: (key, item)
        for item_id, (key, item) in _keyed_items(live, ids).items()
        if item_id not in held or held[item_id][1].digest != item.digest
    }


def features_by_digest(staged: Reader, digest: bytes) -> Features | None:
    keys = staged.find_digest(digest, 1)
    return features_under(staged, keys.tolist())[0] if len(keys) else None


def mirror(live: Reader, staged: Transaction, ids: Sequence[str], features: Mapping[bytes, Features]) -> None:
    """An item whose digest `features` lacks is left alone. It has changed since they were made, so it comes again."""
    wanted, held = _keyed_items(live, ids), _keyed_items(staged, ids)
    records = []
    for item_id, (live_key, item) in wanted.items():
        key, old = held.get(item_id, (0, None))
        if old is not None and old.digest == item.digest:
            if old.version != item.version or not same_metadata(old.metadata, item.metadata):
                staged.update(key, item)
        elif item.digest in features:
            records.append(Record(item, features[item.digest], live.working_copy(live_key)))
    staged.delete(key_array([key for item_id, (key, _) in held.items() if item_id not in wanted]))
    staged.put(records)
    pruned = live.pruned(ids)
    staged.put_pruned(dict.fromkeys(staged.pruned(ids), ()) | pruned)
