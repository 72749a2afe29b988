"""Pictures with enough corners for their edits to be recognised."""

import numpy as np
from PIL import Image, ImageDraw

from tests.support.making import encoded, picture


def scene(seed, size=(240, 160)):
    """Overlapping shapes on broad colours."""
    random, image = np.random.default_rng(seed), picture(seed, (2 * size[0], 2 * size[1]))
    draw = ImageDraw.Draw(image)
    for _ in range(size[0] * size[1] // 300):
        corners = random.random(2) * image.size + random.normal(0, 18, (4, 2))
        draw.polygon(corners.ravel().tolist(), tuple(random.integers(30, 225, 3).tolist()))
    return Image.blend(image, picture(seed + 1000, image.size), 0.3).reduce(2)


def jpeg(image, scale=1, **options):
    resized = image.resize((round(image.width * scale), round(image.height * scale)))
    return encoded(resized, "JPEG", quality=85, **options)


def zoomed(image):
    return image.crop((12, 8, image.width - 12, image.height - 8))
