"""Whether a file holds pictures besides the one that we decode."""

import io
import re
import struct

from PIL import ExifTags, ImageFile, JpegImagePlugin, TiffImagePlugin

# Phones append a motion photo's clip to the still, as a whole MP4 or QuickTime file.
_VIDEO = re.compile(rb"ftyp(?:mp4[12]|iso[m2-6]|qt  )")
_PHOTOSHOP_LAYERS = 37724
# From the Multi-Picture Format, CIPA DC-007: the tag of the entries, and the classes of their type codes.
_MP_ENTRIES = 0xB002
_MP_PREVIEW, _MP_VIEW, _MP_GAIN_MAP = 1, 2, 5
_MOST_MP_ENTRIES = 16
_AUXILIARY = re.compile(rb"hdr-gain-map|HDRGainMap|apdi:AuxiliaryImageType|urn:iso:std:iso:ts:21496")


def has_more_frames(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Pages, layers, frames or a clip. A JPEG's preview, depth map or gain map shows nothing new, and is none."""
    if image.format in ("JPEG", "HEIF") and _VIDEO.search(data, 16):
        return True
    # Camera RAW keeps the sensor's data in a sub-directory, behind a preview.
    if isinstance(image, TiffImagePlugin.TiffImageFile) and (
        ExifTags.Base.SubIFDs in image.tag_v2 or _PHOTOSHOP_LAYERS in image.tag_v2
    ):
        return True
    try:
        return _has_more_views(image, data) if "mp" in image.info else getattr(image, "is_animated", False)
    except Exception:  # damage past the first frame does not spoil that, but leaves the rest unknown
        return True


def _has_more_views(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Reads an MPO's index. Pillow's own reader does not give the classes of previews and gain maps."""
    index = image.info["mp"]
    directory = TiffImagePlugin.ImageFileDirectory_v2(index[:8])
    stream = io.BytesIO(index)
    stream.seek(directory.next)
    directory.load(stream)
    _, *entries = struct.iter_unpack((">" if index.startswith(b"MM") else "<") + "III4x", directory[_MP_ENTRIES])
    if len(entries) > _MOST_MP_ENTRIES:
        return True
    with JpegImagePlugin.JpegImageFile(io.BytesIO(data)) as first:
        width, height = first.size
    for attributes, size, offset in entries:
        kind, start = attributes >> 16 & 0xFF, image.info["mpoffset"] + offset
        # Programs that resize a photo often carry the index over without the pictures.
        if kind in (_MP_PREVIEW, _MP_GAIN_MAP) or not data.startswith(b"\xff\xd8", start):
            continue
        if kind == _MP_VIEW:
            return True
        with JpegImagePlugin.JpegImageFile(io.BytesIO(data[start : start + size])) as frame:
            is_map = any(_AUXILIARY.search(segment) for _, segment in frame.applist)
            same_shape = abs(frame.width * height / (frame.height * width) - 1) < 0.02
            if not (is_map or (same_shape and 2 * frame.width <= width + 1)):
                return True
    return False
