"""The dimensions of a crop's vector that describe it well, as in `full`, where SigLIP sees it at full size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_plugins.rankers.defaults.profile import Profile, Space, evenly, standardised
from lookalike_server.api import Floats, Indices, Query, unit

_USUAL = 200


@dataclass(frozen=True, eq=False)
class CloseUp:
    """`places` are those dimensions. `usual` has them for a sample of the collection, centred."""

    places: Indices
    centre: Floats
    usual: Floats

    @classmethod
    def of(cls, query: Query) -> Self | None:
        crops = (each.close_up for each in (*query.given[: len(query.examples)], *query.relevant_crops))
        places = next((places for places in crops if len(places)), None)
        if places is None or Profile.name not in query.fitted:
            return None
        space = Space.of(query)
        sample = space.sample_vectors
        return cls(places, space["centre"][places], sample[evenly(len(sample), _USUAL)].take(places, axis=1))

    @property
    def share(self) -> float:
        """How much of the collection's variance lies in these dimensions."""
        return float(np.vecdot(self.usual, self.usual).mean())

    def points(self, vectors: Floats) -> Floats:
        """(vectors, places), centred and of unit length."""
        return unit(unit(vectors).take(self.places, axis=1) - self.centre)

    def directions(self, vectors: Floats) -> Floats:
        """As `points`, with zeros in the other dimensions."""
        directions = np.zeros_like(vectors)
        directions[:, self.places] = self.points(vectors)
        return directions

    def evidence(self, crops: Floats, items: Floats) -> Floats:
        """(crops, items): their cosines, in standard deviations above the usual item's."""
        sought = self.points(crops)
        return standardised(sought @ self.points(items).T, sought @ unit(self.usual).T)
