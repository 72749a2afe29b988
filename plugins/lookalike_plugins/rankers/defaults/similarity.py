"""Puts pictures, crops, texts and any measure on one scale: 1 for the same, and near 0 for the unrelated."""

import numpy as np

from lookalike_plugins.rankers.defaults.profile import Space, evenly
from lookalike_server.api import FeatureBatch, Features, Floats, Query, RegionBatch, unit

_MOST_STRETCH = 8
_REGION_SHARE = 0.75


class Similarity:
    """Compares items with the `known`: the positives, then the negatives."""

    def __init__(self, query: Query) -> None:
        self.known = FeatureBatch.join(query.positives, query.negatives)
        self._space = Space.of(query)
        self._measure = query.measure
        self._texts, self._crops = query.kinds == "text", np.flatnonzero(query.kinds == "crop")
        self.by_cosine = query.measure.metric == "cosine" and query.measure.follows_metric
        self.directions = self._space.vectors(self.known)
        if self._texts.any():
            self.directions[self._texts] = self._stretched(unit(self.known.vectors[self._texts]))

    def _stretched(self, texts: Floats) -> Floats:
        """A text lies apart from all pictures, so its cosines hardly vary. This makes them vary as a picture's do."""
        sample = self._space.sample_vectors
        usual = (sample[evenly(len(sample), 50)] @ sample.T).std()
        own = (texts @ sample.T).std(axis=1, keepdims=True)
        stretched: Floats = texts * np.clip(usual / np.maximum(own, 1e-6), 1, _MOST_STRETCH)
        return stretched

    def points(self, items: FeatureBatch) -> Floats:
        """(items, dimensions): the items as the index metric compares them."""
        return self._space.vectors(items) if self._measure.metric == "cosine" else items.vectors

    def to(self, items: FeatureBatch, points: Floats) -> Floats:
        """(known, items)."""
        if not self.by_cosine:
            reference = self._space.reference
            usual = self._squares(reference.take(evenly(len(reference), 32))).mean()
            return _as_cosines(self._squares(items), usual)
        cosines = self.directions @ points.T
        if self._texts.any():
            # The model was trained on the plain cosine, whose order scaling each centred item to length 1 would change.
            cosines[self._texts] = self.directions[self._texts] @ self._space.offsets(items).T
        if items.regions is not None and self.known.regions is not None:
            for crop in self._crops.tolist():
                coverage = self._coverage(self.known[crop], items.regions)
                cosines[crop] += _REGION_SHARE * (coverage - cosines[crop])
        return cosines

    def among_known(self) -> Floats:
        """(known, known)."""
        cosines = self.to(self.known, self.points(self.known))
        if self.by_cosine and self._texts.any():
            cosines[:, self._texts] = cosines[self._texts].T
            # Two texts are alike if they favour the same pictures.
            favoured = unit(self.directions[self._texts] @ self._space.sample_vectors.T)
            cosines[np.ix_(self._texts, self._texts)] = favoured @ favoured.T
        return (cosines + cosines.T) / 2

    def among(self, points: Floats) -> Floats:
        """(items, items), by the index metric, which is quick whatever the measure."""
        if self._measure.metric == "cosine":
            return points @ points.T
        near = points - points.mean(axis=0, dtype=np.float64)
        lengths = np.vecdot(near, near)
        usual = 2 * self._space["vectors"].var(axis=0, dtype=np.float64).sum()
        return _as_cosines(lengths[:, None] + lengths - 2 * near @ near.T, usual)

    def _squares(self, items: FeatureBatch) -> Floats:
        first = self.known.take(np.arange(1))
        least = self._measure.distances(self._measure.pairwise(first, first))
        distances = self._measure.distances(self._measure.pairwise(self.known, items))
        return (distances.astype(np.float64) - least) ** 2

    def _coverage(self, crop: Features, regions: RegionBatch) -> Floats:
        """How well each item's regions cover the crop's, whatever else the item shows."""
        assert crop.regions is not None
        cosines = self._space.regions(crop.regions.vectors) @ self._space.regions(regions.vectors).T
        coverage: Floats = crop.regions.weights @ np.maximum.reduceat(cosines, regions.starts, axis=1)
        return coverage


def _as_cosines(squares: Floats, usual: float) -> Floats:
    """Squared distances as the cosines they would be among unit vectors, easing off towards -1."""
    ratios = squares / max(usual, 1e-60)
    return np.where(ratios < 1, 1 - ratios, 1 / np.maximum(ratios, 1) - 1)
