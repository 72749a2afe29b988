"""The built-in rankers."""

from lookalike_plugins.rankers.knn import Knn
from lookalike_server.api import Ranker, hookimpl


@hookimpl
def lookalike_rankers() -> list[type[Ranker]]:
    return [Knn]
