"""Finds the items nearest to probes, by any measure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike_server.api import FeatureBatch, Filter, Floats, Indices, Item, Measure, Probe, View
from lookalike_server.api.filters import And
from lookalike_server.engine.items import chunks

# A measure that is not the index's sees every item up to this many, and a shortlist beyond.
SMALL_COLLECTION = 2500
_SHORTLIST = 1500
_CHUNK = 2048


@dataclass(frozen=True)
class Retriever:
    """Searches one snapshot for items that pass `where` and are not `set_aside`."""

    view: View
    measure: Measure
    where: Filter | None
    set_aside: Indices
    exact: bool
    with_regions: bool

    def narrowed(self, where: Filter) -> Self:
        return replace(self, where=where if self.where is None else And((self.where, where)))

    def items(self, keys: Indices) -> list[Item]:
        return [item for chunk in chunks(keys, _CHUNK) for item in self.view.items(chunk)]

    def features(self, keys: Indices) -> FeatureBatch:
        regions = self.view.regions(keys) if self.with_regions and len(keys) else None
        return FeatureBatch(self.view.vectors(keys), regions, keys)

    def similarities(self, queries: FeatureBatch, keys: Indices) -> Floats:
        """(queries, keys), by the measure."""
        parts = (self.measure.pairwise(queries, self.features(chunk)) for chunk in chunks(keys, _CHUNK))
        return np.concatenate([np.empty((len(queries), 0)), *parts], axis=1)

    @property
    def follows_index(self) -> bool:
        return self.measure.follows_metric and self.measure.metric == self.view.info.spec.metric

    def nearest(self, probes: Sequence[Probe]) -> list[Indices]:
        """The keys for each probe, closest first. There are fewer than its count only if there are no more."""
        if not probes:
            return []
        measured = [
            not self.follows_index and (probe.features.regions is not None or not self.measure.needs_regions)
            for probe in probes
        ]
        if any(measured) and (self.exact or self.view.info.count <= SMALL_COLLECTION):
            everything = self._eligible(self.view.matching(self.where))
            return [
                self._closest(probe, everything) if by_measure else self._from_index([probe], [probe.count])[0]
                for probe, by_measure in zip(probes, measured, strict=True)
            ]
        counts = [
            probe.count + max(_SHORTLIST // len(probes), probe.count // 2) * by_measure
            for probe, by_measure in zip(probes, measured, strict=True)
        ]
        return [
            self._closest(probe, keys) if by_measure else keys
            for probe, by_measure, keys in zip(probes, measured, self._from_index(probes, counts), strict=True)
        ]

    def _from_index(self, probes: Sequence[Probe], counts: Sequence[int]) -> list[Indices]:
        vectors = np.stack([probe.features.vector for probe in probes]).astype(np.float32)
        found: dict[int, Indices] = {}
        # An approximate search costs by how many it must find, so probes go together only with their equals.
        for count in set(counts):
            places = [place for place, wanted in enumerate(counts) if wanted == count]
            nearest = self.view.nearest(vectors[places], count + len(self.set_aside), self.where, exact=self.exact)
            found |= {place: self._eligible(near.keys)[:count] for place, near in zip(places, nearest, strict=True)}
        return [found[place] for place in range(len(probes))]

    def _eligible(self, keys: Indices) -> Indices:
        return keys[~np.isin(keys, self.set_aside)] if len(self.set_aside) else keys

    def _closest(self, probe: Probe, keys: Indices) -> Indices:
        similarities = self.similarities(FeatureBatch.of([probe.features]), keys)[0]
        order = np.argsort(-similarities, kind="stable")
        if len(keys) > probe.count:
            tied = np.flatnonzero(similarities[order] == similarities[order[probe.count - 1]])
            if len(tied) > 1:
                ids = [item.id for item in self.items(keys[order[tied]])]
                order[tied] = order[tied[sorted(range(len(ids)), key=ids.__getitem__)]]
        return keys[order[: probe.count]]
