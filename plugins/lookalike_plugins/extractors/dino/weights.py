"""The publisher's weights of DINOv2-small."""

from functools import partial

from lookalike_plugins.extractors.vit.hub import Download
from lookalike_plugins.extractors.vit.tensors import Weights, fetch_tensors

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"

_part = partial(Download, "DINOv2-small", REPOSITORY, REVISION, "model.safetensors")
_HEADER = _part(0, 23_656, "c3efd6c7983a832acfdb2319c927113335e6ca88276275c0cbe9d8f33413bf4d")
_TENSORS = _part(23_656, 88_226_304, "b1820a25d8ef5e4c63a42f8f534586d66ec4b5e7d44c7c01598dff6b292c121e")


def fetch_weights() -> Weights:
    """The weights, downloaded first if they are missing or damaged."""
    return fetch_tensors(_HEADER, _TENSORS)[0]
