"""The Pareto front method (Hsiao, Calder and Hero), on scores from efficient manifold ranking."""

import numpy as np

from lookalike_plugins.rankers.papers.emr import AnchorGraph, Emr
from lookalike_server.api import Floats, Model, pareto_fronts


class Pareto(Emr):
    """Pareto fronts of the examples' manifold ranking scores, each front from its middle outwards."""

    name = "pareto"

    def models(self) -> list[Model]:
        return [AnchorSets(self.options.unit_length)]

    def combine(self, scores: Floats) -> Floats:
        """Minus the front's number, plus up to a half for the item's worst rank, which peaks in a front's middle."""
        worst = np.min([_ranks(row) for row in scores], axis=0)
        order: Floats = worst / (2 * len(worst)) - pareto_fronts(scores)
        return order


def _ranks(values: Floats) -> Floats:
    """Ascending, from 0. Equal values share the middle of their places."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - 1) / 2


class AnchorSets(AnchorGraph):
    """Several small anchor graphs, whose scores are summed.

    In one graph, the items that score well for two examples are those where k-means happened to join their clusters.
    """

    seeds = range(8)
    items_per_anchor = 20
    fewest_anchors, most_anchors = 16, 500
    # At 0.99 a score owes so much to the item's degree that the same hubs lead the fronts of unrelated examples.
    alpha = 0.97

    def __init__(self, unit_length: bool) -> None:
        super().__init__(unit_length)
        self.name = "anchor-sets-unit-1" if unit_length else "anchor-sets-1"
