import errno
import lzma
import os
from dataclasses import replace

import numpy as np
import pytest

from lookalike_plugins.backends.lmdb import LmdbBackend, compaction
from lookalike_plugins.backends.lmdb.store.catalogue import Catalogue
from lookalike_server.api import Features, ModelStamp, Pruned, Reason, RefusalError, Regions, StoredArray
from lookalike_server.testing.backend.support import (
    NAME,
    SPEC,
    delete,
    described,
    ids_of,
    put,
    record,
    refused,
    wait_until_ready,
)
from tests.support.processes import ROOT


@pytest.fixture
def compact(url):
    return lambda forget_pruned=False: LmdbBackend().compact(url, forget_pruned=forget_pruned)


def whole(name):
    """A record each part of which can be searched for."""
    random = np.random.default_rng(list(name.encode()))
    vector, region = random.normal(size=(2, 12)).astype(np.float32)
    features = Features(vector, Regions(region[None], np.ones(1, np.float32), np.float32([[0, 0, 1, 1]])))
    copy = random.bytes(int(random.choice([100, 5000])))
    arrays = {"codes": StoredArray("1", random.integers(256, size=random.choice([100, 5000]), dtype=np.uint8))}
    return replace(record(f"<{name}>", caption=f"[{name}]"), features=features, working_copy=copy, arrays=arrays)


def traces(folder, records):
    """The parts of the records that some file holds."""
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    return {
        kind
        for each in records
        for kind, part in {
            "id": each.item.id.encode(),
            "digest": each.item.digest,
            "metadata": each.item.metadata["caption"].encode(),
            "vector": each.features.vector.tobytes(),
            "regions": each.features.regions.vectors.tobytes(),
            "picture": each.working_copy[-32:],
            "array's start": each.arrays["codes"].values[:32].tobytes(),
            "array's end": each.arrays["codes"].values[-32:].tobytes(),
        }.items()
        if part in stored
    }


def contents(backend, name=NAME):
    with backend.view(name) as view:
        keys = view.scan(None, 10_000, None)
        items = view.items(keys)
        assert all(key in view.find_digest(item.digest, 9) for key, item in zip(keys, items, strict=True))
        features = (
            view.vectors(keys).tobytes(),
            view.regions(keys).vectors.tobytes(),
            list(map(described, view.arrays(keys))),
        )
        return keys.tolist(), items, features, [view.working_copy(key) for key in keys], view.info.uid, view.info.count


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_no_file_holds_what_was_deleted_and_the_rest_is_whole(backend, open_backend, folder, compact, monkeypatch):
    monkeypatch.setattr(compaction, "BYTES_PER_COMMIT", 50_000)
    records = [whole(f"photo {n:03}") for n in range(400)]
    gone = [each for n, each in enumerate(records) if n % 3]
    put(backend, records)
    delete(backend, [each.item.id for each in gone])
    before = contents(backend)
    backend.close()
    assert len(traces(folder, gone)) == 8
    size = (folder / "data.mdb").stat().st_size
    assert compact() == (size, (folder / "data.mdb").stat().st_size)
    assert traces(folder, gone) == set()
    assert (folder / "data.mdb").stat().st_size < size / 2
    assert contents(open_backend()) == before


def test_no_file_holds_what_was_replaced_or_renamed(backend, folder, compact):
    old, moved, new = whole("old"), whole("moved"), whole("new")
    put(backend, [old, moved])
    put(backend, [replace(new, item=replace(new.item, id=old.item.id))])
    with backend.write(NAME) as transaction:
        transaction.update(1, replace(moved.item, metadata={}))
        transaction.rename({1: "elsewhere"})
    backend.close()
    compact()
    assert traces(folder, [old]) == {"id"}
    assert traces(folder, [moved]) == {"digest", "vector", "regions", "picture", "array's start", "array's end"}


def test_dropped_collections_and_unfinished_work_go(backend, open_backend, folder, compact, monkeypatch, caplog):
    names = ["dropped", f"{NAME}/rebuild", "other/import"]
    for name in names:
        backend.create(name, SPEC)
        put(backend, [whole(name)], name)
    with monkeypatch.context() as killed:
        killed.setattr(Catalogue, "sweep", lambda *_: False)
        backend.drop("dropped")
    backend.close()
    for leftover in ("index-2.ivf", "index-1.ivf-draft", "data.mdb-draft"):
        (folder / leftover).write_bytes(whole("dropped").features.vector.tobytes())
    compact()
    assert traces(folder, map(whole, names)) == set()
    assert f"unfinished rebuild of '{NAME}'" in caplog.text
    assert "unfinished import of 'other'" in caplog.text
    backend = open_backend()
    assert [info.name for info in backend.collections()] == [NAME]
    backend.create("next", SPEC)
    with backend.view("next") as view:
        assert view.header.number == 5


@pytest.mark.parametrize("removes", [True, False])
def test_models_and_indexes_stay_only_if_nothing_was_removed_since(open_backend, folder, compact, removes):
    backend = open_backend(index_threshold=50)
    backend.create(NAME, SPEC)
    records = [whole(str(n)) for n in range(100)]
    put(backend, records)
    wait_until_ready(backend)
    with backend.write(NAME) as transaction:
        transaction.put_model("anchors", {"first": records[0].features.vector}, ModelStamp(100, 100))
    put(backend, [whole("later")])
    delete(backend, ["<0>"] * removes)
    backend.close()
    compact()
    assert any(folder.glob("index-*")) == bool(traces(folder, records[:1])) == (not removes)
    backend = open_backend(index_threshold=50)
    wait_until_ready(backend)
    with backend.view(NAME) as view:
        kept = [view.model(name)["first"].tolist() for name in view.info.models]
        assert kept == [records[0].features.vector.tolist()] * (not removes)
        assert ids_of(view, view.nearest(records[7].features.vector[None], 1, None)[0].keys) == ["<7>"]


def test_keys_are_not_reused_and_the_log_admits_what_it_lost(backend, open_backend, compact):
    put(backend, [record("a"), record("b")])
    delete(backend, ["b"])
    revision = backend.collections()[0].revision
    backend.close()
    compact()
    backend = open_backend()
    assert backend.collections()[0].revision > revision
    put(backend, [record("c")])
    with backend.view(NAME) as view:
        assert view.changes(revision - 1) is None
        assert [(change.key, change.id) for change in view.changes(revision)] == [(2, "c")]


def test_pruned_metadata_stays_until_it_is_forgotten(backend, open_backend, folder, compact):
    pruned = whole("pruned")
    with backend.write(NAME) as transaction:
        transaction.put_pruned({pruned.item.id: [Pruned(pruned.item)]})
    backend.close()
    compact()
    backend = open_backend()
    with backend.view(NAME) as view:
        assert view.pruned(list(view.find_pruned([pruned.item.digest]))) == {pruned.item.id: [Pruned(pruned.item)]}
        revision = view.info.revision
    backend.close()
    compact(forget_pruned=True)
    assert traces(folder, [pruned]) == set()
    with open_backend().view(NAME) as view:
        assert view.changes(revision) is None


def test_a_store_of_format_1_is_compacted_whole(open_backend, folder, compact):
    folder.mkdir()
    states = []
    for prepare in (compact, lambda: None):
        (folder / "data.mdb").write_bytes(lzma.decompress((ROOT / "tests/fixtures/format-1/data.mdb.xz").read_bytes()))
        prepare()
        backend = open_backend()
        states.append(contents(backend, "scenes"))
        backend.close()
    assert states[0] == states[1]


def test_the_mode_and_owner_are_kept(backend, folder, compact):
    backend.close()
    data, lock = folder / "data.mdb", folder / "owner.lock"
    owner = (1234, 5678) if os.geteuid() == 0 else (data.stat().st_uid, data.stat().st_gid)
    os.chown(data, *owner)
    data.chmod(0o640)
    lock.unlink(missing_ok=True)
    compact()
    assert data.stat().st_mode & 0o777 == 0o640
    assert {(path.stat().st_uid, path.stat().st_gid) for path in (data, lock) if path.exists()} == {owner}


def test_a_linked_file_is_compacted_where_it_lies(backend, folder, tmp_path, compact):
    put(backend, [whole("gone")])
    delete(backend, ["<gone>"])
    backend.close()
    disk = tmp_path / "other disk"
    disk.mkdir()
    (folder / "data.mdb").symlink_to((folder / "data.mdb").rename(disk / "store"))
    compact()
    assert (folder / "data.mdb").is_symlink()
    assert (list(files(disk)), traces(disk, [whole("gone")])) == (["store"], set())


def test_a_failure_midway_changes_no_file(backend, folder, compact, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    put(backend, [whole("a")])
    backend.close()
    before = files(folder)
    monkeypatch.setattr(compaction, "_write_catalogue", fail)
    with pytest.raises(RefusalError, match="room for a copy") as caught:
        compact()
    assert caught.value.reason == Reason.STORAGE_FULL
    assert files(folder) == before


def test_a_folder_in_use_is_refused(backend, compact):
    with refused(Reason.FOLDER_LOCKED):
        compact()


@pytest.mark.parametrize("exists", [True, False])
def test_no_store_is_created(folder, tmp_path, compact, exists):
    if exists:
        folder.mkdir()
    with refused(Reason.INVALID_ARGUMENT):
        compact()
    assert list(tmp_path.rglob("*")) == [folder] * exists
