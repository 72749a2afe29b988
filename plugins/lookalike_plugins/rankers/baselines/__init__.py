"""What vector databases offer, as rankers, so that `lookalike eval` can run them on the same features."""

from lookalike_plugins.rankers.baselines.recommendation import AverageVector, BestScore, SumScores
from lookalike_plugins.rankers.baselines.two_examples import MaxSim, MeanVector, WorstSimilarity
from lookalike_server.api import Ranker, hookimpl


@hookimpl
def lookalike_rankers() -> list[type[Ranker]]:
    return [AverageVector, BestScore, SumScores, MeanVector, WorstSimilarity, MaxSim]
