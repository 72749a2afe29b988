"""Resolves examples to features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lookalike_server.api import CollectionInfo, FeatureBatch, Features, Reason, RefusalError
from lookalike_server.engine.items import key_array
from lookalike_server.engine.presets import Presets
from lookalike_server.engine.search.request import Example
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.validation import check_dimensions, unpack_vector
from lookalike_server.engine.wording import invalid, no_such_item
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.settings import Limits


@dataclass(frozen=True)
class Uploads:
    """The features of the examples that are not stored items. They are made before a snapshot is taken."""

    fingerprint: str
    features: Mapping[Example, Features]


class ExampleReader:
    def __init__(self, presets: Presets, decoder: Decoder, limits: Limits) -> None:
        self._presets = presets
        self._decoder = decoder
        self._limits = limits

    def read(self, collection: CollectionInfo, examples: Sequence[Example]) -> Uploads:
        uploads = dict.fromkeys(example for example in examples if example.id is None)
        return Uploads(
            collection.spec.fingerprint, {example: self._features(collection, example) for example in uploads}
        )

    def _features(self, collection: CollectionInfo, example: Example) -> Features:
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


def resolve(
    examples: Sequence[Example], uploads: Uploads, keys: Mapping[str, int], retriever: Retriever
) -> FeatureBatch:
    """The features of the examples, in order. `keys` holds those of their ids that exist."""
    info = retriever.view.info
    resolved = []
    for example in examples:
        if example.id is None:
            resolved.append(uploads.features[example])
            check_dimensions(resolved[-1].vector, info.dimensions or len(resolved[0].vector))
        elif example.id in keys:
            resolved.append(retriever.features(key_array([keys[example.id]]))[0])
        else:
            raise no_such_item(example.id, info.name, "An example given by id must be stored.")
    return FeatureBatch.of(resolved) if resolved else retriever.features(key_array([]))
