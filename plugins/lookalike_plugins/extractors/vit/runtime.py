"""Runs a model of `graph` on ONNX Runtime, which is imported late so that other presets do not load it."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import distributions
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_plugins.extractors.vit.cache import cached
from lookalike_server.api import Floats

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_GPU_BATCH = 16

Provider = str | tuple[str, dict[str, str]]
logger = logging.getLogger(__name__)


class Network:
    """Any number of threads may call it, and each call uses one core."""

    def __init__(self, model: bytes, provider: Provider = _CPU) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=[provider])
        # The session would keep a second copy of the weights, only to fall back with.
        self._session.disable_fallback()
        self._session._model_bytes = None
        (self._input,) = self._session.get_inputs()
        self.batch_size = _GPU_BATCH if self._input.shape[0] == "pictures" else 1

    @classmethod
    def for_pictures(cls, name: str, build: Callable[[bool], bytes], grid: tuple[int, int, int]) -> Self:
        """In float32 on a GPU that can run a batch of patches of this `grid`, and otherwise in int8 on the CPU.

        `build` is told whether it is for int8.
        """
        if gpu := find_gpu():
            model = cached(f"{name}.float32.model", lambda: build(False))
            try:
                (network := cls(model, gpu)).run(np.zeros((_GPU_BATCH, *grid), np.uint8))
            except Exception as error:  # ONNX Runtime's errors have no base class of their own.
                logger.warning("Using the CPU, since the GPU cannot run the model: %s", error)
            else:
                return network
        return cls(cached(f"{name}.model", lambda: build(True)))

    def run(self, values: NDArray[Any]) -> Floats:
        output: Floats = self._session.run(None, {self._input.name: values})[0]
        return output

    def tokens(self, pictures: Sequence[NDArray[np.uint8]]) -> list[Floats]:
        """Each picture's (tokens, dimensions), from its patches. Those with the same grid share a batch."""
        if self.batch_size == 1:
            return [self.run(patches)[0] for patches in pictures]
        grids, tokens = defaultdict(list), dict[int, Floats]()
        for place, patches in enumerate(pictures):
            grids[patches.shape].append(place)
        for places in grids.values():
            tokens |= zip(places, self.run(np.stack([pictures[place] for place in places])), strict=True)
        return [tokens[place] for place in range(len(pictures))]


def split_patches(picture: Image, side: int) -> NDArray[np.uint8]:
    """(rows, columns, a patch's RGB values row by row)."""
    rows, columns = picture.height // side, picture.width // side
    return np.asarray(picture).reshape(rows, side, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)


@cache
def find_gpu() -> Provider | None:
    """A build for CUDA offers it whether or not there is a GPU, so only starting a session tells."""
    import onnxruntime

    if _CUDA not in onnxruntime.get_available_providers():
        if any(distributions(name="onnxruntime-gpu")):
            logger.warning(
                "Using the CPU, since `onnxruntime` has overwritten the `gpu` extra. Run `pip uninstall onnxruntime`, "
                "then `pip install --force-reinstall --no-deps onnxruntime-gpu`."
            )
        return None
    from lookalike_plugins.extractors.vit.graph import empty_model

    # TF32 would round enough for the size of a batch to show in its features.
    provider = _CUDA, {"use_tf32": "0"}
    # ONNX Runtime prints its troubles, which would spoil a command's output.
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()
        probe = onnxruntime.InferenceSession(empty_model(), providers=[provider, _CPU])
    if _CUDA in probe.get_providers():
        logger.info("Using the GPU for pictures.")
        return provider
    logger.warning("Using the CPU, since ONNX Runtime found no GPU that it can use.")
    return None
