"""Resolves examples to features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lookalike_server.api import CollectionInfo, FeatureBatch, Features, Reason, RefusalError, View
from lookalike_server.engine.items import key_array
from lookalike_server.engine.presets import Presets
from lookalike_server.engine.search.request import Example, Search, Upload
from lookalike_server.engine.validation import check_dimensions, unpack_vector
from lookalike_server.engine.wording import invalid, no_such_item, replaced_meanwhile
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.settings import Limits


class UploadReader:
    """Extraction is slow, so it is done before the search takes its snapshot."""

    def __init__(self, presets: Presets, decoder: Decoder, limits: Limits) -> None:
        self._presets = presets
        self._decoder = decoder
        self._limits = limits

    def read(self, search: Search, collection: CollectionInfo) -> Search:
        def read_all(group: str) -> Iterator[Example | Upload]:
            for number, example in enumerate(getattr(search, group), 1):
                if isinstance(example, Upload) or example.id is not None:
                    yield example
                    continue
                try:
                    yield Upload(self._features(example, collection), collection.spec.fingerprint)
                except RefusalError as refusal:
                    raise RefusalError(refusal.reason, f"Example {number} of `{group}`: {refusal}") from None

        return replace(search, like=[*read_all("like")], all_of=[*read_all("all_of")], unlike=[*read_all("unlike")])

    def _features(self, example: Example, collection: CollectionInfo) -> Features:
        if example.vector is not None:
            return Features(unpack_vector(example.vector, self._limits))
        if example.image is None:
            raise invalid("An example is empty. Give it an image, an id or a vector.")
        pipeline = self._presets.pipeline_of(collection)
        if not pipeline.parts:
            raise RefusalError(
                Reason.UNSUPPORTED_QUERY,
                f"'{collection.name}' holds your own vectors, so it cannot read pictures. Give a vector or an id.",
            )
        return pipeline.extract(self._decoder.decode(example.image).picture)


def resolve(examples: Sequence[Example | Upload], keys: Mapping[str, int], view: View) -> FeatureBatch:
    """The features of the examples, in order. `keys` holds those of their ids that exist."""
    info = view.info
    resolved: list[FeatureBatch] = []
    for example in examples:
        if isinstance(example, Upload):
            if example.fingerprint != info.spec.fingerprint:
                raise replaced_meanwhile(info.name)
            resolved.append(FeatureBatch.of([example.features]))
            check_dimensions(example.features.vector, info.dimensions or resolved[0].vectors.shape[1])
        elif example.id is not None and example.id in keys:
            key = key_array([keys[example.id]])
            resolved.append(FeatureBatch(view.vectors(key), view.regions(key), key))
        else:
            raise no_such_item(str(example.id), info.name, "An example given by id must be stored.")
    return FeatureBatch.join(*resolved) if resolved else FeatureBatch(np.empty((0, info.dimensions), np.float32))
