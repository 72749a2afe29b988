"""Pictures to be matched: pages that share one layout and differ only in some text, and posters that share nothing."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

_NAMES = "Adler Baker Costa Dubois Eriksen Fischer Garcia Haddad Ito Jensen Kowalski Larsen Moreau Novak".split()  # noqa: SIM905
_GOODS = "Paper Toner Cable Monitor Licence Support Delivery Keyboard Adapter Training Hosting Repair".split()  # noqa: SIM905
_font = cache(ImageFont.load_default)


def invoice(seed, lines_differ=True):
    """Without `lines_differ`, only the number, the date and the total are its own."""
    own = np.random.default_rng(seed)
    lines = own if lines_differ else np.random.default_rng(0)
    page = Image.new("RGB", (827, 1169), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 827, 120), (24, 64, 128))
    draw.ellipse((700, 25, 770, 95), (240, 180, 40))
    draw.text((60, 35), "Northwind Supplies", "white", _font(42))
    draw.text((60, 160), "INVOICE", "black", _font(34))
    draw.text((540, 165), f"No. {own.integers(10**5, 10**6)}", "black", _font(18))
    draw.text((540, 195), f"Date 2024-{own.integers(1, 13):02}-{own.integers(1, 29):02}", "black", _font(18))
    draw.text((60, 240), f"Bill to: {lines.choice(_NAMES)} and {lines.choice(_NAMES)}", "black", _font(18))
    draw.rectangle((60, 330, 767, 365), (220, 226, 236))
    for left, title in (70, "Description"), (450, "Quantity"), (650, "Amount"):
        draw.text((left, 338), title, "black", _font(18))
    for top in range(380, 680, 50):
        cells = lines.choice(_GOODS), lines.integers(1, 40), f"{lines.uniform(10, 999):.2f}"
        for left, cell in zip((70, 450, 650), cells, strict=True):
            draw.text((left, top), str(cell), "black", _font(16))
        draw.line((60, top + 35, 767, top + 35), "grey")
    draw.text((560, 720), f"Total {own.uniform(1000, 9999):.2f}", "black", _font(22))
    draw.text((60, 1050), "Payment is due within 30 days. Thank you for your business.", "grey", _font(16))
    return page


def screenshot(seed):
    own = np.random.default_rng(seed)
    screen = Image.new("RGB", (1280, 720), (245, 246, 248))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 220, 720), (36, 41, 56))
    draw.rectangle((220, 0, 1280, 60), (50, 120, 220))
    draw.text((245, 16), f"Account of {own.choice(_NAMES)}", "white", _font(22))
    for row, entry in enumerate(_GOODS):
        draw.text((30, 80 + 44 * row), entry, "white", _font(17))
    for left, title in (250, "Orders"), (590, "Visits"), (930, "Returns"):
        draw.rounded_rectangle((left, 90, left + 310, 220), 10, "white", "grey")
        draw.text((left + 20, 105), title, "grey", _font(16))
        draw.text((left + 20, 150), str(own.integers(100, 1000)), "black", _font(24))
    for row, name in enumerate(_NAMES[:9]):
        draw.text((270, 260 + 48 * row), f"{name} ordered {_GOODS[row]} and asked for an invoice", "black", _font(16))
        draw.line((250, 292 + 48 * row, 1240, 292 + 48 * row), "lightgrey")
    return screen


def poster(seed):
    """A texture of its own, rich in keypoints."""
    cells = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((192, 192), Image.Resampling.BICUBIC)


def snapshot(thing, degrees=10, scale=1.0):
    """The thing as a phone sees it: turned, squashed a little, paler and on a background."""
    thing = thing.resize((round(scale * thing.width), round(0.9 * scale * thing.height)), Image.Resampling.BICUBIC)
    seen = thing.point(lambda level: 40 + 0.7 * level).rotate(degrees, Image.Resampling.BICUBIC, True, fillcolor="tan")
    return ImageOps.expand(seen, (30, 10, 5, 20), "tan")
