"""A collection keeps the recipe that it was made with, if its preset lists that in `formerly`."""

import time

import pytest
from pydantic import ValidationError

from lookalike import Crop, Id, Item, Text
from lookalike_server import embedded
from lookalike_server.api import Part, Preset, Reason, RefusalError
from lookalike_server.cli.main import run
from lookalike_server.engine.plugins.fingerprints import extractor_names
from lookalike_server.evaluation import evaluate
from tests.support.arrays import Scaled, Sized, stored_arrays, widths
from tests.support.making import ids, png, refused
from tests.support.recipes import NEW, OLD, Reader, after, before
from tests.support.records import Strip, add_pictures, contents


class Unloadable(Reader):
    def load(self):
        raise RefusalError(Reason.MODEL_UNAVAILABLE, "Install the extra.")


class Slow(Reader):
    """Loads for long enough that the request gives its worker back."""

    def load(self):
        time.sleep(0.05)


class Crashing(Slow):
    def load(self):
        super().load()
        raise ImportError


class Unmakeable(Reader):
    def __init__(self, options):
        raise RuntimeError


class Changed(Reader):
    version = "2"


def made_with(collection):
    return extractor_names(collection.info().fingerprint)


def add_one(collection):
    collection.add([Item("new", png(9))]).raise_for_failures()


@pytest.fixture
def data(tmp_path):
    """With the collections `c` and `bare`, which keeps no working copies."""
    with embedded(tmp_path / "data", before()) as client:
        add_pictures(client.create_collection("c", "p"), 4)
        add_pictures(client.create_collection("bare", "p", keep_copies=False), 4)
    return tmp_path / "data"


def test_it_keeps_its_recipe_and_a_new_collection_gets_todays(data):
    with embedded(data, after(Slow)) as client:
        old, new = client.create_collection("c", "p", exist_ok=True), client.create_collection("new", "p")
        add_one(old)
        add_one(new)
        assert (old.info().dimensions, new.info().dimensions) == (12, 9)
        for example in png(9), Text("9"), Crop(png(9), box=(0, 0, 0.95, 1)):
            assert ids(old.search(like=example, limit=1)) == ["new"]
        assert old.search(like=Crop(Id("000"), box=(0, 0, 0.5, 1)))
        with old.session(like=png(9)) as session:
            session.feedback(relevant=["001"], irrelevant=[Crop(Id("002"), box=(0, 0, 0.5, 1))])
            assert "002" not in ids(session.hits)[:2]
        with refused("COLLECTION_EXISTS"):
            client.create_collection("c", "p")


def test_the_commands_add_to_it_migrate_it_and_rebuild_it(data, tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(png(9))
    with embedded(data, after()) as client, embedded(tmp_path / "other", after()) as other:

        def command(*line):
            assert not run([*map(str, line), "--server", client.address])
            return capsys.readouterr().out

        assert "1 added" in command("add", "c", tmp_path / "a.png", "--preset", "p")
        command("migrate", "c", "--to-server", other.address, "--state", tmp_path / "state")
        add_one(other.collection("c"))
        assert made_with(other.collection("c")) == ["reader"]
        assert "now has the preset 'p'" in command("rebuild", "c")
        assert "already has the preset 'p'" in command("rebuild", "c")


def test_it_is_restored_with_its_recipe_and_its_records_stay_out_of_todays(data, tmp_path):
    with embedded(data, after()) as client:
        client.backup(tmp_path / "backup")
    with embedded(tmp_path / "other", after()) as client:
        client.restore(tmp_path / "backup")
        old = client.collection("c")
        add_one(old)
        records, fingerprint = list(contents(old).values()), old.info().fingerprint
        with refused("FINGERPRINT_MISMATCH"):
            client.create_collection("new", "p").import_records(records, fingerprint)


@pytest.mark.parametrize("preset", ["p", None])
@pytest.mark.parametrize("reader", [Reader, Unloadable, Unmakeable, None])
def test_a_rebuild_moves_it_to_todays_recipe(data, reader, preset):
    with embedded(data, after(reader)) as client:
        old = client.collection("c")
        assert old.rebuild(preset).fingerprint == client.create_collection("new", "p").info().fingerprint
        add_one(old)
        assert (old.info().count, old.info().dimensions) == (5, 9)


@pytest.mark.parametrize(
    ("reader", "reason", "cause"),
    [
        (Unloadable, "MODEL_UNAVAILABLE", "Install the extra"),
        (Crashing, "PLUGIN_FAILED", "raised ImportError"),
        (Unmakeable, "FINGERPRINT_MISMATCH", "raised RuntimeError"),
        (None, "FINGERPRINT_MISMATCH", "'reader'"),
    ],
)
def test_without_its_extractor_only_extraction_fails_and_says_what_to_do(data, tmp_path, reader, reason, cause):
    with embedded(data, after(reader)) as client:
        add_one(client.create_collection("new", "p"))
        assert client.backup(tmp_path / "backup") == {"bare": 4, "c": 4, "new": 1}
        for name, way_out in ("c", "run `lookalike rebuild c`"), ("bare", "add the items to a new collection"):
            old = client.collection(name)
            assert len(old.search(like=Id("000"))) == 3
            with refused(reason, f"{cause}.* {way_out}"):
                add_one(old)
            with refused(reason, f"{cause}.* {way_out}"):
                old.search(like=Text("1"))


def test_other_recipes_that_are_broken_do_it_no_harm(data):
    missing, invalid = (Part(extractor="missing"),), (Part(extractor="reader", options={"unknown": 1}),)
    with embedded(data, after(formerly=(missing, invalid, OLD), parts=missing)) as client:
        add_one(client.create_collection("c", "p", exist_ok=True))


@pytest.mark.parametrize(
    "plugins", [after(formerly=()), after(Changed), after(formerly=((Part(extractor="reader", weight=2),),))]
)
def test_only_a_recipe_that_is_listed_and_compares_is_used(data, plugins):
    with embedded(data, plugins) as client, refused("FINGERPRINT_MISMATCH", "has changed since"):
        add_one(client.collection("c"))


def test_it_gains_the_arrays_of_its_own_extractor_and_of_the_rerankers_in_the_settings(tmp_path):
    class Plain(Strip):
        name = "sized"

    parts = (Part(extractor="sized"),)
    with embedded(tmp_path, before(Plain, parts)) as client:
        add_one(client.create_collection("c", "p"))
    with embedded(tmp_path, [*after(Sized, (parts,)), widths()], presets={"p": {"rerankers": ["widths"]}}) as client:
        client.collection("c").wait_until_ready()
        assert stored_arrays(client.collection("c")) == {"new": {"size": [48, 32], "width": [48, 1]}}


def test_a_preset_in_the_settings_has_earlier_recipes_too(data):
    preset = {"parts": [{"extractor": "strip"}], "formerly": [[{"extractor": "reader"}]]}
    with embedded(data, [Strip, Reader], presets={"p": preset}) as client:
        add_one(client.collection("c"))


def test_its_weights_may_move_or_be_missing_for_a_while(tmp_path):
    first, moved = tmp_path / "first", tmp_path / "moved"
    parts = {file: (Part(extractor="scaled", options={"file": str(file)}),) for file in (first, moved)}
    first.write_text("1")
    with embedded(tmp_path / "data", before(Scaled, parts[first])) as client:
        client.create_collection("c", "p")
    with embedded(tmp_path / "data", after(Scaled, (parts[moved],))) as client:
        with refused("MODEL_UNAVAILABLE", "cannot read the weights.* `lookalike rebuild c`"):
            add_one(client.collection("c"))
        first.rename(moved)
        add_one(client.collection("c"))
    with embedded(tmp_path / "data", after(Scaled, (parts[moved],))) as client:
        assert str(moved) in client.collection("c").info().fingerprint, "a cluster's workers look there"


def test_eval_measures_todays_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike_server.evaluation.workspace.source_digest", lambda classes: "the same code")
    for n in range(4):
        (tmp_path / f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"set/{n % 2}/{n}.png").write_bytes(png(n))
    calls = Strip.calls
    for plugins in before(), after():
        evaluate(tmp_path / "set", [], preset="p", plugins=plugins, rounds=0, cache=tmp_path / "cache")
    assert Strip.calls - calls == 4


@pytest.mark.parametrize(("parts", "earlier"), [((), OLD), (NEW, ())])
def test_a_preset_cannot_change_between_pictures_and_own_vectors(parts, earlier):
    with pytest.raises(ValidationError, match="empty"):
        Preset(name="p", parts=parts, formerly=(earlier,))
