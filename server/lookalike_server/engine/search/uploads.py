"""Reads the examples that are not whole stored items. That is slow, so it comes before the search's snapshot."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from PIL.Image import Image

from lookalike_server.api import Backend, CollectionInfo, Features, Item, Reason, RefusalError, checkpoint
from lookalike_server.engine.plugins.presets import Presets
from lookalike_server.engine.search.request import Example, Search, Upload
from lookalike_server.engine.validation import unpack_vector
from lookalike_server.engine.wording import invalid, no_such_item
from lookalike_server.extraction.decoding import Decoder, cropped, open_working_copy, side_for
from lookalike_server.extraction.pipeline import Pipeline
from lookalike_server.settings import Limits

_MOST_TEXT = 10_000


class UploadReader:
    def __init__(self, backend: Backend, presets: Presets, decoder: Decoder, limits: Limits) -> None:
        self._backend = backend
        self._presets = presets
        self._decoder = decoder
        self._limits = limits

    def read(self, search: Search, collection: CollectionInfo) -> Search:
        def read_all(group: str) -> Iterator[Example | Upload]:
            for number, example in enumerate(getattr(search, group), 1):
                if isinstance(example, Upload) or (example.id is not None and example.crop is None):
                    yield example
                    continue
                try:
                    yield self._upload(example, collection)
                except RefusalError as refusal:
                    raise RefusalError(refusal.reason, f"Example {number} of `{group}`: {refusal}") from None

        return replace(search, like=[*read_all("like")], all_of=[*read_all("all_of")], unlike=[*read_all("unlike")])

    def _upload(self, example: Example, collection: CollectionInfo) -> Upload:
        checkpoint()
        fingerprint = collection.spec.fingerprint
        if example.crop is not None:
            _check_crop(example)
            pipeline = self._for_pictures(collection)
            if example.image is not None:
                whole = self._decoder.decode(example.image, side_for(example.crop)).picture
            else:
                whole = self._working_copy(str(example.id), collection)
            return Upload(pipeline.extract(cropped(whole, example.crop)), fingerprint, "crop", example.id)
        if example.vector is not None:
            return Upload(Features(unpack_vector(example.vector, self._limits)), fingerprint, extracted=False)
        if example.text is not None:
            return Upload(self._text_features(example.text, collection), fingerprint, "text")
        if example.image is None:
            raise invalid("It is empty. Give it an image, an id, a vector or a text.")
        pipeline = self._for_pictures(collection)
        decoded = self._decoder.decode(example.image)
        item = Item("", hashlib.sha256(example.image).digest(), picture=decoded.info)
        return Upload(pipeline.extract(decoded.picture), fingerprint, item=item)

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
