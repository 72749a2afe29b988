"""The contract for turning pictures into features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from PIL.Image import Image

from lookalike_server.api.features import Arrays, Box, Features
from lookalike_server.api.plugin import Plugin


class ArraySource(Plugin):
    """An extractor or a reranker, which may have named arrays stored with each picture, such as keypoints."""

    gives_arrays: Mapping[str, str] = {}
    """Each array's name and version. After a change of version, stored arrays are made again in the background."""

    def extract_arrays(self, picture: Image) -> Arrays:
        """All the arrays of `gives_arrays`: finite numbers in any shape, 1 MiB in all. Must be thread-safe."""
        raise NotImplementedError


class Extractor(ArraySource, ABC):
    """Turns a picture into a vector, and optionally regions and named arrays.

    One instance serves every collection, from one thread for each core. So `extract` must be thread-safe,
    and should use one core.
    """

    version: ClassVar[str] = "1"
    """Change it whenever the same picture and options would give other features."""

    weights_options: ClassVar[tuple[str, ...]] = ()
    """The options that hold the path of a file or folder of weights. Its contents then count, and not its place."""

    gives_regions: bool = False
    """If it depends on the options, set it in `__init__`: it is read before `load`."""

    reads_text: bool = False
    """Whether it defines `extract_text`. If that depends on the model, `load` may set it."""

    loads_quickly: ClassVar[bool] = False
    """Set it if `load` reads no large model. Otherwise `lookalike plugins check` loads it only when it is named."""

    batch_size: int = 16
    """The most pictures that `extract_batch` is given at once. `__init__` or `load` may set it."""

    def load(self) -> None:
        """Does slow set-up, such as reading a model. Called once, before the first `extract`."""

    def load_text(self) -> None:
        """Does the slow set-up that only texts need. Called once, after `load` and before the first `extract_text`."""

    @abstractmethod
    def extract(self, picture: Image) -> Features:
        """Describes an upright sRGB picture of mode RGB, from 1 to 512 pixels a side. Must not change it."""

    def extract_batch(self, pictures: Sequence[Image]) -> list[Features]:
        """Define it where several pictures at once are faster, as on a GPU. The engine then fills batches for it."""
        return [self.extract(picture) for picture in pictures]

    def extract_part(self, picture: Image, box: Box) -> Features | None:
        """Describes what is in the box, for a ranker that looks for parts. With None, `extract` is given the crop.

        The picture is the whole one, and up to 4,096 pixels a side. Must not change it.
        """
        return None

    def extract_arrays(self, picture: Image) -> Arrays:
        """For a stored item that lacks them. Define it if the arrays alone cost less than `extract`."""
        return self.extract(picture).arrays

    def extract_text(self, text: str) -> Features:
        """Describes a text, by a vector in the same space as the pictures' and no regions."""
        raise NotImplementedError
