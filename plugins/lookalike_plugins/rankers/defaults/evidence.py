"""How sure we can be that an item holds what each example shows, in standard deviations above the usual item."""

import numpy as np

from lookalike_plugins.rankers.defaults.profile import Space, standardised
from lookalike_server.api import FeatureBatch, Floats, Indices, Query, RegionBatch, unit
from lookalike_server.api.graph import kth_best, neighbour_graph, smooth

_NEIGHBOURS = 40
_LINKS, _STEPS = 10, 4
_REGION_SHARPNESS = 15
# The z-score of an example's closest 1% of the sample: for a common thing, such as a sunset, and for a rare one.
_COMMON, _RARE = 2.5, 3.7
_OWN_WEIGHT = {"picture": 0.5, "crop": 2.0, "text": 8.0}


class Evidence:
    """Query expansion for each example, since one picture is a poor description of a thing: broadly, over the whole
    sample, and narrowly, over its nearest candidates. The rarer the thing, the more the narrow expansion counts.
    """

    def __init__(self, query: Query) -> None:
        self._space = space = Space.of(query)
        self._regions = query.examples.regions
        self._kinds = query.kinds[: len(query.examples)]
        self._width = query.examples.vectors.shape[1]
        self._sample = space.sample_vectors if self._regions is None else space["sample"]
        self._own = space.embed(query.examples)
        self._own[self._kinds == "text", : self._width] = unit(query.examples.vectors[self._kinds == "text"])
        cosines = self._own @ self._sample.T
        self._broad = _expanded(cosines, self._sample, 1)
        self._middling = _expanded(cosines, self._sample, 4)
        standing = kth_best(standardised(self._middling @ self._sample.T), len(self._sample) // 100 + 2)
        rarity = np.clip((standing - _COMMON) / (_RARE - _COMMON), 0, 1)
        self.rarity = np.where(self._kinds == "picture", rarity, 1)[:, None]

    def directions(self) -> Floats:
        """(examples, dimensions): along each, a vector's evidence for that example rises by 1 a unit."""
        sample = self._sample[:, : self._width]
        own = np.where(self._kinds == "text", 4, 0.25)[:, None]
        parts = [(1 - self.rarity, self._broad), (self.rarity + 0.5, self._middling), (own, self._own)]
        blend = sum(weight * _per_deviation(part[:, : self._width], sample) for weight, part in parts)
        return _per_deviation(np.asarray(blend, np.float32), sample)

    def of(self, items: FeatureBatch, embedded: Floats) -> Floats:
        """(examples, items). `embedded` is `Space.embed` of the items."""
        cosines = self._own @ embedded.T
        self._near = near = _expanded(cosines * (cosines >= kth_best(cosines, _NEIGHBOURS)[:, None]), embedded, 2)
        views = np.stack([self._broad, self._middling, near, self._own])
        broad, middling, narrow, own = standardised(views @ embedded.T, views @ self._sample.T)
        own_weight = np.array([_OWN_WEIGHT[kind] for kind in self._kinds])[:, None]
        fine, weight = middling + narrow + own_weight * own, 2 + own_weight
        if items.regions is not None and (usual := self._space.reference.regions) is not None:
            by_region = standardised(self._by_region(views, items.regions), self._by_region(views, usual))
            broad = (broad + 2 * by_region[0]) / 3
            fine, weight = (
                fine + by_region[1] + by_region[2] + 2 * own_weight * by_region[3],
                weight + 2 + 2 * own_weight,
            )
        evidence: Floats = (1 - self.rarity) * broad + self.rarity * fine / weight
        return evidence

    def kinship(self, embedded: Floats) -> tuple[Floats, Floats]:
        """After `of`, (examples, items) twice: how near the vectors are to each example's narrow expansion, and how
        near the mean regions are to its own.
        """
        halves = (self._near, np.s_[:, : self._width]), (self._own, np.s_[:, self._width :])
        kind, look = (
            standardised(own[half] @ embedded[half].T, own[half] @ self._sample[half].T) for own, half in halves
        )
        return kind, look

    def best_regions(self, regions: RegionBatch) -> Indices:
        """(examples, items). What the examples share, such as sky, is subtracted, so each points to its own thing."""
        expanded = unit((1 - self.rarity) * self._broad + self.rarity * self._middling)
        # A small sample gives a poor expansion, and a crop needs none.
        trust = (self._kinds != "crop")[:, None] * len(self._sample) / (len(self._sample) + 20)
        sought = unit((trust * expanded + (1 - trust) * unit(self._own))[:, self._width :])
        sought -= 0.5 * (sought.sum(axis=0) - sought) / (len(sought) - 1)
        cosines = sought @ self._space.regions(regions.vectors).T
        return np.stack([part.argmax(axis=1) for part in np.split(cosines, regions.starts[1:], axis=1)], axis=1)

    def _by_region(self, views: Floats, regions: RegionBatch) -> Floats:
        """(views, examples, items): each expanded view's best region, and how well the example's own are covered."""
        assert self._regions is not None
        expanded = unit(views[:-1, :, self._width :])
        sought = np.vstack([*expanded, self._space.regions(self._regions.vectors)])
        cosines = sought @ self._space.regions(regions.vectors).T
        # A soft maximum, in which a larger region counts for more.
        votes = np.sqrt(regions.weights) * np.exp(_REGION_SHARPNESS * cosines)
        best = np.log(np.add.reduceat(votes, regions.starts, axis=1))
        of_views, of_own = np.split(best, [expanded.shape[0] * expanded.shape[1]])
        covered = np.add.reduceat(self._regions.weights[:, None] * of_own, self._regions.starts)
        return np.vstack([of_views, covered]).reshape(*views.shape[:2], -1)


def soft_minimum(scores: Floats, strictness: float) -> Floats:
    """(examples, items) to (items,)."""
    least = scores.min(axis=0).astype(np.float64)
    soft: Floats = least - np.log(np.exp(strictness * (least - scores)).mean(axis=0)) / strictness
    return soft


def smoothed(scores: Floats, cosines: Floats, alpha: float) -> Floats:
    links = neighbour_graph(cosines, _LINKS, lambda near: np.maximum(near, 0) ** 3)
    return smooth((links + links.T).tocsr(), scores, alpha, _STEPS)


def _expanded(cosines: Floats, items: Floats, power: int) -> Floats:
    """The direction of the items' mean, weighted by cos^power. The top weight is capped at the second."""
    weights = np.maximum(cosines, 0)
    return unit(np.minimum(weights, kth_best(weights, 2)[:, None]) ** power @ items)


def _per_deviation(directions: Floats, sample: Floats) -> Floats:
    scaled: Floats = directions / ((directions @ sample.T).std(axis=1, keepdims=True) + 1e-3)
    return scaled
