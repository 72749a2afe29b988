"""Holds the named arrays of extractors and rerankers to their contract."""

from collections.abc import Mapping

import numpy as np
from PIL.Image import Image

from lookalike_server.api import Arrays, ArraySource, Extractor
from lookalike_server.code_digest import stamped
from lookalike_server.plugin_errors import blaming, plugin_fault


def versions_of(source: ArraySource) -> dict[str, str]:
    """The versions that its arrays are stored with. They name the plugin, since another may use the same names."""
    return {name: stamped(f"{source.name}/{version}", type(source)) for name, version in source.gives_arrays.items()}


def extract_arrays(source: ArraySource, picture: Image) -> Arrays:
    with blaming(_kind(source), source.name):
        # A copy, so that a plugin that changes the picture spoils nothing for the others.
        return checked_arrays(source, source.extract_arrays(picture.copy()))


def checked_arrays(source: ArraySource, given: Arrays) -> Arrays:
    if not isinstance(given, Mapping) or given.keys() != source.gives_arrays.keys():
        raise plugin_fault(_kind(source), source.name, "returned other arrays than `gives_arrays` names")
    arrays: Arrays = {name: np.array(values, order="C") for name, values in given.items()}
    for name, values in arrays.items():
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise plugin_fault(_kind(source), source.name, f"returned an array '{name}' that is not finite numbers")
    return arrays


def _kind(source: ArraySource) -> str:
    return "extractor" if isinstance(source, Extractor) else "reranker"
