"""Plugins that store arrays, and ways to see what is stored."""

import threading
import time
from pathlib import Path

import numpy as np

from lookalike import Item
from lookalike_server.api import Features, Part, Preset, Reranker, Reranking, hookimpl
from lookalike_server.api.geometry import KEYPOINTS
from lookalike_server.rpc.records import record_from
from tests.support.making import encoded, picture
from tests.support.records import Strip, contents


class Sized(Strip):
    """Also stores each picture's size."""

    name = "sized"
    gives_arrays = {"size": "1"}  # noqa: RUF012

    def extract(self, picture):
        return Features(super().extract(picture).vector, arrays={"size": np.array(picture.size, np.uint16)})


class Scaled(Strip):
    """Reads a number from its weights, and gives it with the size of the picture's batch."""

    name = "scaled"
    weights_options = ("file",)

    class Options(Strip.Options):
        file: str = ""

    def extract(self, picture):
        return self.extract_batch([picture])[0]

    def extract_batch(self, pictures):
        return [Features(np.array([float(Path(self.options.file).read_text()), len(pictures)]))] * len(pictures)


class Gate:
    """Holds up the picture of one width until it is opened."""

    def __init__(self, width):
        self.width, self.reached, self.opened = width, threading.Event(), threading.Event()

    def __call__(self, picture):
        if picture.width == self.width:
            self.reached.set()
            assert self.opened.wait(60)


def widths(version="1", on_picture=lambda picture: None):
    """A release of the reranker `widths`, which puts the widest first. `made` lists the widths that it has read."""

    class Widths(Reranker):
        name = "widths"
        gives_arrays = {"width": version}  # noqa: RUF012
        made = []  # noqa: RUF012

        def extract_arrays(self, picture):
            self.made.append(picture.width)
            on_picture(picture)
            return {"width": np.array([picture.width, int(version)])}

        def rerank(self, query, candidates):
            return Reranking(np.array([float(array[0]) for array in candidates.arrays("width")]))

    return Widths


def plugins(reranker=None, extractor=Strip):
    """With the preset `p`."""
    preset = Preset(name="p", parts=(Part(extractor=extractor.name),), rerankers=(reranker.name,) if reranker else ())
    return [extractor, preset, *([reranker] if reranker else [])]


def of_widths(*numbers):
    return [Item(str(n), encoded(picture(n, (n, 8)))) for n in numbers]


def expected(*numbers, version=1):
    return {str(n): {"width": [n, version]} for n in numbers}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stored_arrays(collection, without=KEYPOINTS):
    """Each item's arrays, as lists."""
    arrays = {item_id: record_from(record.to_message()).arrays for item_id, record in contents(collection).items()}
    return {
        item_id: {name: array.values.tolist() for name, array in own.items() if name != without}
        for item_id, own in arrays.items()
    }


@hookimpl
def lookalike_extractors():
    return [Sized, Scaled]


@hookimpl
def lookalike_rerankers():
    return [widths()]
