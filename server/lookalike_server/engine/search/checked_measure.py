"""Holds a measure to its contract, so that its faults are not blamed on the ranker that called it."""

import numpy as np

from lookalike_server.api import FeatureBatch, Features, Floats, Measure, checkpoint
from lookalike_server.plugin_errors import blaming, plugin_fault


class CheckedMeasure(Measure):
    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        declared = "name", "metric", "follows_metric", "needs_regions", "options"
        vars(self).update({name: getattr(measure, name) for name in declared})

    def similarities(self, query: Features, items: FeatureBatch) -> Floats:
        row: Floats = self.pairwise(FeatureBatch.of([query]), items)[0]
        return row

    def pairwise(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        checkpoint()
        with blaming("measure", self.name):
            values = np.asarray(self._measure.pairwise(queries, items))
            if values.shape != (len(queries), len(items)) or not np.isfinite(values).all():
                raise plugin_fault("measure", self.name, "did not return one finite similarity for each item")
        return values if values.dtype.kind == "f" else values.astype(np.float64)

    def distances(self, similarities: Floats) -> Floats:
        with blaming("measure", self.name):
            distances = np.asarray(self._measure.distances(similarities))
            if distances.shape != np.shape(similarities) or np.isnan(distances).any():
                raise plugin_fault("measure", self.name, "did not return one distance for each similarity")
        return distances
