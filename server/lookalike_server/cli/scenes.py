"""Draws sample scenes, so that there is something to search without any photos."""

import random
from collections.abc import Collection
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

THEMES = ("sea", "forest", "mountain", "sunset")
# Twice the saved size, which smooths the edges.
_WIDTH, _HEIGHT = 768, 512

Colour = tuple[int, ...]


def draw_samples(folder: Path, each: int = 8) -> Path:
    """Fills the folder with `each` scenes of every theme and of every pair of themes."""
    for themes in (*combinations(THEMES, 1), *combinations(THEMES, 2)):
        for number in range(1, each + 1):
            path = folder / "+".join(themes) / f"{number}.jpg"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                draw_scene(themes, number).save(partial := path.with_suffix(".part"), "JPEG", quality=90)
                partial.replace(path)
    return folder


def draw_scene(themes: Collection[str], seed: int) -> Image.Image:
    scene = _Scene(random.Random(f"{sorted(themes)} {seed}"), dusk="sunset" in themes)
    scene.sky()
    if "mountain" in themes:
        scene.mountains()
    if "sea" in themes:
        scene.sea()
    else:
        scene.meadow()
    if "forest" in themes:
        scene.forest(on_shore="sea" in themes)
    return scene.image.filter(ImageFilter.GaussianBlur(0.8)).reduce(2)


class _Scene:
    def __init__(self, chance: random.Random, dusk: bool) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT))
        self._pen = ImageDraw.Draw(self.image, "RGBA")
        self._between = chance.uniform
        self._dusk = dusk
        self._horizon = int(_HEIGHT * chance.uniform(0.52, 0.66))
        self._sun = _WIDTH * chance.uniform(0.2, 0.8)

    def _vary(self, colour: Colour, lit: bool = True) -> Colour:
        shift = self._between(-14, 14)
        light = (0.72, 0.52, 0.55) if self._dusk and lit else (1, 1, 1)
        return tuple(int(np.clip(value * share + shift, 0, 255)) for value, share in zip(colour, light, strict=True))

    def _gradient(self, top: int, bottom: int, upper: Colour, lower: Colour) -> None:
        for y, colour in enumerate(np.linspace(upper, lower, bottom - top).astype(int).tolist(), top):
            self._pen.line((0, y, _WIDTH, y), tuple(colour))

    def _blob(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        self._pen.ellipse((x - width, y - height, x + width, y + height), colour)

    def sky(self) -> None:
        upper, lower = ((90, 40, 110), (255, 150, 50)) if self._dusk else ((70, 135, 220), (200, 225, 245))
        self._gradient(0, self._horizon, self._vary(upper, lit=False), self._vary(lower, lit=False))
        if self._dusk:
            height = self._horizon - self._between(40, 170)
            for radius in range(170, 40, -6):
                self._blob(self._sun, height, radius, radius, (255, 205, 90, 16))
            self._blob(self._sun, height, 42, 42, (255, 243, 190))
        for _ in range(3):
            x, y = self._between(0, _WIDTH), self._between(20, self._horizon * 0.45)
            for _ in range(14):
                colour = (255, 140, 120, 36) if self._dusk else (255, 255, 255, 56)
                self._blob(
                    x + self._between(-70, 70),
                    y + self._between(-10, 10),
                    self._between(25, 60),
                    self._between(6, 16),
                    colour,
                )

    def mountains(self) -> None:
        for _ in range(5):
            x, height, base = self._between(0, _WIDTH), self._between(130, 250), self._horizon
            peak, half = (x, base - height), height * self._between(0.9, 1.4)
            self._pen.polygon([(x - half, base), peak, (x + half, base)], self._vary((125, 125, 140)))
            snow = [
                (x + half * 0.33 * side, peak[1] + height * (0.33 + 0.07 * (step % 2)))
                for step, side in enumerate(np.linspace(-1, 1, 7))
            ]
            self._pen.polygon([peak, *snow], self._vary((245, 245, 250)))
            self._pen.polygon([peak, (x + half * 0.2, base), (x + half, base)], (20, 20, 50, 70))

    def sea(self) -> None:
        self._gradient(self._horizon, _HEIGHT, self._vary((25, 85, 160)), self._vary((40, 155, 190)))
        for _ in range(420):
            depth = self._between(0, 1)
            x, y = self._between(0, _WIDTH), self._horizon + 3 + depth * (_HEIGHT - self._horizon)
            glint = self._dusk and abs(x - self._sun) < 40 + 70 * depth
            self._blob(x, y, 6 + 26 * depth, 0.6 + 1.6 * depth, (255, 210, 110, 210) if glint else (235, 245, 255, 70))

    def meadow(self) -> None:
        self._gradient(self._horizon, _HEIGHT, self._vary((165, 170, 100)), self._vary((125, 125, 65)))

    def forest(self, on_shore: bool) -> None:
        left, right = (0.0, float(_WIDTH))
        if on_shore:
            left = self._between(-0.1, 0.6) * _WIDTH
            right = left + 0.5 * _WIDTH
            self._blob(
                (left + right) / 2, _HEIGHT, 0.33 * _WIDTH, _HEIGHT - self._horizon - 20, self._vary((150, 140, 85))
            )
        for depth in np.linspace(0.3 if on_shore else 0.05, 1, 22 if on_shore else 55):
            x, foot = self._between(left, right), self._horizon + depth * (_HEIGHT - self._horizon)
            size, green = 60 + 110 * depth, self._vary((28, 95, 48))
            self._pen.rectangle((x - size / 30, foot - size / 5, x + size / 30, foot), self._vary((80, 55, 35)))
            for tier in range(4):
                y, half = foot - size * (0.15 + 0.19 * tier), size * (0.27 - 0.05 * tier)
                self._pen.polygon([(x - half, y), (x, y - size * 0.33), (x + half, y)], green, (10, 45, 25))
