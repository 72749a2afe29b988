"""The second look that `conjunction` takes at its best candidates, where they have patch codes."""

from dataclasses import dataclass

import numpy as np

from lookalike_plugins.patches.codes import PATCHES, Patches, stacked
from lookalike_plugins.rankers.defaults.by_patches import parts_of, patches_of
from lookalike_plugins.rankers.defaults.close_up import CloseUp
from lookalike_plugins.rankers.defaults.evidence import Evidence, smoothed, soft_minimum
from lookalike_plugins.rankers.defaults.kernel_ridge import kernel, ridge_weights
from lookalike_plugins.rankers.defaults.patch_evidence import PatchEvidence, PatchProfile
from lookalike_plugins.rankers.defaults.profile import standardised
from lookalike_server.api import Candidates, Floats, Query, unit
from lookalike_server.api.graph import kth_best

DEPTH = 250
# The patches' share of the evidence for a crop, and the regions' share of that for a whole example.
_CROP, _REGIONS = 0.8, 0.37
# Where an extractor saw the crop at full size, and its share of the vector is 1, its share of the evidence.
_CLOSE_UP = 0.4
# Evidence by patches counts this much more, for common things and for rare ones or crops.
_COMMON_SURENESS, _SURENESS = 1.25, 2.1
# Examples of this mean rarity are all taken as rare. One example's own rarity is unsure.
_RARE = 0.77
# A rare thing is mostly found among its own kind, so a picture gains by being of one example's.
_KIND = 0.55
# One that looks like an example may lack what that lacks. It loses by likeness; for a rare thing, only past a limit.
_TWIN, _RARE_TWIN, _RARE_TWIN_FROM = 0.15, 0.5, 3.4
# One that has the very patches of every example, by this margin over all but a few, gains so much for each unit more.
_HELD_MARGIN, _HELD_FEW, _HELD = 0.7, 5, 20.0
# Regression on the best's own scores: its weight, as a multiple of `alpha`, and its ridge.
_CONSENSUS, _CONSENSUS_RIDGE = 4.0, 8
# The vector's weight beside the mean region's, where the best are compared with one another.
_VECTOR_WEIGHT = 0.6
# Neighbours by their whole look say little about a part, so with a crop they count for this share.
_CROP_ALPHA_SHARE = 0.2


@dataclass
class PatchConjunction:
    query: Query
    by_vectors: Evidence
    strictness: float
    alpha: float

    def weigh(self, items: Candidates, embedded: Floats, evidence: Floats, learnt: Floats) -> tuple[Floats, Floats]:
        """New evidence and scores. An example or an item that has no patch codes keeps its evidence.

        `embedded` is `Space.embed` of the items, and `learnt` is what the judgements add to each one's score.
        """
        query, (places, pictures) = self.query, patches_of(items)
        crops = {number: part for number, part in enumerate(parts_of(query)) if part}
        given = (Patches.of(example.array(PATCHES)) for example in query.given[: len(query.examples)])
        wholes = {number: each for number, each in enumerate(given) if each and number not in crops}
        by_patches, held = (
            PatchEvidence(query.fitted[PatchProfile.name].arrays, stacked(pictures)),
            np.zeros(len(items)),
        )
        if crops and pictures:
            cells = np.ix_(np.array([*crops]), places)
            evidence[cells] += _CROP * (by_patches.of_crops([*crops.values()]) - evidence[cells])
        if crops and (close_up := CloseUp.of(query)):
            seen = close_up.evidence(query.examples.vectors[[*crops]], items.vectors)
            evidence[[*crops]] += _CLOSE_UP * close_up.share * (seen - evidence[[*crops]])
        rarity = 1.0
        if wholes and pictures:
            cells, examples = np.ix_(rows := np.array([*wholes]), places), [*wholes.values()]
            rarity = min(float(self.by_vectors.rarity[rows].mean()) / _RARE, 1)
            scenes = by_patches.of_scenes(examples, query.examples.vectors[rows])
            as_a_whole = (1 - rarity) * scenes + rarity * evidence[cells]
            evidence[cells] = as_a_whole + _REGIONS * (by_patches.of_regions(examples) - as_a_whole)
            held[places] = by_patches.of_patches(examples).min(axis=0)
        cosines = _among(embedded, query.examples.vectors.shape[1])
        if len(wholes) < len(evidence):
            scores = soft_minimum(_SURENESS * evidence, self.strictness) + _SURENESS * learnt
            return evidence, smoothed(scores, cosines, self.alpha * (_CROP_ALPHA_SHARE if crops else 1))
        sureness = _COMMON_SURENESS + rarity * (_SURENESS - _COMMON_SURENESS)
        scores = soft_minimum(sureness * evidence, self.strictness) + _SURENESS * learnt
        scores = self._agreed(scores + _prior(rarity, *self.by_vectors.kinship(embedded)), cosines, rarity)
        return evidence, scores + _HELD * np.maximum(held - kth_best(held, _HELD_FEW) - _HELD_MARGIN, 0)

    def _agreed(self, scores: Floats, cosines: Floats, rarity: float) -> Floats:
        """Pictures that hold the same two things look alike, and those that score well by accident do not."""
        scores = standardised(smoothed(scores, cosines, self.alpha))
        good = np.maximum(scores, 0)
        fitted = ridge_weights(cosines, good - good.mean(), _CONSENSUS_RIDGE) @ kernel(cosines)
        # Rare things, or few pictures, may give a single answer, which a cluster of near misses would then bury.
        weight = _CONSENSUS * (1 - rarity) * min(len(scores) / DEPTH, 1)
        return scores + self.alpha * weight * standardised(fitted)


def _among(embedded: Floats, width: int) -> Floats:
    """The items' cosines to one another, less what they all share."""
    points = embedded - embedded.mean(axis=0)
    points[:, :width] *= _VECTOR_WEIGHT
    points = unit(points)
    return points @ points.T


def _prior(rarity: float, kind: Floats, look: Floats) -> Floats:
    """From `Evidence.kinship` to what it says of each item before any patch is seen."""
    twins = (1 - rarity) * _TWIN * look + rarity * _RARE_TWIN * np.maximum(look - _RARE_TWIN_FROM, 0)
    prior: Floats = np.logaddexp.reduce(rarity * _KIND * kind) - twins.sum(axis=0)
    return prior
