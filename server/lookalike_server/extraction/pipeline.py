"""Runs a preset's extractors on a picture and joins what they give."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL.Image import Image

from lookalike_server.api import Extractor, Features, Floats, Regions
from lookalike_server.api.cancellation import wait_for
from lookalike_server.code_digest import stamped
from lookalike_server.extraction.arrays import checked_arrays, versions_of
from lookalike_server.extraction.decoding import DECODING_VERSION
from lookalike_server.plugin_errors import blaming, plugin_fault
from lookalike_server.thread_pools import limit_this_thread

# Sums of squares must fit in float32.
_LARGEST = 1e15


class SharedExtractor:
    """An extractor that is loaded once, however many presets use it, and whose output is checked."""

    def __init__(self, extractor: Extractor, stopping: threading.Event) -> None:
        self.extractor = extractor
        self._stopping = stopping
        self._lock = threading.Lock()
        self._loading: Future[None] | None = None

    def load(self) -> None:
        """Loading may be a long download, so it has a thread of its own that a stopping server leaves behind."""
        with self._lock:
            if self._loading is None or (self._loading.done() and self._loading.exception()):
                self._loading = Future()
                threading.Thread(target=self._load, args=[self._loading], name="lookalike-load", daemon=True).start()
            loading = self._loading
        wait_for(loading, self._stopping)

    def _load(self, loading: Future[None]) -> None:
        try:
            limit_this_thread()
            with blaming("extractor", self.extractor.name):
                self.extractor.load()
        except BaseException as error:
            loading.set_exception(error)
        else:
            loading.set_result(None)

    def extract(self, picture: Image) -> Features:
        self.load()
        with blaming("extractor", self.extractor.name):
            # A copy, or one that changes the picture would spoil the other parts and the working copy.
            features = self.extractor.extract(picture.copy())
            if not isinstance(features, Features):
                raise plugin_fault("extractor", self.extractor.name, "did not return Features")
            vector, regions = self._checked("a vector", features.vector, None), self._checked_regions(features)
            return Features(vector, regions, checked_arrays(self.extractor, features.arrays))

    def extract_text(self, text: str) -> Floats:
        self.load()
        with blaming("extractor", self.extractor.name):
            return self._checked("a vector", self.extractor.extract_text(text).vector, None)

    def _checked_regions(self, features: Features) -> Regions | None:
        regions = features.regions
        if (regions is not None) != self.extractor.gives_regions:
            raise plugin_fault("extractor", self.extractor.name, "returned regions at odds with `gives_regions`")
        if regions is None:
            return None
        vectors = self._checked("region vectors", regions.vectors, None, None)
        weights = self._checked("region weights", regions.weights, len(vectors))
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-3:
            raise plugin_fault("extractor", self.extractor.name, "returned region weights that are not shares of 1")
        return Regions(vectors, weights, self._checked("region boxes", regions.boxes, len(vectors), 4))

    def _checked(self, what: str, values: Floats, *shape: int | None) -> Floats:
        array = np.array(values, np.float32)
        fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
        if not fits or not array.size:
            raise plugin_fault("extractor", self.extractor.name, f"returned {what} of the wrong shape, {array.shape}")
        if not np.isfinite(array).all():
            raise plugin_fault("extractor", self.extractor.name, f"returned {what} with NaN or infinity")
        if np.abs(array).max() > _LARGEST:
            raise plugin_fault("extractor", self.extractor.name, f"returned {what} with values beyond ±1e15")
        return array


@dataclass(frozen=True)
class Pipeline:
    """Extractors with their weights. Without any, the caller brings the vectors."""

    parts: Sequence[tuple[SharedExtractor, float]]

    @property
    def fingerprint(self) -> str:
        """All that decides the features. `engine.plugins.fingerprints` says whether two of these compare."""
        if not self.parts:
            return "vectors"
        extractors = [
            {
                "name": part.extractor.name,
                "version": stamped(part.extractor.version, type(part.extractor)),
                "options": part.extractor.options.model_dump(mode="json"),
                "weight": weight,
            }
            for part, weight in self.parts
        ]
        return json.dumps({"decoding": DECODING_VERSION, "extractors": extractors}, sort_keys=True)

    def load(self) -> None:
        for part, _ in self.parts:
            part.load()

    def extract(self, picture: Image) -> Features:
        outputs = [(part.extract(picture), weight) for part, weight in self.parts]
        return Features(
            np.concatenate([features.vector * np.float32(weight) for features, weight in outputs]),
            next((features.regions for features, _ in outputs if features.regions is not None), None),
            {name: values for features, _ in outputs for name, values in features.arrays.items()},
        )

    @cached_property
    def array_versions(self) -> dict[str, str]:
        """Of the extractors' arrays, by name."""
        return {name: version for part, _ in self.parts for name, version in versions_of(part.extractor).items()}

    @property
    def reads_text(self) -> bool:
        """Known once it is loaded."""
        return bool(self.parts) and all(part.extractor.reads_text for part, _ in self.parts)

    def extract_text(self, text: str) -> Features:
        return Features(np.concatenate([part.extract_text(text) * np.float32(weight) for part, weight in self.parts]))
