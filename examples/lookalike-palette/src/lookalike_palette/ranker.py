import numpy as np

from lookalike_server.api import Model, Ranker, Ranking, unit


class Rarity(Model):
    """Each dimension's inverse document frequency."""

    name = "palette-rarity-1"

    def fit(self, sample, count):
        holders = (sample.vectors > 0).sum(axis=0)
        return {"weights": np.log((len(sample) + 2) / (holders + 1))}

    def encode(self, arrays, items):
        return unit(items.vectors * arrays["weights"])


class RareColours(Ranker):
    """Cosine similarity, in which a colour counts for more the fewer pictures have it."""

    name = "rare_colours"

    def models(self):
        return [Rarity()]

    def rank(self, query, candidates):
        rarity = query.fitted[Rarity.name]
        return Ranking(rarity.encode(candidates) @ rarity.encode(query.positives).mean(axis=0))
