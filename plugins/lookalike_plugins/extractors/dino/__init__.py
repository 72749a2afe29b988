"""The `dino` extractor: DINOv2-small on ONNX Runtime."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling, new
from pydantic import Field

from lookalike_plugins.extractors.dino.weights import REVISION, fetch_weights
from lookalike_plugins.extractors.patch_regions import patch_regions, region_count
from lookalike_plugins.extractors.vit.runtime import Network, split_patches
from lookalike_plugins.patches.codes import MOST_PATCHES, PATCHES, VERSION, encode
from lookalike_server.api import Box, Extractor, Features, Floats, Indices, unit

# Raise it with any change to the patches, the graph or the regions. It also names the cached model.
RECIPE = 2

PATCH_SIDE = 14
# A part is seen on so many patches, as it is where it is small, within a margin of so many.
_PART_PATCHES, _PART_MARGIN = 20, 1


class Dino(Extractor):
    """DINOv2-small: what a picture shows, as a whole, in up to six regions and patch by patch. Downloads 88 MB once."""

    name = "dino"
    version = f"{REVISION}.{RECIPE}"
    gives_regions = True
    batch_size = 1
    gives_arrays = {PATCHES: VERSION}  # noqa: RUF012

    class Options(Extractor.Options):
        patches: int = Field(
            default=176,
            ge=16,
            le=MOST_PATCHES,
            description="The most patches of 14×14 pixels that a picture is resized to. More take longer.",
        )

    options: Options

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # The patch codes of this `extract` say nothing of a new one's features.
        if "extract" in vars(cls) and "gives_arrays" not in vars(cls):
            cls.gives_arrays = {}

    def load(self) -> None:
        grid = *grid_shape(1, 1, self.options.patches), 3 * PATCH_SIDE**2
        self._network = Network.for_pictures(f"dinov2-small-{self.version}", _build_model, grid)
        self.batch_size = self._network.batch_size

    def extract(self, picture: Image) -> Features:
        return self._extract([picture])[0]

    def extract_batch(self, pictures: Sequence[Image]) -> list[Features]:
        return self._extract(pictures)

    def extract_part(self, picture: Image, box: Box) -> Features:
        patches = cut_surroundings(picture, box)
        return self._features(picture, patches, self._network.tokens([patches])[0], _PART_MARGIN)

    def patch_tokens(self, picture: Image) -> Floats:
        """(rows, columns, dimensions)."""
        patches = cut_patches(picture, self.options.patches)
        return self._network.tokens([patches])[0][1:].reshape(*patches.shape[:2], -1)

    def _extract(self, pictures: Sequence[Image]) -> list[Features]:
        grids = [cut_patches(picture, self.options.patches) for picture in pictures]
        return list(map(self._features, pictures, grids, self._network.tokens(grids)))

    def _features(self, picture: Image, patches: NDArray[np.uint8], tokens: Floats, margin: int = 0) -> Features:
        """The class token comes first."""
        inside = np.s_[margin : -margin or None, margin : -margin or None]
        patch_tokens = tokens[1:].reshape(*patches.shape[:2], -1)[inside]
        regions = patch_regions(patch_tokens, region_count(picture, patches[inside], PATCH_SIDE))
        arrays = {PATCHES: encode(patch_tokens)} if PATCHES in self.gives_arrays else {}
        return Features(unit(tokens[0]), regions, arrays)


def _build_model(int8: bool) -> bytes:
    from lookalike_plugins.extractors.dino.graph import build_model

    return build_model(fetch_weights(), int8=int8)


def grid_shape(width: int, height: int, budget: int) -> tuple[int, int]:
    """The rows and columns, of at most `budget` patches, that come closest to the picture's shape."""
    ideal_short = math.sqrt(budget * min(width, height) / max(width, height))
    ideal_long = budget / ideal_short

    def distortion(short: int) -> float:
        return math.hypot(math.log(short / ideal_short), math.log(budget // short / ideal_long))

    short = min(range(1, math.isqrt(budget) + 1), key=distortion)
    return (short, budget // short) if width >= height else (budget // short, short)


def cut_patches(picture: Image, budget: int) -> NDArray[np.uint8]:
    """Resizes the whole picture to its grid. Returns (rows, columns, a patch's RGB values row by row)."""
    rows, columns = grid_shape(picture.width, picture.height, budget)
    return split_patches(picture.resize((columns * PATCH_SIDE, rows * PATCH_SIDE), Resampling.BICUBIC), PATCH_SIDE)


def cut_surroundings(picture: Image, box: Box) -> NDArray[np.uint8]:
    """As `cut_patches`, of the box and a margin. Past the picture's edge, the margin has that edge's usual colour."""
    size = np.array(picture.size)
    start, end = np.reshape(box, (2, 2)) * size
    start = np.minimum(start, size - 1)
    extent = np.maximum(end - start, 1)
    grid: Indices = np.array(grid_shape(round(extent[0]), round(extent[1]), _PART_PATCHES)[::-1])
    scale, margin, canvas = (
        grid * PATCH_SIDE / extent,
        _PART_MARGIN * PATCH_SIDE,
        (grid + 2 * _PART_MARGIN) * PATCH_SIDE,
    )
    first, last = np.maximum(start - margin / scale, 0), np.minimum(start + extent + margin / scale, size)
    area = (*first.tolist(), *last.tolist())
    shown = picture.resize(((last - first) * scale).round().astype(int).tolist(), Resampling.BICUBIC, area)
    pixels = np.asarray(shown)
    colour = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    view = new("RGB", canvas.tolist(), tuple(colour.astype(int).tolist()))
    view.paste(shown, (margin - (start - first) * scale).round().astype(int).tolist())
    return split_patches(view, PATCH_SIDE)
