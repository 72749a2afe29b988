"""Our models as `transformers` on PyTorch runs them: in float32, in batches, with PyTorch on every core."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.workload import Vectors
from lookalike_plugins.extractors.dino.weights import REPOSITORY, REVISION
from lookalike_plugins.extractors.siglip import weights as siglip
from lookalike_server.api import unit

BATCH = 16
USUAL = "`transformers`, its image processor at 224 × 224"
SAME_SIZE = "`transformers`, at our 224 × 154"
_OUR_SIZE = (224, 154)


class Recipe:
    """DINOv2-small."""

    def __init__(self) -> None:
        import torch
        from transformers import AutoModel, BitImageProcessorPil, logging

        logging.disable_progress_bar()
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        self._model = AutoModel.from_pretrained(REPOSITORY, revision=REVISION).eval()
        self._processor = BitImageProcessorPil.from_pretrained(REPOSITORY, revision=REVISION)

    def embed(self, paths: Sequence[Path], variant: str = USUAL) -> Vectors:
        """(photos, 384): unit class tokens."""
        import torch

        tokens = []
        for start in range(0, len(paths), BATCH):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
            if variant == SAME_SIZE:
                small = [picture.resize(_OUR_SIZE) for picture in pictures]
                inputs = self._processor(small, do_resize=False, do_center_crop=False, return_tensors="pt")
            else:
                inputs = self._processor(pictures, return_tensors="pt")
            with torch.inference_mode():
                tokens.append(torch.nn.functional.normalize(self._model(**inputs).pooler_output).numpy())
        return np.concatenate(tokens)

    def photos_a_second(self, paths: Sequence[Path], variant: str) -> float:
        self.embed(paths[:2], variant)
        started = time.perf_counter()
        self.embed(paths, variant)
        return len(paths) / (time.perf_counter() - started)


class SiglipRecipe:
    def __init__(self) -> None:
        import torch
        from transformers import AutoModel, AutoProcessor, logging

        logging.disable_progress_bar()
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        self._model = AutoModel.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION).requires_grad_(False)
        self._processor = AutoProcessor.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION)

    def embed(self, paths: Sequence[Path]) -> Vectors:
        batches = []
        for start in range(0, len(paths), BATCH):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
            batches.append(self._model.get_image_features(**self._processor(images=pictures, return_tensors="pt")))
        return unit(np.concatenate([batch.pooler_output.numpy() for batch in batches]))

    def embed_text(self, text: str) -> Vectors:
        inputs = self._processor(text=text.lower(), padding="max_length", max_length=64, return_tensors="pt")
        return unit(self._model.get_text_features(inputs["input_ids"]).pooler_output[0].numpy())
