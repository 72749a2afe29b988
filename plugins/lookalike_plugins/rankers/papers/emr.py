"""Efficient manifold ranking on an anchor graph (Xu and others), and the Pareto front method that builds on it."""

import numpy as np
from pydantic import Field

from lookalike_plugins.rankers.papers.interruptible import interruptible
from lookalike_plugins.rankers.probing import around, centre
from lookalike_server.api import (
    Arrays,
    FeatureBatch,
    Features,
    Floats,
    Indices,
    Model,
    Probe,
    Query,
    Ranker,
    Ranking,
    checkpoint,
    pareto_fronts,
    unit,
)

_PROBED_ANCHORS = 32
_NEAR_AN_ANCHOR = 60
_NEAR_THE_EXAMPLES = 300
# A weight far below any float32, so that the similarities only break the ties among items that score 0.
_NEGLIGIBLE = 1e-100

_ALPHA = 0.99
_LINKS = 5
# With few more anchors than links, every item is linked to every other, and scores follow degree, not similarity.
_FEWEST_ANCHORS = 32
_BLOCK = 512


class Emr(Ranker):
    """Efficient manifold ranking: scores spread over the whole collection, through a few anchors."""

    name = "emr"
    serves = ("like", "all_of")

    class Options(Ranker.Options):
        negative_weight: float = Field(default=0.5, ge=0, le=1, description="γ: how much the negatives count.")
        unit_length: bool = Field(default=True, description="Scale vectors to length 1 first, as cosine does.")

    options: Options

    def models(self) -> list[Model]:
        return [AnchorGraph(self.options.unit_length)]

    def probes(self, query: Query) -> list[Probe]:
        """An item's score is a blend of its anchors', so the best items lie round the best anchors."""
        best = np.argsort(-self.combine(self._anchor_scores(query)), kind="stable")[:_PROBED_ANCHORS]
        anchors = query.fitted[self.models()[0].name].arrays["anchors"][best].astype(np.float32)
        return [
            *(Probe(Features(anchor), _NEAR_AN_ANCHOR) for anchor in anchors),
            *around(query.positives, 8, _NEAR_THE_EXAMPLES),
            Probe(centre(query, 0), _NEAR_THE_EXAMPLES),
        ]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        encoded = query.fitted[self.models()[0].name].encode(candidates)
        scores = _item_scores(self._anchor_scores(query), encoded).astype(np.float32).astype(np.float64)
        if not scores.all():
            # No path leads to some items: the graph is in pieces.
            scores += _NEGLIGIBLE * query.measure.pairwise(query.examples, candidates).astype(np.float64)
        return Ranking(self.combine(scores), scores if query.mode == "all_of" else None)

    def combine(self, scores: Floats) -> Floats:
        """(examples, items) to (items,)."""
        total: Floats = scores.sum(axis=0)
        return total

    def _anchor_scores(self, query: Query) -> Floats:
        """(examples, anchors). The examples share the judgements equally, so that the sum counts each once."""
        fitted = query.fitted[self.models()[0].name]
        examples = len(query.examples)
        judged = np.repeat([1, -self.options.negative_weight], [len(query.relevant), len(query.negatives)])
        y = np.hstack([np.eye(examples), np.tile(judged / examples, (examples, 1))])
        return _solve_for_anchors(fitted.arrays, fitted.encode(FeatureBatch.join(query.positives, query.negatives)), y)


class Pareto(Emr):
    """Pareto fronts of the examples' `emr` scores, each front from its middle outwards."""

    name = "pareto"

    def combine(self, scores: Floats) -> Floats:
        """Minus the front's number, less up to a half for the distance from that front's middle."""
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


class AnchorGraph(Model):
    """Items are linked only to anchors, by Z: (anchors, items). W = ZᵀZ is never formed, and H = Z D^−½.

    Its arrays are the `anchors`, their `totals` Σ z, and the `inverse` (HHᵀ − I/α)⁻¹.
    """

    sample_size = 20_000

    def __init__(self, unit_length: bool) -> None:
        self._unit_length = unit_length
        self.name = "anchor-graph-unit-2" if unit_length else "anchor-graph-2"

    def fit(self, sample: FeatureBatch, count: int) -> Arrays:
        from scipy.sparse import csr_array
        from sklearn.cluster import KMeans

        checkpoint()
        vectors = self._vectors(sample)
        anchors, counts = np.unique(vectors, axis=0, return_counts=True)
        if (wanted := min(max(count // 10, _FEWEST_ANCHORS), 2000)) < len(anchors):
            means = KMeans(wanted, init="random", n_init=1, max_iter=12, random_state=0)
            with interruptible():
                anchors = means.fit(anchors, sample_weight=counts).cluster_centers_
        linked, z = _links(vectors, anchors)
        totals = np.bincount(linked.ravel(), z.ravel(), len(anchors))
        items = np.arange(len(z)).repeat(z.shape[1])
        h = csr_array((_by_degree(linked, z, totals).ravel(), (linked.ravel(), items)), (len(anchors), len(z)))
        inverse = np.linalg.inv((h @ h.T).toarray() - np.eye(len(anchors)) / _ALPHA)
        return {"anchors": anchors, "totals": totals, "inverse": inverse.astype(np.float32)}

    def encode(self, arrays: Arrays, items: FeatureBatch) -> Floats:
        """(items, 2, links): an item's column of H, as the anchors that it is linked to and the values there."""
        linked, z = _links(self._vectors(items), arrays["anchors"])
        return np.stack([linked, _by_degree(linked, z, arrays["totals"])], axis=1).astype(np.float32)

    def _vectors(self, items: FeatureBatch) -> Floats:
        return unit(items.vectors) if self._unit_length else items.vectors


def _solve_for_anchors(arrays: Arrays, seeds: Floats, y: Floats) -> Floats:
    """−(HHᵀ − I/α)⁻¹ H y, as (queries, anchors). seeds: encoded items. y: (queries, seeds)."""
    linked, h = seeds[:, 0].astype(np.intp), seeds[:, 1].astype(np.float64)
    scores: Floats = -y @ np.einsum("sl,sla->sa", h, arrays["inverse"][linked])
    return scores


def _item_scores(of_anchors: Floats, items: Floats) -> Floats:
    """r = y − Hᵀ (HHᵀ − I/α)⁻¹ H y for encoded items whose y is 0, as (queries, items)."""
    scores: Floats = (of_anchors[:, items[:, 0].astype(np.intp)] * items[:, 1]).sum(axis=2)
    return scores


def _links(vectors: Floats, anchors: Floats | Indices) -> tuple[Indices, Floats]:
    """Each vector's nearest anchors, and Epanechnikov weights that sum to 1. Both are (vectors, links)."""
    if len(anchors) == 1:
        return np.zeros((len(vectors), 1), np.intp), np.ones((len(vectors), 1))
    links = min(_LINKS, len(anchors) - 1)
    centres = anchors.astype(np.float64)
    lengths = np.vecdot(centres, centres)
    nearest, squares = [], []
    for start in range(0, len(vectors), _BLOCK):
        checkpoint()
        block = vectors[start : start + _BLOCK].astype(np.float64)
        to_all = lengths - 2 * block @ centres.T
        nearest.append(np.argpartition(to_all, links, axis=1)[:, : links + 1].copy())
        # Measured again without BLAS, whose rounding depends on the batch.
        offsets = centres[nearest[-1]] - block[:, None]
        squares.append(np.vecdot(offsets, offsets))
    linked, to_linked = np.concatenate(nearest)[:, :-1], np.concatenate(squares)
    weights = np.maximum(to_linked[:, -1:] - to_linked[:, :-1], 0)  # λ² (1 − (distance / λ)²)
    weights[~weights.any(axis=1)] = 1
    return linked, weights / weights.sum(axis=1, keepdims=True)


def _by_degree(linked: Indices, z: Floats, totals: Floats | Indices) -> Floats:
    """z_i / √D_ii, where D_ii = z_iᵀ Σ_j z_j."""
    degrees = (z * totals[linked]).sum(axis=1, keepdims=True)
    h: Floats = z / np.sqrt(np.where(degrees > 0, degrees, 1))
    return h
