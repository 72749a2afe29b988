"""The one path that every search takes."""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np

from lookalike_server.api import (
    Backend,
    FeatureBatch,
    Filter,
    Floats,
    Indices,
    Measure,
    Query,
    Ranker,
    Reason,
    RefusalError,
    View,
)
from lookalike_server.blame import blaming, plugin_fault
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.items import key_array
from lookalike_server.engine.presets import Presets
from lookalike_server.engine.registry import Registry, instantiate
from lookalike_server.engine.search.examples import ExampleReader, Uploads, resolve
from lookalike_server.engine.search.ordering import Ordering
from lookalike_server.engine.search.request import Answer, Search
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.where import parse_where
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.settings import Limits


class Searcher:
    def __init__(
        self, backend: Backend, registry: Registry, presets: Presets, decoder: Decoder, limits: Limits
    ) -> None:
        self._backend = backend
        self._registry = registry
        self._presets = presets
        self._limits = limits
        self._examples = ExampleReader(presets, decoder, limits)

    def search(self, search: Search) -> Answer:
        search.check(self._limits)
        where = parse_where(search.where, self._limits)
        while True:
            with self._backend.view(checked_name(search.collection)) as view:
                info = view.info
            preset = self._presets.preset_of(info)
            measure = instantiate(self._registry.measures, search.measure or preset.measure, {})
            name = preset.like_ranker if search.ranker in ("", "auto") else search.ranker
            ranker = instantiate(self._registry.rankers, name, search.options)
            uploads = self._examples.read(info, [*search.like, *search.unlike])
            with self._backend.view(search.collection) as view:
                # Otherwise the collection was replaced while the uploads were read.
                if view.info.spec == info.spec:
                    return _answer(search, view, where, uploads, ranker, measure)


def _answer(
    search: Search, view: View, where: Filter | None, uploads: Uploads, ranker: Ranker, measure: Measure
) -> Answer:
    example_ids = [example.id for example in (*search.like, *search.unlike) if example.id is not None]
    keys = view.find([*example_ids, *search.relevant, *search.irrelevant])
    with_regions = ranker.needs_regions or measure.needs_regions
    retriever = Retriever(view, measure, where, key_array(list(keys.values())), search.exact, with_regions)
    relevant = _keys_of(set(search.relevant).difference(example_ids), keys)
    query = Query(
        examples=resolve(search.like, uploads, keys, retriever),
        unlike=resolve(search.unlike, uploads, keys, retriever),
        relevant=retriever.features(relevant),
        irrelevant=retriever.features(_keys_of(set(search.irrelevant).difference(example_ids), keys)),
        measure=measure,
    )
    _check_regions(ranker, measure, query, view)
    if not view.info.count:
        return Answer([], ranker.name, measure.name, view.info.revision)

    with blaming("ranker", ranker.name):
        pool = np.unique(np.concatenate([key_array([]), *retriever.nearest(ranker.probes(query))]))
    scores = _scores(ranker, query, retriever.features(pool))

    if search.unjudged_only:
        relevant = relevant[:0]
    elif where is not None:
        relevant = relevant[[where.matches(item.metadata) for item in view.items(relevant)]]
    floor = -np.inf if search.min_similarity is None else search.min_similarity
    stop = search.offset + search.limit
    hits = Ordering(retriever, query.examples, floor).hits(relevant, pool, scores, stop)
    return Answer(list(islice(hits, search.offset, stop)), ranker.name, measure.name, view.info.revision)


def _keys_of(ids: Iterable[str], keys: Mapping[str, int]) -> Indices:
    """In order of id, so that the order in which judgements are listed changes nothing."""
    return key_array([keys[item_id] for item_id in sorted(ids) if item_id in keys])


def _check_regions(ranker: Ranker, measure: Measure, query: Query, view: View) -> None:
    if not (ranker.needs_regions or measure.needs_regions):
        return
    if any(len(batch) and batch.regions is None for batch in (query.examples, query.unlike)):
        who = f"ranker '{ranker.name}'" if ranker.needs_regions else f"measure '{measure.name}'"
        raise RefusalError(
            Reason.UNSUPPORTED_QUERY,
            f"The {who} compares regions, and an example has none. Search with pictures or ids, in a collection whose "
            f"preset gives regions, such as 'dino'; '{view.info.name}' has the preset '{view.info.spec.preset}'.",
        )


def _scores(ranker: Ranker, query: Query, candidates: FeatureBatch) -> Floats:
    if not len(candidates):
        return np.empty(0)
    with blaming("ranker", ranker.name):
        scores = np.asarray(ranker.rank(query, candidates).scores, np.float64)
    if scores.shape != (len(candidates),) or not np.isfinite(scores).all():
        raise plugin_fault("ranker", ranker.name, "did not return one finite score for each candidate")
    return scores
