"""The contract for what a ranker learns from a collection."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from lookalike_server.api.features import Arrays, FeatureBatch, Floats


class Model(ABC):
    """Named arrays, fitted to a seeded sample of a collection and stored with it.

    The engine fits it on first need, again in the background as the collection changes, and before use once
    the collection has doubled or halved.
    """

    name: str
    """Rankers that give the same name share the model. Change it whenever `fit` or `encode` changes."""

    sample_size: ClassVar[int] = 10_000

    uses_regions: ClassVar[bool] = False
    """Whether the sample should have regions, where the collection does."""

    @abstractmethod
    def fit(self, sample: FeatureBatch, count: int) -> Arrays:
        """Learns from one or more items, out of `count` in the collection. The same sample gives the same arrays."""

    def encode(self, arrays: Arrays, items: FeatureBatch) -> Floats:
        """Optional: a row of fixed shape for each item, independent of the other items. The engine caches them."""
        raise NotImplementedError


class Fitted(Protocol):
    """A model as fitted to the collection that is being searched."""

    @property
    def arrays(self) -> Arrays: ...

    def encode(self, items: FeatureBatch) -> Floats:
        """`Model.encode` for one or more items, with the rows of stored items cached."""
