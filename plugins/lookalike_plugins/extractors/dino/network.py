"""Runs the graph."""

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from lookalike_server.api import Floats


class Network:
    """A model from `graph.build_model`. Any number of threads may call it, and each call uses one core."""

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def tokens(self, patches: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        """The class token (dimensions,) and the patch tokens (rows, columns, dimensions) of one picture.

        There are no batches: they would share a quantisation scale, so pictures would affect each other.
        """
        tokens = self._session.run(None, {"patches": patches})[0][0]
        return tokens[0], tokens[1:].reshape(*patches.shape[:2], -1)
