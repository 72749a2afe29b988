"""The `dino` extractor."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from pydantic import Field

from lookalike_plugins.extractors.dino.patches import PATCH_SIDE, cut_patches
from lookalike_plugins.extractors.dino.weights import REVISION, fetch_weights
from lookalike_plugins.extractors.patch_regions import REGION_COUNT, patch_regions
from lookalike_server.api import Extractor, Features, unit

# Raise it with any change to the patches, the graph or the regions. It also names the cached model.
RECIPE = 2


class Dino(Extractor):
    """DINOv2-small: what a picture shows, as a whole and in up to six regions. Downloads 88 MB once."""

    name = "dino"
    version = f"{REVISION}.{RECIPE}"
    gives_regions = True

    class Options(Extractor.Options):
        patches: int = Field(
            default=176,
            ge=16,
            le=1369,
            description="The most patches of 14×14 pixels that a picture is resized to. More take longer.",
        )

    options: Options

    def load(self) -> None:
        # Imported here, so that listing plugins and serving other presets do not pay for them.
        from lookalike_plugins.extractors.dino.cache import cached
        from lookalike_plugins.extractors.dino.network import Network

        self._network = Network(cached(f"dinov2-small-{self.version}.model", _build_model))

    def extract(self, picture: Image) -> Features:
        patches = cut_patches(picture, self.options.patches)
        class_token, patch_tokens = self._network.tokens(patches)
        return Features(unit(class_token), patch_regions(patch_tokens, _region_count(picture, patches)))


def _build_model() -> bytes:
    from lookalike_plugins.extractors.dino.graph import build_model

    return build_model(fetch_weights())


def _region_count(picture: Image, patches: NDArray[np.uint8]) -> int:
    """Position alone makes tokens differ, so only pixels show that a picture is too flat or too small."""
    different = len({patch.tobytes() for row in patches for patch in row})
    at_own_size = math.ceil(picture.width / PATCH_SIDE) * math.ceil(picture.height / PATCH_SIDE)
    return min(REGION_COUNT, different, at_own_size)
