"""The plugins. Each imports its arithmetic on first use, so that listing plugins does not pay for OpenCV and SciPy."""

from abc import abstractmethod
from dataclasses import replace

from PIL.Image import Image
from pydantic import Field

from lookalike_plugins.extractors.classic.calibration import Calibration, signed_root
from lookalike_server.api import Extractor, Features, Floats, unit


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
    @abstractmethod
    def describe(self, picture: Image) -> Floats:
        """The descriptor before calibration."""

    def extract(self, picture: Image) -> Features:
        vector = self.describe(picture)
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
        from lookalike_plugins.extractors.classic.regions import jseg_regions

        regions = jseg_regions(picture, self.options.merge_below)
        if self._calibration:
            regions = replace(regions, vectors=self._calibration.apply(regions.vectors))
        return Features(regions.weights @ regions.vectors, regions)


class Hog(_Whole):
    """Histograms of oriented gradients: which way edges run, and where."""

    name = "hog"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.hog import hog

        return hog(picture)


class Gabor(_Whole):
    """Gabor filter energies: texture by frequency and direction."""

    name = "gabor"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.gabor import gabor

        return gabor(picture)


class Correlogram(_Whole):
    """The HSV auto-correlogram: how far each colour stays the same."""

    name = "correlogram"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.correlogram import correlogram

        return correlogram(picture)


class HsvHistogram(_Whole):
    """An HSV histogram in which similar colours count as partly the same."""

    name = "hsv_histogram"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.hsv_histogram import hsv_histogram

        return hsv_histogram(picture)


class ColourMoments(_Whole):
    """The mean and spread of colour, over the picture and round its corner points."""

    name = "colour_moments"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.colour_moments import colour_moments

        return colour_moments(picture)


class Wavelet(_Whole):
    """Haar wavelet energies: detail in brightness and colour at four scales."""

    name = "wavelet"

    def describe(self, picture: Image) -> Floats:
        from lookalike_plugins.extractors.classic.wavelet import wavelet

        return wavelet(picture)
