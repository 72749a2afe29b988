"""Builds a transformer as an ONNX graph: in int8 for one input at a time, or in float32 for a batch.

An int8 layer scales its whole input by one factor, so the pictures of a batch would affect each other's features.

The operators were chosen by profiling: SkipSimplifiedLayerNormalization, QAttention, BiasGelu and MatMulNBits were
no faster than those used here.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from lookalike_plugins.extractors.vit.layers import HEAD_SIZE, Block, Layers, Linear
from lookalike_server.api import Floats

_RUNTIME = "com.microsoft"
_NORM_EPSILON = 1e-6
# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64


@dataclass(frozen=True)
class Recipe:
    """How a model's blocks are built.

    `first_in_float` is the layer of the first block that would suffer most from int8. `scales_tokens` is for a model
    in which a few tokens have activations so large that they would leave the others no int8 levels.
    """

    activation: Literal["Gelu", "FastGelu"]
    first_in_float: Literal["expand", "contract"] | None = None
    scales_tokens: bool = False


class Graph:
    """Collects nodes. Its methods take and return the names of values. The stream is (inputs, tokens, dimensions)."""

    def __init__(self, layers: Layers, recipe: Recipe, *, int8: bool) -> None:
        self._model = _model_of(helper.make_graph([], "transformer", [], []))
        self._graph = self._model.graph
        self._layers, self._recipe, self._int8 = layers, recipe, int8

    def input(self, name: str, kind: type[np.generic], *shape: int | str) -> str:
        self._graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)
        )
        return name

    def embedded_patches(self, embedding: Linear) -> str:
        """Reads `patches`: (rows, columns, RGB values), or in float32 a batch of those."""
        batch: list[str] = [] if self._int8 else ["pictures"]
        patches = self.input("patches", np.uint8, *batch, "rows", "columns", "values")
        # To Reshape, 0 means as before.
        shape = np.array([1 if self._int8 else 0, -1, len(embedding.matrix)])
        return self.float_linear(
            self.node("Reshape", self.node("Cast", patches, to=TensorProto.FLOAT), shape), embedding
        )

    def blocks(self, stream: str) -> str:
        for index, block in enumerate(self._layers.blocks()):
            stream = self._attention(stream, block)
            stream = self._feed_forward(stream, block, None if index else self._recipe.first_in_float)
        return stream

    def serialised(self, stream: str, output: Linear) -> bytes:
        """The model, which ends by normalising the stream and applying `output`."""
        tokens = self.float_linear(self._rms_norm(stream), output)
        shape: list[str | int] = ["inputs", "tokens", len(output.bias)]
        self._graph.output.append(helper.make_tensor_value_info(tokens, TensorProto.FLOAT, shape))
        serialised: bytes = self._model.SerializeToString()
        return serialised

    def float_linear(self, value: str, layer: Linear) -> str:
        return self.node("Add", self.node("MatMul", value, layer.matrix), layer.bias)

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _attention(self, stream: str, block: Block) -> str:
        joined = self._linear(self._rms_norm(stream), block.query_key_value, self._int8)
        parts = [f"{joined}_{part}" for part in ("query", "key", "value")]
        self._graph.node.append(helper.make_node("Split", [joined], parts, axis=2))
        heads = self._layers.dimensions // HEAD_SIZE
        attended = self.node("MultiHeadAttention", *parts, num_heads=heads, domain=_RUNTIME)
        return self.node("Add", stream, self._linear(attended, block.attention_output, self._int8))

    def _feed_forward(self, stream: str, block: Block, in_float: str | None) -> str:
        hidden = self._linear(self._rms_norm(stream), block.expand, self._int8 and in_float != "expand")
        hidden = self.node(self._recipe.activation, hidden, domain=_RUNTIME)
        int8 = self._int8 and in_float != "contract"
        linear = self._scaled_linear if int8 and self._recipe.scales_tokens else self._linear
        return self.node("Add", stream, linear(hidden, block.contract, int8))

    def _rms_norm(self, stream: str) -> str:
        gain = np.ones(self._layers.dimensions)
        return self.node("SimplifiedLayerNormalization", stream, gain, epsilon=_NORM_EPSILON)

    def _linear(self, value: str, layer: Linear, int8: bool) -> str:
        if not int8:
            return self.float_linear(value, layer)
        levels, scales = _quantise_columns(layer.matrix)
        no_zero_point = ""
        return self.node("DynamicQuantizeMatMul", value, levels, scales, no_zero_point, layer.bias, domain=_RUNTIME)

    def _scaled_linear(self, value: str, layer: Linear, int8: bool) -> str:
        """Each token is first divided by its largest value. A GELU's least is -0.17, which that must not magnify."""
        largest = self.node("Max", self.node("ReduceMax", value, axes=[2]), np.ones(1))
        scaled = self._linear(self.node("Mul", value, self.node("Reciprocal", largest)), Linear.of(layer.matrix), int8)
        return self.node("Add", self.node("Mul", scaled, largest), layer.bias)

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        stored = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._graph.initializer.append(numpy_helper.from_array(stored, name))
        return name


def empty_model() -> bytes:
    """One that passes its input on."""
    given, passed = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ("given", "passed"))
    graph = helper.make_graph([helper.make_node("Identity", [given.name], [passed.name])], "empty", [given], [passed])
    serialised: bytes = _model_of(graph).SerializeToString()
    return serialised


def _model_of(graph: GraphProto) -> ModelProto:
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def _quantise_columns(matrix: Floats) -> tuple[NDArray[np.int8], Floats]:
    scales = np.maximum(np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT, np.finfo(np.float32).tiny)
    return np.rint(matrix / scales).astype(np.int8), scales
