"""Quality and speed of the `dino` extractor at several patch budgets.

    python benchmarks/dino_input_size.py DATASETS [--patches 70 126]

DATASETS holds corel1k/ and corel10k/, with a folder for each class, and miml/ with its labels.csv.
Search is exact cosine on the extractor's own output, so no ranker affects the choice.
"""

import argparse
import csv
import io
import itertools
import time
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from lookalike_plugins.extractors.dino import Dino
from lookalike_server.api import Features, Floats, unit

HITS = 20
TWO_EXAMPLE_QUERIES = 1000
COPIES = 100


def read(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        picture.thumbnail((512, 512))
        return picture.convert("RGB")


def small_copy(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.reduce(2).save(file, "JPEG", quality=60)
    return Image.open(file).convert("RGB")


def photos_by_class(folder: Path, per_class: int) -> list[Path]:
    random = np.random.default_rng(0)
    classes = [sorted(path.iterdir()) for path in sorted(folder.iterdir()) if path.is_dir()]
    return [photos[index] for photos in classes for index in random.permutation(len(photos))[:per_class]]


def labelled_photos(folder: Path, count: int) -> dict[Path, set[str]]:
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    chosen = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:count]]
    return {folder / row["path"]: set(row["labels"].split(";")) for row in chosen}


def extract(dino: Dino, paths: list[Path]) -> tuple[list[Features], list[float]]:
    """Each photo's features, and the CPU seconds they took, decoding aside."""
    features, seconds = [], []
    for picture in map(read, paths):
        start = time.thread_time()
        features.append(dino.extract(picture))
        seconds.append(time.thread_time() - start)
    return features, seconds


def precisions(features: list[Features], paths: list[Path], hits: int) -> Floats:
    """For each photo as the query, the share of its first hits that are in its class."""
    vectors = np.stack([item.vector for item in features])
    classes = np.array([path.parent.name for path in paths])
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    shares: Floats = (classes[np.argsort(-cosines)[:, :hits]] == classes[:, None]).mean(axis=1)
    return shares


def two_example_ndcgs(features: list[Features], labels: list[set[str]]) -> Floats:
    """MQUR nDCG of ranking by the worse of two cosines, on the class token joined with the mean patch."""
    tokens = np.stack([item.vector for item in features])
    means = np.stack([item.regions.weights @ item.regions.vectors for item in features if item.regions])
    vectors = unit(np.hstack([unit(part - part.mean(axis=0)) for part in (tokens, means)]))
    has = {label: np.array([label in own for own in labels]) for label in sorted(set().union(*labels))}
    pairs = [(a, b) for a, b in itertools.combinations(has.values(), 2) if (a & b).sum() >= HITS]
    discounts = 1 / np.log2(np.maximum(np.arange(1, HITS + 1), 2))
    random = np.random.default_rng(0)
    ndcgs = []
    for pair in random.integers(len(pairs), size=TWO_EXAMPLE_QUERIES):
        a, b = pairs[pair]
        examples = [random.choice(np.flatnonzero(only)) for only in (a & ~b, b & ~a)]
        scores = (vectors[examples] @ vectors.T).min(axis=0)
        scores[examples] = -np.inf
        gains = [mqur(labels[hit], *(labels[one] for one in examples)) for hit in np.argsort(-scores)[:HITS]]
        ndcgs.append(discounts @ gains / discounts.sum())
    return np.array(ndcgs)


def mqur(hit: set[str], first: set[str], second: set[str]) -> float:
    """The share of the examples' labels that a hit has, or 0 unless it has one that is unique to each."""
    wanted = first | second
    return len(hit & wanted) / len(wanted) if hit & (first - second) and hit & (second - first) else 0


def copy_cosines(dino: Dino, paths: list[Path]) -> Floats:
    pairs = ((picture, small_copy(picture)) for picture in map(read, paths))
    return np.array([dino.extract(picture).vector @ dino.extract(copy).vector for picture, copy in pairs])


def mean_and_error(values: Floats) -> str:
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("--patches", type=int, nargs="+", default=[70, 126, 176])
    parser.add_argument("--per-class", type=int, default=20, help="photos from each class of Corel-10K")
    parser.add_argument("--miml", type=int, default=1000, help="photos from MIML")
    arguments = parser.parse_args()

    corel1k = photos_by_class(arguments.datasets / "corel1k", 100)
    corel10k = photos_by_class(arguments.datasets / "corel10k", arguments.per_class)
    miml = labelled_photos(arguments.datasets / "miml", arguments.miml)
    # The same share of a class as 20 hits are of 100 photos.
    hits = max(1, HITS * arguments.per_class // 100)

    print(f"| Patches | CPU ms | Corel-1K P@{HITS} | Corel-10K P@{hits} | MIML nDCG@{HITS} | Cosine to a copy |")
    print("|---|---|---|---|---|---|")
    for patches in arguments.patches:
        dino = Dino(Dino.Options(patches=patches))
        dino.load()
        features, seconds = extract(dino, corel1k)
        measured = [
            precisions(features, corel1k, HITS),
            precisions(extract(dino, corel10k)[0], corel10k, hits),
            two_example_ndcgs(extract(dino, list(miml))[0], list(miml.values())),
            copy_cosines(dino, corel1k[:: len(corel1k) // COPIES]),
        ]
        cells = [str(patches), f"{1000 * np.median(seconds):.1f}", *map(mean_and_error, measured)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
