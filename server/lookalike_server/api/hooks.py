"""The hooks by which a package, named in the entry-point group `lookalike`, hands over its plugins."""

from collections.abc import Iterable
from typing import Protocol

import pluggy

from lookalike_server.api.backend import Backend
from lookalike_server.api.extractor import Extractor
from lookalike_server.api.measure import Measure
from lookalike_server.api.preset import Preset
from lookalike_server.api.ranker import Ranker
from lookalike_server.api.reranker import Reranker

hookimpl = pluggy.HookimplMarker("lookalike")
_hookspec = pluggy.HookspecMarker("lookalike")


class Hooks(Protocol):
    @_hookspec
    def lookalike_extractors(self) -> Iterable[type[Extractor]]: ...

    @_hookspec
    def lookalike_measures(self) -> Iterable[type[Measure]]: ...

    @_hookspec
    def lookalike_rankers(self) -> Iterable[type[Ranker]]: ...

    @_hookspec
    def lookalike_rerankers(self) -> Iterable[type[Reranker]]: ...

    @_hookspec
    def lookalike_presets(self) -> Iterable[Preset]: ...

    @_hookspec
    def lookalike_backends(self) -> Iterable[type[Backend]]: ...
