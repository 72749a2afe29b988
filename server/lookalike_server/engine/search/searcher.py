"""The one path that every search takes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from lookalike_server.api import Backend, Filter, Indices, Query, Ranker, View
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.items import key_array
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.engine.search.examples import resolve
from lookalike_server.engine.search.finishing import finish
from lookalike_server.engine.search.models import Models, models_of
from lookalike_server.engine.search.ranking import check_regions, choose_measure, choose_ranker
from lookalike_server.engine.search.request import Answer, Hit, Search
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.search.uploads import UploadReader
from lookalike_server.engine.where import parse_where
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.settings import Limits


@dataclass
class Progress:
    """What a search keeps for when it starts again after a wait. `read` is the search with its uploads read."""

    read: Search | None = None
    waits: Counter[str] = field(default_factory=Counter)


class Searcher:
    def __init__(
        self, backend: Backend, registry: Registry, presets: Presets, models: Models, decoder: Decoder, limits: Limits
    ) -> None:
        self._backend = backend
        self._registry = registry
        self._presets = presets
        self._models = models
        self._limits = limits
        self._uploads = UploadReader(backend, presets, decoder, limits)

    def search(self, search: Search, progress: Progress | None = None) -> tuple[Answer, Search]:
        """Also returns the search with its uploads read, for a session to ask again."""
        progress = progress or Progress()
        search.check(self._limits)
        where = parse_where(search.where, self._limits)
        with self._backend.view(checked_name(search.collection)) as view:
            info = view.info
        preset = self._presets.preset_of(info)
        ranker = choose_ranker(search, preset, self._registry)
        search = progress.read = progress.read or self._uploads.read(search, info)
        models = models_of(ranker)

        with self._backend.view(search.collection) as view:
            query, retriever, relevant = self._begin(search, ranker, where, view)
            hits: list[Hit] = []
            suggestions: list[Hit] = []
            if view.info.count:
                fitted = {model.name: self._models.fitted(view, model, progress.waits) for model in models}
                query = replace(query, fitted=fitted)
                hits, suggestions = finish(search, ranker, query, retriever, relevant)
            return Answer(hits, suggestions, ranker.name, query.measure.name, view.info.revision), search

    def _begin(
        self, search: Search, ranker: Ranker, where: Filter | None, view: View
    ) -> tuple[Query, Retriever, Indices]:
        """The query, where to get its candidates, and the keys of the items judged relevant."""
        keys = view.find([*search.example_ids, *search.relevant, *search.irrelevant])
        examples, unlike = resolve(search.examples, keys, view), resolve(search.unlike, keys, view)
        has_regions = all(batch.regions is not None for batch in (examples, unlike) if len(batch))
        measure = choose_measure(search, self._presets.preset_of(view.info), ranker, self._registry, has_regions)
        if not has_regions:
            check_regions(ranker, measure, view.info)
            examples, unlike = replace(examples, regions=None), replace(unlike, regions=None)
        with_regions = ranker.needs_regions or ranker.uses_regions or measure.needs_regions or "crop" in search.given_as
        retriever = Retriever(
            view, measure, where, key_array(list(keys.values())), search.exact, with_regions and has_regions
        )
        relevant, irrelevant = (
            _keys_of(set(ids).difference(search.example_ids), keys) for ids in (search.relevant, search.irrelevant)
        )
        query = Query(
            examples,
            unlike,
            retriever.features(relevant),
            retriever.features(irrelevant),
            measure,
            search.mode,
            given_as=search.given_as,
        )
        return query, retriever, relevant


def _keys_of(ids: Iterable[str], keys: Mapping[str, int]) -> Indices:
    """In order of id, so that the order in which judgements are listed changes nothing."""
    return key_array([keys[item_id] for item_id in sorted(ids) if item_id in keys])
