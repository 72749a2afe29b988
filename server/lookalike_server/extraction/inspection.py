"""Reads a file's `Traits` while it is open. They decide whether it can have near-duplicates, and which is the best."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, TiffImagePlugin

from lookalike_server.api import Floats
from lookalike_server.extraction.fine_detail import LEGIBLE_SHRINK, Luma, has_lettering, has_marks, may_hide_marks
from lookalike_server.extraction.formats import LOSSLESS_FORMATS, has_more_frames, jpeg_top, open_picture
from lookalike_server.extraction.shrinking import DEEP_MODES, Size, fitted, tiles
from lookalike_server.extraction.signature import COEFFICIENTS, Has, Traits

_PATCH_ROWS, _PATCH_COLUMNS = 8, 12
# Measuring sharpness needs a second, full-size decode of a JPEG, which doubles the time. One with a camera's EXIF is
# decoded again only up to this many pixels.
_QUICK_PIXELS = 8_000_000
# In a larger JPEG, the rows in about this many bytes are enough to show an earlier compression.
_TOP_BYTES = 1 << 18
# To bound memory, a JPEG of twice this side or more is still shrunk, to no less than this.
_JPEG_SIDE = 3072
# A lossy picture more elongated than this may be a scrolling screenshot, and is searched for lettering.
_SCROLL_ASPECT = 2
_FULL_PALETTE = 200
_PNG_BIT_DEPTH_OFFSET = 24


def traits_of(image: ImageFile.ImageFile, data: bytes, size: Size, small: Image.Image, working: Image.Image) -> Traits:
    """`image` is loaded, perhaps at less than its full `size`. `small` is it shrunk, and `working` that made opaque."""
    has = _camera_traits(image, size) | _colour_traits(image, data, small)
    shrink = max(size) / max(working.size)
    may_have_marks = may_hide_marks(_luma(working), shrink)
    screenshot = shrink > LEGIBLE_SHRINK and (
        image.format in LOSSLESS_FORMATS or max(size) > _SCROLL_ASPECT * min(size)
    )
    sharp, patches = 0, None
    if image.size == size or may_have_marks or screenshot or _needs_sharpness(size, has):
        with _at_full_size(image, data, size) as full:
            if (
                # Deep grey is measured data, of which a working copy keeps neither the scale nor the low bits.
                full.mode in DEEP_MODES
                or (may_have_marks and has_marks(_luma_tiles(full)))
                or (screenshot and has_lettering(_luma_tiles(full)))
            ):
                has |= Has.LOST_DETAIL
            elif full.size == size and min(size) >= PATCH_SIDE:
                patches = _patches(full)
                sharp = _sharpness(patches)
    if patches is None and image.size != size and not has & (Has.CAMERA_LAYOUT | Has.LOST_DETAIL):
        patches = _top_patches(data, size)
    steps = _quantisation_steps(image)
    # This check comes last, since looking for a second frame unloads the first.
    if has_more_frames(image, data):
        has |= Has.MORE_FRAMES
    return Traits(has, steps=steps) if patches is None else Traits(has, sharp, steps, _jpeg_traces(patches))


def _needs_sharpness(size: Size, has: Has) -> bool:
    """Whether to decode a JPEG again in full. Without a camera's EXIF, nothing else shows that it was enlarged."""
    if Has.CAMERA_LAYOUT in has or max(size) >= 2 * _JPEG_SIDE:
        return False
    return Has.CAMERA_EXIF not in has or size[0] * size[1] <= _QUICK_PIXELS


def _top_patches(data: bytes, size: Size) -> Floats | None:
    """Patches of a JPEG's first rows. Those may be all sky, so they say nothing of its sharpness."""
    rows = min(size[1], size[1] * _TOP_BYTES // len(data), _QUICK_PIXELS // size[0])
    if min(size[0], rows) < PATCH_SIDE:
        return None
    with closing(open_picture(jpeg_top(data, rows), "JPEG")) as top:
        top.draft("L", None)
        return _patches(top)


@contextmanager
def _at_full_size(image: ImageFile.ImageFile, data: bytes, size: Size) -> Iterator[Image.Image]:
    if image.size == size:
        yield image
    else:
        with closing(open_picture(data, "JPEG")) as again:
            again.draft("L", fitted(size, _JPEG_SIDE))
            yield again


def _camera_traits(image: Image.Image, size: Size) -> Has:
    has = Has.NOTHING
    with suppress(Exception):  # broken EXIF does not spoil the pixels
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        if ExifTags.Base.Make in exif or ExifTags.Base.Model in exif:
            has |= Has.CAMERA_EXIF
        stated = max(details[ExifTags.Base.ExifImageWidth], details[ExifTags.Base.ExifImageHeight])
        # Some cameras state the size before the sensor's margin is cut off.
        if stated > 1.02 * max(size):
            has |= Has.EXIF_OF_LARGER
        elif 0 < stated < 0.98 * max(size):
            has |= Has.EXIF_OF_SMALLER
        elif stated and has and _has_camera_layout(image):
            has |= Has.CAMERA_LAYOUT
    return has


def _has_camera_layout(image: Image.Image) -> bool:
    """A camera's JPEG starts with its EXIF. Most programs put a JFIF segment first, and Adobe's add their own."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        return image.applist[0][0] == "APP1" and "adobe" not in image.info
    return image.format == "HEIF"


def _colour_traits(image: Image.Image, data: bytes, small: Image.Image) -> Has:
    has = Has.NOTHING
    if small.mode in ("LA", "RGBA") and np.asarray(small.getchannel("A")).min() < 255:
        has |= Has.TRANSPARENCY
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0]
    else:
        bits = data[_PNG_BIT_DEPTH_OFFSET] if image.format == "PNG" else 8
    if bits > 8:
        has |= Has.DEEP_COLOUR
    if image.mode == "P" and len(image.getcolors() or ()) > _FULL_PALETTE:
        has |= Has.REDUCED_PALETTE
    return has


def _quantisation_steps(image: Image.Image) -> bytes:
    if isinstance(image, JpegImagePlugin.JpegImageFile) and (table := image.quantization.get(0)):
        return bytes(min(table[JPEG_BLOCK * row + column], 255) for row, column in COEFFICIENTS)
    return Traits().steps


def _patches(image: Image.Image) -> Floats:
    """(patches, PATCH_SIDE, PATCH_SIDE), spread evenly over the picture and lying on JPEG's grid."""

    def starts(length: int, most: int) -> list[int]:
        spread = np.linspace(0, length - PATCH_SIDE, min(most, length // PATCH_SIDE))
        return [int(start) // JPEG_BLOCK * JPEG_BLOCK for start in spread]

    rows = (_luma(image.crop((0, top, image.width, top + PATCH_SIDE))) for top in starts(image.height, _PATCH_ROWS))
    lefts = starts(image.width, _PATCH_COLUMNS)
    return np.array([row[:, left : left + PATCH_SIDE] for row in rows for left in lefts], np.float32)


def _luma_tiles(image: Image.Image) -> Iterator[Luma]:
    return (_luma(tile) for _, tile in tiles(image))


def _luma(image: Image.Image) -> Luma:
    return np.asarray(image.getchannel("L") if image.mode in ("LAB", "La") else image.convert("L"))


PATCH_SIDE, JPEG_BLOCK = 32, 8

_BUSIEST_PATCHES, _ENERGY_SHARE = 24, 0.8
# Weaker coefficients are mostly the noise of rounding and compression.
_NOISE = 4
# Coefficients are binned in quarters of a level, up to 128 levels. The steps that are tried fit a 32-bit mask.
_BINS_A_LEVEL, _BINS = 4, 512
_STEPS = np.arange(2, 32)
_MIN_COEFFICIENTS, _MIN_FIT = 24, 0.45


def dct_basis(side: int) -> Floats:
    """The orthonormal DCT-II, a frequency to a row. SciPy has it, but would slow every start."""
    waves = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    basis: Floats = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    return basis


_PATCH_DCT, _BLOCK_DCT = dct_basis(PATCH_SIDE), dct_basis(JPEG_BLOCK)
_BLOCK_BASIS = np.array([np.kron(_BLOCK_DCT[row], _BLOCK_DCT[column]) for row, column in COEFFICIENTS])
_frequencies = np.arange(PATCH_SIDE)
_GRADIENT_WEIGHTS = np.add.outer(_frequencies**2, _frequencies**2).ravel().astype(np.float32)
_BANDS = np.maximum.outer(_frequencies, _frequencies).ravel()
# (bins, steps). Values near zero fit every step, so they are not counted.
_multiples = np.arange(_BINS)[:, None] / _BINS_A_LEVEL / _STEPS
_COUNTED = (_multiples > 0.5).astype(np.float32)
_FIT = (_COUNTED * np.cos(2 * np.pi * _multiples)).astype(np.float32)
_DIVIDES = (_STEPS[:, None] % _STEPS == 0) & (_STEPS[:, None] > _STEPS)


def _sharpness(patches: Floats) -> int:
    """The frequency, in percent of the highest, below which lies most of the busiest patches' gradient energy.

    A sharp photo has about 80, and half of that once it is enlarged to twice its size.
    """
    power = np.square(_PATCH_DCT @ patches @ _PATCH_DCT.T).reshape(len(patches), -1)
    energy = np.where(power > _NOISE**2, power * _GRADIENT_WEIGHTS, 0)
    busiest = energy[np.argsort(energy.sum(axis=1))[-_BUSIEST_PATCHES:]].sum(axis=0)
    below = np.bincount(_BANDS, busiest).cumsum()
    return round(100 * (int(np.searchsorted(below, _ENERGY_SHARE * below[-1])) + 1) / PATCH_SIDE)


def _jpeg_traces(patches: Floats) -> tuple[int, ...]:
    """Signs of an earlier JPEG: for each of `COEFFICIENTS`, a mask of the steps at whose multiples it clusters."""
    across = PATCH_SIDE // JPEG_BLOCK
    blocks = patches.reshape(-1, across, JPEG_BLOCK, across, JPEG_BLOCK).swapaxes(2, 3).reshape(-1, JPEG_BLOCK**2)
    bins = np.rint(np.abs(_BLOCK_BASIS @ blocks.T) * _BINS_A_LEVEL).astype(np.intp)
    histograms = np.array([np.bincount(row, minlength=_BINS)[:_BINS] for row in bins], np.float32)
    counted = histograms @ _COUNTED
    fits = (counted >= _MIN_COEFFICIENTS) & (histograms @ _FIT > _MIN_FIT * counted)
    # Multiples of 6 are multiples of 2 and 3 as well.
    return tuple(((fits & ~(fits @ _DIVIDES)) @ (1 << _STEPS)).tolist())
