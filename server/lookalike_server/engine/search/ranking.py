"""Chooses the ranker and the measure, runs the ranker, and checks what it returns."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from lookalike_server.api import (
    Candidates,
    CollectionInfo,
    FeatureBatch,
    Floats,
    Indices,
    Measure,
    Preset,
    Query,
    Ranker,
    Ranking,
    Reason,
    RefusalError,
    View,
    checkpoint,
    pareto_fronts,
)
from lookalike_server.engine.items import key_array
from lookalike_server.engine.plugins.registry import Registry, instantiate
from lookalike_server.engine.search.checked_measure import CheckedMeasure
from lookalike_server.engine.search.request import Search
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.plugin_errors import blaming, plugin_fault


@dataclass(frozen=True)
class Scored:
    """Items with their scores. For `all_of` also example_scores, (examples, items), and fronts."""

    keys: Indices
    scores: Floats
    example_scores: Floats | None = None
    fronts: Indices | None = None
    suggested: Indices | None = None


def choose_ranker(search: Search, preset: Preset, registry: Registry) -> Ranker:
    default = preset.all_of_ranker if search.all_of else preset.like_ranker
    ranker = instantiate(registry.rankers, default if search.ranker in ("", "auto") else search.ranker, search.options)
    if search.mode not in ranker.serves:
        able = ", ".join(
            sorted(name for name, other in registry.rankers.plugins.items() if search.mode in other.serves)
        )
        raise RefusalError(
            Reason.UNSUPPORTED_QUERY, f"The ranker '{ranker.name}' does not serve `{search.mode}`. These do: {able}."
        )
    return ranker


def choose_measure(search: Search, preset: Preset, ranker: Ranker, registry: Registry, has_regions: bool) -> Measure:
    if ranker.measure and ranker.measure not in registry.measures.plugins:
        raise plugin_fault("ranker", ranker.name, f"needs the measure '{ranker.measure}', which is not installed")
    preferred = ranker.measure and (has_regions or not registry.measures[ranker.measure].needs_regions)
    name = search.measure or (preferred and ranker.measure) or preset.measure
    return CheckedMeasure(instantiate(registry.measures, name, {}))


def check_regions(ranker: Ranker, measure: Measure, collection: CollectionInfo) -> None:
    """For a search with an example that has no regions."""
    if ranker.needs_regions or measure.needs_regions:
        who = f"ranker '{ranker.name}'" if ranker.needs_regions else f"measure '{measure.name}'"
        raise RefusalError(
            Reason.UNSUPPORTED_QUERY,
            f"The {who} compares regions, and an example has none. Give pictures or ids, in a collection whose preset "
            f"has regions, such as 'dino' or 'classic'. '{collection.name}' has the preset '{collection.spec.preset}'.",
        )


def rank(ranker: Ranker, query: Query, retriever: Retriever) -> Scored:
    with blaming("ranker", ranker.name):
        probes = list(ranker.probes(query))
        if not all(
            isinstance(p.count, Integral)
            and p.count > 0
            and p.features.vector.shape == query.examples.vectors.shape[1:]
            and np.isfinite(p.features.vector).all()
            for p in probes
        ):
            raise plugin_fault(
                "ranker", ranker.name, "gave a probe without a whole count above 0 and a finite vector that fits"
            )
    keys = np.unique(np.concatenate([key_array([]), *retriever.nearest(probes)]))
    if not len(keys):
        return Scored(keys, np.empty(0))
    checkpoint()
    batch = retriever.features(keys)
    candidates = Candidates(batch.vectors, batch.regions, keys=keys, scores=np.zeros(len(keys)))
    with blaming("ranker", ranker.name):
        ranking = ranker.rank(query, candidates)
        if not isinstance(ranking, Ranking):
            raise plugin_fault("ranker", ranker.name, "did not return a Ranking")
        scores = _checked(ranker, ranking.scores, len(keys))
        scores = _tied_for_equal_content(scores, candidates, retriever.view)
        suggested = None if ranking.suggestions is None else keys[ranking.suggestions]
        if suggested is not None and suggested.ndim != 1:
            raise plugin_fault("ranker", ranker.name, "gave suggestions that are not a list of candidates' places")
        if query.mode == "like":
            return Scored(keys, scores, suggested=suggested)
        if ranking.example_scores is not None:
            example_scores = _checked(ranker, ranking.example_scores, len(query.examples), len(keys))
    if ranking.example_scores is None:
        example_scores = retriever.similarities(query.examples, keys)
    return Scored(keys, scores, example_scores, pareto_fronts(example_scores), suggested)


def _tied_for_equal_content(scores: Floats, candidates: FeatureBatch, view: View) -> Floats:
    """BLAS rounds differently at different places in a batch, which would keep ids from breaking these ties."""
    assert candidates.keys is not None
    checksums = candidates.vectors.view(np.uint32).sum(axis=1, dtype=np.uint64)
    _, groups, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[groups] > 1)
    suspects = suspects[np.argsort(-scores[suspects], kind="stable")]
    best: dict[bytes, float] = {}
    tied = scores.copy()
    for place, item in zip(suspects, view.items(candidates.keys[suspects]), strict=True):
        tied[place] = best.setdefault(item.digest, scores[place])
    return tied


def _checked(ranker: Ranker, scores: Floats, *shape: int) -> Floats:
    scores = np.asarray(scores, np.float64)
    if scores.shape != shape or not np.isfinite(scores).all():
        raise plugin_fault("ranker", ranker.name, "did not return one finite score for each candidate")
    return scores
