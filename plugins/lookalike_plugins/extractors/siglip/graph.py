"""SigLIP 2's two towers as ONNX graphs."""

import numpy as np

from lookalike_plugins.extractors.vit.graph import Graph, Recipe
from lookalike_plugins.extractors.vit.layers import Layers, Names
from lookalike_plugins.extractors.vit.tensors import Weights

_HALF = np.full(3, 255 / 2)
# In int8, the first block's `expand` alone would cause five times the error of all the other layers.
_PICTURES = Recipe("FastGelu", first_in_float="expand", scales_tokens=True)
_TEXTS = Recipe("FastGelu", scales_tokens=True)


def picture_model(weights: Weights, *, int8: bool = True) -> bytes:
    """A serialised model from `patches` to tokens (pictures, patches, dimensions)."""
    layers = _layers(weights, "vision_model", "post_layernorm")
    graph = Graph(layers, _PICTURES, int8=int8)
    embedding = layers.patch_embedding("vision_model.embeddings.patch_embedding", _HALF, _HALF)
    positions = weights["vision_model.embeddings.position_embedding.weight"] @ layers.input().matrix
    stream = graph.node("Add", graph.embedded_patches(embedding), positions)
    return graph.serialised(graph.blocks(stream), layers.output())


def text_model(weights: Weights, *, int8: bool = True) -> bytes:
    """A serialised model from one text's `embeddings` (1, tokens, dimensions) to its vector (1, 1, dimensions)."""
    layers = _layers(weights, "text_model", "final_layer_norm")
    graph = Graph(layers, _TEXTS, int8=int8)
    stream = graph.float_linear(graph.input("embeddings", np.float32, 1, "tokens", layers.dimensions), layers.input())
    last = graph.node("Gather", graph.blocks(stream), np.array([-1]), axis=1)
    return graph.serialised(last, layers.output().then(layers.dense("text_model.head")))


def _layers(weights: Weights, tower: str, final_norm: str) -> Layers:
    names = Names(
        final_norm=f"{tower}.{final_norm}",
        blocks=f"{tower}.encoder.layers",
        norms=("layer_norm1", "layer_norm2"),
        query_key_value=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        attention_output="self_attn.out_proj",
    )
    return Layers(weights, names)
