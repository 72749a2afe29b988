"""What the default rankers share for crops: the index of patch codes, and how and where a hit holds each part."""

import numpy as np

from lookalike_plugins.patches.codes import INDEXED, INDEXED_BITS, PATCHES, Patches, indexed_codes, stacked
from lookalike_plugins.patches.part import Part, box_of
from lookalike_server.api import Array, Candidates, Codes, Floats, Indices, Query, Ranker


class ByPatches(Ranker):
    most_codes = INDEXED
    code_words = INDEXED_BITS // 64

    def codes(self, array: Array) -> Codes:
        return indexed_codes(array)

    def part_similarities(self, query: Query, hits: Candidates) -> Floats:
        """With `like`, a whole example stands for the part that the crops show, so it has their best similarity."""
        parts = [*parts_of(query), *(map(Part.of, query.relevant_crops) if query.mode == "like" else ())]
        similarities = np.full((len(parts), len(hits)), np.nan)
        places, pictures = patches_of(hits)
        sizes = np.array([len(picture.bits) for picture in pictures])
        # A stack repeats the patches of its smaller pictures, which would make a similarity hang on the other hits.
        for size in np.unique(sizes):
            bits = stacked([pictures[place] for place in np.flatnonzero(sizes == size)])
            for row, part in zip(similarities, parts, strict=True):
                row[places[sizes == size]] = part.similarities(bits) if part else np.nan
        own = similarities[: len(query.examples)]
        return np.where(np.isnan(own), np.fmax.reduce(similarities), own) if query.mode == "like" else own

    def part_boxes(self, query: Query, hits: Candidates) -> Floats:
        boxes = np.full((len(query.examples), len(hits), 4), np.nan)
        places, pictures = patches_of(hits)
        for row, direction in zip(boxes, self.part_directions(query), strict=True):
            if direction is not None and pictures:
                row[places] = [box_of(direction, picture) for picture in pictures]
        return boxes

    def part_directions(self, query: Query) -> list[Floats | None]:
        """What to look for in a hit's patches, for each example."""
        return [part.direction() if part else None for part in parts_of(query)]


def parts_of(query: Query) -> list[Part | None]:
    """For each example."""
    return [Part.of(example) for example in query.given[: len(query.examples)]]


def patches_of(items: Candidates) -> tuple[Indices, list[Patches]]:
    """The places of those that have patch codes, and their codes."""
    found = list(map(Patches.of, items.arrays(PATCHES)))
    return np.flatnonzero([each is not None for each in found]), [each for each in found if each]
