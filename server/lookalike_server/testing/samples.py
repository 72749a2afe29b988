"""Seeded pictures and features for the checks."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from lookalike_server.api import Extractor, FeatureBatch, Features, Floats, Regions

THEMES = 4
_WIDTH = 8


def ordinary_pictures() -> list[Image.Image]:
    """Discs and lines on smooth ground, each with its own size and colours."""
    pictures = []
    for seed in range(6):
        chance = np.random.default_rng(seed)
        size = 96 + 12 * seed, 128 - 10 * seed
        picture = Image.fromarray(chance.integers(0, 256, (2, 2, 3), np.uint8)).resize(size)
        pen = ImageDraw.Draw(picture)
        for _ in range(2 + 2 * seed):
            x, y, *ends = chance.integers(0, min(size), 6).tolist()
            colour = tuple(chance.integers(0, 256, 3).tolist())
            pen.circle((x, y), 20 - 2 * seed, colour)
            pen.line(ends, colour, 3)
        pictures.append(picture)
    return pictures


def odd_pictures() -> dict[str, Image.Image]:
    chance = np.random.default_rng(0)
    sizes = (1, 1), (2, 3), (512, 1), (1, 512), (37, 23), (512, 512)
    return {
        **{f"a flat {colour} picture": Image.new("RGB", (64, 48), colour) for colour in ("black", "white", "red")},
        "a picture of greys": ordinary_pictures()[0].convert("L").convert("RGB"),
        **{
            f"noise of {width}×{height} pixels": Image.fromarray(chance.integers(0, 256, (height, width, 3), np.uint8))
            for width, height in sizes
        },
    }


def near_copy(picture: Image.Image) -> Image.Image:
    """One level darker, with one black pixel."""
    copy = picture.point(lambda level: max(level - 1, 0))
    copy.putpixel((0, 0), (0, 0, 0))
    return copy


def striped(themes: Sequence[int], seed: int) -> Image.Image:
    """One or more rows of pixels for each theme. Rows of one theme are alike, and unlike those of the others."""
    patterns = np.random.default_rng(0).uniform(40, 216, (THEMES, _WIDTH, 3))
    chance = np.random.default_rng([seed, *themes])
    rows = np.repeat(patterns[list(themes)], chance.integers(1, 4), axis=0)
    return Image.fromarray((rows + chance.uniform(-30, 30, rows.shape)).astype(np.uint8))


def blank() -> Image.Image:
    """A picture whose features by `Stripes` are all zero."""
    return Image.new("RGB", (_WIDTH, 2), (128, 128, 128))


class Stripes(Extractor):
    """Each row of pixels is a region, and their mean is the vector."""

    name = "conformance_stripes"
    gives_regions = True

    def extract(self, picture: Image.Image) -> Features:
        count = picture.height
        rows = np.asarray(picture.resize((_WIDTH, count)), np.float32).reshape(count, -1) / 128 - 1
        boxes = np.array([[0, row / count, 1, (row + 1) / count] for row in range(count)], np.float32)
        return Features(rows.mean(axis=0), Regions(rows, np.full(count, 1 / count, np.float32), boxes))


def features_of(pictures: Sequence[Image.Image], regions: bool) -> FeatureBatch:
    batch = FeatureBatch.of([Stripes().extract(picture) for picture in pictures])
    return batch if regions else FeatureBatch(batch.vectors)


def themed(count: int) -> list[Image.Image]:
    """Picture n has the theme n % THEMES."""
    return [striped([number % THEMES], number) for number in range(count)]


def vectors(count: int) -> list[Floats]:
    return list(features_of(themed(count), regions=False).vectors)
