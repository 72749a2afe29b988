import argparse

import pytest

from lookalike import Client, Id, Item
from lookalike._transfer.pages import Import
from lookalike_server import embedded
from lookalike_server.cli.main import run
from lookalike_server.cli.migrate import _place
from tests.support import swatch
from tests.support.making import fill, ids, png
from tests.support.postgres import running_postgres


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike._transfer.pages.PAGE_BYTES", 2000)
    with embedded(tmp_path / "source", plugins=[swatch]) as client:
        client.create_collection("photos", "swatch").add(Item(f"p{n}", png(n), metadata={"n": n}) for n in range(6))
        fill(client.create_collection("vectors", "vectors"), 100)
        client.create_collection("void", "vectors")
        yield client


@pytest.fixture
def target(tmp_path):
    with embedded(tmp_path / "target") as client:
        yield client


@pytest.fixture
def migrate(tmp_path, capsys):
    def command(*arguments, status=0):
        assert run(["migrate", *map(str, arguments), "--state", str(tmp_path / "state")]) == status
        return capsys.readouterr()

    return command


@pytest.fixture
def between(migrate, source, target):
    return lambda *names, **options: migrate(
        *names, "--server", source.address, "--to-server", target.address, **options
    )


def contents(client):
    return {
        each.name: (each.fingerprint, [r for page in client.collection(each.name).export() for r in page.records])
        for each in client.collections()
    }


def watch_writes(monkeypatch, stop_at=None):
    """Gives the ids that are sent. The page that holds `stop_at` arrives, but the command never learns so."""
    sent, write = [], Import.write

    def watched(self, page):
        write(self, page)
        sent.extend(page_ids := [record.item.id for record in page.records])
        if stop_at in page_ids and sent.count(stop_at) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Import, "write", watched)
    return sent


def test_there_and_back_through_a_folder_a_url_and_a_server(source, target, migrate, tmp_path):
    before, extractions = source.collections(), swatch.Swatch.calls
    said = migrate("--data", tmp_path / "source", "--to-data", tmp_path / "a")
    assert said.out.split()[5:] == ["photos", "6", "6", "vectors", "100", "100", "void", "0", "0"]
    migrate("--data", tmp_path / "a", "--to-backend", f"lmdb://{tmp_path}/b")
    migrate("--backend", f"lmdb://{tmp_path}/b", "--to-server", target.address)
    assert contents(target) == contents(source)
    assert (source.collections(), swatch.Swatch.calls) == (before, extractions)
    assert not list((tmp_path / "state").iterdir())


def test_nothing_is_overwritten(source, target, between, migrate, tmp_path):
    fill(target.create_collection("vectors", "vectors"), 3, seed=1)
    before = contents(target)
    assert "never overwrites" in between(status=1).err
    assert "nowhere" in between("photos", "nowhere", status=1).err
    assert contents(target) == before
    assert "never overwrites" in migrate("--data", tmp_path / "source", "--to-data", tmp_path / "source", status=1).err
    between("photos", "photos")
    assert contents(target) == before | {"photos": contents(source)["photos"]}


def test_a_mistyped_source_creates_nothing(migrate, tmp_path):
    assert "no data folder" in migrate("--data", tmp_path / "typo", "--to-data", tmp_path / "new", status=1).err
    assert not list(tmp_path.iterdir())


def test_it_resumes_with_what_is_left_and_what_has_changed(source, target, between, monkeypatch):
    sent = watch_writes(monkeypatch, stop_at="00060")
    with pytest.raises(KeyboardInterrupt):
        between()
    assert [each.name for each in target.collections()] == ["photos"]
    first = len(sent)
    source.collection("vectors").delete(["00001", "00060"])
    source.collection("vectors").update(["00002"], set={"n": -1})
    between()
    assert contents(target) == contents(source)
    assert sent[first] == "00002"
    assert all("00030" < item_id < "p" for item_id in sent[first + 1 :])


@pytest.mark.parametrize("loss", ["import", "bookmark", "source"])
def test_it_begins_again_if_it_cannot_resume(source, target, between, monkeypatch, tmp_path, loss):
    watch_writes(monkeypatch, stop_at="00060")
    with pytest.raises(KeyboardInterrupt):
        between("vectors")
    if loss == "import":
        target.start_import("vectors").write(next(source.collection("vectors").export()))
    elif loss == "bookmark":
        next((tmp_path / "state").iterdir()).write_bytes(b"\xff{")
    else:
        source.delete_collection("vectors")
        fill(source.create_collection("vectors", "vectors"), 30, dimensions=4)
    between("vectors")
    assert contents(target) == {"vectors": contents(source)["vectors"]}


def test_a_finished_collection_is_checked_on_resuming(source, target, between, monkeypatch):
    watch_writes(monkeypatch, stop_at="00060")
    with pytest.raises(KeyboardInterrupt):
        between()
    source.collection("photos").delete("p0")
    assert "The counts of 'photos' differ" in between(status=1).err


def test_a_namesake_is_not_taken_for_the_finished_copy(target, between, monkeypatch):
    watch_writes(monkeypatch, stop_at="00060")
    with pytest.raises(KeyboardInterrupt):
        between()
    target.delete_collection("photos")
    fill(target.create_collection("photos", "vectors"), 6)
    assert "the target has 'photos'" in between(status=1).err


def test_the_target_gets_only_its_own_key(source, migrate, tmp_path, monkeypatch):
    with embedded(tmp_path / "guarded", api_key="theirs") as guarded:
        line = "--server", source.address, "--to-server", guarded.address
        monkeypatch.setenv("LOOKALIKE_API_KEY", "theirs")
        assert "key" in migrate(*line, status=1).err
        monkeypatch.setenv("LOOKALIKE_TO_API_KEY", "theirs")
        migrate(*line)
        assert contents(guarded) == contents(source)


def test_no_password_goes_into_a_bookmarks_name():
    def place(url):
        return _place(argparse.Namespace(config=None, data=None, server=None, backend=url))

    plain = place("postgresql://127.0.0.1/a")
    assert place("postgresql://me:secret@127.0.0.1/a?password=secret") == plain != place("postgresql://127.0.0.1/b")


@pytest.mark.slow
def test_there_and_back_through_postgres(source, target, migrate, cli, monkeypatch):
    watch_writes(monkeypatch, stop_at="00060")
    with running_postgres() as url:
        with pytest.raises(KeyboardInterrupt):
            migrate("--server", source.address, "--to-backend", url)
        migrate("--server", source.address, "--to-backend", url)
        with cli.serving("--backend", url) as server, Client(server.address) as middle:
            for name, example in ("photos", "p1"), ("vectors", "00001"):
                found = [ids(each.collection(name).search(like=Id(example), ranker="knn")) for each in (middle, source)]
                assert found[0] == found[1]
        migrate("--backend", url, "--to-server", target.address)
    assert contents(target) == contents(source)
