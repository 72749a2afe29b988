"""A quick extractor that reads text: it knows the names of colours."""

import numpy as np
from PIL import Image, ImageColor

from lookalike_server.api import Extractor, Features, Reason, RefusalError, hookimpl

MOST_WORDS = 8
# Uneven, so that no two pure colours are equally near a third.
CENTRE = np.array([0.35, 0.4, 0.47])


class ColourNames(Extractor):
    """A picture's mean colour, or the mean of the colours that a text names."""

    name = "colour_names"
    reads_text = True

    def extract(self, picture):
        return Features(np.asarray(picture.resize((1, 1), Image.Resampling.BOX)).ravel() / 255 - CENTRE)

    def extract_text(self, text):
        if len(words := text.lower().replace(",", " ").split()) > MOST_WORDS:
            raise RefusalError(Reason.LIMIT_EXCEEDED, f"This model reads at most {MOST_WORDS} words.")
        named = [ImageColor.getrgb(word) for word in words if word in ImageColor.colormap]
        return Features(np.mean(named or [(128, 128, 128)], axis=0) / 255 - CENTRE)


@hookimpl
def lookalike_extractors():
    return [ColourNames]
