"""A catalogue in which only keypoints can find a snapshot's poster."""

import numpy as np
from PIL import Image, ImageOps

from lookalike import Item
from tests.support.layouts import poster, snapshot
from tests.support.making import ids


def in_blue(number, **metadata):
    """Far, for `swatch`, from any snapshot of the poster."""
    return Item(f"blue{number}", ImageOps.colorize(poster(number).convert("L"), "black", "skyblue"), metadata=metadata)


def crowded(client, count=530, preset="swatch"):
    """More tiles in a snapshot's colours than a ranker takes."""
    shop = client.create_collection("shop", preset, exist_ok=True)
    colours = np.random.default_rng(0).integers(-9, 9, (count, 2, 2, 3)) + np.array([180, 160, 140])
    tiles = [Item(str(n), Image.fromarray(tile.astype(np.uint8))) for n, tile in enumerate(colours)]
    shop.add([*tiles, *(in_blue(n, n=n) for n in range(4))]).raise_for_failures()
    return shop


def matched(shop, number, **query):
    return ids(shop.search(like=snapshot(poster(number)), verified_only=True, **query))
