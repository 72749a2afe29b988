"""The built-in rankers."""

from lookalike_plugins.rankers.conjunction import Conjunction
from lookalike_plugins.rankers.diffusion import Diffusion
from lookalike_plugins.rankers.emr import Emr
from lookalike_plugins.rankers.knn import Knn, UfmKnn
from lookalike_plugins.rankers.label_propagation import Cplp, Iplp
from lookalike_plugins.rankers.manifold import Manifold
from lookalike_plugins.rankers.pareto import Pareto
from lookalike_server.api import Ranker, hookimpl


@hookimpl
def lookalike_rankers() -> list[type[Ranker]]:
    return [Diffusion, Conjunction, Knn, UfmKnn, Manifold, Iplp, Cplp, Emr, Pareto]
