"""Holds what extractors give to the lengths that a collection already has."""

import json

from lookalike_server.api import Features, Reader, Reason, RefusalError
from lookalike_server.engine.items import key_array


class Lengths:
    """A length that the collection has yet to fix is set by the first features that are checked."""

    def __init__(self, reader: Reader) -> None:
        self._spec = reader.info.spec
        regions = reader.regions(key_array([])) if reader.info.dimensions else None
        self._vector = reader.info.dimensions
        self._region = 0 if regions is None else regions.vectors.shape[1]

    def check(self, features: Features) -> None:
        self._vector = self._agreed("a vector", len(features.vector), self._vector)
        if features.regions is not None:
            self._region = self._agreed("regions", features.regions.vectors.shape[1], self._region)

    def _agreed(self, what: str, length: int, fixed: int) -> int:
        if fixed in (0, length):
            return length
        names = [f"'{part['name']}'" for part in json.loads(self._spec.fingerprint)["extractors"]]
        who = f"The extractor {names[0]}" if len(names) == 1 else f"One of the extractors {', '.join(names)}"
        raise RefusalError(
            Reason.PLUGIN_FAILED,
            f"{who} gave {what} of length {length}, but the collection's length is {fixed}. An extractor must give "
            "every picture the same length, and raise its `version` when that changes.",
        )
