import numpy as np
import pytest

from lookalike_server.api.geometry import Keypoints, align, describe, votes
from lookalike_server.api.geometry.keypoints import _histograms
from tests.support.layouts import poster, snapshot


def keypoints(picture):
    return Keypoints.of(describe(picture))


def test_the_histograms_match_a_literal_version():
    patch = np.random.default_rng(0).integers(0, 256, (10, 10))
    directions = np.array([0, 4, 2, 6, 1, 7, 3, 5])
    sums = np.zeros((8, 4, 4))
    for y, x in np.ndindex(8, 8):
        gradient = complex(patch[y + 1, x + 2] - patch[y + 1, x], patch[y + 2, x + 1] - patch[y, x + 1])
        before = int(np.angle(gradient) // (np.pi / 4))
        sides = np.exp(1j * np.pi / 4 * np.array([before, before + 1]))
        shares = np.linalg.solve([sides.real, sides.imag], [gradient.real, gradient.imag])
        places = (np.array([y, x]) + 0.5) / 8
        for cell in np.ndindex(4, 4):
            nearness = np.maximum(0, 1 - abs(4 * places - 0.5 - cell)) * np.exp(-(((places - 0.5) / 0.55) ** 2) / 2)
            sums[[before % 8, (before + 1) % 8], *cell] += shares * nearness.prod()
    literal = np.sqrt(sums[directions] / sums.sum()).ravel()
    assert _histograms(patch.astype(np.uint8).reshape(1, -1))[0] == pytest.approx(literal, abs=1e-4)


def test_the_map_is_recovered():
    turn = np.radians(30)
    affine = np.array([[np.cos(turn), np.sin(turn), 20], [-np.sin(turn), np.cos(turn), 140]]) * 1.3
    inverse = np.linalg.inv([*affine, [0, 0, 1]])[:2]
    found = align(keypoints(poster(0)), keypoints(poster(0).transform((400, 400), 0, inverse.ravel(), 3)))
    assert found.affine[:, :2] == pytest.approx(affine[:, :2], abs=0.02)
    assert found.affine[:, 2] == pytest.approx(affine[:, 2], abs=3)
    assert found.inliers > 50
    assert found.breadth > 0.4


def test_the_votes_go_to_the_picture_that_matches():
    pictures = [keypoints(poster(n)) for n in range(20)]
    tally = votes(keypoints(snapshot(poster(13), 130, 1.4)), pictures)
    assert tally[13] > 3 * np.delete(tally, 13).max()


@pytest.mark.parametrize(
    "stored", [None, np.zeros((3, 24)), np.zeros((0, 24), np.uint8), np.zeros((3, 24), np.uint8), np.ones(24, np.uint8)]
)
def test_an_imported_array_of_another_kind_holds_no_keypoints(stored):
    assert Keypoints.of(stored) is None
