"""The default ranker for `all_of`."""

import numpy as np
from pydantic import Field

from lookalike_plugins.patches.codes import PATCHES, Patches, stacked
from lookalike_plugins.patches.part import holders
from lookalike_plugins.rankers.defaults.by_patches import ByPatches, parts_of, patches_of
from lookalike_plugins.rankers.defaults.evidence import Evidence
from lookalike_plugins.rankers.defaults.kernel_ridge import kernel, ridge_weights
from lookalike_plugins.rankers.defaults.patch_evidence import PatchEvidence, PatchProfile
from lookalike_plugins.rankers.defaults.profile import Profile, Space, standardised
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
from lookalike_server.api.graph import neighbour_graph, smooth

# Candidates to fetch: between all the examples, leaning towards each in turn, and next to each.
_BETWEEN, _LEANING, _OWN = 600, 400, 60
_VERTICES, _NEIGHBOURS, _STEPS = 400, 10, 4
_JUDGEMENT_WEIGHT = 2.0
# Patch codes are read for so many of the best candidates, and for so many nominees of the index.
_BY_PATCHES, _NOMINEES = 250, 250
# The nominees are the best in all of the crops' lists, which are this long.
_LISTED = 2000
# The patches' share of the evidence for a crop, and the regions' share of that for a whole example.
_CROP, _REGIONS = 0.8, 0.37
# Evidence by patches counts this much more, for common things and for rare ones or crops.
_SURENESS = 1.25, 2.1
# Examples of this mean rarity are all taken as rare. One example's own rarity is unsure.
_RARE = 0.77
# A rare thing is mostly found among its own kind, so a picture gains by being of one example's.
_KIND = 0.55
# One that looks like an example may lack what that lacks. It loses by likeness; for a rare thing, only past a limit.
_TWIN, _RARE_TWIN, _RARE_TWIN_FROM = 0.15, 0.5, 3.4
# Regression on the best's own scores: its weight, as a multiple of `alpha`, and its ridge.
_CONSENSUS, _CONSENSUS_RIDGE = 4.0, 8
# The vector's weight beside the mean region's, where the best are compared with one another.
_VECTOR_WEIGHT = 0.6
# Neighbours by their whole look say little about a part, so with a crop they count for this share.
_CROP_ALPHA_SHARE = 0.2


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
            best = np.union1d(best[:_BY_PATCHES], np.flatnonzero(np.isin(candidates.keys, self._nominees)))
            evidence[:, best], own = self._by_patches(query, candidates.take(best), embedded[best], evidence[:, best])
            scores[best] = self._agreed(query, own + _SURENESS[1] * learnt[best], embedded[best])
        else:
            scores[best] = _smoothed(scores[best], directions[best] @ directions[best].T, self.options.alpha)
        rest = np.setdiff1d(np.arange(len(scores)), best, assume_unique=True)
        scores[rest] += min(0, scores[best].min() - 1e-6 - scores[rest].max(initial=-np.inf))
        return Ranking(scores, evidence)

    def _by_patches(self, query: Query, items: Candidates, embedded: Floats, evidence: Floats) -> tuple[Floats, Floats]:
        """New evidence and scores. An example or an item that has no patch codes keeps its evidence."""
        (places, pictures), prior, sureness = patches_of(items), np.zeros(len(items)), _SURENESS[1]
        crops = {number: part for number, part in enumerate(parts_of(query)) if part}
        given = (Patches.of(example.array(PATCHES)) for example in query.given[: len(query.examples)])
        wholes = {number: each for number, each in enumerate(given) if each and number not in crops}
        by_patches = PatchEvidence(query.fitted[PatchProfile.name].arrays, stacked(pictures))
        if crops and pictures:
            cells = np.ix_(np.array([*crops]), places)
            evidence[cells] += _CROP * (by_patches.of_crops([*crops.values()]) - evidence[cells])
        if wholes and pictures:
            cells, examples = np.ix_(rows := np.array([*wholes]), places), [*wholes.values()]
            regions = by_patches.of_regions(examples)
            scenes = by_patches.of_scenes(examples, query.examples.vectors[rows])
            rarity = self._rarity(rows)
            as_a_whole = (1 - rarity) * scenes + rarity * evidence[cells]
            evidence[cells] = as_a_whole + _REGIONS * (regions - as_a_whole)
            if not crops:
                prior += _prior(rarity, *self._evidence.kinship(embedded))
                sureness = float(np.interp(rarity, (0, 1), _SURENESS))
        return evidence, soft_minimum(sureness * evidence, self.options.strictness) + prior

    def _agreed(self, query: Query, scores: Floats, embedded: Floats) -> Floats:
        """Pictures that hold the same two things look alike, and those that score well by accident do not."""
        width, alpha = query.examples.vectors.shape[1], self.options.alpha
        points = (embedded - embedded.mean(axis=0)) * np.where(np.arange(embedded.shape[1]) < width, _VECTOR_WEIGHT, 1)
        cosines = (points := unit(points.astype(np.float32))) @ points.T
        if query.seeks_parts:
            return _smoothed(scores, cosines, _CROP_ALPHA_SHARE * alpha)
        scores = standardised(_smoothed(scores, cosines, alpha))
        good = np.maximum(scores, 0)
        fitted = ridge_weights(cosines, good - good.mean(), _CONSENSUS_RIDGE) @ kernel(cosines)
        # Rare things, or few pictures, may give a single answer, which a cluster of near misses would then bury.
        weight = _CONSENSUS * (1 - self._rarity(np.s_[:])) * min(len(scores) / _BY_PATCHES, 1)
        return scores + alpha * weight * standardised(fitted)

    def _rarity(self, examples: Indices | slice) -> float:
        return min(float(self._evidence.rarity[examples].mean()) / _RARE, 1)

    def best_regions(self, query: Query, hits: FeatureBatch) -> Indices | None:
        return None if hits.regions is None else self._evidence.best_regions(hits.regions)


def soft_minimum(scores: Floats, strictness: float) -> Floats:
    """(examples, items) to (items,)."""
    least = scores.min(axis=0).astype(np.float64)
    soft: Floats = least - np.log(np.exp(strictness * (least - scores)).mean(axis=0)) / strictness
    return soft


def _smoothed(scores: Floats, cosines: Floats, alpha: float) -> Floats:
    links = neighbour_graph(cosines, _NEIGHBOURS, lambda near: np.maximum(near, 0) ** 3)
    return smooth((links + links.T).tocsr(), scores, alpha, _STEPS)


def _prior(rarity: float, kind: Floats, look: Floats) -> Floats:
    """From `Evidence.kinship` to what it says of each item before any patch is seen."""
    twins = (1 - rarity) * _TWIN * look + rarity * _RARE_TWIN * np.maximum(look - _RARE_TWIN_FROM, 0)
    prior: Floats = np.logaddexp.reduce(rarity * _KIND * kind) - twins.sum(axis=0)
    return prior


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
