"""The protocol for finding a picture by a copy or a crop of it."""

import io
import sys
import time
import zlib
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from lookalike import Collection, Crop
from lookalike._types.pictures import unreadable
from lookalike.errors import invalid
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.protocols.base import Axes, Examples, Protocol, Trial
from lookalike_server.extraction.decoding import Decoder

_FOUND_DEPTH = 20
_COPY_QUALITY = 60


class Copies(Protocol):
    """A stored picture is sought by uploading a poor copy of it, and then a crop of a quarter of it."""

    name = "copies"
    default_queries = 500
    axes: ClassVar = {
        "copy-found-by-k": Axes("k", "originals among the first k, for a copy"),
        "crop-found-by-k": Axes("k", "originals among the first k, for a crop"),
    }

    def baselines(self) -> list[Method]:
        return [Method("average_vector")]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        if self.data.dimensions:
            raise invalid(f"The protocol copies needs pictures, and {self.data.path} holds vectors.")
        ids = sorted(self.data.items)
        return [(ids[n],) for n in random.permutation(len(ids))[:count]]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        (original,) = collection.get(examples)
        file = Path(str(self.data.items[original.id].image))
        # Seeded by the id, so that every method gets the same crop.
        left, top = np.random.default_rng([self.seed, zlib.crc32(original.id.encode())]).uniform(0, 0.5, 2).tolist()
        crop = Crop(file, box=(left, top, left + 0.5, top + 0.5))
        uploads: dict[str, bytes | Crop] = {"copy": half_size_copy(file), "crop": crop}
        figures, curves, seconds = {}, {}, []
        for kind, upload in uploads.items():
            started = time.perf_counter()
            hits = collection.search(like=upload, limit=_FOUND_DEPTH, **self._arguments(method))
            seconds.append(time.perf_counter() - started)
            # Nothing could tell the original from another file with the same bytes.
            digests = [item.digest for item in collection.get(hits)]
            rank = digests.index(original.digest) if original.digest in digests else _FOUND_DEPTH
            figures[f"first for a {kind}"] = float(rank == 0)
            curves[f"{kind}-found-by-k"] = (np.arange(_FOUND_DEPTH) >= rank).astype(float)
        return Trial(figures, curves, seconds)


def half_size_copy(file: Path) -> bytes:
    """A JPEG of half the width and height of the picture as the server sees it, whatever its format and profile."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    # The server has accepted this file, so it needs no limits here.
    picture = Decoder(sys.maxsize, sys.maxsize, sys.maxsize).decode(data).picture
    half = picture.resize(((picture.width + 1) // 2, (picture.height + 1) // 2), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    half.save(buffer, "JPEG", quality=_COPY_QUALITY)
    return buffer.getvalue()
