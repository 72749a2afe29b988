"""`lookalike compact` is killed, or runs out of disk, at any point."""

import random
import resource
import shutil
import subprocess
import time
from dataclasses import replace
from functools import partial

import pytest

from lookalike_plugins.backends.lmdb import LmdbBackend
from lookalike_server.testing.backend.support import NAME, SPEC, delete, put, record
from tests.stress.rig import MIB, can_unshare, report, vector
from tests.support.processes import LOOKALIKE

COPY_BYTES = 50_000


class Store:
    """A data folder half of whose items are deleted."""

    def __init__(self, cli, count):
        self.cli, self.draft = cli, cli.data / "data.mdb-draft"
        records = [
            replace(record(f"{n:05}-{('kept', 'deleted')[n % 2]}", vector(n), n=n), working_copy=self.copy_of(n))
            for n in range(count)
        ]
        self.items = [each.item for each in records[::2]]
        backend = self.opened()
        backend.create(NAME, SPEC)
        put(backend, records)
        delete(backend, [each.item.id for each in records[1::2]])
        backend.close()
        self.original = shutil.copytree(cli.data, cli.data.with_name("original"))

    @staticmethod
    def copy_of(n):
        return random.Random(n).randbytes(COPY_BYTES)

    def opened(self):
        backend = LmdbBackend()
        backend.open(self.cli.data.as_uri().replace("file:", "lmdb:", 1))
        return backend

    def check_and_reset(self):
        """Says whether it had been compacted."""
        backend = self.opened()
        with backend.view(NAME) as view:
            keys = view.matching(None)
            assert view.items(keys) == self.items
            for key, stored in zip(keys.tolist(), view.vectors(keys), strict=True):
                assert (stored.tolist(), view.working_copy(key)) == (vector(key).tolist(), self.copy_of(key))
        backend.close()
        assert not self.draft.exists()
        is_compacted = b"-deleted" not in (self.cli.data / "data.mdb").read_bytes()
        shutil.copytree(self.original, self.cli.data, dirs_exist_ok=True)
        return is_compacted


def test_a_killed_compaction_loses_nothing_and_leaves_no_copy(cli, size):
    store, rng, outcomes = Store(cli, size(400, 2000)), random.Random(0), []
    # The first run is left to finish, and shows how long the draft lasts.
    seconds = None
    for _ in range(1 + size(1, 30)):
        with subprocess.Popen([LOOKALIKE, "compact"], env=cli.env, stdout=subprocess.DEVNULL) as process:
            while not store.draft.exists() and process.poll() is None:
                time.sleep(0.0005)
            started = time.monotonic()
            if seconds is None:
                while store.draft.exists() and process.poll() is None:
                    time.sleep(0.0005)
                seconds = time.monotonic() - started
            else:
                time.sleep(rng.uniform(0, size(0.3, 1.2) * seconds))
                process.kill()
        outcomes.append(store.check_and_reset())
    assert outcomes[0]
    report("Kills of compact", {"before the rename": outcomes.count(False), "after it": outcomes[1:].count(True)})


def run_with_room(cli, room, command):
    """Runs the command on a copy of the data folder that has so many bytes free, and copies the outcome back."""
    if not can_unshare():
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        return subprocess.run([LOOKALIKE, command], env=cli.env, preexec_fn=limit, capture_output=True, text=True)
    script = """
        mount -t tmpfs -o size=128m tmpfs "$1" && mkdir "$1/data" && cp -a "$LOOKALIKE_DATA/." "$1/data" || exit 9
        fallocate -l $(($(df --output=avail -B1 "$1" | tail -1) - $2)) "$1/ballast" || exit 9
        "$3" "$4" --data "$1/data"; status=$?
        cp -a "$1/data/." "$LOOKALIKE_DATA" && exit $status
    """
    disk = cli.data.with_name("disk")
    disk.mkdir(exist_ok=True)
    line = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", disk, str(room), LOOKALIKE, command]
    return subprocess.run(line, env=cli.env, capture_output=True, text=True)


def test_a_compaction_that_fills_the_disk_changes_nothing(cli, size):
    store = Store(cli, size(100, 1000))
    needed = len(store.items) * COPY_BYTES
    for room in size([needed // 2], [0, 4096, 8192, *range(MIB, needed, 3 * MIB), needed]):
        done = run_with_room(cli, room, "compact")
        assert (done.returncode, "room for a copy" in done.stderr) == (1, True), done.stderr
        assert not store.draft.exists()
        assert (cli.data / "data.mdb").read_bytes() == (store.original / "data.mdb").read_bytes()
    assert run_with_room(cli, needed * 5 // 4, "compact").returncode == 0
    assert store.check_and_reset()


@pytest.mark.stress
@pytest.mark.parametrize("room", [0, 4096, 8192, 12_288, 65_536, 77_824])
def test_a_first_start_on_a_full_disk_is_refused_and_made_again(cli, room):
    cli.data.mkdir()
    done = run_with_room(cli, room, "collections")
    assert done.returncode == 0 or (done.returncode, "no room" in done.stderr) == (1, True), done.stderr
    cli("collections")
