"""The colour and texture extractors that the `classic` preset joins.

They import their descriptors on first use, so that listing plugins does not load OpenCV and SciPy.
"""

from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Self

import numpy as np
from PIL.Image import Image
from pydantic import Field

from lookalike_server.api import Extractor, Features, Floats, unit

# Written by scripts/calibrate_classic.py. A new file needs a new version of the extractors.
CALIBRATION_FILE = files(__package__) / "calibration.npz"


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fixed PCA whitening, which makes a descriptor fit for comparing by cosine.

    mean: (features,). axes: (features, dimensions).
    """

    mean: Floats
    axes: Floats

    @classmethod
    def fit(cls, samples: Floats, dimensions: int, ridge: float) -> Self:
        """The principal axes of (samples, features), scaled so that the samples' mean squared length is 1.

        Each is divided by √(its variance + ridge × the mean variance). So the strong axes, which many features
        repeat, are evened out, and the weak ones, which are mostly noise, stay weak.
        """
        variances, axes = np.linalg.eigh(np.cov(samples.T))
        floor = ridge * variances.mean()
        variances, axes = variances[::-1][:dimensions], axes[:, ::-1][:, :dimensions]
        # An eigenvector's sign is arbitrary, and differs between builds of LAPACK.
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(dimensions)])
        scales = 1 / (variances + floor)
        return cls(samples.mean(0), axes * np.sqrt(scales / (scales @ variances)))

    @classmethod
    def read(cls, extractor: str) -> Self:
        with CALIBRATION_FILE.open("rb") as file, np.load(file) as arrays:
            return cls(*(arrays[f"{extractor}.{part}"].astype(np.float64) for part in ("mean", "axes")))

    def apply(self, features: Floats) -> Floats:
        return (features - self.mean) @ self.axes


def signed_root(features: Floats) -> Floats:
    """Keeps a few large bins or energies from outweighing the rest."""
    return np.asarray(np.sign(features) * np.sqrt(np.abs(features)))


class _Calibrated(Extractor):
    # Raise it with any change to a descriptor or to the calibration file.
    version = "1"
    loads_quickly = True

    class Options(Extractor.Options):
        calibrated: bool = Field(
            default=True,
            description="Centre, shorten and scale the descriptor by fixed constants, for comparing by cosine.",
        )

    options: Options

    def load(self) -> None:
        self._calibration = Calibration.read(self.name) if self.options.calibrated else None


class _Whole(_Calibrated):
    """Describes the whole picture, with the function of its name in `descriptors`."""

    def extract(self, picture: Image) -> Features:
        from lookalike_plugins.extractors.classic import descriptors

        vector = getattr(descriptors, self.name)(picture)
        return Features(unit(self._calibration.apply(signed_root(vector))) if self._calibration else vector)


class Jseg(_Calibrated):
    """JSEG regions, each with its colour, coarseness and directionality. The vector is their saliency-weighted mean."""

    name = "jseg"
    gives_regions = True

    class Options(_Calibrated.Options):
        merge_below: float = Field(
            default=0.35,
            ge=0,
            le=1.5,
            description="Neighbours merge if their colour histograms are closer than this. More gives fewer regions.",
        )

    options: Options

    def extract(self, picture: Image) -> Features:
        from lookalike_plugins.extractors.classic.jseg import jseg_regions

        regions = jseg_regions(picture, self.options.merge_below)
        if self._calibration:
            regions = replace(regions, vectors=self._calibration.apply(regions.vectors))
        return Features(regions.weights @ regions.vectors, regions)


class Hog(_Whole):
    """Histograms of oriented gradients: which way edges run, and where."""

    name = "hog"


class Gabor(_Whole):
    """Gabor filter energies: texture by frequency and direction."""

    name = "gabor"


class Correlogram(_Whole):
    """The HSV auto-correlogram: how far each colour stays the same."""

    name = "correlogram"


class HsvHistogram(_Whole):
    """An HSV histogram in which similar colours count as partly the same."""

    name = "hsv_histogram"


class ColourMoments(_Whole):
    """The mean and spread of colour, over the picture and round its corner points."""

    name = "colour_moments"


class Wavelet(_Whole):
    """Haar wavelet energies: detail in brightness and colour at four scales."""

    name = "wavelet"


CLASSIC_EXTRACTORS = (Jseg, Hog, Gabor, Correlogram, HsvHistogram, ColourMoments, Wavelet)
