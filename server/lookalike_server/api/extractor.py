"""The contract for turning pictures into features."""

from abc import ABC, abstractmethod
from typing import ClassVar

from PIL.Image import Image

from lookalike_server.api.features import Features
from lookalike_server.api.plugin import Plugin


class Extractor(Plugin, ABC):
    """Turns a picture into a vector, and optionally regions.

    One instance serves every collection, from one thread for each core. So `extract` must be thread-safe,
    and should use one core.
    """

    version: ClassVar[str] = "1"
    """Change it whenever the same picture and options would give other features, new weights included."""

    gives_regions: ClassVar[bool] = False

    reads_text: ClassVar[bool] = False
    """Whether it defines `extract_text`."""

    def load(self) -> None:
        """Does slow set-up, such as reading a model. Called once, before the first `extract`."""

    @abstractmethod
    def extract(self, picture: Image) -> Features:
        """Describes an upright sRGB picture of mode RGB, from 1 to 512 pixels a side. Must not change it."""

    def extract_text(self, text: str) -> Features:
        """Describes a text, by a vector in the same space as the pictures' and no regions."""
        raise NotImplementedError
