"""The `transformers` extractor: Hugging Face vision and image-text models on PyTorch."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from PIL.Image import Image, Resampling
from pydantic import Field, model_serializer, model_validator

from lookalike_plugins.extractors.huggingface.sources import Folder, Repository
from lookalike_plugins.extractors.patch_regions import REGION_COUNT, patch_regions
from lookalike_server.api import Extractor, Features, Floats, Reason, RefusalError, unit

SIGLIP = {"model": "google/siglip2-base-patch16-224", "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"}
_SMALLEST_REGION_SIDE = 16


class Transformers(Extractor):
    """A Hugging Face vision or image-text model, SigLIP 2 by default. Needs the `torch` extra."""

    name = "transformers"

    class Options(Extractor.Options):
        model: str = Field(default=SIGLIP["model"], min_length=1, description="A name on the Hub, or a folder.")
        revision: str = Field(default="", description="The full commit hash of a model on the Hub.")
        regions: bool = Field(default=True, description="Whether to keep up to six regions of each picture.")

        @cached_property
        def source(self) -> Folder | Repository:
            if self.model == SIGLIP["model"] and not self.revision:
                return Repository(self.model, SIGLIP["revision"])
            if re.fullmatch("[0-9a-f]{40}", self.revision):
                return Repository(self.model, self.revision)
            folder = Path(self.model).expanduser()
            if self.revision or not folder.is_dir():
                raise ValueError(
                    "`model` must be a folder that exists, with no `revision`, or a name on the Hub with a "
                    "40-digit commit hash as `revision`, since a branch or tag can move. "
                    "`git ls-remote https://huggingface.co/OWNER/MODEL main` prints the hash"
                )
            return Folder.at(folder)

        @model_validator(mode="after")
        def _pin(self) -> Self:
            _ = self.source
            return self

        @model_serializer
        def _fingerprint(self) -> dict[str, Any]:
            """Names the weights, not their place: a folder may move, and clients see the fingerprint."""
            return {**self.source.identity, "regions": self.regions}

    options: Options

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self.gives_regions = self.options.regions

    def load(self) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise RefusalError(
                Reason.MODEL_UNAVAILABLE,
                "The extractor 'transformers' needs the `torch` extra. On the server, run `pip install '.[torch]'` in "
                "Lookalike's source folder and restart.",
            )
        # Imported here, since PyTorch takes seconds.
        from lookalike_plugins.extractors.huggingface.encoders import load_encoders

        self._pictures, self._texts = load_encoders(self.options.source, regions=self.gives_regions)
        self.reads_text = self._texts is not None
        if self._pictures.device.type == "cpu":
            # There a batch runs on one core, while single pictures are spread over all of them.
            self.batch_size = 1

    def extract(self, picture: Image) -> Features:
        return self._features(picture, *self._pictures.encode([picture])[0])

    def extract_batch(self, pictures: Sequence[Image]) -> list[Features]:
        encoded = zip(pictures, self._pictures.encode(pictures), strict=True)
        return [self._features(picture, vector, tokens) for picture, (vector, tokens) in encoded]

    def _features(self, picture: Image, vector: Floats, tokens: Floats | None) -> Features:
        if tokens is None or not self.gives_regions:
            return Features(unit(vector))
        regions = patch_regions(tokens, _region_count(picture, *tokens.shape[:2]))
        return Features(unit(vector), replace(regions, vectors=self._pictures.project(regions.vectors)))

    def extract_text(self, text: str) -> Features:
        if self._texts is None:
            raise RefusalError(Reason.UNSUPPORTED_QUERY, "This model reads no text. The preset 'siglip' does.")
        return Features(unit(self._texts.encode(text)))


def _region_count(picture: Image, rows: int, columns: int) -> int:
    """Position alone makes tokens differ, so only pixels show that a picture is too flat or too small."""
    colours = picture.resize((columns, rows), Resampling.BOX).getcolors(REGION_COUNT)
    at_own_size = math.prod(math.ceil(side / _SMALLEST_REGION_SIDE) for side in picture.size)
    return min(len(colours) if colours else REGION_COUNT, at_own_size)
