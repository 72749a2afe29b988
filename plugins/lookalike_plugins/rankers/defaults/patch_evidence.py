"""The evidence that a picture's patches give for each example of `all_of`, in standard deviations above the usual."""

from collections.abc import Sequence

import numpy as np

from lookalike_plugins.patches.codes import BITS, PATCHES, VERSION, Bits, Patches, hamming, products, signs, stacked
from lookalike_plugins.patches.part import Part, mean_of_best, pooled, presence
from lookalike_plugins.rankers.defaults.profile import evenly, standardised
from lookalike_server.api import Arrays, Floats, Model, Sample, unit
from lookalike_server.api.graph import kth_best

_REGIONS = 6
# The regions of so many pictures of the sample are kept, and scores are standardised over so many.
_CLUSTERED, _USUAL = 500, 125
# The shares of a picture's best patches that stand for a small thing in it, for a large one and for its scene.
_SMALL, _LARGE, _SCENE = 0.035, 0.23, 0.45
# A region is likelier to be meant if it is large, unlike the other examples', not everywhere, and clearly there or not.
_AREA, _SHARED, _COMMON, _VARYING = 1.2, 4.0, 3.0, 30.0
# A crop is expanded with its best patches in so many pictures.
_EXPANDING = 6
_COMPARED = 14


class PatchProfile(Model):
    """A sample's regions and mean codes, to expand examples with, and the codes of a few, for what is usual."""

    name = f"patch-profile-1-{VERSION}"
    sample_size = 1000
    needs_array = PATCHES

    def fit(self, sample: Sample, count: int) -> Arrays:
        found = {place: each for place, each in enumerate(map(Patches.of, sample.arrays)) if each}
        if len(found) < 2:
            return {}
        pictures, trust = list(found.values()), np.float32(len(found) / (len(found) + 20))
        means, vectors = np.array([signs(each.bits).mean(axis=0) for each in pictures]), unit(sample.vectors[[*found]])
        centre, vector_centre = trust * means.mean(axis=0), trust * vectors.mean(axis=0)
        return {
            "centre": centre,
            "vector_centre": vector_centre,
            "wholes": np.hstack([unit(means - centre), unit(vectors - vector_centre)]),
            "regions": np.stack(
                [regions_of(pictures[place].bits, centre)[0] for place in evenly(len(pictures), _CLUSTERED)], 1
            ),
            "usual": stacked([pictures[place] for place in evenly(len(pictures), _USUAL)]),
        }


def regions_of(bits: Bits, centre: Floats) -> tuple[Floats, Floats]:
    """A few rounds of spherical k-means: the regions' directions, and their shares of the picture."""
    codes = unit(signs(bits) - centre)
    regions = codes[(2 * np.arange(_REGIONS) + 1) * len(codes) // (2 * _REGIONS)]
    for _ in range(4):
        members = ((codes @ regions.T).argmax(axis=1) == np.arange(_REGIONS)[:, None]).astype(np.float32)
        regions = unit(members @ codes)
    return regions, members.mean(axis=1)


class PatchEvidence:
    """For some pictures, whose `bits` are (pictures, patches, bytes)."""

    def __init__(self, profile: Arrays, bits: Bits) -> None:
        self._centre, self._vector_centre, self._wholes, self._regions = (
            np.asarray(profile[name], np.float32) for name in ("centre", "vector_centre", "wholes", "regions")
        )
        self._bits, self._usual = bits, np.asarray(profile["usual"], np.uint8)

    def of_crops(self, crops: Sequence[Part]) -> Floats:
        """(crops, pictures). A patch that suits another crop better counts for less, so each needs its own place."""
        directions = np.array([crop.direction(self._centre) for crop in crops])
        for direction, by_patch in zip(directions, self._scores(directions, self._bits), strict=True):
            best = np.argsort(-presence(by_patch), kind="stable")[:_EXPANDING]
            found = unit(pooled(self._bits[best], by_patch[best]) - self._centre)
            direction += np.maximum(found @ direction, 0) ** 3 @ found
        own, usual = (self._scores(unit(directions), bits) for bits in (self._bits, self._usual))
        return standardised(presence(2 * own - own.max(axis=0)), presence(2 * usual - usual.max(axis=0)))

    def of_regions(self, examples: Sequence[Patches]) -> Floats:
        """(examples, pictures). Any region of an example may be what is meant, so a picture need hold only one."""
        regions, areas = map(
            np.concatenate, zip(*(regions_of(each.bits, self._centre) for each in examples), strict=True)
        )
        # A region is expanded to the mean of its closest in each picture of the sample, and in the nearest of them.
        sample = self._regions.reshape(-1, BITS)
        cosines = np.ascontiguousarray((sample @ regions.T).T).reshape(len(regions), _REGIONS, -1)
        best = cosines.max(axis=1)
        reach = kth_best(best, max(best.shape[1] // 8, 1))
        weights = np.array([_capped(np.maximum(best, 0) ** 2), best >= reach[:, None]])
        chosen = (weights[:, :, None] * (cosines == best[:, None])).reshape(2 * len(regions), -1)
        broad, middling = np.split(unit(chosen @ sample), 2)

        owners = np.arange(len(regions)) // _REGIONS
        shared = (middling @ regions.T).max(axis=1, initial=0, where=owners[:, None] != owners)
        spread = mean_of_best(np.sort(products(middling, self._usual)), 2 * _SMALL).std(axis=1)
        prior = _AREA * np.log(areas + 0.01) - _SHARED * shared - _COMMON * reach + _VARYING * spread
        held = np.mean(self._evidence(broad, _SMALL, _LARGE), axis=0).reshape(len(examples), _REGIONS, -1)
        odds = np.exp(prior).reshape(len(examples), 1, _REGIONS)
        return np.asarray(
            np.log(odds @ np.exp(held.clip(-50, 50), dtype=np.float64) / odds.sum(axis=2, keepdims=True))[:, 0]
        )

    def of_scenes(self, examples: Sequence[Patches], vectors: Floats) -> Floats:
        """(examples, pictures): whether a good part of each looks as the pictures that resemble the example do."""
        means = unit(np.array([signs(each.bits).mean(axis=0) for each in examples]) - self._centre)
        alike = np.hstack([means, unit(unit(vectors) - self._vector_centre)]) @ self._wholes.T
        scenes = unit(_capped(np.maximum(alike, 0)) @ self._wholes)
        # A second round leads from the example's own look to its kind's.
        scenes += unit(np.maximum(scenes @ self._wholes.T, 0) ** 2 @ self._wholes)
        return self._evidence(unit(scenes[:, :BITS]), _SCENE)[0]

    def of_patches(self, examples: Sequence[Patches]) -> Floats:
        """(examples, pictures): how closely each has the example's very patches."""
        sought = [each.bits[evenly(len(each.bits), _COMPARED)] for each in examples]
        own, usual = (
            np.array([-hamming(each, bits).min(axis=2).mean(axis=0) for each in sought])
            for bits in (self._bits, self._usual)
        )
        return standardised(own, usual)

    def _scores(self, directions: Floats, bits: Bits) -> Floats:
        scores: Floats = products(directions, bits)
        scores -= (directions @ self._centre)[:, None, None]
        return scores

    def _evidence(self, directions: Floats, *shares: float) -> list[Floats]:
        """For each share, (directions, pictures): by the mean of that share of each picture's patches, the best."""
        own, usual = (np.sort(products(directions, bits)) for bits in (self._bits, self._usual))
        return [standardised(mean_of_best(own, share), mean_of_best(usual, share)) for share in shares]


def _capped(weights: Floats) -> Floats:
    """The top weight is lowered to the second, since it may be the example's own."""
    return np.minimum(weights, kth_best(weights, 2)[:, None])
