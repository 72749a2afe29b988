"""Each descriptor against a slow, literal version of its definition."""

import colorsys
import itertools
import math

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

from lookalike_plugins.extractors.classic import Calibration, descriptors, jseg, pixels


def mottled(seed, height=128, width=192):
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(20, 236, (6, 9, 3), np.uint8)).resize((width, height))
    return (np.clip(patches + random.normal(0, 8, (height, width, 3)), 0, 255)).astype(np.uint8)


PIXELS = mottled(0)
PICTURE = Image.fromarray(PIXELS)
GREY = pixels.grey(PIXELS)


def sobel(levels):
    """Magnitudes, and directions from 0 to π."""
    across, down = (ndimage.sobel(levels.astype(float), axis, mode="mirror") / 8 for axis in (1, 0))
    return np.hypot(across, down), np.arctan2(down, across) % np.pi


@pytest.mark.parametrize("palette", [descriptors.HISTOGRAM_PALETTE, descriptors.CORRELOGRAM_PALETTE, jseg.PALETTE])
def test_each_palette_colour_holds_its_own_centre(palette):
    centres = [
        colorsys.hsv_to_rgb(math.atan2(y, x) / math.tau % 1, math.hypot(x, y) / value, value)
        for x, y, value in palette.centres()
    ]
    assert palette.quantise(np.rint(np.array([centres]) * 255).astype(np.uint8))[0].tolist() == list(
        range(len(palette))
    )


def test_l2_between_hsv_histograms_is_the_quadratic_form():
    palette, other = descriptors.HISTOGRAM_PALETTE, mottled(1)
    first, second = palette.quantise(PIXELS), palette.quantise(other)
    gaps = [np.mean(first == colour) - np.mean(second == colour) for colour in range(len(palette))]
    form = sum(
        gap * math.exp(-math.dist(a, b) / descriptors.SIMILARITY_RANGE) * other_gap
        for (gap, a), (other_gap, b) in itertools.product(zip(gaps, palette.centres(), strict=True), repeat=2)
    )
    difference = descriptors.hsv_histogram(PICTURE) - descriptors.hsv_histogram(Image.fromarray(other))
    assert difference @ difference == pytest.approx(form)


def test_correlogram_counts_neighbours_of_the_same_colour():
    colours = descriptors.CORRELOGRAM_PALETTE.quantise(PIXELS).tolist()
    expected = []
    for step in descriptors.CORRELOGRAM_DISTANCES:
        same, pairs = (
            [0] * len(descriptors.CORRELOGRAM_PALETTE),
            [descriptors.PRIOR_PAIRS] * len(descriptors.CORRELOGRAM_PALETTE),
        )
        for y, x in itertools.product(range(128), range(192)):
            for v, u in (y, x + step), (y, x - step), (y + step, x), (y - step, x):
                if 0 <= v < 128 and 0 <= u < 192:
                    pairs[colours[y][x]] += 1
                    same[colours[y][x]] += colours[v][u] == colours[y][x]
        expected += list(np.divide(same, pairs))
    assert descriptors.correlogram(PICTURE) == pytest.approx(expected, abs=1e-6)


def test_hog_shares_each_gradient_between_its_nearest_directions():
    magnitudes, angles = sobel(pixels.grey(pixels.resized(PIXELS, 128, 128)))
    cells = np.full((32, 32, 9), descriptors.FAINT)
    for direction in range(8):
        apart = np.abs(angles - direction * np.pi / 8)
        votes = magnitudes * np.maximum(1 - np.minimum(apart, np.pi - apart) / (np.pi / 8), 0)
        for y, x in np.ndindex(32, 32):
            cells[y, x, direction] = votes[4 * y : 4 * y + 4, 4 * x : 4 * x + 4].sum() / 16
    cells /= np.linalg.norm(cells, axis=2, keepdims=True)
    layout = [cells[8 * y : 8 * y + 8, 8 * x : 8 * x + 8, k].mean() for y, x, k in np.ndindex(4, 4, 9)]
    products = [np.mean(cells[..., j] * cells[..., k]) for j in range(9) for k in range(j, 9)]
    assert descriptors.hog(PICTURE) == pytest.approx(layout + products, abs=1e-5)


def test_gabor_equals_convolving_with_the_wavelet():
    # White noise: on a picture with far more energy at low frequencies, the filters' cut-off tails would show.
    levels = np.random.default_rng(0).integers(0, 256, (128, 192), np.uint8)
    padded = np.pad(levels - levels.mean(), 16, "symmetric")
    y, x = np.mgrid[-60:61, -60:61]
    expected = []
    for frequency, step in descriptors.GABOR_FREQUENCIES.items():
        sigma, energies = descriptors.GABOR_SIGMA / frequency, []
        for angle in np.arange(8) * np.pi / 8:
            wave = np.exp(2j * np.pi * frequency * (x * np.cos(angle) + y * np.sin(angle)))
            kernel = np.exp(-(x**2 + y**2) / (2 * sigma**2)) / (2 * np.pi * sigma**2) * wave
            response = signal.fftconvolve(np.pad(padded, 60, "wrap"), kernel, "valid")
            energies.append(np.abs(response)[16:-16:step, 16:-16:step])
        expected += [energy.mean() for energy in energies] + [energy.std() for energy in energies]
        expected += [band.mean() for band in np.split(np.array(energies), 4, axis=1)]
    assert descriptors.gabor(Image.fromarray(levels).convert("RGB")) - descriptors.ENERGY_FLOOR == pytest.approx(
        expected, rel=0.005
    )


def test_wavelet_measures_haar_sub_bands():
    low, expected = np.asarray(PICTURE.convert("YCbCr"), float)[..., [0, 2, 1]], []
    for _ in range(4):
        left, right = low[:, ::2], low[:, 1::2]
        sums, differences = (left + right) / 2, (left - right) / 2
        low = (sums[::2] + sums[1::2]) / 2
        bands = (
            np.array(
                [differences[::2] + differences[1::2], sums[::2] - sums[1::2], differences[::2] - differences[1::2]]
            )
            / 2
        )
        expected += [*np.abs(bands).mean((1, 2)).ravel(), *np.sqrt((bands**2).mean((1, 2))).ravel()]
    # Pillow and OpenCV round YCbCr differently.
    assert descriptors.wavelet(PICTURE) - descriptors.ENERGY_FLOOR == pytest.approx(expected, abs=0.03)


def test_colour_moments_cover_the_whole_its_ninths_and_corner_patches():
    def moments(area):
        red, green, blue = area.reshape(-1, 3).T / 255
        channels = red, green, blue, red - green, (red + green) / 2 - blue
        return [channel.mean() for channel in channels] + [channel.std() for channel in channels]

    expected = moments(PIXELS)
    for (top, bottom), left in itertools.product([(0, 43), (43, 86), (86, 128)], [0, 64, 128]):
        expected += moments(PIXELS[top:bottom, left : left + 64])
    patches = [moments(PIXELS[y : y + 10, x : x + 10]) for y, x in descriptors.patch_origins(PIXELS)]
    expected += [*np.mean(patches, 0), *np.std(patches, 0), len(patches) / 48]
    assert descriptors.colour_moments(PICTURE) == pytest.approx(expected, abs=1e-5)


def test_patches_are_centred_on_corners():
    square = np.zeros((128, 192, 3), np.uint8)
    square[30:60, 100:150] = 255
    centres = sorted((descriptors.patch_origins(square) + 5).tolist())
    assert np.abs(np.subtract(centres, [[30, 100], [30, 149], [59, 100], [59, 149]])).max() <= 1


@pytest.mark.parametrize("window", [jseg.FINE_WINDOW, jseg.COARSE_WINDOW])
def test_j_compares_total_scatter_with_scatter_within_classes(window):
    def scatter(positions):
        return np.sum((positions - positions.mean(0)) ** 2)

    classes = jseg.quantise(pixels.luv(mottled(2, 64, 96)))
    found, half = jseg.j_image(classes, window), window // 2
    for y, x in itertools.product(range(0, 64, 7), range(0, 96, 5)):
        near = classes[max(y - half, 0) : y + half + 1, max(x - half, 0) : x + half + 1]
        total = scatter(np.argwhere(near >= 0))
        within = sum(scatter(np.argwhere(near == kind)) for kind in np.unique(near))
        assert found[y, x] == pytest.approx((total - within) / within, rel=0.01, abs=1e-3)


def test_only_neighbours_with_close_histograms_merge():
    stripes = np.tile(np.arange(4).repeat(10), (2, 1))
    classes = np.array([0, 0, 1, 0])[stripes]
    classes[:, 0] = 1
    assert jseg.merge(stripes, classes, 0.15)[0, ::10].tolist() == [0, 0, 2, 3]
    assert jseg.merge(stripes, classes, 0.14)[0, ::10].tolist() == [0, 1, 2, 3]


def test_coarseness_is_the_size_with_most_contrast():
    padded, found = np.pad(GREY, 16, "symmetric"), jseg.coarseness(GREY)
    for y, x in itertools.product(range(16, 144, 9), range(16, 208, 9)):
        contrasts = []
        for size in jseg.COARSENESS_SIZES:
            row, column = padded[y - size // 2 :][:size], padded.T[x - size // 2 :][:size]
            sides = [(row[:, x - size : x], row[:, x : x + size]), (column[:, y - size : y], column[:, y : y + size])]
            contrasts.append(max(abs(before.mean() - after.mean()) for before, after in sides))
        assert found[y - 16, x - 16] == 4 - np.argmax(contrasts[::-1])


def test_directionality_bins_gradients_by_direction_and_strength():
    levels = GREY[:40, :40] * 3
    for found, magnitude, angle in zip(jseg.directionality(levels).flat, *map(np.ravel, sobel(levels)), strict=True):
        direction = round(angle / (np.pi / 8)) % 8
        assert found == (0 if magnitude < 2 else 1 + direction if magnitude < 12 else 9 + direction)


def test_a_region_is_the_mean_of_the_blocks_that_it_wins(monkeypatch):
    segments = np.zeros((64, 96), int)
    segments[:, 35:], segments[:21, 61:], segments[50:53, 2:5] = 1, 3, 2
    monkeypatch.setattr(jseg, "segment", lambda *_: segments)
    colours = pixels.luv(PIXELS)
    binned = [(jseg.PALETTE.quantise(PIXELS), 54), (jseg.coarseness(GREY), 5), (jseg.directionality(GREY), 17)]
    features, distances = {0: [], 1: [], 3: []}, {0: [], 1: [], 3: []}
    for y, x in np.ndindex(8, 12):
        owner = np.bincount(segments[8 * y : 8 * y + 8, 8 * x : 8 * x + 8].ravel()).argmax()
        block = np.s_[16 * y : 16 * y + 16, 16 * x : 16 * x + 16]
        values = colours[block].reshape(-1, 3).astype(float)
        moments = [*values.mean(0), *values.std(0), *np.cbrt(((values - values.mean(0)) ** 3).mean(0))]
        features[owner].append(moments + [np.mean(bins[block] == k) for bins, count in binned for k in range(count)])
        distances[owner].append(math.dist((y + 0.5, x + 0.5), (4, 6)))
    means = np.array([np.mean(blocks, 0) for blocks in features.values()])
    saliency = np.array([len(blocks) / np.mean(blocks) for blocks in distances.values()])

    found = jseg.jseg_regions(PICTURE, 0.35)

    assert found.vectors == pytest.approx(np.hstack([means[:, :9] / 50, np.sqrt(means[:, 9:])]), abs=1e-4)
    assert found.weights == pytest.approx(saliency / saliency.sum())
    assert found.boxes == pytest.approx(np.array([[0, 0, 1 / 3, 1], [1 / 3, 0, 1, 1], [2 / 3, 0, 1, 3 / 8]]))


def test_a_lone_central_block_has_finite_saliency():
    saliency = np.array([8 / ((1 + math.sqrt(2)) / 2), 1 / jseg.LEAST_CENTRE_DISTANCE])
    assert jseg.saliencies(np.pad([[1]], 1)) == pytest.approx(saliency / saliency.sum())


def test_calibration_is_whitening_with_a_ridge():
    random = np.random.default_rng(0)
    samples = random.normal(3, 1, (200, 6)) @ random.normal(size=(6, 6))
    centred, covariance = samples - samples.mean(0), np.cov(samples.T)
    products = centred @ np.linalg.inv(covariance + 0.5 * np.trace(covariance) / 6 * np.eye(6)) @ centred.T
    found = Calibration.fit(samples, 6, 0.5).apply(samples)
    assert found @ found.T == pytest.approx(products * 199 / np.trace(products))
