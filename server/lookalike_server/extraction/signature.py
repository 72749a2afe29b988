"""What is stored to recognise near-duplicates: a thumbnail of a few hundred bytes, then the file's traits."""

import enum
import struct
from dataclasses import dataclass

from PIL import Image

from lookalike_server.api.signatures import CELL_BYTES, CHROMA_SIDE, LUMA_SIDE

# The DCT coefficients, as (row, column), in which JPEG's quantisation is looked for.
COEFFICIENTS = ((0, 1), (1, 1), (2, 2), (0, 3), (0, 4), (3, 3), (0, 5), (4, 4))
_TRAITS = struct.Struct(f"<HB{len(COEFFICIENTS)}s{len(COEFFICIENTS)}I")


class Has(enum.IntFlag):
    """Yes-or-no facts about a file. The values are stored, so new members go last."""

    NOTHING = 0
    MORE_FRAMES = enum.auto()
    LOST_DETAIL = enum.auto()  # fine detail that the working copy does not show
    TRANSPARENCY = enum.auto()
    DEEP_COLOUR = enum.auto()  # over 8 bits a channel
    REDUCED_PALETTE = enum.auto()
    CAMERA_EXIF = enum.auto()
    CAMERA_LAYOUT = enum.auto()  # structured as a camera writes it, so no program has saved it since
    EXIF_OF_LARGER = enum.auto()  # its EXIF states more pixels than it has
    EXIF_OF_SMALLER = enum.auto()


@dataclass(frozen=True, slots=True)
class Traits:
    """What a working copy cannot tell about its file. Zeros stand for what was not measured.

    `sharpness` is the frequency below which most of the detail lies, in percent of the highest possible.
    For each of `COEFFICIENTS`, `steps` has a JPEG's own quantisation step, and `traces` has bit n set if the
    pixels show that they were once quantised with step n.
    """

    has: Has = Has.NOTHING
    sharpness: int = 0
    steps: bytes = bytes(len(COEFFICIENTS))
    traces: tuple[int, ...] = (0,) * len(COEFFICIENTS)


def signature_of(picture: Image.Image, traits: Traits | None) -> bytes:
    """The Y, Cb and Cr planes of an RGB picture, squeezed into squares, row by row and a byte a cell; then traits."""
    # Hamming is nearly as sharp as a box, and does not snap the cells' edges to whole pixels.
    cells = picture.resize((LUMA_SIDE, LUMA_SIDE), Image.Resampling.HAMMING)
    luma, blue, red = cells.convert("YCbCr").split()
    chroma = b"".join(plane.reduce(LUMA_SIDE // CHROMA_SIDE).tobytes() for plane in (blue, red))
    packed = _TRAITS.pack(traits.has, traits.sharpness, traits.steps, *traits.traces) if traits else b""
    return luma.tobytes() + chroma + packed


def is_signature(data: bytes) -> bool:
    """Whether `signature_of` could have made it."""
    return len(data) in (CELL_BYTES, CELL_BYTES + _TRAITS.size)


def traits_in(signature: bytes) -> Traits | None:
    """None if the file was not inspected. Version 0.1 inspected none."""
    if len(signature) != CELL_BYTES + _TRAITS.size:
        return None
    has, sharpness, steps, *traces = _TRAITS.unpack_from(signature, CELL_BYTES)
    return Traits(Has(has), sharpness, steps, tuple(traces))
