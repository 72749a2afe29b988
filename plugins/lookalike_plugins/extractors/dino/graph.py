"""Builds DINOv2 as an ONNX graph.

The operators were chosen by profiling: SkipSimplifiedLayerNormalization, QAttention, BiasGelu, FastGelu and
MatMulNBits were no faster than what stands here.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from lookalike_plugins.extractors.dino.layers import Block, Layers, Linear
from lookalike_plugins.extractors.dino.weights import Weights
from lookalike_server.api import Floats

_RUNTIME = "com.microsoft"
_NORM_EPSILON = 1e-6
# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64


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
