"""Neighbour graphs, and spreading scores over them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lookalike_server.api.cancellation import checkpoint
from lookalike_server.api.features import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Graph: TypeAlias = "csr_array[np.float64]"


def kth_best(values: Floats, k: int) -> Floats:
    """Along the last axis; the worst if there are fewer than k."""
    place = max(values.shape[-1] - k, 0)
    return np.partition(values, place, axis=-1)[..., place]


def neighbour_graph(
    similarities: Floats, neighbours: int, weigh: Callable[[Floats], Floats], outside: Floats | None = None
) -> Graph:
    """Row i links vertex i to its nearest others, with the weights that `weigh` gives their similarities.

    similarities: (vertices, vertices). All that tie for the last place are linked, so equal items are treated alike.
    outside: (vertices, others), to items that are not vertices but take up places among the nearest.
    """
    from scipy.sparse import csr_array

    others = ~np.eye(len(similarities), dtype=bool)
    rivals = np.where(others, similarities, -np.inf)
    reach = kth_best(rivals if outside is None else np.hstack([rivals, outside]), neighbours)
    rows, columns = np.nonzero(others & (similarities >= reach[:, None]))
    weights = np.asarray(weigh(similarities[rows, columns].astype(np.float64)), np.float64)
    return csr_array((weights, (rows, columns)), shape=(len(others), len(others)))


def normalised(weights: Graph) -> Graph:
    """S = D^−½ W D^−½, where W has a link wherever either end chose the other."""
    both_ways = weights.maximum(weights.T).tocsr()
    degrees: Floats = both_ways.sum(axis=1)
    scales = 1 / np.sqrt(np.where(degrees > 0, degrees, 1))
    both_ways.data *= np.repeat(scales, np.diff(both_ways.indptr))
    both_ways.data *= scales[both_ways.indices]
    return both_ways


def propagate(graph: Graph, seeds: Floats, alpha: float, steps: int) -> Floats:
    """Iterates f ← αSf + (1 − α)y from f = y. seeds, which is y: (vertices,) or (vertices, columns)."""
    # BLAS multiplies a matrix this full sooner than SciPy skips its zeros.
    full = seeds.ndim == 2 and graph.nnz > len(seeds) ** 2 / 16
    return iterate(alpha * (graph.toarray() if full else graph), (1 - alpha) * seeds, seeds, steps)


def mutual_graph(cosines: Floats, neighbours: int) -> Graph:
    """Links with the weight cos³, or a tenth of it if only one end chose the other: such links lead into hubs."""
    chosen = neighbour_graph(cosines, neighbours, lambda near: np.clip(near, 0, 1) ** 3)
    return (0.9 * chosen.minimum(chosen.T) + 0.1 * chosen.maximum(chosen.T)).tocsr()


def smooth(weights: Graph, start: Floats, alpha: float, steps: int, fixed: int = 0) -> Floats:
    """Moves each score, by α, towards its neighbours' mean. The first `fixed` vertices keep theirs.

    A vertex whose links are weak beside the usual ones keeps more of its own.
    """
    from scipy.sparse import diags_array

    degrees: Floats = weights.sum(axis=1)
    shares = alpha / (degrees + 0.02 * np.median(degrees) + 1e-12)
    shares[:fixed] = 0
    return iterate((diags_array(shares) @ weights).tocsr(), (1 - shares * degrees) * start, start, steps)


def iterate(onward: "Graph | Floats", kept: Floats, start: Floats, steps: int) -> Floats:
    """f ← Af + b, from `start`."""
    spread = start
    for _ in range(steps):
        checkpoint()
        spread = onward @ spread + kept
    return spread
