"""Learns the patch codes' codebook from photos: `python scripts/train_patch_codes.py FOLDER...`.

Each folder gives up to 3,000. The codebook in use came from Corel-10K and SMVS, and saw no labels.
Stored codes depend on it, so raise `VERSION` in patches/codes.py after running this.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
from PIL import Image

from lookalike_plugins.extractors.dino import Dino
from lookalike_plugins.patches.codes import BITS, CELLS, CODEBOOK, INDEXED, INDEXED_BITS, farthest_first, signs

PHOTOS_A_FOLDER, AXES = 3000, 320


def main():
    random, dino = np.random.default_rng(0), Dino()
    dino.load()
    folders = (sorted(Path(folder).rglob("*.jpg")) for folder in sys.argv[1:])
    paths = [path for paths in folders for path in random.permutation(paths)[:PHOTOS_A_FOLDER]]
    with ThreadPoolExecutor() as pool:
        grids = pool.map(lambda path: dino.patch_tokens(Image.open(path).convert("RGB")), paths)
        pictures = [grid.reshape(-1, grid.shape[-1]) for grid in grids]
    tokens = np.concatenate([each[::7] for each in pictures])
    mean = tokens.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(tokens.T))
    # Mildly whitened, and then turned so that the signs lose least (Gong and Lazebnik, Iterative Quantization).
    axes = (axes[:, -AXES:] * variances[-AXES:] ** -0.2).astype(np.float32)
    reduced, rotation = (
        (tokens - mean) @ axes,
        np.linalg.qr(random.normal(size=(BITS, BITS)))[0][:AXES].astype(np.float32),
    )
    for _ in range(30):
        left, _, right = np.linalg.svd(reduced.T @ np.sign(reduced @ rotation), full_matrices=False)
        rotation = left @ right
    axes = axes @ rotation
    codes = (np.packbits((each - mean) @ axes > 0, axis=1) for each in pictures)
    means = faiss.Kmeans(INDEXED_BITS, CELLS, niter=12, spherical=True, min_points_per_centroid=1)
    means.train(signs(np.concatenate([bits[farthest_first(bits, INDEXED), : INDEXED_BITS // 8] for bits in codes])))
    halves = {"mean": mean.astype(np.float16), "axes": axes.astype(np.float16)}
    np.savez_compressed(CODEBOOK, cells=np.packbits(means.centroids > 0, axis=1), **halves)


if __name__ == "__main__":
    main()
