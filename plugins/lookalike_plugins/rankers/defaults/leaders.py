"""Puts an example's nearest ahead of a diffused order, which would bury a lone match under a dense cluster."""

import numpy as np

from lookalike_plugins.patches.codes import BITS, PATCHES, Bits, Patches, hamming
from lookalike_plugins.rankers.defaults.by_patches import patches_of
from lookalike_server.api import Candidates, Example, Floats

# So many lead the order: for each example, and for all of them.
_LEADING_EACH, _LEADING = 5, 12
# So many of a lone example's nearest are compared patch by patch, and their agreement has this weight.
_COMPARED, _AGREEMENT = 16, 5.0


def lead_with_nearest(scores: Floats, closeness: Floats) -> None:
    """closeness: (orders, candidates). The orders take turns, so that one example's matches do not bury another's."""
    each = min(max(_LEADING // len(closeness), 1), _LEADING_EACH)
    in_turns = np.argsort(-closeness, axis=1, kind="stable")[:, :each].T.ravel()
    leaders = list(dict.fromkeys(in_turns.tolist()))
    scores[leaders] = scores.max() + 1e-3 * np.arange(len(leaders), 0, -1)


def with_patches(closeness: Floats, example: Example, candidates: Candidates) -> Floats:
    """Another view of the very thing shares its details, where others of its kind only look alike as a whole."""
    if (own := Patches.of(example.array(PATCHES))) is None:
        return closeness
    nearest = np.argsort(-closeness, kind="stable")[:_COMPARED]
    places, pictures = patches_of(candidates.take(nearest))
    # Those whose codes are still being made would all fall behind.
    if len(places) < len(nearest):
        return closeness
    closer = closeness.copy()
    closer[nearest] += _AGREEMENT * np.array([agreement(own.bits, picture.bits) for picture in pictures])
    return closer


def agreement(example: Bits, picture: Bits) -> float:
    """The mean over the example's patches of the squared cosine to its nearest, where that is mutual, or else 0."""
    distances = hamming(example, picture)
    nearest = distances.argmin(axis=1)
    (mutual,) = (distances.argmin(axis=0)[nearest] == np.arange(len(example))).nonzero()
    cosines = 1 - distances[mutual, nearest[mutual]] * 2 / BITS
    return float(cosines @ cosines) / len(example)
