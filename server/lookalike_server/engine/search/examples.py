"""Turns the examples that a caller gives into features: uploads before the snapshot, and stored items within it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace

from PIL.Image import Image

from lookalike_server.api import (
    Array,
    Arrays,
    Backend,
    CollectionInfo,
    FeatureBatch,
    Features,
    Item,
    Reason,
    RefusalError,
    Reranker,
    checkpoint,
)
from lookalike_server.engine.items import key_array
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.search.request import Example, Search, Upload
from lookalike_server.engine.search.source import Source
from lookalike_server.engine.validation import Lengths, check_dimensions, unpack_vector
from lookalike_server.engine.wording import invalid, no_such_item, replaced_meanwhile
from lookalike_server.extraction.arrays import extract_arrays
from lookalike_server.extraction.decoding import Decoder, cropped, open_working_copy, side_for
from lookalike_server.extraction.pipeline import Pipeline
from lookalike_server.settings import Limits
from lookalike_server.thread_pools import limit_this_thread

_MOST_TEXT = 10_000


class UploadReader:
    def __init__(self, backend: Backend, presets: Presets, decoder: Decoder, limits: Limits) -> None:
        self._backend = backend
        self._presets = presets
        self._decoder = decoder
        self._limits = limits
        self._pool = ThreadPoolExecutor(1, "lookalike-arrays", limit_this_thread)

    def close(self) -> None:
        self._pool.shutdown()

    def read(self, search: Search, collection: CollectionInfo, makers: Sequence[Reranker], keep: bool) -> None:
        """Uploaded pictures gain the arrays of `makers`, and stay in memory if they are to `keep`."""

        def read_all(group: str) -> Iterator[Example | Upload]:
            for number, example in enumerate(getattr(search, group), 1):
                if isinstance(example, Upload) or (example.id is not None and example.crop is None):
                    yield example
                    continue
                try:
                    upload = self._upload(example, collection, makers)
                    upload.picture = upload.picture if keep else None
                    yield upload
                except RefusalError as refusal:
                    raise RefusalError(refusal.reason, f"Example {number} of `{group}`: {refusal}") from None

        # In place, so that the files are freed, and are not read again if the search has to wait and start over.
        search.like, search.all_of, search.unlike = [*read_all("like")], [*read_all("all_of")], [*read_all("unlike")]

    def _upload(self, example: Example, collection: CollectionInfo, makers: Sequence[Reranker]) -> Upload:
        checkpoint()
        fingerprint = collection.spec.fingerprint
        if example.crop is not None:
            _check_crop(example)
            pipeline = self._for_pictures(collection)
            if example.image is not None:
                whole = self._decoder.decode(example.image, side_for(example.crop)).picture
            else:
                whole = self._working_copy(str(example.id), collection)
            part = cropped(whole, example.crop)
            return Upload(self._features(part, pipeline, makers), fingerprint, "crop", example.id, picture=part)
        if example.vector is not None:
            return Upload(Features(unpack_vector(example.vector, self._limits)), fingerprint, extracted=False)
        if example.text is not None:
            return Upload(self._text_features(example.text, collection), fingerprint, "text", text=example.text)
        if example.image is None:
            raise invalid("It is empty. Give it an image, an id, a vector or a text.")
        pipeline = self._for_pictures(collection)
        decoded = self._decoder.decode(example.image)
        item = Item("", hashlib.sha256(example.image).digest(), picture=decoded.info)
        return Upload(
            self._features(decoded.picture, pipeline, makers), fingerprint, item=item, picture=decoded.picture
        )

    def _features(self, picture: Image, pipeline: Pipeline, makers: Sequence[Reranker]) -> Features:
        """The rerankers' arrays are made meanwhile, on another core if one is free."""

        def arrays() -> Arrays:
            return {name: each for maker in makers for name, each in extract_arrays(maker, picture).items()}

        pipeline.load()
        meanwhile = self._pool.submit(copy_context().run, arrays)
        features = pipeline.extract(picture)
        return replace(features, arrays={**features.arrays, **(arrays() if meanwhile.cancel() else meanwhile.result())})

    def _for_pictures(self, collection: CollectionInfo) -> Pipeline:
        pipeline = self._presets.pipeline_of(collection)
        if not pipeline.parts:
            raise _unsupported(
                f"'{collection.name}' holds your own vectors, so it cannot read pictures. Give a vector or an id."
            )
        return pipeline

    def _text_features(self, text: str, collection: CollectionInfo) -> Features:
        if not text.strip() or len(text) > _MOST_TEXT:
            raise invalid(f"A text must not be empty, or longer than {_MOST_TEXT:,} characters.")
        pipeline = self._presets.pipeline_of(collection)
        pipeline.load()
        if not pipeline.reads_text:
            raise _unsupported(
                f"The preset '{collection.spec.preset}' of '{collection.name}' cannot read text. "
                "Use a collection with the preset 'siglip', which needs the `torch` extra."
            )
        return pipeline.extract_text(text)

    def _working_copy(self, item_id: str, collection: CollectionInfo) -> Image:
        with self._backend.view(collection.name) as view:
            if (key := view.find([item_id]).get(item_id)) is None:
                raise no_such_item(item_id, collection.name, "An example given by id must be stored.")
            copy = view.working_copy(key)
        if copy is None:
            raise _unsupported(f"'{collection.name}' keeps no working copies to crop. Crop the picture's file instead.")
        return open_working_copy(copy)


@dataclass(slots=True)
class Resolved:
    """An example as plugins see it, which is `api.Example`: an upload, or else the stored item under `key`."""

    features: Features
    key: int
    upload: Upload | None
    source: Source

    @property
    def item(self) -> Item | None:
        return self.upload.item if self.upload else self.source.items(key_array([self.key]))[0]

    @property
    def text(self) -> str | None:
        return self.upload.text if self.upload else None

    def picture(self) -> Image | None:
        if self.upload:
            # A session keeps it for later rounds.
            return self.upload.picture and self.upload.picture.copy()
        return self.source.pictures(key_array([self.key]))[0]

    def array(self, name: str) -> Array | None:
        return self.features.arrays.get(name) if self.upload else self.source.arrays(key_array([self.key]), name)[0]


def resolve(examples: Sequence[Example | Upload], keys: Mapping[str, int], source: Source) -> list[Resolved]:
    """`keys` holds those of the examples' ids that exist."""
    view, info = source.view, source.view.info
    for example in examples:
        if example.id is not None and example.id not in keys:
            raise no_such_item(example.id, info.name, "An example given by id must be stored.")
    stored: Iterator[Features] = iter(())
    if own := [keys[str(example.id)] for example in examples if isinstance(example, Example)]:
        stored = iter(FeatureBatch(view.vectors(key_array(own)), view.regions(key_array(own))))
    resolved: list[Resolved] = []
    lengths: Lengths | None = None
    for example in examples:
        if isinstance(example, Example):
            resolved.append(Resolved(next(stored), keys[str(example.id)], None, source))
            continue
        if example.fingerprint != info.spec.fingerprint:
            raise replaced_meanwhile(info.name)
        resolved.append(Resolved(example.features, -1, example, source))
        # A wrong length is the extractor's fault only if it made the vector.
        if example.extracted:
            lengths = lengths or Lengths(view)
            lengths.check(example.features)
        check_dimensions(example.features.vector, info.dimensions or len(resolved[0].features.vector))
    return resolved


def _check_crop(example: Example) -> None:
    if example.crop is None or (example.image is None and example.id is None):
        raise invalid("Only an image or an id can be cropped.")
    left, top, right, bottom = example.crop
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise invalid(
            f"A box is left < right and top < bottom, as fractions from 0 to 1, not pixels. This is {example.crop}."
        )


def _unsupported(message: str) -> RefusalError:
    return RefusalError(Reason.UNSUPPORTED_QUERY, message)
