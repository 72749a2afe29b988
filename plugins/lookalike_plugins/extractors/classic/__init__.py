"""The colour and texture extractors that the `classic` preset joins."""

from lookalike_plugins.extractors.classic.extractors import (
    ColourMoments,
    Correlogram,
    Gabor,
    Hog,
    HsvHistogram,
    Jseg,
    Wavelet,
)

CLASSIC_EXTRACTORS = (Jseg, Hog, Gabor, Correlogram, HsvHistogram, ColourMoments, Wavelet)
