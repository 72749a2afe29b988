"""Finds the pictures whose working copies hide what may tell them apart. Only identical files are their duplicates."""

import io

import numpy as np
from PIL.Image import Image

from lookalike_server.api import PictureInfo
from lookalike_server.extraction.decoding import WORKING_SIZE, encode_working_copy
from lookalike_server.extraction.fine_detail import LEGIBLE_SHRINK, may_hide_marks, shows_print
from lookalike_server.extraction.formats import LOSSLESS_FORMATS
from lookalike_server.extraction.signature import Has, traits_in

# Shrunk by more than this, nothing is left of a map or a slide scan.
_MAX_SHRINK = 24
_STRIP_ASPECT = 4
# A working copy shows neither of these, so a picture that has them can be replaced only by another that does.
_EXTRAS = Has.TRANSPARENCY | Has.DEEP_COLOUR
_STILL_FORMATS, _PAGED_FORMATS = {"JPEG", "BMP"}, {"GIF", "TIFF"}
# A file of one frame takes at most this multiple of what its working copy would, pixel for pixel.
_ONE_FRAME = 1.25
# Saving at another quality changes the size of a file by more than this factor.
_SAME_QUALITY = 1.15


def may_have_copies(picture: PictureInfo) -> bool:
    """False for strips, huge pictures and those with hidden content. It reads no working copy."""
    traits = traits_in(picture.signature)
    return may_have_edits(picture) and not (traits and Has.LOST_DETAIL in traits.has)


def may_have_edits(picture: PictureInfo) -> bool:
    """As `may_have_copies`, but lets lost detail pass, since it may be a caption's."""
    short, long = sorted((picture.width, picture.height))
    traits = traits_in(picture.signature)
    is_strip = long > LEGIBLE_SHRINK * WORKING_SIZE and long > _STRIP_ASPECT * short
    return not (is_strip or long > _MAX_SHRINK * WORKING_SIZE or (traits and Has.MORE_FRAMES in traits.has))


def keeps_content(picture: PictureInfo, working: Image) -> bool:
    """Whether the working copy shows what would tell this picture from another of its kind."""
    shrink = max(picture.width, picture.height) / max(working.size)
    luma = np.asarray(working.convert("L"))
    if shrink > LEGIBLE_SHRINK and shows_print(luma):
        return False
    # An inspected file was searched for hidden marks at full size, and `may_have_copies` has ruled those out.
    return traits_in(picture.signature) is not None or not may_hide_marks(luma, shrink)


def can_replace(kept: PictureInfo, other: PictureInfo, working: Image) -> bool:
    """Whether keeping only `kept` loses no transparency, depth or frame of `other`, whose working copy is given."""
    if traits := traits_in(other.signature):
        kept_traits = traits_in(kept.signature)
        return not traits.has & _EXTRAS & ~(kept_traits.has if kept_traits else Has.NOTHING)
    if other.format in _STILL_FORMATS:
        return True
    if other.format in _PAGED_FORMATS:
        return False
    share = working.width * working.height / (other.width * other.height)
    return other.file_size * share <= _ONE_FRAME * _encoded_size(working, other.format)


def may_differ_in_frames(one: PictureInfo, other: PictureInfo) -> bool:
    """Whether they could be animations with one first frame, or an animation and that frame."""
    return (one.width, one.height) == (other.width, other.height) and not all(map(_is_known_still, (one, other)))


def may_be_separate_shots(one: PictureInfo, other: PictureInfo) -> bool:
    """Whether two large pictures look like two shots from one camera or screen, rather than a file and its copy.

    Resizing or re-encoding explains small differences between the working copies of a file and its copy. Between two
    shots, a small difference may be all that is left of other text or other stars.
    """
    if min(max(picture.width, picture.height) for picture in (one, other)) <= LEGIBLE_SHRINK * WORKING_SIZE:
        return False
    if one.taken and other.taken and one.taken != other.taken:
        return True
    return (one.width == other.width or one.height == other.height) and _are_encoded_alike(one, other)


def are_separate_exposures(one: PictureInfo, other: PictureInfo) -> bool:
    """Whether they were taken at different times, or no program has saved either since the camera did."""
    if one.taken and other.taken and one.taken != other.taken:
        return True
    return all((traits := traits_in(each.signature)) and Has.CAMERA_LAYOUT in traits.has for each in (one, other))


def _are_encoded_alike(one: PictureInfo, other: PictureInfo) -> bool:
    if {one.format, other.format} <= LOSSLESS_FORMATS:
        return True
    if one.format != other.format:
        return False
    first, second = traits_in(one.signature), traits_in(other.signature)
    if one.format == "JPEG" and first and second:
        return first.steps == second.steps
    smaller, larger = sorted((one.file_size, other.file_size))
    return larger <= _SAME_QUALITY * smaller


def _is_known_still(picture: PictureInfo) -> bool:
    """Assumes `may_have_copies`, which rules out an inspected picture with more frames."""
    return picture.format in _STILL_FORMATS or traits_in(picture.signature) is not None


def _encoded_size(working: Image, format_name: str) -> int:
    if format_name != "PNG":
        return len(encode_working_copy(working))
    buffer = io.BytesIO()
    working.save(buffer, "PNG", compress_level=1)
    return buffer.tell()
