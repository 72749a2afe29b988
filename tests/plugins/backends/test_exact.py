import numpy as np
import pytest

from lookalike_server.api.exact import Block, closest
from lookalike_server.api.scoring import exact_scores


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e-42, 0), (1e14, 0), (1e-4, 1), (1, 1e6)])
def test_no_rounding_loses_one_of_the_closest(metric, scale, offset):
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(600, 24)) * scale + offset).astype(np.float32)
    vectors[100:200] = vectors[0] * (1 + 1e-7 * random.normal(size=(100, 24)))
    vectors[7] = 0
    probes = vectors[[0, 7, 300]]
    for size, k in (600, 5), (50, 1), (50, 70), (7, 20):
        parts = np.array_split(np.arange(600), 600 // size)
        blocks = (Block.of(metric, keys, vectors[keys]) for keys in parts)
        for probe, (keys, scores) in zip(probes, closest(metric, blocks, probes, k), strict=True):
            truth = exact_scores(metric, vectors, probe)
            assert set(np.flatnonzero(truth >= np.sort(truth)[-k])) <= set(keys)
            assert np.array_equal(scores, truth[keys])
