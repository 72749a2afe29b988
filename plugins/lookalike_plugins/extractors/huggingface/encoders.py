"""Loads a model, refusing one whose features could not be trusted, and runs it. Any number of threads may call it."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from lookalike_plugins.extractors.huggingface.sources import Folder, Repository
from lookalike_server.api import Floats, Reason, RefusalError, unit

# A generous bound, by which a very long text is refused without tokenizing it.
_MOST_CHARACTERS_A_TOKEN = 64
# Apple's backend is not thread-safe.
_mps_lock = threading.Lock()

_LOCAL_DATA_ONLY = {"local_files_only": True, "trust_remote_code": False}
# `from_pretrained` changes PyTorch's global state while it runs.
_loading_lock = threading.Lock()

logger = logging.getLogger(__name__)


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
    with torch.inference_mode(), _mps_lock if device.type == "mps" else nullcontext():
        yield


def _run(forward: Callable[..., Any], inputs: Mapping[str, Any], device: Any) -> list[Any]:
    """A batch's pooled output and last hidden state as arrays, with None for what the model lacks."""
    with _running_on(device):
        output = forward(**{name: tensor.to(device) for name, tensor in inputs.items()}, return_dict=True)
        tensors = output.get("pooler_output"), output.get("last_hidden_state")
        return [None if tensor is None else tensor.cpu().numpy() for tensor in tensors]


def load_encoders(source: Folder | Repository, *, regions: bool) -> tuple[PictureEncoder, TextEncoder | None]:
    # PyTorch needs no threads of its own, since the server makes one call for each core.
    torch.set_num_threads(1)
    try:
        pictures, texts = source.read(partial(_read, may_change=isinstance(source, Folder)))
        _try_out(pictures, regions=regions)
    except RefusalError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        logger.warning("Could not load %s: %s", source, error)
        raise _unusable(
            "could not be loaded (the server's log says why). It must be a vision or image-text model that "
            "`transformers` runs without custom code, with its config, safetensors weights, image processor and, "
            "for text, tokenizer"
        ) from error
    return pictures, texts


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _read(folder: Path, *, may_change: bool) -> tuple[PictureEncoder, TextEncoder | None]:
    with _loading_lock:
        processor = AutoImageProcessor.from_pretrained(folder, **_LOCAL_DATA_ONLY)
        model, report = AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **_LOCAL_DATA_ONLY
        )
    # Missing weights are filled at random. Classifiers are saved without a pooler, which we can do without.
    missing = {name for name in report["missing_keys"] if not name.endswith("mask_token")}
    if needed := sorted(name for name in missing if not name.startswith("pooler.")):
        raise _unusable(f"lacks some of its weights, such as {needed[0]}")
    model.eval().to(best_device())
    if may_change:
        # Loaded weights can still be mapped to their file.
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()
    texts = TextEncoder(model, _tokenizer(folder)) if hasattr(model, "get_text_features") else None
    return PictureEncoder(model, processor, trained_pooler=not missing), texts


def _tokenizer(folder: Path) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, **_LOCAL_DATA_ONLY)
    # Without its files a tokenizer loads, but knows no words.
    if not tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys() - set(tokenizer.all_special_tokens):
        raise FileNotFoundError("The tokenizer's vocabulary is missing.")
    return tokenizer


def _try_out(pictures: PictureEncoder, *, regions: bool) -> None:
    picture = Image.radial_gradient("L").convert("RGB")
    (vector, tokens), (again, _) = *pictures.encode([picture]), *pictures.encode([picture])
    if not np.allclose(unit(vector), unit(again), atol=1e-4):
        raise _unusable("gives other features each time, as one that masks patches at random does")
    if regions and tokens is None:
        raise _unusable("has no grid of patches to make regions from. Set its option `regions` to false")


def _unusable(why: str) -> RefusalError:
    return RefusalError(Reason.MODEL_UNAVAILABLE, f"This preset's model {why}.")
