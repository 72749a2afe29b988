"""The Pareto front method (Padmaa and Binoona, after Hsiao, Calder and Hero)."""

import numpy as np

from lookalike_plugins.rankers.papers.emr import Emr
from lookalike_server.api import Floats, pareto_fronts


class Pareto(Emr):
    """Pareto fronts of the examples' `emr` scores, each front from its middle outwards."""

    name = "pareto"

    def combine(self, scores: Floats) -> Floats:
        """Minus the front, less up to a half for the way from its middle."""
        fronts = pareto_fronts(scores)
        ranks = np.array([_ranks(row) for row in scores])
        if len(scores) == 2:
            # Two criteria make each front a line, in order of either one.
            sizes = np.bincount(fronts)
            along = _ranks(fronts * len(fronts) + ranks[0]) - (sizes.cumsum() - sizes)[fronts]
            off_middle = np.abs(along - (sizes[fronts] - 1) / 2)
        else:
            off_middle = ranks.std(axis=0)
        order: Floats = -fronts - off_middle / (2 * len(fronts))
        return order


def _ranks(values: Floats) -> Floats:
    """Ascending, from 0. Equal values share the middle of their places."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - 1) / 2
