"""Rewrites DINOv2's weights as an equal network with fewer steps, which also quantises better.

Pixel scaling, layer scales and the layer norms' gains and biases are folded into linear layers. A few
channels of the residual stream are far larger than the rest, and would leave those few int8 levels. So the
stream is kept centred and rotated, which spreads them over all channels (as in QuaRot, Ashkboos and others,
2024). On a centred stream a layer norm is an RMS norm, and that commutes with the rotation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from lookalike_plugins.extractors.dino.weights import Weights
from lookalike_server.api import Floats

HEAD_SIZE = 64
_PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_PIXEL_SPREAD = 255 * np.array([0.229, 0.224, 0.225])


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


class Layers:
    """The rewritten layers of weights that are named as `transformers` saves them."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.dimensions = len(weights["layernorm.weight"])
        self.heads = self.dimensions // HEAD_SIZE
        rotation = _rotation(self.dimensions)
        self._into_stream = Linear.of(rotation - rotation.mean(axis=0))
        self._out_of_stream = Linear.of(rotation.T)

    def patch_embedding(self) -> Linear:
        """From a patch's RGB values, 0 to 255 and row by row."""
        kernel = self._weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        matrix = (kernel / _PIXEL_SPREAD[:, None]).reshape(-1, self.dimensions)
        bias = self._weights["embeddings.patch_embeddings.projection.bias"]
        return Linear(matrix, bias - np.resize(_PIXEL_MEAN, len(matrix)) @ matrix).then(self._into_stream)

    def class_token(self) -> Floats:
        """(1, 1, dimensions), with its position added."""
        token = self._weights["embeddings.cls_token"] + self._weights["embeddings.position_embeddings"][:, :1]
        return token @ self._into_stream.matrix

    def positions(self) -> Floats:
        """(patches, dimensions), for the square grid that the model was trained on."""
        return self._weights["embeddings.position_embeddings"][0, 1:] @ self._into_stream.matrix

    def blocks(self) -> Iterator[Block]:
        count = sum(name.endswith("norm1.weight") for name in self._weights)
        return (self._block(f"encoder.layer.{index}") for index in range(count))

    def output(self) -> Linear:
        """From the RMS-normalised stream to the model's own tokens."""
        return self._norm("layernorm")

    def _block(self, name: str) -> Block:
        # Attention only averages a head's values, so they can be rotated too.
        head_rotation = np.kron(np.eye(self.heads), _rotation(HEAD_SIZE))
        parts = [
            self._dense(f"{name}.attention.attention.query"),
            self._dense(f"{name}.attention.attention.key"),
            self._dense(f"{name}.attention.attention.value").then(Linear.of(head_rotation)),
        ]
        joined = Linear(np.hstack([part.matrix for part in parts]), np.hstack([part.bias for part in parts]))
        attended = Linear.of(head_rotation.T).then(self._dense(f"{name}.attention.output.dense"))
        return Block(
            query_key_value=self._norm(f"{name}.norm1").then(joined),
            attention_output=attended.then(self._layer_scale(f"{name}.layer_scale1")),
            expand=self._norm(f"{name}.norm2").then(self._dense(f"{name}.mlp.fc1")),
            contract=self._dense(f"{name}.mlp.fc2").then(self._layer_scale(f"{name}.layer_scale2")),
        )

    def _dense(self, name: str) -> Linear:
        return Linear(self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"])

    def _norm(self, name: str) -> Linear:
        gain = Linear(np.diag(self._weights[f"{name}.weight"]), self._weights[f"{name}.bias"])
        return self._out_of_stream.then(gain)

    def _layer_scale(self, name: str) -> Linear:
        return Linear.of(np.diag(self._weights[f"{name}.lambda1"])).then(self._into_stream)


def _rotation(size: int) -> Floats:
    """An orthogonal matrix with no large entry. In float64, so that all machines round to the same int8."""
    return np.asarray(dct(np.eye(size), norm="ortho"), np.float64)
