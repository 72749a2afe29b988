"""Makes the records that are stored of pictures: for adds, rebuilds and a cluster's workers alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from PIL.Image import Image

from lookalike_server.api import Item, Record, RefusalError, StoredArray
from lookalike_server.extraction.arrays import ArrayMaker, versioned
from lookalike_server.extraction.decoding import Decoder, encode_working_copy
from lookalike_server.extraction.pipeline import Pipeline

StoredArrays = Mapping[str, StoredArray]


class Draft(NamedTuple):
    """A decoded picture, and all of its record but what the extractors give."""

    picture: Image
    item: Item
    working_copy: bytes | None
    arrays: StoredArrays


def draft_of_file(image: bytes, item: Item, decoder: Decoder, pipeline: Pipeline, keep_copy: bool) -> Draft:
    decoded = decoder.decode(image, inspect=True)
    return Draft(
        decoded.picture,
        replace(item, picture=decoded.info),
        encode_working_copy(decoded.picture) if keep_copy else None,
        with_missing_arrays({}, decoded.picture, pipeline.rerankers),
    )


def records_from(drafts: Sequence[Draft], pipeline: Pipeline) -> list[Record | RefusalError]:
    records: list[Record | RefusalError] = []
    for draft, features in zip(drafts, pipeline.extract_batch([draft.picture for draft in drafts]), strict=True):
        if isinstance(features, RefusalError):
            records.append(features)
        else:
            arrays = {**draft.arrays, **versioned(features.arrays, pipeline.array_versions)}
            records.append(Record(draft.item, features, draft.working_copy, arrays))
    return records


def up_to_date(arrays: StoredArrays, versions: Mapping[str, str]) -> dict[str, StoredArray]:
    return {name: array for name, array in arrays.items() if array.version == versions.get(name)}


def with_missing_arrays(arrays: StoredArrays, picture: Image, makers: Sequence[ArrayMaker]) -> StoredArrays:
    """Leaves out those that cannot be made. The backfill tries them again, and reports a failure."""
    complete = dict(arrays)
    for maker in makers:
        if maker.versions.keys() - arrays.keys():
            with suppress(RefusalError):
                complete |= maker.make(picture)
    return complete
