import json

import pytest
from pydantic import Field, create_model

from lookalike import Item
from lookalike_server import embedded
from lookalike_server.api import Extractor
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.plugins.registry import Registry
from tests.support.making import png, refused
from tests.support.swatch import Swatch


def release(version="1", **defaults):
    """A release of the extractor `swatch` that has these options."""
    options = create_model("Options", __base__=Extractor.Options, **{n: (object, d) for n, d in defaults.items()})
    return type("Release", (Swatch,), {"Options": options, "version": version, "__module__": __name__})


def presets_with(extractor, **options):
    return Presets(Registry([extractor], {"p": {"parts": [{"extractor": "swatch", "options": options}]}}))


def fingerprint(extractor, **options):
    return presets_with(extractor, **options).pipeline("p")[1]


def accepts(stored, extractor, **options):
    presets = presets_with(extractor, **options)
    return presets.fingerprints.compare(presets.pipeline("p")[1], stored)


FIRST = '{"decoding": 1, "extractors": [{"name": "swatch", "options": {"bins": 8}, "version": "1", "weight": 1.0}]}'


def test_a_fingerprint_is_written_as_it_always_was():
    assert fingerprint(release(bins=8)) == FIRST
    assert presets_with(release(bins=8)).fingerprints.pinned(FIRST) == FIRST


@pytest.mark.parametrize("default", [False, None, "soft", (1, 2), Field(default_factory=list)])
def test_a_gained_option_compares_only_at_its_default(default):
    later = release(bins=8, blur=default)
    assert accepts(FIRST, later)
    assert not accepts(FIRST, later, blur=3)
    assert not accepts(FIRST, later, bins=9)


def test_a_changed_default_a_removed_option_and_a_new_version_do_not_compare():
    assert not accepts(FIRST, release(bins=16))
    assert accepts(FIRST, release(bins=16), bins=8)
    assert not accepts(FIRST, release())
    assert not accepts(FIRST, release("2", bins=8, blur=0))
    assert not accepts(FIRST, release(bins=8, blur=...), blur=0)


def test_a_gained_default_is_pinned_once():
    pinned = presets_with(release(bins=8, blur=0), blur=5).fingerprints.pinned(FIRST)
    changed = release(bins=8, blur=1)
    assert presets_with(changed).fingerprints.pinned(pinned) == pinned
    assert not accepts(pinned, changed)
    assert accepts(pinned, changed, blur=0)
    assert accepts(pinned, release(bins=8)), "going back to the earlier release locks nothing"
    assert presets_with(changed).fingerprints.parts(pinned)[0].options == {"bins": 8, "blur": 0}


@pytest.mark.parametrize("text", ["vectors", "[]", '{"decoding": 1}', "[" * 5000])
def test_other_text_compares_only_with_itself(text):
    fingerprints = presets_with(release()).fingerprints
    assert fingerprints.pinned(text) == text
    assert fingerprints.compare(text, text)
    assert not fingerprints.compare(text, FIRST)


def test_built_in_fingerprints_have_nothing_to_pin(tmp_path):
    local = {"parts": [{"extractor": "transformers", "options": {"model": str(tmp_path)}}]}
    registry = Registry([], {"local": local})
    presets = Presets(registry)
    for name in registry.presets.plugins:
        assert presets.fingerprints.pinned(own := presets.pipeline(name)[1]) == own


def test_a_collection_outlives_a_gained_option(tmp_path):
    with embedded(tmp_path, plugins=[release()]) as client:
        client.create_collection("p", "swatch").add([Item("a", png(1))])
    with embedded(tmp_path, plugins=[release(blur=0)]) as client:
        photos = client.collection("p")
        photos.add([Item("b", png(2))]).raise_for_failures()
        assert photos.search(like=png(1))[0].id == "a"
    with embedded(tmp_path, plugins=[release("2", blur=0)]) as client, refused("FINGERPRINT_MISMATCH"):
        client.collection("p").search(like=png(1))


def test_a_default_that_changes_after_it_was_gained_is_refused_in_backups_too(tmp_path):
    data, backup = tmp_path / "data", tmp_path / "p.backup"
    with embedded(data, plugins=[release()]) as client:
        client.create_collection("p", "swatch").add([Item("a", png(1))])
    with embedded(data, plugins=[release(blur=0)]) as client:
        client.backup(backup)
    with embedded(data, plugins=[release(blur=1)]) as client:
        client.restore(backup, new_name="restored")
        for name in "p", "restored":
            with refused("FINGERPRINT_MISMATCH"):
                client.collection(name).add([Item("b", png(2))])
        assert client.collection("p").rebuild("swatch").problem == ""


def test_records_from_before_a_gained_option_join_those_from_after(tmp_path):
    with embedded(tmp_path / "old", plugins=[release()]) as client:
        (photos := client.create_collection("p", "swatch")).add([Item("a", png(1))])
        (page,) = photos.export()
        client.backup(tmp_path / "p.backup")
    with embedded(tmp_path / "new", plugins=[release(blur=0)]) as client:
        assert client.create_collection("new", "swatch").import_records(page.records, page.spec.fingerprint).added == 1
        client.restore(tmp_path / "p.backup")
        calls = Swatch.calls
        client.collection("p").rebuild("swatch")
        assert Swatch.calls == calls
    with embedded(tmp_path / "new", plugins=[release(blur=1)]) as client:
        assert "has changed" in client.collection("p").info().problem


def with_grid(**defaults):
    """A release whose option `grid` is a model with these fields."""
    grid = create_model("Grid", **{name: (type(default), default) for name, default in defaults.items()})
    options = create_model("Options", __base__=Extractor.Options, grid=(grid | None, grid()))
    return type("Release", (Swatch,), {"Options": options, "__module__": __name__})


def test_an_option_that_is_gained_within_another_is_like_any():
    first, later, changed = fingerprint(with_grid(side=2)), with_grid(side=2, blur=0), with_grid(side=2, blur=1)
    pinned = presets_with(later).fingerprints.pinned(first)
    assert [accepts(first, later), accepts(first, later, grid={"blur": 3})] == [True, False]
    assert [accepts(pinned, each) for each in (later, changed, with_grid(side=2))] == [True, False, True]


def test_the_order_of_a_set_does_not_count_and_that_of_a_list_does():
    for kind in frozenset, list:
        stored = json.loads(fingerprint(extractor := with_grid(bands=kind("abc"))))
        stored["extractors"][0]["options"]["grid"]["bands"].reverse()
        assert accepts(json.dumps(stored), extractor) == (kind is frozenset)
