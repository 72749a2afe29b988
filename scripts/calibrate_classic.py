"""Writes the classic extractors' offsets and scales, and prints weights for the `classic` preset.

Usage: python scripts/calibrate_classic.py FOLDER_OF_EVALUATION_SETS

The offsets and scales come from MIML and half of Corel5k's categories, without their labels. The weights are chosen
on the other half. Corel-1K and Corel-10K are read only to leave out the photos that they share with those.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from lookalike_plugins.extractors.classic import CALIBRATION_FILE, CLASSIC_EXTRACTORS, Calibration, signed_root
from lookalike_server.api import Floats, Indices, unit

SEED = 0
PHOTOS = {"miml": 1000, "corel5k": 2800}
DIMENSIONS = {
    "jseg": 48,
    "hog": 24,
    "gabor": 24,
    "correlogram": 64,
    "hsv_histogram": 40,
    "colour_moments": 32,
    "wavelet": 24,
}
RIDGES = {
    "jseg": 1.0,
    "hog": 2.0,
    "gabor": 0.3,
    "correlogram": 2.0,
    "hsv_histogram": 1.0,
    "colour_moments": 1.0,
    "wavelet": 0.1,
}
# None is zero: every descriptor keeps a say, for collections unlike these.
WEIGHTS = (0.4, 0.6, 0.8, 1.0, 1.2)
SAME_PHOTO = 0.99


def thumbnails(paths: list[Path]) -> Floats:
    def thumbnail(path: Path) -> Floats:
        with Image.open(path) as picture:
            picture.draft("L", (32, 32))
            return np.asarray(picture.convert("L").resize((8, 8), Image.Resampling.BOX), np.float32).ravel()

    levels = np.array([thumbnail(path) for path in paths])
    return unit(levels - levels.mean(1, keepdims=True))


def choose_photos(data: Path) -> tuple[list[Path], list[Path]]:
    """Photos to fit on, and photos of other categories."""
    tested = thumbnails([path for name in ("corel1k", "corel10k") for path in (data / name).rglob("*.jpg")])
    random = np.random.default_rng(SEED)
    chosen = {}
    for name, count in PHOTOS.items():
        paths = sorted((data / name).rglob("*.jpg"))
        unshared = np.flatnonzero((thumbnails(paths) @ tested.T).max(1) < SAME_PHOTO)
        print(f"{name}: left out {len(paths) - len(unshared)} of {len(paths)} photos")
        chosen[name] = [paths[index] for index in random.permutation(unshared)[:count]]
    held_out = sorted({category(path) for path in chosen["corel5k"]})[1::2]
    return (
        chosen["miml"] + [path for path in chosen["corel5k"] if category(path) not in held_out],
        [path for path in chosen["corel5k"] if category(path) in held_out],
    )


def category(path: Path) -> int:
    """Corel5k numbers its photos by the disc that they came on, and a disc has one subject."""
    return int(path.stem) // 1000


def describe(paths: list[Path]) -> dict[str, Floats]:
    """What each extractor's calibration is applied to: (photos, features)."""
    pictures = [Image.open(path).convert("RGB") for path in paths]
    described = {}
    for kind in CLASSIC_EXTRACTORS:
        extractor = kind(kind.Options(calibrated=False))
        extractor.load()
        vectors = np.array([extractor.extract(picture).vector for picture in pictures], np.float64)
        described[kind.name] = vectors if kind.gives_regions else signed_root(vectors)
    return described


def choose_weights(slices: dict[str, Floats], categories: Indices) -> tuple[dict[str, float], float]:
    """Raises P@20 one weight at a time."""

    def precision(weights: dict[str, float]) -> float:
        vectors = unit(np.hstack([slices[name] * weights[name] for name in slices]).astype(np.float32))
        cosines = vectors @ vectors.T
        np.fill_diagonal(cosines, -1)
        return float((categories[np.argpartition(-cosines, 20)[:, :20]] == categories[:, None]).mean())

    weights = dict.fromkeys(slices, 0.8)
    for name in [*slices] * 2:
        weights = max((weights | {name: weight} for weight in WEIGHTS), key=precision)
    return weights, precision(weights)


def main(data: Path) -> None:
    fitted, held_out = choose_photos(data)
    arrays = {}
    for name, samples in describe(fitted).items():
        calibration = Calibration.fit(samples, DIMENSIONS[name], RIDGES[name])
        arrays[f"{name}.mean"] = calibration.mean.astype(np.float32)
        arrays[f"{name}.axes"] = calibration.axes.astype(np.float16)
    np.savez_compressed(str(CALIBRATION_FILE), **arrays)

    slices = {name: Calibration.read(name).apply(samples) for name, samples in describe(held_out).items()}
    slices = {name: vectors if name == "jseg" else unit(vectors) for name, vectors in slices.items()}
    weights, precision = choose_weights(slices, np.array([category(path) for path in held_out]))
    print(f"Fitted on {len(fitted)} photos. P@20 {precision:.3f} on {len(held_out)} others, with weights {weights}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
