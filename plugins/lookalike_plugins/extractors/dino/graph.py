"""DINOv2 as an ONNX graph."""

import math

import numpy as np

from lookalike_plugins.extractors.vit.graph import Graph, Recipe
from lookalike_plugins.extractors.vit.layers import Layers, Names
from lookalike_plugins.extractors.vit.tensors import Weights
from lookalike_server.api import Floats

_PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_PIXEL_SPREAD = 255 * np.array([0.229, 0.224, 0.225])
_NAMES = Names(
    final_norm="layernorm",
    blocks="encoder.layer",
    norms=("norm1", "norm2"),
    query_key_value=("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    attention_output="attention.output.dense",
    layer_scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)
# Rounding in the first block's last layer spoils the tokens of flat areas.
_RECIPE = Recipe("Gelu", first_in_float="contract")


def build_model(weights: Weights, *, int8: bool = True) -> bytes:
    """A serialised model from `patches` to tokens (pictures, 1 + patches, dimensions)."""
    layers = Layers(weights, _NAMES)
    graph = Graph(layers, _RECIPE, int8=int8)
    embedding = layers.patch_embedding("embeddings.patch_embeddings.projection", _PIXEL_MEAN, _PIXEL_SPREAD)
    table, into_stream = weights["embeddings.position_embeddings"], layers.input().matrix
    tokens = graph.node("Add", graph.embedded_patches(embedding), _positions(graph, table[0, 1:] @ into_stream))
    each_picture = graph.node("Concat", graph.node("Shape", tokens, end=1), np.array([1, 1]), axis=0)
    class_tokens = graph.node("Expand", (weights["embeddings.cls_token"] + table[:, :1]) @ into_stream, each_picture)
    return graph.serialised(graph.blocks(graph.node("Concat", class_tokens, tokens, axis=1)), layers.output())


def _positions(graph: Graph, table: Floats) -> str:
    """The position embeddings of a square grid, resized to the picture's grid one axis at a time."""
    side, dimensions = math.isqrt(len(table)), table.shape[1]
    by_row = graph.node("MatMul", _bicubic_matrix(graph, -3, side), table.reshape(side, -1))
    by_row = graph.node("Reshape", by_row, np.array([-1, side, dimensions]))
    resized = graph.node("MatMul", _bicubic_matrix(graph, -2, side), by_row)
    return graph.node("Reshape", resized, np.array([1, -1, dimensions]))


def _bicubic_matrix(graph: Graph, axis: int, side: int) -> str:
    """Resizing the identity gives the resizing's matrix, at far less cost than resizing every channel."""
    length = graph.node("Shape", "patches", start=axis, end=axis + 1)
    shape = graph.node("Concat", length, np.array([side]), axis=0)
    return graph.node("Resize", np.eye(side), "", "", shape, mode="cubic")
