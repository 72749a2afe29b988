"""A quick extractor that needs no model."""

import numpy as np
from PIL import Image

from lookalike_server.api import Extractor, Features, Regions, hookimpl

BOXES = np.array([[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]])


class Swatch(Extractor):
    """The colours of a picture's four quarters."""

    name = "swatch"
    gives_regions = True
    calls = 0

    def extract(self, picture):
        Swatch.calls += 1
        quarters = np.asarray(picture.resize((2, 2), Image.Resampling.BOX)).reshape(4, 3) / 255 - 0.499
        return Features(quarters.ravel(), Regions(quarters, np.full(4, 0.25), BOXES))


@hookimpl
def lookalike_extractors():
    return [Swatch]
