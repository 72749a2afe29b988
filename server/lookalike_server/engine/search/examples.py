"""Resolves examples to the features of a snapshot."""

from collections.abc import Mapping, Sequence

import numpy as np

from lookalike_server.api import FeatureBatch, View
from lookalike_server.engine.items import key_array
from lookalike_server.engine.lengths import Lengths
from lookalike_server.engine.search.request import Example, Upload
from lookalike_server.engine.validation import check_dimensions
from lookalike_server.engine.wording import no_such_item, replaced_meanwhile


def resolve(examples: Sequence[Example | Upload], keys: Mapping[str, int], view: View) -> FeatureBatch:
    """The features of the examples, in order. `keys` holds those of their ids that exist."""
    info = view.info
    resolved: list[FeatureBatch] = []
    lengths: Lengths | None = None
    for example in examples:
        if example.id is not None and example.id not in keys:
            raise no_such_item(example.id, info.name, "An example given by id must be stored.")
        if isinstance(example, Upload):
            if example.fingerprint != info.spec.fingerprint:
                raise replaced_meanwhile(info.name)
            resolved.append(FeatureBatch.of([example.features]))
            # A wrong length is the extractor's fault only if it made the vector.
            if example.extracted:
                lengths = lengths or Lengths(view)
                lengths.check(example.features)
            check_dimensions(example.features.vector, info.dimensions or resolved[0].vectors.shape[1])
        elif example.id is not None:
            key = key_array([keys[example.id]])
            resolved.append(FeatureBatch(view.vectors(key), view.regions(key), key))
    return FeatureBatch.join(*resolved) if resolved else FeatureBatch(np.empty((0, info.dimensions), np.float32))
