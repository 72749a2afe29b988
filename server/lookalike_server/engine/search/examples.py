"""Gives plugins the examples of a search, as they are in its snapshot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL.Image import Image

from lookalike_server.api import (
    Array,
    Box,
    Candidates,
    FeatureBatch,
    Features,
    Indices,
    Item,
)
from lookalike_server.engine.items import key_array
from lookalike_server.engine.search.request import Boxed, Example, Upload
from lookalike_server.engine.search.source import Source
from lookalike_server.engine.validation import Lengths, check_dimensions
from lookalike_server.engine.wording import no_such_item, replaced_meanwhile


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
    def close_up(self) -> Indices:
        return self.upload.close_up if self.upload else np.arange(0)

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
        # A wrong length is the extractor's fault only if it made the vector.
        if example.extracted:
            lengths = lengths or Lengths(view)
            lengths.check(example.features)
            if example.whole:
                lengths.check(example.whole)
        resolved.append(_uploaded(example, source))
        check_dimensions(example.features.vector, info.dimensions or len(resolved[0].features.vector))
    return resolved


def _uploaded(upload: Upload, source: Source) -> Resolved:
    if upload.whole is None or upload.box is None:
        return Resolved(upload.features, -1, upload, source)
    # A part is read small, which gives a poor vector. So its picture's counts too, by the box's share of it.
    left, top, right, bottom = upload.box
    share = (right - left) * (bottom - top)
    vector = share * upload.whole.vector + (1 - share) * upload.features.vector
    whole = Resolved(upload.whole, -1, Upload(upload.whole, upload.fingerprint), source)
    return Resolved(replace(upload.features, vector=vector), -1, upload, source, whole)


def resolve_boxed(crops: Mapping[Boxed, Upload], keys: Mapping[str, int], source: Source) -> dict[str, Resolved]:
    """By id, for the items that still exist."""
    return {each.id: resolve([crop], keys, source)[0] for each, crop in crops.items() if each.id in keys}


def batch_of(examples: Sequence[Resolved], has_regions: bool, none: Candidates) -> FeatureBatch:
    if not examples:
        return none
    regions = FeatureBatch.of([example.features for example in examples]).regions if has_regions else None
    vectors = np.array([example.features.vector for example in examples])
    return FeatureBatch(vectors, regions, key_array([example.key for example in examples]))
