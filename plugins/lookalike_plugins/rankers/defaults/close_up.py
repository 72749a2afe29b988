"""The part of a crop's vector that describes it well, as in `full`, where SigLIP sees it at full size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_plugins.rankers.defaults.profile import Profile, Space
from lookalike_server.api import Floats, Indices, Query, unit


@dataclass(frozen=True, eq=False)
class CloseUp:
    """`places` are those dimensions, and `share` is how much of the collection's variance lies in them."""

    places: Indices
    centre: Floats
    share: float

    @classmethod
    def of(cls, query: Query) -> Self | None:
        crops = (each.close_up for each in (*query.given[: len(query.examples)], *query.relevant_crops))
        if (
            places := next((places for places in crops if len(places)), None)
        ) is None or Profile.name not in query.fitted:
            return None
        space = Space.of(query)
        own = space.sample_vectors[:100, places]
        return cls(places, space["centre"][places], float(np.vecdot(own, own).mean()))

    def points(self, vectors: Floats) -> Floats:
        """From vectors of unit length to (vectors, places), centred and of unit length."""
        return unit(vectors[:, self.places] - self.centre)

    def directions(self, vectors: Floats) -> Floats:
        """As `points`, with zeros in the other dimensions."""
        directions = np.zeros_like(vectors)
        directions[:, self.places] = self.points(vectors)
        return directions
