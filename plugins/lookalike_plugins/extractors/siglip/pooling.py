"""SigLIP's pooling head, which takes patch tokens into the space of its texts. It is too small to need a graph."""

from dataclasses import dataclass
from io import BytesIO
from typing import Self

import numpy as np

from lookalike_plugins.extractors.vit.tensors import Weights
from lookalike_server.api import Floats

_HEAD_SIZE = 64


@dataclass(frozen=True, eq=False)
class Pooling:
    """Attention with one learnt query, then a feed-forward layer. Matrices are (outputs, inputs)."""

    weights: Weights

    @staticmethod
    def serialised(tower: Weights) -> bytes:
        """The query is folded into the keys' matrix. Their bias is left out, since it shifts all scores alike."""
        head = {name.removeprefix("vision_model.head."): tower[name] for name in tower if ".head." in name}
        queries, keys, head["values.weight"] = np.split(head.pop("attention.in_proj_weight"), 3)
        query_bias, _, head["values.bias"] = np.split(head.pop("attention.in_proj_bias"), 3)
        query = (queries @ head.pop("probe").ravel() + query_bias) / _HEAD_SIZE**0.5
        head["scores"] = (query[:, None] * keys).reshape(-1, _HEAD_SIZE, len(query)).sum(axis=1)
        np.savez(file := BytesIO(), allow_pickle=False, **head)
        return file.getvalue()

    @classmethod
    def of(cls, serialised: bytes) -> Self:
        return cls(dict(np.load(BytesIO(serialised))))

    def pool(self, tokens: Floats, alone: Floats) -> Floats:
        """(1 + n, dimensions): the vector of all `tokens` together, then of each of n tokens `alone`."""
        scores = self.weights["scores"] @ tokens.T
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        means = shares / shares.sum(axis=1, keepdims=True) @ tokens
        by_head = np.concatenate([means[:, None], np.broadcast_to(alone, (len(means), *alone.shape))], axis=1)
        values = by_head @ self.weights["values.weight"].reshape(len(means), _HEAD_SIZE, -1).swapaxes(1, 2)
        pooled = self._dense("attention.out_proj", np.hstack(list(values)) + self.weights["values.bias"])
        normal = (pooled - pooled.mean(axis=1, keepdims=True)) / np.sqrt(pooled.var(axis=1, keepdims=True) + 1e-6)
        hidden = self._dense("mlp.fc1", normal * self.weights["layernorm.weight"] + self.weights["layernorm.bias"])
        hidden *= (1 + np.tanh((2 / np.pi) ** 0.5 * hidden * (1 + 0.044715 * hidden**2))) / 2
        return pooled + self._dense("mlp.fc2", hidden)

    def _dense(self, name: str, rows: Floats) -> Floats:
        return rows @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
