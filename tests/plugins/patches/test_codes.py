"""Patch codes and what is computed from them, against slow literal versions."""

import numpy as np
import pytest

from lookalike_plugins.patches import codes
from lookalike_plugins.patches.codes import BITS, Patches, encode, farthest_first, hamming, products, signs, stacked
from lookalike_plugins.patches.part import box_of, pooled, presence
from lookalike_plugins.rankers.defaults.part_search import ridge_direction
from lookalike_server.api import unit


def random_bits(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, BITS // 8), np.uint8)


def tokens(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns, 384)).astype(np.float32)


def test_a_code_is_the_signs_of_a_projected_token():
    learnt, given = codes.codebook(), tokens(3, 5)
    patches = Patches.of(encode(given))
    assert patches.grid == (3, 5)
    projected = (given.reshape(15, -1) - learnt["mean"]) @ learnt["axes"]
    np.testing.assert_allclose(signs(patches.bits), np.sign(projected) / BITS**0.5, atol=1e-6)


def test_the_index_has_the_most_different_patches_each_in_its_nearest_cell():
    stored = encode(tokens(7, 9))
    bits, indexed, chosen = Patches.of(stored).bits, codes.indexed_codes(stored), []
    distances = np.unpackbits(bits[:, None] ^ bits, axis=2).sum(axis=2)
    for _ in range(codes.INDEXED):
        chosen.append((distances[chosen].min(axis=0) if chosen else distances.sum(axis=0)).argmax())
    assert farthest_first(bits, codes.INDEXED).tolist() == chosen
    assert (indexed.bits.view(np.uint8) == bits[chosen, :32]).all()
    to_cells = np.unpackbits(bits[chosen, None, :32] ^ codes.codebook()["cells"], axis=2).sum(axis=2)
    assert indexed.cells.tolist() == to_cells.argmin(axis=1).tolist()


@pytest.mark.parametrize(
    "spoil", [lambda a: a[:-1], lambda a: a[:2], lambda a: a.astype(int), lambda a: a[:, :32], np.ravel, np.zeros_like]
)
def test_an_imported_array_of_another_form_has_no_codes(spoil):
    array = spoil(encode(tokens(2, 3)))
    assert Patches.of(array) is None
    assert len(codes.indexed_codes(array).cells) == 0


@pytest.mark.parametrize("length", [32, 64])
def test_products_are_those_of_a_direction_rounded_to_eight_levels(length):
    bits, directions = random_bits(7, 30)[..., :length], np.random.default_rng(1).normal(size=(3, 8 * length))
    assert (hamming(bits[0], bits) == np.unpackbits(bits[0][:, None, None] ^ bits, axis=3).sum(axis=3)).all()
    step = 0.586 * np.sqrt((directions**2).mean(axis=1, keepdims=True))
    rounded = (np.floor(directions / step).clip(-4, 3) + 0.5) * step
    found = products(directions, bits)
    np.testing.assert_allclose(found, np.einsum("db,npb->dnp", rounded, signs(bits)), atol=1e-4)
    assert np.corrcoef(found.ravel(), np.einsum("db,npb->dnp", directions, signs(bits)).ravel())[0, 1] > 0.97


def test_shares_are_the_areas_of_patches_in_a_box():
    shares = Patches.of(encode(tokens(2, 4))).shares((0.125, 0.25, 0.5, 0.6))
    assert shares.reshape(2, 4) == pytest.approx(np.array([[0.25, 0.5, 0, 0], [0.1, 0.2, 0, 0]]))


def test_a_smaller_picture_keeps_all_its_patches_in_a_stack():
    small, large = (Patches.of(encode(tokens(*grid))) for grid in [(2, 3), (4, 4)])
    stack = stacked([small, large])
    assert {row.tobytes() for row in stack[0]} == {row.tobytes() for row in small.bits}
    assert (stack[1] == large.bits).all()


def test_presence_and_pooling_go_by_a_pictures_best_patches():
    bits, scores = random_bits(4, 50), np.random.default_rng(2).normal(0, 0.2, (4, 50))
    for own, row, present, pool in zip(bits, scores, presence(scores), pooled(bits, scores), strict=True):
        best = sorted(range(50), key=lambda patch: -row[patch])
        assert present == pytest.approx(row.max() - 0.4 * row[best[:5]].mean())
        assert pool == pytest.approx(np.average(signs(own[best[:6]]), 0, np.exp(10 * row[best[:6]])), abs=1e-6)


def test_the_ridge_direction_minimises_the_literal_loss():
    random = np.random.default_rng(0)
    parts, targets, weights = unit(random.normal(size=(9, BITS))), random.normal(size=9), random.uniform(0.1, 3, 9)
    literal = np.linalg.solve(parts.T * weights @ parts + 2 * np.eye(BITS), parts.T * weights @ targets)
    assert ridge_direction(parts, targets, weights) == pytest.approx(unit(literal), abs=1e-5)


def test_a_box_holds_the_best_blob_and_not_a_fainter_one_apart():
    grid, thing = tokens(6, 8), 3 * tokens(1, 1, seed=1)[0, 0]
    grid[1:3, 2:5] += thing
    grid[5, 7] += 0.7 * thing
    patches = Patches.of(encode(codes.codebook()["mean"] + grid))
    assert box_of(thing @ codes.codebook()["axes"], patches) == (2 / 8, 1 / 6, 5 / 8, 3 / 6)
