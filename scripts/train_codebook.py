"""Learns the keypoints' codebook from drawn pictures of overlapping shapes, whose statistics are near a photo's.

Stored keypoints depend on the result, so raise `VERSION` in api/geometry/keypoints.py after running it.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from sklearn.cluster import KMeans

from lookalike_server.api.geometry.keypoints import BITS, CODEBOOK, SUBWORDS, WORDS, detect

SIDE, PICTURES, AXES = 512, 80, 64


def dead_leaves(random):
    picture = Image.new("L", (SIDE, SIDE), 128)
    draw = ImageDraw.Draw(picture)
    for radius in np.minimum(3 / random.random(random.integers(300, 6000)) ** 0.7, 150):
        (x, y), grey = random.uniform(0, SIDE, 2), int(random.integers(256))
        width, height = radius * np.exp(random.normal(0, 0.6, 2))
        shape = draw.rectangle if random.random() < 0.5 else draw.ellipse
        shape((x - width, y - height, x + width, y + height), grey)
    return picture.rotate(random.uniform(0, 90), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(0.7))


def main():
    random = np.random.default_rng(0)
    histograms = np.concatenate([detect(dead_leaves(random))[1] for _ in range(PICTURES)])
    mean = histograms.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(histograms.T))
    # Half whitened, and turned at random so that every bit carries as much.
    axes = axes[:, -AXES:] * variances[-AXES:] ** -0.25
    reduced, rotation = (histograms - mean) @ axes, np.linalg.qr(random.normal(size=(BITS, BITS)))[0][:AXES]
    signs = np.sign(reduced @ rotation).astype(np.float32)
    words = KMeans(WORDS, max_iter=20, random_state=0).fit(signs).cluster_centers_ > 0
    nearest = (signs @ (words - 0.5).T).argmax(axis=1)
    centres = np.array([reduced[nearest == word].mean(axis=0) for word in range(WORDS)])
    subwords = KMeans(SUBWORDS, max_iter=20, random_state=0).fit(reduced - centres[nearest]).cluster_centers_.T
    offsets = centres @ subwords + np.square(subwords).sum(axis=0) / 2
    learnt = {"mean": mean, "axes": axes, "rotation": rotation, "subwords": subwords, "offsets": offsets}
    halves = {name: array.astype(np.float16) for name, array in learnt.items()}
    np.savez_compressed(CODEBOOK, words=np.packbits(words, axis=1), **halves)


if __name__ == "__main__":
    main()
