import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookalike_plugins.extractors.patch_regions import patch_regions
from lookalike_server.api import unit


def tokens_of(layout, noise=0.0):
    """Tokens that point along the axis that each cell of the layout names."""
    tokens = np.eye(8)[layout]
    return (tokens + np.random.default_rng(0).normal(0, noise, tokens.shape)).astype(np.float32)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 8), st.integers(0, 100))
def test_regions_divide_any_grid_and_average_to_its_mean_token(rows, columns, count, seed):
    tokens = np.random.default_rng(seed).normal(size=(rows, columns, 8)).astype(np.float32)
    regions = patch_regions(tokens, count)
    assert 1 <= len(regions.weights) <= count
    assert regions.weights.sum() == pytest.approx(1)
    assert (np.diff(regions.weights) <= 0).all()
    np.testing.assert_allclose(regions.weights @ regions.vectors, tokens.mean(axis=(0, 1)), atol=1e-5)
    assert ((regions.boxes >= 0) & (regions.boxes <= 1)).all()
    assert (regions.boxes[:, :2] < regions.boxes[:, 2:]).all()
    assert regions.vectors.dtype == regions.weights.dtype == regions.boxes.dtype == np.float32


def test_rectangles_get_their_exact_boxes_and_areas():
    layout = np.zeros((10, 20), int)
    layout[:, 12:] = 1
    layout[7:, 12:] = 2
    regions = patch_regions(tokens_of(layout, noise=0.05), 3)
    np.testing.assert_allclose(regions.weights, [0.6, 0.28, 0.12])
    np.testing.assert_allclose(regions.boxes, [[0, 0, 0.6, 1], [0.6, 0, 1, 0.7], [0.6, 0.7, 1, 1]], atol=1e-6)
    np.testing.assert_allclose(regions.vectors, np.eye(8)[:3], atol=0.05)


def test_a_stray_patch_does_not_stretch_a_box():
    layout = np.zeros((12, 12), int)
    layout[:4, :4] = layout[11, 11] = 1
    np.testing.assert_allclose(patch_regions(tokens_of(layout)).boxes[1], [0, 0, 1 / 3, 1 / 3], atol=0.03)


def test_patches_are_grouped_by_direction_not_length():
    tokens = tokens_of(np.array([[0, 0, 0, 1, 1]])) * np.array([1, 1, 100, 1, 100])[:, None]
    np.testing.assert_allclose(patch_regions(tokens).vectors[:, :2], [[34, 0], [0, 50.5]])


@pytest.mark.parametrize("value", [0, 1])
def test_equal_tokens_make_one_region(value):
    regions = patch_regions(np.full((3, 4, 8), value, np.float32))
    np.testing.assert_allclose(regions.boxes, [[0, 0, 1, 1]], atol=1e-6)


def test_clustering_runs_until_each_patch_is_in_its_closest_region():
    tokens = unit(np.random.default_rng(0).normal(size=(9, 14, 8)))
    regions = patch_regions(tokens)
    closest = (tokens.reshape(-1, 8) @ unit(regions.vectors).T).argmax(axis=1)
    np.testing.assert_allclose(np.bincount(closest) / len(closest), regions.weights)
