"""Learns a score from examples and judgements."""

import numpy as np

from lookalike_server.api import Floats, Query

_SHARPNESS = 1.5
_RIDGE = 0.1
# A hit judged irrelevant is a near miss, so it repels less than an `unlike` example.
_UNLIKE, _IRRELEVANT = -0.6, -0.1


def targets_of(query: Query) -> Floats:
    """For each positive, then each negative."""
    return np.repeat([1, _UNLIKE, _IRRELEVANT], [len(query.positives), len(query.unlike), len(query.irrelevant)])


def kernel(cosines: Floats) -> Floats:
    alike: Floats = np.exp(_SHARPNESS * (np.minimum(cosines, 1) - 1))
    return alike


def ridge_weights(cosines: Floats, targets: Floats, ridge: float = _RIDGE) -> Floats:
    """Kernel ridge regression: an item's score is these weights times its `kernel` to each of the judged.

    cosines: (judged, judged). targets: (judged,).
    """
    gram = kernel(cosines).astype(np.float64)
    np.fill_diagonal(gram, 1 + ridge)
    return np.linalg.solve(gram, targets).astype(np.float32)
