"""The `dino` extractor: DINOv2-small on ONNX Runtime."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling, new
from pydantic import Field

from lookalike_plugins.extractors.dino.weights import REVISION, fetch_weights
from lookalike_plugins.extractors.patch_regions import REGION_COUNT, patch_regions
from lookalike_plugins.extractors.vit.cache import cached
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
        self._network = Network(cached(f"dinov2-small-{self.version}.model", _build_model))

    def extract(self, picture: Image) -> Features:
        patches = cut_patches(picture, self.options.patches)
        class_token, patch_tokens = self._network.tokens(patches)
        return self._features(class_token, patch_tokens, _region_count(picture, patches))

    def extract_part(self, picture: Image, box: Box) -> Features:
        patches = cut_surroundings(picture, box)
        class_token, patch_tokens = self._network.tokens(patches)
        inside = np.s_[_PART_MARGIN:-_PART_MARGIN, _PART_MARGIN:-_PART_MARGIN]
        return self._features(class_token, patch_tokens[inside], _region_count(picture, patches[inside]))

    def tokens(self, picture: Image) -> tuple[Floats, Floats]:
        """As `Network.tokens`."""
        return self._network.tokens(cut_patches(picture, self.options.patches))

    def _features(self, class_token: Floats, patch_tokens: Floats, regions: int) -> Features:
        arrays = {PATCHES: encode(patch_tokens)} if PATCHES in self.gives_arrays else {}
        return Features(unit(class_token), patch_regions(patch_tokens, regions), arrays)


def _build_model() -> bytes:
    from lookalike_plugins.extractors.dino.graph import build_model

    return build_model(fetch_weights())


def _region_count(picture: Image, patches: NDArray[np.uint8]) -> int:
    """Fewer regions for a flat or tiny picture. That is judged by pixels, since tokens differ by position alone."""
    different = len({patch.tobytes() for row in patches for patch in row})
    at_own_size = math.ceil(picture.width / PATCH_SIDE) * math.ceil(picture.height / PATCH_SIDE)
    return min(REGION_COUNT, different, at_own_size)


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
    return _split(picture.resize((columns * PATCH_SIDE, rows * PATCH_SIDE), Resampling.BICUBIC))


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
    return _split(view)


def _split(picture: Image) -> NDArray[np.uint8]:
    rows, columns = picture.height // PATCH_SIDE, picture.width // PATCH_SIDE
    return np.asarray(picture).reshape(rows, PATCH_SIDE, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)


class Network:
    """A model from `graph.build_model`. Any number of threads may call it, and each call uses one core."""

    def __init__(self, model: bytes) -> None:
        # Imported here, so that listing plugins and serving other presets do not load it.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def tokens(self, patches: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        """The class token (dimensions,) and the patch tokens (rows, columns, dimensions) of one picture.

        There are no batches: they would share a quantisation scale, so pictures would affect each other.
        """
        tokens = self._session.run(None, {"patches": patches})[0][0]
        return tokens[0], tokens[1:].reshape(*patches.shape[:2], -1)
