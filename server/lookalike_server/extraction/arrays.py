"""Makes and checks the named arrays of extractors and rerankers."""

import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image

from lookalike_server.api import Array, Arrays, ArraySource, Extractor, RefusalError, StoredArray
from lookalike_server.code_digest import stamped
from lookalike_server.plugin_errors import blaming, plugin_fault

_log = logging.getLogger(__name__)

# The limit on all the arrays that one plugin gives one picture.
ARRAY_BYTES = 1 << 20
ARRAY_TYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)
LABEL_LENGTH = 256
_MOST_ARRAYS = 32


class ArrayMaker:
    """Makes one plugin's arrays as they are stored. `load` does any slow set-up that the plugin needs first."""

    def __init__(self, source: ArraySource, load: Callable[[], None] = lambda: None) -> None:
        self.source = source
        self.load = load
        self.versions = versions_of(source)
        self._logged: set[object] = set()

    def __str__(self) -> str:
        return f"the {_kind(self.source)} '{self.source.name}'"

    def make(self, picture: Image) -> dict[str, StoredArray]:
        self.load()
        try:
            return versioned(checked_arrays(self.source, self.source.extract_arrays(picture.copy())), self.versions)
        except RefusalError:
            raise
        except BaseException as error:  # a panic in a Rust extension is not an `Exception`
            # A plugin may fail in the same way on every picture of a collection, so each way is logged once.
            way = type(error), *((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
            if way not in self._logged:
                self._logged.add(way)
                _log.exception("Could not make the arrays of %s. Further failures like this are not logged.", self)
            fault = f"raised {type(error).__name__}; the server's log has the details"
            raise plugin_fault(_kind(self.source), self.source.name, fault) from error


def versions_of(source: ArraySource) -> dict[str, str]:
    """The versions that its arrays are stored with. They name the plugin, since another may use the same names."""
    given = source.gives_arrays
    if isinstance(given, Mapping) and len(given) <= _MOST_ARRAYS and all(map(is_label, given.values())):
        versions = {name: stamped(f"{source.name}/{version}", type(source)) for name, version in given.items()}
        if all(map(is_label, [*versions, *versions.values()])):
            return versions
    fault = f"must map at most {_MOST_ARRAYS} names to versions in `gives_arrays`, all short and printable"
    raise plugin_fault(_kind(source), source.name, fault)


def versioned(arrays: Arrays, versions: Mapping[str, str]) -> dict[str, StoredArray]:
    return {name: StoredArray(versions[name], values) for name, values in arrays.items()}


def extract_arrays(source: ArraySource, picture: Image) -> Arrays:
    with blaming(_kind(source), source.name):
        # A plugin that changes the picture must not spoil it for the others.
        return checked_arrays(source, source.extract_arrays(picture.copy()))


def checked_arrays(source: ArraySource, given: Arrays) -> Arrays:
    if not isinstance(given, Mapping) or given.keys() != source.gives_arrays.keys():
        found = list(given) if isinstance(given, Mapping) else f"a value of type {type(given).__name__}"
        fault = f"returned other arrays than `gives_arrays` names: {found}, not a dict of {list(source.gives_arrays)}"
        raise plugin_fault(_kind(source), source.name, fault)
    arrays: dict[str, Any] = {name: np.array(values, order="C") for name, values in given.items()}
    for name, values in arrays.items():
        if not is_finite_numbers(values):
            raise plugin_fault(_kind(source), source.name, f"returned an array '{name}' that is not finite numbers")
    if (size := sum(values.nbytes for values in arrays.values())) > ARRAY_BYTES:
        raise plugin_fault(_kind(source), source.name, f"returned arrays of {size:,} bytes; the limit is 1 MiB")
    return arrays


def is_label(text: object) -> bool:
    """Whether it can be an array's name or version."""
    return isinstance(text, str) and 0 < len(text) <= LABEL_LENGTH and text.isprintable()


def is_finite_numbers(values: Array) -> bool:
    return values.dtype.name in ARRAY_TYPES and bool(np.isfinite(values).all())


def _kind(source: ArraySource) -> str:
    return "extractor" if isinstance(source, Extractor) else "reranker"
