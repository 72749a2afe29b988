"""Rewrites a transformer's weights into an equal network that is shorter and quantises better.

Pixel scaling, layer scales and the layer norms' gains and biases are folded into linear layers. A few
channels of the residual stream are far larger than the rest, and would leave those few int8 levels. So the
stream is kept centred and rotated, which spreads them over all channels (as in QuaRot, Ashkboos and others,
2024). On a centred stream a layer norm is an RMS norm, and that commutes with the rotation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
from scipy.fft import dct

from lookalike_plugins.extractors.vit.tensors import Weights
from lookalike_server.api import Floats

HEAD_SIZE = 64


@dataclass(frozen=True, eq=False)
class Linear:
    """x @ matrix + bias."""

    matrix: Floats
    bias: Floats

    @staticmethod
    def of(matrix: Floats) -> "Linear":
        return Linear(matrix, np.zeros(matrix.shape[1]))

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.matrix @ other.matrix, self.bias @ other.matrix + other.bias)


@dataclass(frozen=True, eq=False)
class Block:
    """One transformer block. `query_key_value` and `expand` read the RMS-normalised stream."""

    query_key_value: Linear
    attention_output: Linear
    expand: Linear
    contract: Linear


@dataclass(frozen=True)
class Names:
    """What a model calls its layers, as `transformers` saves them. Those after `blocks` are within a block."""

    final_norm: str
    blocks: str
    norms: tuple[str, str]
    query_key_value: tuple[str, str, str]
    attention_output: str
    layer_scales: tuple[str, str] | None = None


class Layers:
    """The rewritten layers. Each is made when it is asked for, so that few weights are in memory at once."""

    def __init__(self, weights: Weights, names: Names) -> None:
        self._weights, self._names = weights, names
        self.dimensions = len(weights[f"{names.final_norm}.weight"])
        rotation = _rotation(self.dimensions)
        self._into_stream = Linear.of(rotation - rotation.mean(axis=0))
        self._out_of_stream = Linear.of(rotation.T)

    def input(self) -> Linear:
        """From the model's own tokens to the stream."""
        return self._into_stream

    def patch_embedding(self, name: str, mean: Floats, spread: Floats) -> Linear:
        """From a patch's RGB values, 0 to 255 and row by row. `mean` and `spread` are on that scale."""
        kernel = self._weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        matrix = (kernel / spread[:, None]).reshape(-1, self.dimensions)
        return Linear(matrix, self._weights[f"{name}.bias"] - np.resize(mean, len(matrix)) @ matrix).then(self.input())

    def blocks(self) -> Iterator[Block]:
        names = (f"{self._names.blocks}.{index}" for index in count())
        known = set(self._weights)
        return map(self._block, takewhile(lambda name: f"{name}.mlp.fc1.bias" in known, names))

    def output(self) -> Linear:
        """From the RMS-normalised stream to the model's own tokens."""
        return self._norm(self._names.final_norm)

    def dense(self, name: str) -> Linear:
        return Linear(self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"])

    def _block(self, name: str) -> Block:
        # Attention only averages a head's values, so they can be rotated too.
        head_rotation = np.kron(np.eye(self.dimensions // HEAD_SIZE), _rotation(HEAD_SIZE))
        query, key, value = (self.dense(f"{name}.{part}") for part in self._names.query_key_value)
        parts = [query, key, value.then(Linear.of(head_rotation))]
        joined = Linear(np.hstack([part.matrix for part in parts]), np.hstack([part.bias for part in parts]))
        attended = Linear.of(head_rotation.T).then(self.dense(f"{name}.{self._names.attention_output}"))
        return Block(
            query_key_value=self._norm(f"{name}.{self._names.norms[0]}").then(joined),
            attention_output=attended.then(self._residual(name, 0)),
            expand=self._norm(f"{name}.{self._names.norms[1]}").then(self.dense(f"{name}.mlp.fc1")),
            contract=self.dense(f"{name}.mlp.fc2").then(self._residual(name, 1)),
        )

    def _norm(self, name: str) -> Linear:
        gain = Linear(np.diag(self._weights[f"{name}.weight"]), self._weights[f"{name}.bias"])
        return self._out_of_stream.then(gain)

    def _residual(self, block: str, half: int) -> Linear:
        if (scales := self._names.layer_scales) is None:
            return self._into_stream
        return Linear.of(np.diag(self._weights[f"{block}.{scales[half]}"])).then(self._into_stream)


def _rotation(size: int) -> Floats:
    """An orthogonal matrix with no large entry. In float64, so that all machines round to the same int8."""
    return np.asarray(dct(np.eye(size), norm="ortho"), np.float64)
