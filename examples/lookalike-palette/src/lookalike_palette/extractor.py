import numpy as np
from PIL import Image
from pydantic import Field

from lookalike_server.api import Extractor, Features, Regions

SIDE, LEVELS = 48, 4


def colour_bins(picture):
    """(SIDE, SIDE): the number of each pixel's colour, out of LEVELS**3."""
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX)) // (256 // LEVELS) @ LEVELS ** np.arange(3)


class MainColours(Extractor):
    """A coarse colour histogram, with a region for each of the commonest colours."""

    name = "main_colours"
    gives_regions = True

    class Options(Extractor.Options):
        colours: int = Field(default=6, ge=1, le=16, description="The most regions.")

    def extract(self, picture):
        small = picture.resize((SIDE, SIDE), Image.Resampling.BOX)
        pixels, bins = np.asarray(small), colour_bins(small)
        shares = np.bincount(bins.ravel(), minlength=LEVELS**3) / bins.size
        main = [one for one in np.argsort(-shares, kind="stable")[: self.options.colours] if shares[one]]
        regions = Regions(
            vectors=np.array([pixels[bins == one].mean(axis=0) / 255 for one in main]),
            weights=shares[main] / shares[main].sum(),
            boxes=np.array([Image.fromarray(bins == one).getbbox() for one in main]) / SIDE,
        )
        # The cosine of square roots is the Bhattacharyya coefficient.
        return Features(np.sqrt(shares), regions)
