"""Says how each hit matches each example."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lookalike_server.api import Box, Candidates, Floats, Query, Ranker, Regions, unit
from lookalike_server.engine.items import chunks
from lookalike_server.engine.search.ranking import checked_boxes, similarities_of
from lookalike_server.engine.search.request import Match
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.plugin_errors import blaming, plugin_fault


def matches(
    hits: Candidates,
    query: Query,
    example_regions: Sequence[Regions | None],
    located: Mapping[int, Floats],
    ranker: Ranker,
    retriever: Retriever,
) -> Iterator[list[Match]]:
    """For each hit. A text among the examples has no regions, while the pictures do. `located` is `Findings.boxes`."""
    pictured = {place: regions for place, regions in enumerate(example_regions) if regions is not None}
    sought = _sought(list(pictured.values()), apart=query.mode == "all_of")
    for rows in chunks(np.arange(len(hits))):
        part = hits.take(rows)
        regions = (part.regions or retriever.source.view.regions(part.keys)) if pictured else None
        with blaming("ranker", ranker.name):
            chosen = ranker.best_regions(query, part)
            if chosen is not None and regions is not None:
                chosen = np.asarray(chosen)
                fits = chosen.shape == (len(example_regions), len(part)) and chosen.dtype.kind in "iu"
                if not fits or (chosen < 0).any() or (chosen >= regions.counts).any():
                    raise plugin_fault("ranker", ranker.name, "did not give a region's number for each example and hit")
            parts = ranker.part_boxes(query, part) if query.seeks_parts else None
            if parts is not None:
                parts = checked_boxes(ranker, parts, len(example_regions), len(part))
        for number, column in enumerate(similarities_of(ranker, query, part, retriever).T.tolist()):
            boxes: dict[int, Box] = {}
            if regions is not None:
                own = regions[number]
                best = (
                    (sought @ unit(own.vectors).T).argmax(axis=1) if chosen is None else chosen[list(pictured), number]
                )
                boxes = dict(zip(pictured, map(tuple, own.boxes[best].tolist()), strict=True))
            for found in None if parts is None else parts[:, number], located.get(int(part.keys[number])):
                if found is not None:
                    boxes |= {place: tuple(box) for place, box in enumerate(found.tolist()) if not np.isnan(box[0])}
            yield [Match(value, boxes.get(place)) for place, value in enumerate(column)]


def _sought(examples: list[Regions], *, apart: bool) -> Floats:
    """Each example's mean region. Different things lose what they share, or each would point to the same sky."""
    means = unit(np.array([regions.weights @ regions.vectors for regions in examples], ndmin=2))
    if not apart or len(means) < 2:
        return means
    sought: Floats = means - 0.5 * (means.sum(axis=0) - means) / (len(means) - 1)
    return sought
