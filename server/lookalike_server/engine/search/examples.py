"""Turns the examples that a caller gives into features: uploads before the snapshot, and stored items within it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial

from PIL.Image import Image

from lookalike_server.api import (
    Array,
    Arrays,
    Backend,
    Box,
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
from lookalike_server.engine.search.request import Boxed, Example, Search, Upload
from lookalike_server.engine.search.source import Source
from lookalike_server.engine.validation import Lengths, check_dimensions, unpack_vector
from lookalike_server.engine.wording import invalid, no_such_item, quoted, replaced_meanwhile
from lookalike_server.extraction.arrays import extract_arrays
from lookalike_server.extraction.decoding import WORKING_SIZE, Decoder, cropped, open_working_copy, side_for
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

        # An `unlike` is read once, so how it is read must not hang on the judgements.
        as_parts = bool(search.allows_parts) and search.has_crop

        def read_all(group: str) -> Iterator[Example | Upload]:
            for number, example in enumerate(getattr(search, group), 1):
                if isinstance(example, Upload) or (example.id is not None and example.crop is None):
                    yield example
                    continue
                try:
                    upload = self._upload(example, collection, makers, as_parts)
                    upload.picture = upload.picture if keep else None
                    yield upload
                except RefusalError as refusal:
                    raise RefusalError(refusal.reason, f"Example {number} of `{group}`: {refusal}") from None

        # In place, so that the files are freed, and are not read again if the search has to wait and start over.
        search.like, search.all_of, search.unlike = [*read_all("like")], [*read_all("all_of")], [*read_all("unlike")]
        search.boxed = {
            each: search.boxed[each] if each in search.boxed else self._judged(each, collection)
            for each in search.to_box
        }

    def _judged(self, boxed: Boxed, collection: CollectionInfo) -> Upload | None:
        item_id, box, as_part = boxed
        try:
            return replace(self._upload(Example(id=item_id, crop=box), collection, (), as_part), picture=None)
        except RefusalError as refusal:
            if refusal.reason == Reason.ITEM_NOT_FOUND:
                return None
            raise RefusalError(refusal.reason, f"The box on {quoted(item_id)}: {refusal}") from None

    def _upload(
        self, example: Example, collection: CollectionInfo, makers: Sequence[Reranker], as_part: bool
    ) -> Upload:
        checkpoint()
        fingerprint = collection.spec.fingerprint
        if example.crop is not None:
            return self._crop(example, example.crop, collection, makers, as_part)
        if example.vector is not None:
            return Upload(Features(unpack_vector(example.vector, self._limits)), fingerprint, extracted=False)
        if example.text is not None:
            return Upload(self._text_features(example.text, collection), fingerprint, "text", text=example.text)
        if example.image is None:
            raise invalid("It is empty. Give it an image, an id, a vector or a text.")
        pipeline = self._for_pictures(collection)
        decoded = self._decoder.decode(example.image)
        item = Item("", hashlib.sha256(example.image).digest(), picture=decoded.info)
        features = self._with_arrays(partial(pipeline.extract, decoded.picture), decoded.picture, makers)
        return Upload(features, fingerprint, item=item, picture=decoded.picture)

    def _crop(
        self, example: Example, box: Box, collection: CollectionInfo, makers: Sequence[Reranker], as_part: bool
    ) -> Upload:
        _check_crop(example)
        pipeline, fingerprint = self._for_pictures(collection), collection.spec.fingerprint
        if example.image is not None:
            picture = self._decoder.decode(example.image, side_for(box)).picture
        else:
            picture = self._working_copy(str(example.id), collection)
        part = cropped(picture, box)
        extract = partial(pipeline.extract_part, picture, box) if as_part else partial(pipeline.extract, part)
        upload = Upload(
            self._with_arrays(extract, part, makers), fingerprint, "crop", example.id, picture=part, box=box
        )
        if as_part and example.image is None:
            upload.whole = Example(id=example.id)
        elif as_part:
            picture.thumbnail((WORKING_SIZE, WORKING_SIZE))
            upload.whole = Upload(pipeline.extract(picture), fingerprint)
        return upload

    def _with_arrays(self, extract: Callable[[], Features], picture: Image, makers: Sequence[Reranker]) -> Features:
        """The rerankers' arrays are made meanwhile, on another core if one is free."""

        def arrays() -> Arrays:
            return {name: each for maker in makers for name, each in extract_arrays(maker, picture).items()}

        meanwhile = self._pool.submit(copy_context().run, arrays)
        features = extract()
        return replace(features, arrays={**features.arrays, **(arrays() if meanwhile.cancel() else meanwhile.result())})

    def _for_pictures(self, collection: CollectionInfo) -> Pipeline:
        pipeline = self._presets.pipeline_of(collection)
        if not pipeline.parts:
            raise _unsupported(
                f"'{collection.name}' holds your own vectors, so it cannot read pictures. Give a vector or an id."
            )
        pipeline.load()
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
    whole: "Resolved | None" = None

    @property
    def box(self) -> Box | None:
        return self.upload.box if self.upload else None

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
        resolved.append(
            _part(example, keys, source) if example.whole else Resolved(example.features, -1, example, source)
        )
        # A wrong length is the extractor's fault only if it made the vector.
        if example.extracted:
            lengths = lengths or Lengths(view)
            lengths.check(example.features)
        check_dimensions(example.features.vector, info.dimensions or len(resolved[0].features.vector))
    return resolved


def _part(crop: Upload, keys: Mapping[str, int], source: Source) -> Resolved:
    """A part is read small, which gives a poor vector. So its picture's counts too, by the box's share of it."""
    assert crop.whole is not None
    assert crop.box is not None
    (whole,), (left, top, right, bottom) = resolve([crop.whole], keys, source), crop.box
    share = (right - left) * (bottom - top)
    vector = share * whole.features.vector + (1 - share) * crop.features.vector
    return Resolved(replace(crop.features, vector=vector), -1, crop, source, whole)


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
