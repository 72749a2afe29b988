"""What the tests of export, backup and rebuild share."""

import time

import numpy as np
from PIL import Image

from lookalike import Item
from lookalike_server.api import Extractor, Features, hookimpl
from tests.support.making import png


def contents(collection):
    """Every byte that is stored, by id. For a collection that nobody is writing to."""
    return {record.item.id: record for page in collection.export() for record in page.records}


def described(collection):
    """All but the features."""
    found = collection.get([item.id for item in collection.items()], with_copies=True)
    return {item.id: (item.metadata, item.version, item.digest, item.picture, item.working_copy) for item in found}


def add_pictures(collection, count):
    items = [Item(f"{n:03}", png(n), metadata={"n": n}, version=f"v{n}") for n in range(count)]
    collection.add(items).raise_for_failures()


class Strip(Extractor):
    """The colours of a picture's three thirds."""

    name = "strip"
    calls = 0

    def extract(self, picture):
        Strip.calls += 1
        return Features(np.asarray(picture.resize((3, 1), Image.Resampling.BOX)).ravel() / 255 - 0.499)


class SlowStrip(Strip):
    """Leaves time for a kill."""

    name = "slow-strip"

    def extract(self, picture):
        time.sleep(0.01)
        return super().extract(picture)


@hookimpl
def lookalike_extractors():
    return [SlowStrip]
