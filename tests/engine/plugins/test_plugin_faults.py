"""Wherever a plugin goes wrong, it is named and the rest goes on."""

import sys

import numpy as np
import pytest
from pydantic import model_validator

from lookalike import Id, Item
from lookalike_plugins.measures.vectors import Cosine
from lookalike_plugins.rankers.knn import Knn
from lookalike_server import embedded
from lookalike_server.api import Features, Model, Part, Plugin, Preset, Probe, Ranking, Regions
from tests.support.making import counts, encoded, ids, picture, png, refused
from tests.support.swatch import Swatch


def leave(*arguments):
    sys.exit(2)


class Exiting(Plugin.Options):
    @model_validator(mode="after")
    def check(self):
        leave()


def modelled(name, **members):
    model = type("M", (Model,), {"name": name, "fit": lambda *_: {"a": np.ones(1)}, **members})
    return {
        "models": lambda self: [model()],
        "rank": lambda self, query, found: Ranking(query.fitted[name].encode(found)),
    }


def ranking(**fields):
    return {"rank": lambda self, query, found: Ranking(np.ones(len(found)), **fields)}


RANKERS = {
    **{member: {member: leave} for member in ("__init__", "models", "probes", "rank", "best_regions")},
    "options": {"Options": Exiting},
    "no_super": {"__init__": lambda self, options: None},
    "model_class": {"models": lambda self: [Model]},
    "fit": modelled("fit", fit=leave),
    "fit_nan": modelled("fit_nan", fit=lambda *_: {"a": np.full(1, np.nan)}),
    "encode": modelled("encode", encode=leave),
    "encode_nan": modelled("encode_nan", encode=lambda self, arrays, items: np.full(len(items), np.nan)),
    "probe_count": {"probes": lambda self, query: [Probe(query.examples[0], 2.5)]},
    "bare_scores": {"rank": lambda self, query, found: np.ones(len(found))},
    "suggestions": ranking(suggestions=np.zeros((2, 2), int)),
    "region_numbers": {"best_regions": lambda self, query, hits: np.full((1, len(hits)), 99)},
    "absent_measure": {"measure": "absent"},
}
MEASURES = {
    "pairwise": {"pairwise": leave},
    "distances": {"distances": leave},
    "distances_nan": {"distances": lambda self, values: values * np.nan},
}
SET_UPS = {
    "__init__": {"__init__": leave},
    "load": {"load": leave},
    "options": {"Options": Exiting},
    "no_super": {"__init__": lambda self, options: None},
}


def on_wide_pictures(fault):
    def extract(self, picture):
        features = Swatch.extract(self, picture)
        return fault(features) if picture.width > 100 else features

    return {"extract": extract}


EXTRACTIONS = {
    "exits": on_wide_pictures(leave),
    "nan": on_wide_pictures(lambda good: Features(good.vector * np.nan, good.regions)),
    "huge": on_wide_pictures(lambda good: Features(good.vector * 1e30, good.regions)),
    "length": on_wide_pictures(lambda good: Features(good.vector[1:], good.regions)),
    "region_length": on_wide_pictures(
        lambda good: Features(good.vector, Regions(np.ones((4, 9)), good.regions.weights, good.regions.boxes))
    ),
}


class Scribbler(Swatch):
    name, gives_regions = "scribbler", False

    def extract(self, picture):
        picture.paste("black", (0, 0, *picture.size))
        return Features(np.ones(1))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    kinds = (Knn, RANKERS), (Cosine, MEASURES), (Swatch, SET_UPS | EXTRACTIONS)
    plugins = [type("P", (base,), {"name": name, **members}) for base, all in kinds for name, members in all.items()]
    mixed = Preset(name="mixed", parts=(Part(extractor="scribbler", weight=0), Part(extractor="swatch")))
    with embedded(tmp_path_factory.mktemp("data"), plugins=[Swatch, Scribbler, mixed, *plugins]) as client:
        client.create_collection("good", "swatch").add(Item(str(n), png(n)) for n in range(6))
        yield client


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        *((name, {"ranker": name}) for name in RANKERS),
        *((name, {"ranker": "manifold", "measure": name}) for name in MEASURES),
    ],
)
def test_a_fault_in_a_search(client, name, choice):
    good = client.collection("good")
    with refused("PLUGIN_FAILED", f"'{name}'"):
        good.search(like=Id("0"), explain=True, suggestions=2, **choice)
    assert len(good.search(like=Id("0"))) == 5
    good.wait_until_ready()
    assert client.plugins().problems == []


@pytest.mark.parametrize("name", SET_UPS)
def test_a_fault_in_setting_up_an_extractor(client, name):
    with refused("PLUGIN_FAILED", f"extractor '{name}'"):
        client.create_collection("never", name)
    assert "never" not in [collection.name for collection in client.collections()]


@pytest.mark.parametrize("name", EXTRACTIONS)
def test_a_fault_on_one_picture_spares_the_batch(client, name):
    photos, wide = client.create_collection(name, name), encoded(picture(9, (200, 20)))
    for items in (
        [Item("a", png(1)), Item("wide", wide), Item("b", png(2))],
        [Item("wide", wide), Item("c", png(3)), Item("d", png(4))],
    ):
        report = photos.add(items)
        assert counts(report) == (2, 0, 0, 1)
        assert f"extractor '{name}'" in report.failed[0].reason
    with refused("PLUGIN_FAILED", f"extractor '{name}'"):
        photos.search(like=wide)
    assert len(photos.search(like=png(1), ranker="ufm")) == 4


def test_an_extractor_that_changes_its_picture_spoils_no_other(client):
    photos = client.create_collection("mixed", "mixed")
    photos.add(Item(str(n), png(n)) for n in range(6))
    query = {"like": png(3), "ranker": "knn"}
    assert ids(photos.search(**query)) == ids(client.collection("good").search(**query))
