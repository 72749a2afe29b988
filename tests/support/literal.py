"""Random features, and the papers' formulas written out slowly."""

from itertools import combinations

import numpy as np

from lookalike_server.api import FeatureBatch, Features, Regions


def pictures(count, seed=0, dimensions=6, most_regions=5):
    rng = np.random.default_rng(seed)

    def picture():
        regions = rng.integers(1, most_regions + 1)
        vectors = (rng.normal(size=dimensions) + rng.normal(size=(regions, dimensions))).astype(np.float32)
        weights = rng.dirichlet(np.ones(regions)).astype(np.float32)
        return Features(weights @ vectors, Regions(vectors, weights, np.tile(np.float32([0, 0, 1, 1]), (regions, 1))))

    return FeatureBatch.of([picture() for _ in range(count)])


def ufm(x, y):
    def width(regions):
        distances = [np.linalg.norm(a - b) for a, b in combinations(regions.vectors, 2)]
        return max(np.mean(distances or 0), 0.1 * np.linalg.norm(regions.vectors, axis=1).mean())

    w = width(x) + width(y)
    s = np.array([[w / (w + np.linalg.norm(a - b)) for b in y.vectors] for a in x.vectors])
    return x.weights @ s.max(axis=1) / 2 + y.weights @ s.max(axis=0) / 2


def fronts(scores):
    """Peels off the points that no other dominates. scores: (criteria, points)."""
    points = scores.T
    found = np.zeros(len(points), int)
    while not found.all():
        left = np.flatnonzero(found == 0)
        free = [
            i for i in left if not any((points[j] >= points[i]).all() and (points[j] > points[i]).any() for j in left)
        ]
        found[free] = found.max() + 1
    return found
