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

    gives_regions: bool = False
    """If it depends on the options, set it in `__init__`: it is read before `load`."""

    reads_text: bool = False
    """Whether it defines `extract_text`. If that depends on the model, `load` may set it."""

    loads_quickly: ClassVar[bool] = False
    """Set it if `load` reads no large model. Otherwise `lookalike plugins check` loads it only when it is named."""

    def load(self) -> None:
        """Does slow set-up, such as reading a model. Called once, before the first `extract`."""

    @abstractmethod
    def extract(self, picture: Image) -> Features:
        """Describes an upright sRGB picture of mode RGB, from 1 to 512 pixels a side. Must not change it."""

    def extract_text(self, text: str) -> Features:
        """Describes a text, by a vector in the same space as the pictures' and no regions."""
        raise NotImplementedError
