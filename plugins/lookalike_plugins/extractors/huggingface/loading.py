"""Loads a model, and refuses one whose features could not be trusted."""

import logging
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from lookalike_plugins.extractors.huggingface.encoders import PictureEncoder, TextEncoder
from lookalike_plugins.extractors.huggingface.sources import Folder, Repository
from lookalike_server.api import Reason, RefusalError, unit

_LOCAL_DATA_ONLY = {"local_files_only": True, "trust_remote_code": False}
# `from_pretrained` changes PyTorch's global state while it runs.
_one_at_a_time = threading.Lock()

Encoders = tuple[PictureEncoder, TextEncoder | None]
logger = logging.getLogger(__name__)


def load_encoders(source: Folder | Repository, *, regions: bool) -> Encoders:
    # The server makes one call for each core.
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


def _read(folder: Path, *, may_change: bool) -> Encoders:
    with _one_at_a_time:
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
