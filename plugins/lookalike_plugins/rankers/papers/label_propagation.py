"""Independent and correlated probabilistic label propagation (Li, Dai, Xu and Er)."""

import numpy as np

from lookalike_plugins.rankers.papers.interruptible import interruptible
from lookalike_plugins.rankers.papers.manifold import Manifold
from lookalike_server.api import Arrays, FeatureBatch, Floats, Model, Query
from lookalike_server.api.graph import Graph, propagate

_COMPONENTS = 100
_REGIONS_PER_COMPONENT = 10
_AXES = 24


class Iplp(Manifold):
    """Independent probabilistic label propagation: each kind of region in the examples spreads over a graph."""

    name = "iplp"
    needs_regions = True

    def models(self) -> list[Model]:
        return [RegionLabels()]

    def score(self, query: Query, graph: Graph, positives: FeatureBatch, negatives: FeatureBatch) -> Floats:
        from scipy.spatial.distance import cdist

        labels = query.fitted[RegionLabels.name].encode(FeatureBatch.join(positives, negatives)).astype(np.float64)
        y = self.seeds(labels, self.signs(positives, negatives))
        # Propagation is linear, so one column for each judged image does the work of one for each label.
        f = propagate(graph, np.eye(graph.shape[0], len(y)), self.options.alpha, self.options.steps) @ y
        to_positives, to_negatives = np.split(cdist(f, f[: len(y)]), [len(positives)], axis=1)
        scores: Floats = to_negatives.sum(axis=1) / max(len(negatives), 1) - to_positives.mean(axis=1)
        return scores

    def seeds(self, labels: Floats, signs: Floats) -> Floats:
        """The judged images' rows of Y. labels: (judged, labels). signs: (judged,)."""
        return signs[:, None] * labels


class Cplp(Iplp):
    """Correlated probabilistic label propagation: as `iplp`, but an image's rarer labels count for more."""

    name = "cplp"

    def seeds(self, labels: Floats, signs: Floats) -> Floats:
        """The paper takes the differences after propagating, which comes to the same."""
        by_frequency = labels[:, np.argsort(signs @ labels, kind="stable")]
        omega = 1 - np.exp(-by_frequency.cumsum(axis=1))
        return super().seeds(np.diff(omega, axis=1, prepend=0), signs)


class RegionLabels(Model):
    """A picture's labels: its share in each component of a Gaussian mixture (diagonal, after PCA) over regions."""

    name = "region-labels-1"
    sample_size = 2500
    uses_regions = True

    def fit(self, sample: FeatureBatch, count: int) -> Arrays:
        from sklearn.mixture import GaussianMixture

        assert sample.regions is not None
        regions = sample.regions.vectors.astype(np.float64)
        centre = regions.mean(axis=0)
        centred = regions - centre
        scatter, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        # Scaled so that the floor on variances means the same for any features.
        axes = axes[:, -_AXES:] / (np.sqrt(scatter[-_AXES:].mean()) or 1)
        points = centred @ axes
        distinct = len(np.unique(points.round(3), axis=0))
        components = min(_COMPONENTS, max(len(points) // _REGIONS_PER_COMPONENT, 2), distinct)
        if components == 1:
            priors, means, variances = np.ones(1), points[:1], np.ones_like(points[:1])
        else:
            mixture = GaussianMixture(
                components, covariance_type="diag", reg_covar=0.01, tol=0.01, init_params="k-means++", random_state=0
            )
            with interruptible():
                mixture.fit(points)
            priors, means, variances = mixture.weights_, mixture.means_, mixture.covariances_
        return {"centre": centre, "axes": axes, "priors": priors, "means": means, "variances": variances}

    def encode(self, arrays: Arrays, items: FeatureBatch) -> Floats:
        """(items, components): the regions' posteriors, summed by saliency."""
        assert items.regions is not None
        points = (items.regions.vectors - arrays["centre"]) @ arrays["axes"]
        means, variances = arrays["means"], arrays["variances"]
        constants = 2 * np.log(arrays["priors"]) - (np.log(variances) + means**2 / variances).sum(axis=1)
        logs = (constants + 2 * points @ (means / variances).T - points**2 @ (1 / variances).T) / 2
        posteriors = np.exp(logs - logs.max(axis=1, keepdims=True))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        labels: Floats = np.add.reduceat(posteriors * items.regions.weights[:, None], items.regions.starts)
        return labels.astype(np.float32)
