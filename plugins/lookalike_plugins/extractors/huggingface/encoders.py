"""Runs a loaded model on pictures or a text. Any number of threads may call at once."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from PIL import Image

from lookalike_server.api import Floats, Reason, RefusalError

# Far more than words need. It spares tokenizing a book only to refuse it.
_MOST_CHARACTERS_A_TOKEN = 64
# Apple's backend is not thread-safe.
_mps_turn = threading.Lock()


class PictureEncoder:
    def __init__(self, model: Any, processor: Any, *, trained_pooler: bool) -> None:
        self._forward = getattr(model, "get_image_features", model)
        self.device = model.device
        self._head = model.vision_model.head if _is_siglip(model) else None
        self._processor = processor
        self._trained_pooler = trained_pooler
        pixels = processor(images=Image.new("RGB", (64, 64)), return_tensors="pt")["pixel_values"]
        # The height and width that the model reads, or None if it takes pictures in their own shape (NaFlex).
        self._shape = tuple(pixels.shape[2:]) if pixels.ndim == 4 else None

    def encode(self, pictures: Sequence[Image.Image]) -> list[tuple[Floats, Floats | None]]:
        """Each one's vector (dimensions,) and, if the model has them, its patch tokens (rows, columns, dimensions)."""
        inputs = self._inputs(pictures)
        pooled, hidden = _run(self._forward, inputs, self.device)
        if pooled is None or not self._trained_pooler:
            pooled = hidden.mean(axis=(2, 3)) if hidden.ndim == 4 else hidden[:, 0]
        return [
            (vector.ravel(), None if hidden is None else self._grid(hidden[row], inputs, row))
            for row, vector in enumerate(pooled)
        ]

    def project(self, tokens: Floats) -> Floats:
        """Takes SigLIP's tokens (count, dimensions) into the space of its texts, by pooling each alone."""
        if self._head is None:
            return tokens
        with _running_on(self.device):
            projected: Floats = self._head(torch.tensor(tokens[:, None], device=self.device)).cpu().numpy()
        return projected

    def _inputs(self, pictures: Sequence[Image.Image]) -> Any:
        if self._shape is None:
            return self._processor(images=list(pictures), return_tensors="pt")
        # Resized here, since many processors would cut off the edges.
        whole = [picture.resize(self._shape[::-1], self._processor.resample) for picture in pictures]
        return self._processor(images=whole, do_resize=False, do_center_crop=False, return_tensors="pt")

    def _grid(self, hidden: Any, inputs: Any, row: int) -> Any:
        if hidden.ndim == 3:  # A convolutional network's map, with channels first.
            return hidden.transpose(1, 2, 0)
        if self._shape is None:  # Padding follows the patches.
            rows, columns = inputs["spatial_shapes"][row].tolist()
            return hidden[: rows * columns].reshape(rows, columns, -1)
        if self._shape[0] != self._shape[1]:
            return None
        side = math.isqrt(len(hidden))  # A few class and register tokens may come first.
        return hidden[-side * side :].reshape(side, side, -1)


class TextEncoder:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._tokenizing = threading.Lock()  # Each call rewrites a fast tokenizer's settings.
        self._limit = min(tokenizer.model_max_length, model.config.text_config.max_position_embeddings)
        # SigLIP was trained on lower case, padded to full length and unmasked, and it pools the last position.
        self._siglip = _is_siglip(model)

    def encode(self, text: str) -> Floats:
        pooled, _ = _run(self._model.get_text_features, self._inputs(text.strip()), self._model.device)
        vector: Floats = pooled[0]
        return vector

    def _inputs(self, text: str) -> Any:
        if not text:
            raise RefusalError(Reason.INVALID_ARGUMENT, "The text is empty.")
        if len(text) > self._limit * _MOST_CHARACTERS_A_TOKEN:
            raise self._too_long(f"{len(text):,} characters")
        with self._tokenizing:
            inputs = self._tokenizer(
                text.lower() if self._siglip else text,
                padding="max_length" if self._siglip else False,
                max_length=self._limit if self._siglip else None,
                truncation=False,
                return_attention_mask=not self._siglip,
                split_special_tokens=True,  # A typed "<eos>" stays text.
                verbose=False,
                return_tensors="pt",
            )
        if (length := inputs["input_ids"].shape[1]) > self._limit:
            raise self._too_long(f"{length:,} tokens")
        return inputs

    def _too_long(self, length: str) -> RefusalError:
        return RefusalError(
            Reason.LIMIT_EXCEEDED,
            f"The text has {length}, and this model reads at most {self._limit} tokens (words or parts of words). "
            "Shorten it.",
        )


def _is_siglip(model: Any) -> bool:
    return model.config.model_type in ("siglip", "siglip2")


@contextmanager
def _running_on(device: Any) -> Iterator[None]:
    with torch.inference_mode(), _mps_turn if device.type == "mps" else nullcontext():
        yield


def _run(forward: Callable[..., Any], inputs: Mapping[str, Any], device: Any) -> list[Any]:
    """A batch's pooled output and last hidden state as arrays, with None for what the model lacks."""
    with _running_on(device):
        output = forward(**{name: tensor.to(device) for name, tensor in inputs.items()}, return_dict=True)
        tensors = output.get("pooler_output"), output.get("last_hidden_state")
        return [None if tensor is None else tensor.cpu().numpy() for tensor in tensors]
