"""Says how each hit matches each example."""

from dataclasses import replace

import numpy as np

from lookalike_server.api import FeatureBatch, Floats, Query, Regions, unit
from lookalike_server.engine.items import key_array
from lookalike_server.engine.search.request import Box, Hit, Match
from lookalike_server.engine.search.retrieval import Retriever


def explained(hits: list[Hit], query: Query, examples: list[FeatureBatch], retriever: Retriever) -> list[Hit]:
    """`examples` holds each example alone, since a text among them has no regions while the pictures do."""
    similarities = retriever.similarities(query.examples, key_array([hit.key for hit in hits]))
    pictured = {place: one.regions[0] for place, one in enumerate(examples) if one.regions is not None}
    sought = _sought(list(pictured.values()), apart=query.mode == "all_of")
    result = []
    for hit, column in zip(hits, similarities.T.tolist(), strict=True):
        regions = retriever.view.regions(key_array([hit.key])) if pictured else None
        boxes: dict[int, Box] = {}
        if regions is not None:
            best = (sought @ unit(regions.vectors).T).argmax(axis=1)
            boxes = dict(zip(pictured, map(tuple, regions.boxes[best].tolist()), strict=True))
        result.append(replace(hit, matches=[Match(value, boxes.get(place)) for place, value in enumerate(column)]))
    return result


def _sought(examples: list[Regions], *, apart: bool) -> Floats:
    """Each example's mean region. Different things lose what they share, or each would point to the same sky."""
    means = unit(np.array([regions.weights @ regions.vectors for regions in examples], ndmin=2))
    if not apart or len(means) < 2:
        return means
    sought: Floats = means - 0.5 * (means.sum(axis=0) - means) / (len(means) - 1)
    return sought
