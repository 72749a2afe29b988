"""The built-in rankers."""

from lookalike_plugins.rankers.defaults.conjunction import Conjunction
from lookalike_plugins.rankers.defaults.diffusion import Diffusion
from lookalike_plugins.rankers.knn import Knn, UfmKnn
from lookalike_plugins.rankers.papers.emr import Emr
from lookalike_plugins.rankers.papers.label_propagation import Cplp, Iplp
from lookalike_plugins.rankers.papers.manifold import Manifold
from lookalike_plugins.rankers.papers.pareto import Pareto
from lookalike_server.api import Ranker, hookimpl


@hookimpl
def lookalike_rankers() -> list[type[Ranker]]:
    return [Diffusion, Conjunction, Knn, UfmKnn, Manifold, Iplp, Cplp, Emr, Pareto]
