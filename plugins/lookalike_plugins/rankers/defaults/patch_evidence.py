"""The evidence that a picture's patches give for each example of `all_of`, in standard deviations above the usual."""

from collections.abc import Sequence

import numpy as np

from lookalike_plugins.patches.codes import BITS, PATCHES, VERSION, Bits, Patches, products, signs, stacked
from lookalike_plugins.patches.part import Part, mean_of_best, pooled, presence
from lookalike_plugins.rankers.defaults.profile import evenly, standardised
from lookalike_server.api import Arrays, Floats, Model, Sample, unit
from lookalike_server.api.graph import kth_best

_REGIONS = 6
# Scores are standardised over so many pictures of the sample.
_USUAL = 120
# The shares of a picture's best patches that stand for a small thing in it, and for a large one.
_SMALL, _LARGE = 0.035, 0.23
# A region is likelier to be meant if it is large, unlike the other examples', not everywhere, and clearly there or not.
_AREA, _SHARED, _COMMON, _VARYING = 1.2, 4.0, 3.0, 30.0
# A crop is expanded with its best patches in so many pictures.
_EXPANDING = 6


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
            "regions": np.array([regions_of(each.bits, centre)[0] for each in pictures]),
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
        regions, areas = map(np.array, zip(*(regions_of(each.bits, self._centre) for each in examples), strict=True))
        sample, near = self._regions.reshape(-1, BITS), max(len(self._regions) // 8, 1)
        evidence = []
        for number, own in enumerate(regions):
            # A region is expanded to the mean of its closest in each picture of the sample, or in the nearest of them.
            cosines = (own @ sample.T).reshape(_REGIONS, -1, _REGIONS)
            best = cosines.max(axis=2)
            weights = np.array([_capped(np.maximum(best, 0) ** 2), best >= (reach := kth_best(best, near))[:, None]])
            broad, middling = unit(
                (weights[..., None] * (cosines == best[..., None])).reshape(2, _REGIONS, -1) @ sample
            )
            others = np.delete(regions, number, axis=0).reshape(-1, BITS)
            shared = (middling @ others.T).max(axis=1, initial=0)
            spread = mean_of_best(np.sort(products(middling, self._usual)), 2 * _SMALL).std(axis=1)
            prior = _AREA * np.log(areas[number] + 0.01) - _SHARED * shared - _COMMON * reach + _VARYING * spread
            held = np.mean(self._evidence(broad, _SMALL, _LARGE), axis=0)
            evidence.append(np.logaddexp.reduce(held + (prior - np.logaddexp.reduce(prior))[:, None]))
        return np.array(evidence)

    def of_scenes(self, examples: Sequence[Patches], vectors: Floats) -> Floats:
        """(examples, pictures): whether a good part of each looks as the pictures that resemble the example do."""
        means = unit(np.array([signs(each.bits).mean(axis=0) for each in examples]) - self._centre)
        alike = np.hstack([means, unit(unit(vectors) - self._vector_centre)]) @ self._wholes.T
        scenes = unit(_capped(np.maximum(alike, 0)) @ self._wholes)
        # A second round leads from the example's own look to its kind's.
        scenes += unit(np.maximum(scenes @ self._wholes.T, 0) ** 2 @ self._wholes)
        return self._evidence(unit(scenes[:, :BITS]), _LARGE)[0]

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
