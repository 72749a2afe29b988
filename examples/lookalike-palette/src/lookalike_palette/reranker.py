import numpy as np
from pydantic import Field

from lookalike_palette.extractor import LEVELS, colour_bins
from lookalike_server.api import Reranker, Reranking

COLOURS = "colourway.colours"


class Colourway(Reranker):
    """Of the best hits, those in the example's colours come first, and those that are sold out last."""

    name = "colourway"
    gives_arrays = {COLOURS: "1"}  # noqa: RUF012

    class Options(Reranker.Options):
        weight: float = Field(default=0.5, ge=0, le=1, description="How much colour counts, beside the ranker.")
        field: str = Field(default="in_stock", description="The metadata field that is false for what is sold out.")

    def extract_arrays(self, picture):
        bins = colour_bins(picture)
        return {COLOURS: np.sqrt(np.bincount(bins.ravel(), minlength=LEVELS**3) / bins.size).astype(np.float16)}

    def rerank(self, query, candidates):
        # Each ranker has a scale of its own, so its scores are put between 0 and 1, as the colours' are.
        scores = (candidates.scores - candidates.scores.min()) / (np.ptp(candidates.scores) or 1)
        # A text, a vector or an item without a picture has no array.
        if (sought := query.given[0].array(COLOURS)) is not None:
            overlaps = [0 if own is None else own @ sought.astype(float) for own in candidates.arrays(COLOURS)]
            scores += self.options.weight * (overlaps - scores)
        sold_out = np.array([item.metadata.get(self.options.field) is False for item in candidates.items])
        return Reranking(scores - 2 * sold_out)
