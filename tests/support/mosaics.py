"""A preset with patch codes that needs no model, and pictures with small marks that their vectors do not show."""

import numpy as np
from PIL import Image

from lookalike import Crop, Item
from lookalike_plugins.extractors.dino import Dino
from lookalike_plugins.patches.codes import codebook

COLUMNS, ROWS, SIDE = 16, 11, 14
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


class Colours:
    """Stands in for the network: a token is random Fourier features of its patch's colour."""

    waves = np.random.default_rng(0).normal(0, 1 / 45, (3, 192)).astype(np.float32)

    def tokens(self, pictures):
        (patches,) = pictures
        phases = patches.reshape(*patches.shape[:2], -1, 3)[:, :, ::13].mean(axis=2, dtype=np.float32) @ self.waves
        tokens = np.concatenate([np.cos(phases), np.sin(phases)], axis=2)
        return [np.vstack([np.median(tokens, axis=(0, 1)), *(codebook()["mean"] + 10 * tokens)])]


class Mosaic(Dino):
    name = "mosaic"

    def load(self):
        self._network = Colours()


def spot(number, slot=0):
    """The box of a picture's mark, two patches a side. Each slot has rows of its own."""
    column, row = 1 + number % 13, 1 + 5 * slot + number % 3
    return column / COLUMNS, row / ROWS, (column + 2) / COLUMNS, (row + 2) / ROWS


def mosaic(number, *marks):
    """A dull sky over dull ground, with a square of each colour in `marks`."""
    sky, ground = np.random.default_rng(number).integers(70, 190, (2, 3))
    patches = np.array([[sky] * COLUMNS] * 4 + [[ground] * COLUMNS] * (ROWS - 4), np.uint8)
    for slot, colour in enumerate(marks):
        left, top, right, bottom = np.rint(np.multiply(spot(number, slot), [COLUMNS, ROWS] * 2)).astype(int)
        patches[top:bottom, left:right] = colour
    return Image.fromarray(patches.repeat(SIDE, 0).repeat(SIDE, 1))


def marked(name, numbers, *marks):
    return [Item(f"{name}{n}", mosaic(n, *marks), metadata={"kind": name, "n": n}) for n in numbers]


def mark_of(number, colour):
    """A crop of a picture that is not stored."""
    return Crop(mosaic(number, colour), spot(number))


def gallery(client, plain, name="gallery", preset="mosaic"):
    """Ten pictures of each of three marks, and four with both the red and the green."""
    photos = client.create_collection(name, preset)
    kinds = marked("red", range(10), RED), marked("green", range(10, 20), GREEN), marked("blue", range(20, 30), BLUE)
    items = [item for kind in kinds for item in kind] + marked("both", range(30, 34), RED, GREEN)
    photos.add([*marked("plain", range(100, 100 + plain)), *items]).raise_for_failures()
    return photos


def kinds(hits):
    return [hit.metadata["kind"] for hit in hits]
