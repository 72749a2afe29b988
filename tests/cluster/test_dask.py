import json

import pytest

from lookalike import AddReport, Item
from lookalike._rpc.blocking import run as finish
from lookalike._types.files import FileVersion
from lookalike_server import embedded
from lookalike_server.api import Part
from lookalike_server.cli.main import run
from lookalike_server.cluster import dask_workers
from tests.support import fragile
from tests.support.arrays import Scaled, Sized, plugins, stored_arrays, widths
from tests.support.making import counts, encoded, picture, png, refused
from tests.support.processes import Commands, install
from tests.support.recipes import after, before

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from tests.support.cluster import running_cluster

    commands = Commands(folder := tmp_path_factory.mktemp("cluster"))
    install(commands.site, "fragile", "tests.support.fragile")
    install(commands.site, "arrays", "tests.support.arrays")
    settings = {
        "FRAGILE_LOADS": str(folder / "loads"),
        "OPENBLAS_NUM_THREADS": "2",
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1",
    }
    with running_cluster(commands.env | settings) as cluster:
        cluster.start_workers("first", "second")
        cluster.loads = folder / "loads"
        yield cluster


@pytest.fixture
def server(tmp_path):
    with embedded(tmp_path / "data", plugins=[fragile], limits={"pixels": 10_000, "image_bytes": 50_000}) as client:
        yield client


def make_folder(folder, count):
    folder.mkdir()
    for n in range(count):
        (folder / f"{n:03}.png").write_bytes(png(n))
    return folder


def records(collection):
    return [record for page in collection.export() for record in page.records]


def test_the_command_does_what_a_plain_add_does(cluster, server, tmp_path, capsys):
    folder, table = make_folder(tmp_path / "photos", 40), tmp_path / "table.csv"
    (folder / "broken.jpg").write_bytes(b"no")
    (folder / "heavy.jpg").write_bytes(bytes(60_000))
    (folder / "wide.png").write_bytes(encoded(picture(1, (200, 60))))
    table.write_text("file,year\n000.png,2020\n001.png,2021\n005.png,2005\n")

    def add_both():
        reports = []
        for name, flags in ("plain", []), ("dask", ["--dask", cluster.address]):
            line = ["add", name, folder, "--preset", "fragile", "--metadata", table, "--prune", "--json", *flags]
            assert run([*map(str, line), "--server", server.address]) == 1
            reports.append(json.loads(capsys.readouterr().out))
            reports[-1]["failed"].sort(key=str)
        assert reports[0] == reports[1]
        assert records(server.collection("dask")) == records(server.collection("plain"))
        return reports[1]

    first = add_both()
    assert first["added"] == 40
    assert [each["code"] for each in first["failed"]][1:] == ["LIMIT_EXCEEDED"] * 2
    (folder / "000.png").rename(folder / "moved.png")
    (folder / "001.png").write_bytes(png(100))
    (folder / "002.png").unlink()
    (folder / "new.png").write_bytes(png(101))
    table.write_text("file,year\n005.png,1999\nnew.png,2024\n")
    second = add_both()
    assert [second[kind] for kind in ("added", "updated", "unchanged", "moved", "pruned")] == [1, 2, 36, 1, 1]
    loads = cluster.loads.read_text().split()
    assert len(loads) == len(set(loads)) > 0


def test_workers_make_the_arrays(cluster, tmp_path):
    folder = make_folder(tmp_path / "photos", 3)
    with embedded(tmp_path / "data", plugins(reranker := widths(), Sized)) as client:
        photos = client.create_collection("photos", "p", keep_copies=False)
        with dask_workers(cluster.address) as send:
            photos.add_folder(folder, send=send)
        assert list(stored_arrays(photos).values()) == [{"size": [48, 32], "width": [48, 1]}] * 3
        assert not reranker.made


def test_workers_fill_batches_and_check_their_weights(cluster, tmp_path):
    folder, weights = make_folder(tmp_path / "photos", 3), tmp_path / "weights"
    weights.write_text("7")
    presets = {"p": {"parts": [{"extractor": "scaled", "options": {"file": str(weights)}}]}}
    with embedded(tmp_path / "data", [Scaled], presets=presets) as client, dask_workers(cluster.address) as send:
        photos = client.create_collection("photos", "p")
        weights.write_text("8")
        with refused("FINGERPRINT_MISMATCH", "The worker .* weights"):
            photos.add_folder(folder, send=send)
        weights.write_text("7")
        photos.add_folder(folder, send=send)
        assert [list(record.item.vector) for record in records(photos)] == [[7, 3]] * 3


def test_an_interrupted_add_keeps_what_was_reported_and_goes_on(cluster, server, tmp_path):
    folder = make_folder(tmp_path / "photos", 140)
    photos = server.create_collection("photos", "fragile", keep_copies=False)

    def interrupt(report):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), dask_workers(cluster.address) as send:
        photos.add_folder(folder, send=send, progress=interrupt)
    assert 0 < (kept := photos.count()) < 140
    with dask_workers(cluster.address) as send:
        assert counts(photos.add_folder(folder, send=send)) == (140 - kept, 0, kept, 0)


def test_a_worker_killed_in_mid_job_loses_nothing(cluster, server, tmp_path):
    folder = make_folder(tmp_path / "photos", 300)
    plain, photos = (server.create_collection(name, "fragile") for name in ("plain", "photos"))
    plain.add_folder(folder)
    killed_at = []

    def kill(report):
        if not killed_at:
            killed_at.append(report.done)
            cluster.kill_worker(next(iter(cluster.workers)))

    with dask_workers(cluster.address) as send:
        report = photos.add_folder(folder, send=send, progress=kill)
    cluster.start_workers("third")
    assert 0 < killed_at[0] < 300
    assert counts(report) == (300, 0, 0, 0)
    assert records(photos) == records(plain)


def test_a_worker_that_sees_another_folder_is_named(cluster, server, tmp_path, monkeypatch):
    # A relative path leads elsewhere for the workers, as one under a missing mount does.
    monkeypatch.chdir(make_folder(tmp_path / "photos", 1))
    photos, path = server.create_collection("photos", "fragile"), "000.png"
    file = Item(path, path, version=str(FileVersion.of((tmp_path / "photos/000.png").stat())))
    named = f"The worker '({'|'.join(cluster.workers)})' cannot see .*000.png"
    with dask_workers(cluster.address) as send, refused("FILE_NOT_FOUND", named):
        finish(send(photos._twin._connection, "photos", [file], AddReport(), None))
    assert photos.count() == 0


def test_a_file_that_keeps_killing_workers_fails_alone(cluster, server, tmp_path):
    folder = make_folder(tmp_path / "photos", 40)
    (folder / "020.png").write_bytes(encoded(picture(0, fragile.FATAL_SIZE)))
    photos = server.create_collection("photos", "fragile")
    with cluster.replacing_the_dead() as dead, dask_workers(cluster.address) as send:
        report = photos.add_folder(folder, send=send)
    assert [(each.id, each.code) for each in report.failed] == [(str(folder / "020.png"), "PLUGIN_FAILED")]
    assert report.added == photos.count() == 39
    assert len(dead) >= 2


def test_workers_use_the_earlier_recipe_of_a_collection(cluster, tmp_path):
    parts = (Part(extractor="sized"),)
    with embedded(tmp_path / "data", before(Sized, parts)) as client:
        client.create_collection("c", "p")
    with embedded(tmp_path / "data", after(Sized, (parts,))) as client:
        line = ["add", "c", make_folder(tmp_path / "photos", 1), "--preset", "p", "--dask", cluster.address]
        assert not run([*map(str, line), "--server", client.address])
        assert list(stored_arrays(client.collection("c")).values()) == [{"size": [48, 32]}]


def test_a_cluster_that_cannot_do_the_work_says_why(cluster, server, tmp_path, monkeypatch):
    folder, photos = make_folder(tmp_path / "photos", 2), server.create_collection("photos", "fragile")
    for name in list(cluster.workers):
        cluster.kill_worker(name)
    monkeypatch.setattr("lookalike_server.cluster.sending._WORKERLESS_SECONDS", 0)
    with dask_workers(cluster.address) as send:
        with refused("UNAVAILABLE", "no workers"):
            photos.add_folder(folder, send=send)
        cluster.start_workers("outdated", env={"FRAGILE_VERSION": "0"})
        with refused("FINGERPRINT_MISMATCH", "The worker 'outdated'"):
            photos.add_folder(folder, send=send)
        with refused("INVALID_ARGUMENT", "your own vectors"):
            server.create_collection("own", "vectors").add_folder(folder, send=send)
    assert photos.count() == 0


def test_a_lost_scheduler_is_named(cluster, server, tmp_path, monkeypatch):
    folder, photos = make_folder(tmp_path / "photos", 2), server.create_collection("photos", "fragile")
    monkeypatch.setattr("lookalike_server.cluster.sending._CONNECT_SECONDS", 2)
    with dask_workers(cluster.address) as send:
        cluster.stop()
        with refused("UNAVAILABLE", cluster.address):
            photos.add_folder(folder, send=send)
    with refused("UNAVAILABLE", "No Dask scheduler answers"), dask_workers(cluster.address):
        pass
    with refused("INVALID_ARGUMENT", "HOST:PORT"), dask_workers(""):
        pass
