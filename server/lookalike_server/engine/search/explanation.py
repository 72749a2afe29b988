"""Says how each hit matches each example."""

from dataclasses import replace

import numpy as np

from lookalike_server.api import FeatureBatch, Floats, Query, Ranker, Regions, unit
from lookalike_server.engine.items import chunks, key_array
from lookalike_server.engine.search.request import Box, Hit, Match
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.plugin_errors import blaming, plugin_fault


def explained(
    hits: list[Hit], query: Query, examples: list[FeatureBatch], ranker: Ranker, retriever: Retriever
) -> list[Hit]:
    """`examples` holds each example alone, since a text among them has no regions while the pictures do."""
    pictured = {place: one.regions[0] for place, one in enumerate(examples) if one.regions is not None}
    sought = _sought(list(pictured.values()), apart=query.mode == "all_of")
    matches: list[list[Match]] = []
    for keys in chunks(key_array([hit.key for hit in hits])):
        regions = retriever.view.regions(keys) if pictured else None
        with blaming("ranker", ranker.name):
            chosen = ranker.best_regions(query, retriever.features(keys))
            if chosen is not None and regions is not None:
                chosen = np.asarray(chosen)
                fits = chosen.shape == (len(examples), len(keys)) and chosen.dtype.kind in "iu"
                if not fits or (chosen < 0).any() or (chosen >= regions.counts).any():
                    raise plugin_fault("ranker", ranker.name, "did not give a region's number for each example and hit")
        for number, column in enumerate(retriever.similarities(query.examples, keys).T.tolist()):
            boxes: dict[int, Box] = {}
            if regions is not None:
                own = regions[number]
                best = (
                    (sought @ unit(own.vectors).T).argmax(axis=1) if chosen is None else chosen[list(pictured), number]
                )
                boxes = dict(zip(pictured, map(tuple, own.boxes[best].tolist()), strict=True))
            matches.append([Match(value, boxes.get(place)) for place, value in enumerate(column)])
    return [replace(hit, matches=found) for hit, found in zip(hits, matches, strict=True)]


def _sought(examples: list[Regions], *, apart: bool) -> Floats:
    """Each example's mean region. Different things lose what they share, or each would point to the same sky."""
    means = unit(np.array([regions.weights @ regions.vectors for regions in examples], ndmin=2))
    if not apart or len(means) < 2:
        return means
    sought: Floats = means - 0.5 * (means.sum(axis=0) - means) / (len(means) - 1)
    return sought
