"""From any colour space, with or without transparency, to opaque sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_PROFILE_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# Print profiles reach a few megabytes. Much larger ones are ignored, or they would fill the cache.
_MAX_PROFILE_BYTES = 8 * 2**20

# White comes first, because that is what other programs flatten a transparent picture onto.
_BACKGROUNDS = (255, 128, 0)
_MIN_CONTRAST = 40
_NEGLIGIBLE_SHARE = 0.02


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """An opaque RGB picture. `profile` is whatever the file gave as its ICC profile."""
    if image.mode not in ("LA", "RGBA"):
        return _apply_profile(image, profile)
    alpha = image.getchannel("A")
    colours = _apply_profile(image.convert(image.mode.removesuffix("A")), profile)
    if alpha.getextrema() == (255, 255):
        return colours
    background = Image.new("RGB", image.size, (_background_level(colours, alpha),) * 3)
    return Image.composite(colours, background, alpha)


def _apply_profile(image: Image.Image, profile: object) -> Image.Image:
    if not isinstance(profile, bytes) or len(profile) > _MAX_PROFILE_BYTES:
        return image.convert("RGB")
    mode = _PROFILE_MODES.get(profile[16:20])
    # Pillow opens some grey pictures as RGB: those with a palette, or with 16 bits and alpha.
    if mode == "L" and image.mode == "RGB" and _is_grey(image):
        image = image.convert("L")
    transform = _transform(profile, image.mode) if mode == image.mode else None
    if transform is None:
        return image.convert("RGB")
    if image.mode == "L":
        # Looking up the 256 levels is quicker than transforming each pixel.
        levels = transform.apply(Image.frombytes("L", (256, 1), bytes(range(256))))
        return image.point(list(levels.convert("L").tobytes())).convert("RGB")
    return transform.apply(image)


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB, or None if the profile is broken."""
    # Without its one-pixel cache, a transform can be shared among threads.
    flags = ImageCms.Flags.NOCACHE
    if mode == "L":
        flags |= ImageCms.Flags.NOOPTIMIZE  # the optimised form is coarse in the shadows
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None


def _is_grey(image: Image.Image) -> bool:
    pixels = np.asarray(image)
    return bool((pixels == pixels[..., :1]).all())


def _background_level(colours: Image.Image, alpha: Image.Image) -> int:
    """The background level that best shows the outline of the opaque parts. Any fixed level hides some artwork."""
    opacity = np.asarray(alpha, dtype=np.float32)
    around = np.pad(opacity, 1, mode="edge")
    clearest = np.minimum.reduce([opacity, around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]])
    # High where an opaque pixel touches a transparent one.
    exposure = opacity * (255 - clearest)
    outline = exposure > 0
    weights, pixels = exposure[outline], np.asarray(colours)[outline].astype(np.int16)

    def hidden_outline(level: int) -> float:
        blends_in = np.abs(pixels - level).max(axis=1) < _MIN_CONTRAST
        return max(float(weights[blends_in].sum()), _NEGLIGIBLE_SHARE * float(weights.sum()))

    return min(_BACKGROUNDS, key=hidden_outline)
