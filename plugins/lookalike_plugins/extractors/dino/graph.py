"""Builds DINOv2 as an ONNX graph, from weights rewritten into an equal network that is shorter and quantises better.

Pixel scaling, layer scales and the layer norms' gains and biases are folded into linear layers. A few
channels of the residual stream are far larger than the rest, and would leave those few int8 levels. So the
stream is kept centred and rotated, which spreads them over all channels (as in QuaRot, Ashkboos and others,
2024). On a centred stream a layer norm is an RMS norm, and that commutes with the rotation.

The operators were chosen by profiling: SkipSimplifiedLayerNormalization, QAttention, BiasGelu, FastGelu and
MatMulNBits were no faster than those used here.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from scipy.fft import dct

from lookalike_plugins.extractors.vit.tensors import Weights
from lookalike_server.api import Floats

HEAD_SIZE = 64
_PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_PIXEL_SPREAD = 255 * np.array([0.229, 0.224, 0.225])

_RUNTIME = "com.microsoft"
_NORM_EPSILON = 1e-6
# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64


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


def build_model(weights: Weights, *, int8: bool = True) -> bytes:
    """A serialised model from `patches` (rows, columns, RGB values) to tokens (1, 1 + patches, dimensions).

    Three layers stay in float32: the cheap output, and the two that suffer most from int8. Those are the
    patch embedding and the first block's last layer, whose rounding spoils the tokens of flat areas.
    """
    layers = Layers(weights)
    graph = _Graph(layers, int8=int8)
    stream = graph.embed("patches")
    for index, block in enumerate(layers.blocks()):
        stream = graph.attention(stream, block)
        stream = graph.feed_forward(stream, block, float_output=index == 0)
    tokens = graph.float_linear(graph.rms_norm(stream), layers.output())
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "dinov2",
            [helper.make_tensor_value_info("patches", TensorProto.UINT8, ["rows", "columns", "values"])],
            [helper.make_tensor_value_info(tokens, TensorProto.FLOAT, [1, "tokens", layers.dimensions])],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)],
        ir_version=8,
    )
    serialised: bytes = model.SerializeToString()
    return serialised


class _Graph:
    """Collects nodes. Its methods take and return the names of values."""

    def __init__(self, layers: Layers, *, int8: bool) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._layers = layers
        self._linear = self._int8_linear if int8 else self.float_linear

    def embed(self, patches: str) -> str:
        embedding = self._layers.patch_embedding()
        pixels = self._node("Cast", patches, to=TensorProto.FLOAT)
        pixels = self._node("Reshape", pixels, np.array([1, -1, len(embedding.matrix)]))
        tokens = self._node("Add", self.float_linear(pixels, embedding), self._positions(patches))
        return self._node("Concat", self._layers.class_token(), tokens, axis=1)

    def attention(self, stream: str, block: Block) -> str:
        joined = self._linear(self.rms_norm(stream), block.query_key_value)
        parts = [f"{joined}_{part}" for part in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [joined], parts, axis=2))
        attended = self._node("MultiHeadAttention", *parts, num_heads=self._layers.heads, domain=_RUNTIME)
        return self._node("Add", stream, self._linear(attended, block.attention_output))

    def feed_forward(self, stream: str, block: Block, *, float_output: bool) -> str:
        hidden = self._node("Gelu", self._linear(self.rms_norm(stream), block.expand), domain=_RUNTIME)
        linear = self.float_linear if float_output else self._linear
        return self._node("Add", stream, linear(hidden, block.contract))

    def rms_norm(self, stream: str) -> str:
        gain = np.ones(self._layers.dimensions)
        return self._node("SimplifiedLayerNormalization", stream, gain, epsilon=_NORM_EPSILON)

    def float_linear(self, value: str, layer: Linear) -> str:
        return self._node("Add", self._node("MatMul", value, layer.matrix), layer.bias)

    def _int8_linear(self, value: str, layer: Linear) -> str:
        levels, scales = _quantise_columns(layer.matrix)
        no_zero_point = ""
        return self._node("DynamicQuantizeMatMul", value, levels, scales, no_zero_point, layer.bias, domain=_RUNTIME)

    def _positions(self, patches: str) -> str:
        """The position embeddings, resized to the picture's grid one axis at a time."""
        table = self._layers.positions()
        side, dimensions = math.isqrt(len(table)), self._layers.dimensions
        by_row = self._node("MatMul", self._bicubic_matrix(patches, 0, side), table.reshape(side, -1))
        by_row = self._node("Reshape", by_row, np.array([-1, side, dimensions]))
        resized = self._node("MatMul", self._bicubic_matrix(patches, 1, side), by_row)
        return self._node("Reshape", resized, np.array([1, -1, dimensions]))

    def _bicubic_matrix(self, patches: str, axis: int, side: int) -> str:
        """Resizing the identity gives the resizing's matrix, at far less cost than resizing every channel."""
        length = self._node("Shape", patches, start=axis, end=axis + 1)
        shape = self._node("Concat", length, np.array([side]), axis=0)
        return self._node("Resize", np.eye(side), "", "", shape, mode="cubic")

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self.constants)}"
        stored = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(stored, name))
        return name


def _quantise_columns(matrix: Floats) -> tuple[NDArray[np.int8], Floats]:
    scales = np.maximum(np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT, np.finfo(np.float32).tiny)
    return np.rint(matrix / scales).astype(np.int8), scales
