"""A thumbnail of a few hundred bytes that resizing and recompressing a picture hardly change."""

from PIL import Image

# Cells a side. JPEG keeps colour more coarsely than brightness, and so does the signature.
LUMA_SIDE = 16
CHROMA_SIDE = 4
LUMA_BYTES = LUMA_SIDE**2
SIGNATURE_BYTES = LUMA_BYTES + 2 * CHROMA_SIDE**2


def signature_of(picture: Image.Image) -> bytes:
    """The Y, Cb and Cr planes of an RGB picture, squeezed into squares, row by row and a byte a cell."""
    # Hamming is nearly as sharp as a box, and does not snap the cells' edges to whole pixels.
    cells = picture.resize((LUMA_SIDE, LUMA_SIDE), Image.Resampling.HAMMING)
    luma, blue, red = cells.convert("YCbCr").split()
    return luma.tobytes() + b"".join(plane.reduce(LUMA_SIDE // CHROMA_SIDE).tobytes() for plane in (blue, red))


def is_signature(data: bytes) -> bool:
    """Whether `signature_of` could have made it."""
    return len(data) == SIGNATURE_BYTES
