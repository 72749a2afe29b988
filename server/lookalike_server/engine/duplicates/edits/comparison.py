"""Decides by their pixels whether one of two aligned pictures is an edit of the other, and which."""

from typing import NamedTuple

import numpy as np

from lookalike_server.api import Floats
from lookalike_server.engine.duplicates.edits.additions import Margin, captioned, margin
from lookalike_server.engine.duplicates.edits.overlay import (
    Overlay,
    Pixels,
    blurred,
    displacement,
    luma,
    overlay,
    square,
)
from lookalike_server.extraction.fine_detail import shows_print

# An edit keeps at least this share of its source.
_LEAST_OVERLAP = 0.1
# A frame has changed if a corner moved by this share of the longer side.
_REFRAMED = 0.012
# In pixels. Cropping, turning and resizing keep right angles, which a new viewpoint does not.
_MOST_SHEAR = 0.7
# In levels of 255: the difference in a tenth of the pixels after any recolouring, and in half after a strong one.
_FAINT_TINT, _STRONG_TINT = 7, 16
# A picture is in one colour, such as grey or sepia, if its brightness predicts its colours this closely.
_MONOCHROME = 3
_SAMPLES, _FITS = 3000, 4
_LEAST_CORRELATION = 0.8


class _Tolerance(NamedTuple):
    """A pixel may differ by `levels` plus a share of the range around it, and a `speck` of pixels by more."""

    levels: float
    edge_share: float
    speck: int


_PHOTO, _PRINT = _Tolerance(10, 0.25, 6), _Tolerance(6, 0.12, 0)
# Strong recolouring is harder to predict, and is not what two shots of a burst differ by.
_TINTED = _Tolerance(13, 0.3, 10)


class Edit(NamedTuple):
    """`transform`, (3, 3), takes the first picture's pixels to the second's.

    `lead` is positive if the pixels show that the first is the source, negative if the second is, and otherwise 0.
    `is_added_to` says that the one that is not the source has a caption or padding.
    """

    transform: Floats
    lead: int
    is_added_to: bool


def compare(first: Pixels, second: Pixels, rough: Floats) -> Edit | None:
    """None unless one RGB picture lies within the other, and they differ only in tones and in one's captions."""
    both = overlay(first, second, rough)
    if both is None or not _LEAST_OVERLAP < _area_ratio(first, second, both.transform) < 1 / _LEAST_OVERLAP:
        return None
    if _shear(both.transform) * max(both.shared.shape) > _MOST_SHEAR:
        return None
    margins = margin(first, second, np.linalg.inv(both.transform)), margin(second, first, both.transform)
    if min(margins) == Margin.SCENE or (all(margins) and _is_panned(first, second, both.transform)):
        # Each shows what the other does not, so the camera moved.
        return None
    is_print = [shows_print(luma(picture)) for picture in (first, second)]
    smooth = [blurred(picture, 1) for picture in both.pictures]
    samples = [_sample(picture, both.shared) for picture in smooth]
    colours = [_colourfulness(each) for each in samples]
    tints = np.abs(samples[0] - samples[1]).max(axis=1)
    tolerance = _PRINT if all(is_print) else _TINTED if np.median(tints) > _STRONG_TINT else _PHOTO
    # Colours predict grey, but grey does not predict colours.
    for source in (0, 1) if colours[0] >= colours[1] else (1, 0):
        changed = _changes(smooth[source], smooth[1 - source], both.shared, tolerance)
        if changed is None:
            continue
        if _largest_patch(changed) <= tolerance.speck and changed.sum() <= 4 * tolerance.speck:
            caption = None
            break
        caption = captioned(both, changed, 3 * tolerance.speck)
        # On a page, more text is other content.
        if caption is not None and not is_print[1 - caption]:
            break
    else:
        return None
    if caption is None and not _is_reframed(first, second, both) and np.quantile(tints, 0.9) <= _FAINT_TINT:
        # With nothing edited, they are copies, which have a stricter test, or two shots from a tripod.
        return None
    is_grey = [own < _MONOCHROME and 2 * own < other for own, other in (colours, colours[::-1])]
    ranks = [(max(margins[n], 0), caption != n, not is_grey[n], margins[n]) for n in (0, 1)]
    lead = (ranks[0] > ranks[1]) - (ranks[0] < ranks[1])
    edited = int(lead > 0)
    return Edit(both.transform, lead, bool(lead) and (caption == edited or margins[edited] == Margin.PADDING))


def _area_ratio(first: Pixels, second: Pixels, transform: Floats) -> float:
    return float(abs(np.linalg.det(transform)) * first.size / second.size)


def _shear(transform: Floats) -> float:
    """The cosine between the axes, in the picture where they are nearer to a right angle."""
    linear = transform[:2, :2]
    return float(min(abs(linear[0] @ linear[1]), abs(linear[:, 0] @ linear[:, 1])) / abs(np.linalg.det(linear)))


def _is_panned(first: Pixels, second: Pixels, transform: Floats) -> bool:
    """Whether the frames have one size and are only shifted, so that even a plain margin is part of the scene."""
    return bool(first.shape == second.shape and np.allclose(transform[:2, :2], np.eye(2), atol=_REFRAMED))


def _is_reframed(first: Pixels, second: Pixels, both: Overlay) -> bool:
    resized = np.diag([first.shape[1] / second.shape[1], first.shape[0] / second.shape[0], 1])
    return bool(displacement(resized @ both.transform, first) > _REFRAMED * max(first.shape))


def _sample(pixels: Pixels, shared: Pixels) -> Pixels:
    places = np.flatnonzero(shared)
    return pixels.reshape(shared.size, -1)[places[:: len(places) // _SAMPLES | 1]]


def _colourfulness(colours: Pixels) -> float:
    """The distance of the most vivid colours from a curve through them, along their brightness."""
    grey = colours @ np.array([0.299, 0.587, 0.114]) / 255
    powers, chroma = np.vander(grey, 4), colours - 255 * grey[:, None]
    return float(np.quantile(np.abs(chroma - powers @ np.linalg.lstsq(powers, chroma)[0]).max(axis=1), 0.95))


def _changes(source: Pixels, edit: Pixels, shared: Pixels, tolerance: _Tolerance) -> Pixels | None:
    """Where no change of tones explains the edit's brightness. None if their detail differs even elsewhere."""
    import cv2

    actual = luma(edit)
    expected = _predicted(source, actual, shared)
    ranges = np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, square(5)) for each in (actual, expected)))
    changed: Pixels = shared & (np.abs(actual - expected) > tolerance.levels + tolerance.edge_share * ranges)
    rest = shared & (cv2.dilate(changed.view(np.uint8), square(9)) == 0)
    if rest.sum() < shared.sum() / 3:
        return None
    own, other = ((each - cv2.blur(each, (7, 7)))[rest] for each in (actual, expected))
    return changed if own @ other > _LEAST_CORRELATION * np.linalg.norm(own) * np.linalg.norm(other) else None


def _predicted(source: Pixels, actual: Pixels, shared: Pixels) -> Pixels:
    """The edit's brightness as a smooth function of the source's colour, fitted so that outliers count little."""
    red, green, blue = np.moveaxis(source / np.float32(128) - 1, 2, 0).copy()
    grey, most, least = (red + green + blue) / 3, np.maximum(np.maximum(red, green), blue), np.minimum(red, green)
    # A turn of hue keeps each colour's strongest and weakest channel, and bends where two channels cross.
    terms = [np.ones_like(red), red, green, blue, most, np.minimum(least, blue), grey * grey, grey * grey * grey]
    terms += [
        np.abs(red - green),
        np.abs(green - blue),
        np.abs(blue - red),
        grey * (red - green),
        grey * (blue - green),
    ]
    planes = np.stack(terms).reshape(len(terms), -1)
    places = _sample(np.arange(shared.size), shared).ravel()
    known, wanted = planes[:, places].astype(np.float64), actual.ravel()[places]
    # It starts from unchanged tones, or a large bar would draw the fit to itself.
    errors = wanted - luma(source).ravel()[places]
    for _ in range(_FITS):
        weighted = known / (1 + (errors / (2 * np.median(np.abs(errors)) + 2)) ** 2)
        weights = np.linalg.solve(weighted @ known.T + 1e-3 * np.eye(len(terms)), weighted @ wanted)
        errors = wanted - weights @ known
    predicted: Pixels = (weights.astype(np.float32) @ planes).reshape(shared.shape).clip(0, 255)
    return predicted


def _largest_patch(changed: Pixels) -> int:
    import cv2

    return int(cv2.connectedComponentsWithStats(changed.view(np.uint8))[2][1:, cv2.CC_STAT_AREA].max(initial=0))
