import numpy as np

from lookalike_server.api import Measure


class PaletteMatch(Measure):
    """How near each picture's colours are to some colour of the other, from 0 to 1."""

    name = "palette_match"
    needs_regions = True

    def similarities(self, query, items):
        ours, theirs = query.regions, items.regions
        # (the query's regions, all the items' regions). `reduceat` works on each item's run of columns.
        gaps = np.linalg.norm(ours.vectors[:, None] - theirs.vectors, axis=2)
        forward = ours.weights @ np.minimum.reduceat(gaps, theirs.starts, axis=1)
        back = np.add.reduceat(theirs.weights * gaps.min(axis=0), theirs.starts)
        return 1 / (1 + forward + back)
