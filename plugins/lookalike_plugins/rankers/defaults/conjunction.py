"""The default ranker for `all_of`."""

import numpy as np
from pydantic import Field

from lookalike_plugins.patches.codes import PATCHES
from lookalike_plugins.patches.part import holders
from lookalike_plugins.rankers.defaults.by_patches import ByPatches, parts_of
from lookalike_plugins.rankers.defaults.evidence import Evidence, smoothed, soft_minimum
from lookalike_plugins.rankers.defaults.kernel_ridge import kernel, ridge_weights
from lookalike_plugins.rankers.defaults.patch_conjunction import DEPTH, PatchConjunction
from lookalike_plugins.rankers.defaults.patch_evidence import PatchProfile
from lookalike_plugins.rankers.defaults.profile import Profile, Space
from lookalike_plugins.rankers.probing import around
from lookalike_server.api import (
    Candidates,
    CodeIndex,
    FeatureBatch,
    Features,
    Floats,
    Indices,
    Model,
    Probe,
    Query,
    Ranker,
    Ranking,
    unit,
)

# Candidates to fetch: between all the examples, leaning towards each in turn, and next to each.
_BETWEEN, _LEANING, _OWN = 600, 400, 60
_VERTICES = 400
_JUDGEMENT_WEIGHT = 2.0
# So many nominees are the best in all of the crops' lists from the index, which are this long.
_NOMINEES, _LISTED = 250, 2000


class Conjunction(ByPatches):
    """Finds what holds all the examples: weighs the evidence for each, and goes most by the weakest."""

    name = "conjunction"
    serves = ("all_of",)
    uses_regions = True
    indexes = PATCHES
    _nominees: Indices = np.empty(0, np.int64)

    class Options(Ranker.Options):
        strictness: float = Field(
            default=0.5, ge=0.01, le=10, description="High goes by the weakest alone; low, by the mean."
        )
        alpha: float = Field(default=0.5, ge=0, lt=1, description="How much of a score comes from neighbours.")

    options: Options

    def models(self) -> list[Model]:
        return [Profile(), PatchProfile()]

    def nominate(self, query: Query, index: CodeIndex) -> Indices:
        """By reciprocal rank fusion, with a wide top, so that two middling ranks beat one good one."""
        lists = [holders(part.direction(), index, _LISTED) for part in parts_of(query) if part]
        keys, places = np.unique(np.concatenate(lists), return_inverse=True)
        votes = np.bincount(places, np.concatenate([1 / (np.arange(len(each)) + _NOMINEES) for each in lists]))
        self._nominees = keys[np.argsort(-votes, kind="stable")[:_NOMINEES]]
        return self._nominees

    def probes(self, query: Query) -> list[Probe]:
        """The answers are seldom among any example's own neighbours, so most of the search is between them."""
        self._evidence = Evidence(query)
        directions = self._evidence.directions()
        middle = directions.mean(axis=0)
        blends = [(middle, _BETWEEN), *((middle + one / 2, _LEANING // len(directions)) for one in directions)]
        # Only a cosine index can be searched by a direction. An L2 index gets the examples' mean.
        points = query.examples.vectors.mean(axis=0) if query.measure.metric == "l2" else None
        return [
            *(
                [Probe(Features(blend), count) for blend, count in blends]
                if points is None
                else [Probe(Features(points), _BETWEEN + _LEANING)]
            ),
            *(Probe(Features(vector), _OWN) for vector in query.examples.vectors),
            *(around(query.relevant, 4, _LEANING) if len(query.relevant) else []),
        ]

    def rank(self, query: Query, candidates: Candidates) -> Ranking:
        space = Space.of(query)
        embedded = space.embed(candidates)
        evidence = self._evidence.of(candidates, embedded)
        scores = soft_minimum(evidence, self.options.strictness)
        directions = unit(embedded)
        learnt = np.zeros(len(scores))
        if len(query.relevant) or len(query.negatives):
            learnt += _JUDGEMENT_WEIGHT * _feedback(query, space, directions)
        scores += learnt
        best = np.argsort(-scores, kind="stable")[:_VERTICES]
        if (profile := query.fitted.get(PatchProfile.name)) and profile.arrays:
            best = np.union1d(best[:DEPTH], np.flatnonzero(np.isin(candidates.keys, self._nominees)))
            second = PatchConjunction(query, self._evidence, self.options.strictness, self.options.alpha)
            evidence[:, best], scores[best] = second.weigh(
                candidates.take(best), embedded[best], evidence[:, best], learnt[best]
            )
        else:
            scores[best] = smoothed(scores[best], directions[best] @ directions[best].T, self.options.alpha)
        rest = np.setdiff1d(np.arange(len(scores)), best, assume_unique=True)
        scores[rest] += min(0, scores[best].min() - 1e-6 - scores[rest].max(initial=-np.inf))
        return Ranking(scores, evidence)

    def best_regions(self, query: Query, hits: FeatureBatch) -> Indices | None:
        return None if hits.regions is None else self._evidence.best_regions(hits.regions)


def _feedback(query: Query, space: Space, directions: Floats) -> Floats:
    """Near 1 for what is like the relevant, and near -1 for what is like the irrelevant and the `unlike`."""
    known = FeatureBatch.join(query.relevant, query.negatives)
    texts = query.kinds[len(query.examples) :] == "text"
    judged = unit(space.embed(known))
    if texts.any():
        # A text stands in as the mean of the candidates that it describes best.
        scores = known.vectors[texts] @ directions.T
        judged[texts] = unit((scores >= np.quantile(scores, 0.95, axis=1, keepdims=True)) @ directions)
    targets = np.repeat([1.0, -1.0], [len(query.relevant), len(query.negatives)])
    return ridge_weights(judged @ judged.T, targets) @ kernel(judged @ directions.T)
