"""Pictures, vectors and checks that many tests use."""

import io
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from lookalike import Item, LookalikeError


def picture(seed, size=(48, 32)):
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def png(seed):
    return encoded(picture(seed))


def fill(collection, count, dimensions=8, seed=0):
    """Adds random vectors with the ids 00000, 00001, ... and the field n."""
    vectors = np.random.default_rng(seed).normal(size=(count, dimensions)).astype(np.float32)
    collection.add(Item(f"{n:05}", vector=v, metadata={"n": n}) for n, v in enumerate(vectors)).raise_for_failures()
    return vectors


def ids(found):
    return [each.id for each in found]


def counts(report):
    return report.added, report.updated, report.unchanged, len(report.failed)


@contextmanager
def refused(reason, match=None):
    with pytest.raises(LookalikeError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
