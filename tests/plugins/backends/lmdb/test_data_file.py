import os
import signal
import sys

import lmdb
import numpy as np
import pytest

from lookalike_plugins.backends.lmdb import LmdbBackend
from lookalike_plugins.backends.lmdb.store import data_file
from lookalike_server.api import Reason, RefusalError
from lookalike_server.testing.backend.support import NAME, SPEC, delete, put, record, refused
from tests.plugins.backends.lmdb.test_environment import run_in_another_process

PAGE = os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def data(backend, folder):
    """The file of a closed store with 300 items."""
    put(backend, [record(f"item {n}", np.full(32, n)) for n in range(300)])
    backend.close()
    return folder / "data.mdb"


@pytest.fixture
def large(monkeypatch):
    """Treats the store as too large to verify at every start."""
    monkeypatch.setattr(data_file, "ALWAYS_VERIFIED_BYTES", 0)


def blank_page_of(data, text):
    stored = bytearray(data.read_bytes())
    start = stored.index(text) // PAGE * PAGE
    stored[start : start + PAGE] = bytes(PAGE)
    data.write_bytes(stored)


def test_a_file_cut_to_any_length_is_refused_and_left_as_it_is(data, open_backend, large):
    size = data.stat().st_size
    for length in sorted({*range(0, size, PAGE // 2), 1, 100, PAGE + 200, size - 1}, reverse=True):
        os.truncate(data, length)
        with pytest.raises(RefusalError, match=r"(cut short|damaged|empty).*restore a backup") as caught:
            open_backend()
        assert (caught.value.reason, data.stat().st_size) == (Reason.STORE_UNREADABLE, length)


@pytest.mark.parametrize("witness", ["lock.mdb", "index-1.ivf"])
def test_a_missing_file_does_not_become_a_new_store(open_backend, folder, witness):
    folder.mkdir()
    (folder / witness).touch()
    for _ in range(2):
        with pytest.raises(RefusalError, match=r"data\.mdb is missing"):
            open_backend()
    (folder / witness).unlink()
    assert open_backend().collections() == []


def test_a_sound_file_that_ends_before_its_last_page_opens(data, open_backend, folder):
    with lmdb.open(str(folder), max_dbs=1) as env:
        table = env.open_db(b"meta")
        # Once there are free pages to reuse, those that a commit takes and frees again are never written.
        for _ in range(5):
            with env.begin(table, write=True) as txn:
                txn.put(b"passing", b"")
        with env.begin(table, write=True) as txn:
            txn.put(b"large", bytes(100 * PAGE))
            txn.delete(b"large")
        extent = data_file.extent_of(env)
    assert data.stat().st_size < extent
    backend = open_backend()
    assert data.stat().st_size == extent
    delete(backend, ["item 1"])
    assert backend.collections()[0].count == 299


@pytest.mark.parametrize(
    "step", ["data_file.open_alone", "data_file._sync_names", "environment.Environment._refusing_when_map_is_full"]
)
def test_a_first_start_that_was_killed_is_made_again(open_backend, folder, url, step):
    result = run_in_another_process(
        url,
        f"""
        from lookalike_plugins.backends.lmdb.store import data_file, environment
        kill = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        {step} = kill
        backend.open(url)
        """,
    )
    assert result.returncode == -signal.SIGKILL
    assert open_backend().collections() == []
    assert not (folder / "data.mdb-draft").exists()


def test_a_first_start_on_a_full_disk_is_made_again(url):
    result = run_in_another_process(
        url,
        """
        for cap in (0, 100, 5000, 9000, 60_000, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (cap, resource.RLIM_INFINITY))
            try:
                backend.open(url)
            except RefusalError as refusal:
                print(refusal.reason)
        print(backend.collections())
        """,
    )
    assert result.stdout.split() == [*["STORAGE_FULL"] * 5, "[]"], result.stderr


def test_a_blank_page_stops_a_small_store_from_opening(data, open_backend):
    blank_page_of(data, b"item 150\xa6digest")
    with pytest.raises(RefusalError, match=r"damaged data\.mdb.*restore a backup"):
        open_backend()


def test_a_blank_page_of_a_large_store_is_named_by_what_meets_it(data, open_backend, url, large):
    blank_page_of(data, b"item 150\xa6digest")
    with refused(Reason.STORE_UNREADABLE):
        LmdbBackend().compact(url, forget_pruned=False)
    backend = open_backend()
    with refused(Reason.STORE_UNREADABLE), backend.view(NAME) as view:
        view.items(np.array([150]))
    with refused(Reason.STORE_UNREADABLE):
        delete(backend, ["item 150"])
    with backend.view(NAME) as view:
        assert view.items(np.array([0]))[0].id == "item 0"


def test_a_garbled_block_of_vectors_is_named(data, open_backend):
    slots = bytes(range(200))
    data.write_bytes(data.read_bytes().replace(slots, bytes(len(slots))))
    with refused(Reason.STORE_UNREADABLE), open_backend().view(NAME) as view:
        view.nearest(np.ones((1, 32), np.float32), 1, None)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits the address space.")
def test_the_default_map_leaves_room_in_a_limited_address_space(open_backend, url):
    backend = open_backend()
    backend.create(NAME, SPEC)
    backend.close()
    result = run_in_another_process(
        url,
        """
        import mmap, numpy
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30 + 2**24, resource.RLIM_INFINITY))
        backend.open(url)
        with backend.write("photos") as transaction:
            transaction.put([Record(Item("a", b""), Features(numpy.ones(2)), bytes(10**7))])
        mmap.mmap(-1, 2**28)
        backend.close()
        backend.compact(url, forget_pruned=False)
        try:
            LmdbBackend(LmdbBackend.Options(map_size=2**32)).open(url)
        except RefusalError as refusal:
            print(refusal)
        """,
    )
    assert "enough address space" in result.stdout, result.stderr
    assert open_backend().collections()[0].count == 1
