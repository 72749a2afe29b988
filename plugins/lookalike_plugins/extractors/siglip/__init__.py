"""The `siglip` extractor: SigLIP 2 on ONNX Runtime, for pictures and text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling
from pydantic import Field

from lookalike_plugins.extractors.patch_regions import patch_regions, region_count
from lookalike_plugins.extractors.siglip.pooling import Pooling
from lookalike_plugins.extractors.siglip.text import TextEncoder
from lookalike_plugins.extractors.siglip.weights import HEADER, PICTURE_TOWER, REVISION
from lookalike_plugins.extractors.vit.cache import cached
from lookalike_plugins.extractors.vit.runtime import Network, split_patches
from lookalike_plugins.extractors.vit.tensors import Weights, fetch_tensors
from lookalike_server.api import Extractor, Features, Floats, unit

# Raise it with any change to the patches, the graphs or the regions. It also names the cached models.
RECIPE = 1

SIDE, PATCH_SIDE = 224, 16
_GRID = SIDE // PATCH_SIDE, SIDE // PATCH_SIDE, 3 * PATCH_SIDE**2
_NAME = f"siglip2-base-{REVISION}.{RECIPE}"


class Siglip(Extractor):
    """SigLIP 2: pictures and text in one space. Downloads 372 MB once, and 1.1 GB more for the first text."""

    name = "siglip"
    version = f"{REVISION}.{RECIPE}"
    reads_text = True

    class Options(Extractor.Options):
        regions: bool = Field(default=True, description="Whether to keep up to six regions of each picture.")

    options: Options

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self.gives_regions = self.options.regions

    def load(self) -> None:
        self._network = Network.for_pictures(f"{_NAME}.pictures", _build_model, _GRID)
        self._pooling = Pooling.of(cached(f"{_NAME}.pooling", lambda: Pooling.serialised(_picture_tower())))
        self.batch_size = self._network.batch_size

    def load_text(self) -> None:
        self._texts = TextEncoder(f"{_NAME}.text")

    def extract(self, picture: Image) -> Features:
        return self._extract([picture])[0]

    def extract_batch(self, pictures: Sequence[Image]) -> list[Features]:
        return self._extract(pictures)

    def extract_text(self, text: str) -> Features:
        return Features(unit(self._texts.encode(text)))

    def _extract(self, pictures: Sequence[Image]) -> list[Features]:
        grids = [split_patches(picture.resize((SIDE, SIDE), Resampling.BILINEAR), PATCH_SIDE) for picture in pictures]
        return list(map(self._features, pictures, grids, self._network.tokens(grids)))

    def _features(self, picture: Image, patches: NDArray[np.uint8], tokens: Floats) -> Features:
        if not self.gives_regions:
            return Features(unit(self._pooling.pool(tokens, tokens[:0])[0]))
        regions = patch_regions(tokens.reshape(*patches.shape[:2], -1), region_count(picture, patches, PATCH_SIDE))
        # Pooled alone, a region's mean token compares with texts.
        vectors = self._pooling.pool(tokens, regions.vectors)
        return Features(unit(vectors[0]), replace(regions, vectors=vectors[1:]))


def _picture_tower() -> Weights:
    return fetch_tensors(HEADER, PICTURE_TOWER)[0]


def _build_model(int8: bool) -> bytes:
    from lookalike_plugins.extractors.siglip.graph import picture_model

    return picture_model(_picture_tower(), int8=int8)
