"""Turns presets into pipelines, and keeps features of different fingerprints apart."""

import logging
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations

from lookalike_server.api import CollectionInfo, CollectionSpec, Part, Preset, Reason, RefusalError
from lookalike_server.engine.plugins.fingerprints import Fingerprints
from lookalike_server.engine.plugins.registry import Registry, instantiate
from lookalike_server.engine.wording import invalid
from lookalike_server.extraction.arrays import ArrayMaker
from lookalike_server.extraction.pipeline import OWN_VECTORS, Pipeline, SharedExtractor
from lookalike_server.plugin_errors import blaming

_log = logging.getLogger(__name__)


def holds_own_vectors(spec: CollectionSpec) -> bool:
    """Known without the preset, which may not be installed."""
    return spec.fingerprint == OWN_VECTORS


def can_be_rebuilt(spec: CollectionSpec) -> bool:
    return spec.keep_copies and not holds_own_vectors(spec)


def _way_out(collection: CollectionInfo, preset: str) -> str:
    if can_be_rebuilt(collection.spec):
        return f"run `{shlex.join(['lookalike', 'rebuild', collection.name, '--preset', preset])}`"
    return "add the items to a new collection"


class Presets:
    def __init__(self, registry: Registry, stopping: threading.Event | None = None) -> None:
        self._registry = registry
        self.fingerprints = Fingerprints(registry)
        self._stopping = stopping or threading.Event()
        self._lock = threading.Lock()
        self._pipelines: dict[str, tuple[Pipeline, str]] = {}
        self._extractors: dict[tuple[str, str], SharedExtractor] = {}
        self._array_versions: dict[CollectionSpec, Mapping[str, str]] = {}

    def pipeline(self, name: str) -> tuple[Pipeline, str]:
        """A preset's pipeline, not yet loaded, and its fingerprint."""
        # A pipeline that exists is read without the lock, since making another may mean reading large weights.
        if name not in self._pipelines:
            with self._lock:
                if name not in self._pipelines:
                    pipeline = self._assemble(self._registry.presets[name])
                    self._pipelines[name] = pipeline, pipeline.fingerprint
        return self._pipelines[name]

    def _assemble(self, preset: Preset) -> Pipeline:
        parts = [(self._shared(part), part.weight) for part in preset.parts]
        pipeline = Pipeline(parts, list(self._rerankers(preset)) if parts else ())
        if sum(part.extractor.gives_regions for part, _ in parts) > 1:
            raise invalid(f"The preset '{preset.name}' has several extractors that give regions; it may have one.")
        for one, other in combinations(pipeline.array_makers, 2):
            if shared := one.versions.keys() & other.versions.keys():
                raise invalid(
                    f"In the preset '{preset.name}', {one} and {other} both give an array named '{min(shared)}'. "
                    "Rename one of the arrays, or leave one of the plugins out."
                )
        return pipeline

    def _rerankers(self, preset: Preset) -> Iterator[ArrayMaker]:
        """A reranker that is missing or broken is left out, so that it fails only the searches that use it."""
        for name in dict.fromkeys(preset.own_rerankers):
            try:
                maker = ArrayMaker(instantiate(self._registry.rerankers, name, {}))
            except RefusalError as refusal:
                _log.warning("The preset '%s' stores no arrays for the reranker '%s'. %s", preset.name, name, refusal)
            else:
                if maker.versions:
                    yield maker

    def _shared(self, part: Part) -> SharedExtractor:
        extractor = instantiate(self._registry.extractors, part.extractor, part.options)
        with blaming("extractor", extractor.name):
            identity = extractor.name, extractor.options.model_dump_json()
        return self._extractors.setdefault(identity, SharedExtractor(extractor, self._stopping))

    def preset_of(self, collection: CollectionInfo) -> Preset:
        try:
            return self._registry.presets[collection.spec.preset]
        except RefusalError:
            raise RefusalError(
                Reason.FINGERPRINT_MISMATCH,
                f"'{collection.name}' was made with the preset '{collection.spec.preset}', which is not installed. "
                f"Its data is intact: install that preset's plugin again, or {_way_out(collection, 'NAME')}.",
            ) from None

    def pipeline_of(self, collection: CollectionInfo) -> Pipeline:
        """The pipeline whose features may join the collection's."""
        pipeline, fingerprint = self.pipeline(self.preset_of(collection).name)
        if not self.fingerprints.compare(fingerprint, collection.spec.fingerprint):
            raise RefusalError(
                Reason.FINGERPRINT_MISMATCH,
                f"The preset '{collection.spec.preset}' has changed since '{collection.name}' was made, so new "
                "features would not compare with the stored ones. Its data is intact and can be searched by id. "
                f"Restore the earlier plugin, weights or settings, or {_way_out(collection, collection.spec.preset)}.",
            )
        return pipeline

    def array_versions(self, collection: CollectionInfo) -> Mapping[str, str]:
        """The names and versions of the arrays that its extractors give. Empty if its preset is missing or changed."""
        if (versions := self._array_versions.get(collection.spec)) is None:
            try:
                versions = self.pipeline_of(collection).extractor_versions
            except RefusalError as refusal:
                # Other failures, such as missing weights, are not cached: they may be put right while the server runs.
                if refusal.reason != Reason.FINGERPRINT_MISMATCH:
                    return {}
                versions = {}
            self._array_versions[collection.spec] = versions
        return versions

    def pinned(self, spec: CollectionSpec) -> str:
        """The fingerprint to store for this spec. See `Fingerprints.pinned`."""
        own = ""
        with suppress(RefusalError):
            parts = self._registry.presets[spec.preset].parts
            if any(self._registry.extractors[part.extractor].weights_options for part in parts):
                _, own = self.pipeline(spec.preset)
        return self.fingerprints.pinned(spec.fingerprint, own)
