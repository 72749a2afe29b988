"""The extractor and its graph on small random weights, against a literal vision transformer."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import erf, softmax

from lookalike_plugins.extractors import dino as extractor
from lookalike_plugins.extractors.dino import Dino, cut_patches, cut_surroundings, grid_shape
from lookalike_plugins.extractors.dino.graph import build_model
from lookalike_plugins.extractors.vit import runtime
from lookalike_plugins.extractors.vit.runtime import Network
from lookalike_server.api import unit

SIZE, HEADS, BLOCKS, TRAINED_SIDE = 384, 6, 2, 5


@pytest.fixture(scope="module")
def weights():
    layers = {"embeddings.patch_embeddings.projection": (SIZE, 3, 14, 14), "layernorm": (SIZE,)}
    shapes = {"embeddings.cls_token": (1, 1, SIZE), "embeddings.position_embeddings": (1, 1 + TRAINED_SIDE**2, SIZE)}
    for block in (f"encoder.layer.{index}" for index in range(BLOCKS)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = (SIZE, SIZE)
        layers |= {f"{block}.mlp.fc1": (4 * SIZE, SIZE), f"{block}.mlp.fc2": (SIZE, 4 * SIZE)}
        layers |= {f"{block}.norm{half}": (SIZE,) for half in (1, 2)}
        shapes |= {f"{block}.layer_scale{half}.lambda1": (SIZE,) for half in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, np.prod(shape[1:]) ** -0.5 if "weight" in name else 0.5, shape).astype("f4")
        for name, shape in shapes.items()
    }


@pytest.fixture
def load_dino(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path))
    monkeypatch.setattr(extractor, "fetch_weights", lambda: weights)

    def load(**options):
        dino = Dino(Dino.Options(**options))
        dino.load()
        return dino

    return load


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def bicubic(values, length):
    """Resizes axis 0 as PyTorch does: Keys' kernel with a = -0.75, edges repeated, no antialiasing."""
    resized = np.zeros((length, *values.shape[1:]))
    for index in range(length):
        centre = (index + 0.5) * len(values) / length - 0.5
        for tap in int(np.floor(centre)) + np.arange(-1, 3):
            d = abs(tap - centre)
            share = 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)
            resized[index] += share * values[np.clip(tap, 0, len(values) - 1)]
    return resized


def literal_tokens(weights, picture):
    def dense(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = ((np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    rows, columns = picture.height // 14, picture.width // 14
    patches = [pixels[:, 14 * r :, 14 * c :][:, :14, :14].ravel() for r, c in np.ndindex(rows, columns)]
    table = weights["embeddings.position_embeddings"][0]
    by_row = bicubic(table[1:].reshape(TRAINED_SIDE, TRAINED_SIDE, SIZE), rows)
    positions = bicubic(by_row.swapaxes(0, 1), columns).swapaxes(0, 1).reshape(-1, SIZE)
    x = dense(np.array(patches), "embeddings.patch_embeddings.projection") + positions
    x = np.vstack([weights["embeddings.cls_token"][0] + table[0], x])
    for block in (f"encoder.layer.{index}" for index in range(BLOCKS)):
        queries, keys, values = (
            np.hsplit(dense(norm(x, f"{block}.norm1"), f"{block}.attention.attention.{name}"), HEADS)
            for name in ("query", "key", "value")
        )
        heads = [softmax(q @ k.T / 8, axis=1) @ v for q, k, v in zip(queries, keys, values, strict=True)]
        attended = dense(np.hstack(heads), f"{block}.attention.output.dense")
        x = x + attended * weights[f"{block}.layer_scale1.lambda1"]
        hidden = dense(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        hidden = hidden * (1 + erf(hidden / np.sqrt(2))) / 2
        x = x + dense(hidden, f"{block}.mlp.fc2") * weights[f"{block}.layer_scale2.lambda1"]
    return norm(x, "layernorm")


@pytest.mark.parametrize(("rows", "columns"), [(5, 5), (3, 8), (7, 2), (1, 20), (1, 1)])
def test_the_float_graph_is_the_literal_transformer(weights, rows, columns):
    picture = noise(14 * columns, 14 * rows)
    network = Network(build_model(weights, int8=False))
    (tokens,) = network.tokens([cut_patches(picture, rows * columns)])
    np.testing.assert_allclose(tokens, literal_tokens(weights, picture), atol=1e-3)


def test_features_are_the_class_token_and_means_of_patch_tokens(weights, load_dino):
    picture = noise(14 * 6, 14 * 4)
    features = load_dino(patches=24).extract(picture)
    expected = literal_tokens(weights, picture)
    assert features.vector @ unit(expected[0]) > 0.999
    assert len(features.regions.weights) == 6
    mean_patch = features.regions.weights @ features.regions.vectors
    np.testing.assert_allclose(mean_patch, expected[1:].mean(axis=0), atol=0.1)


def test_int8_weights_cannot_overflow_a_processor_without_vnni(weights):
    constants = map(onnx.numpy_helper.to_array, onnx.load_from_string(build_model(weights)).graph.initializer)
    largest = [np.abs(array.astype(int)).max() for array in constants if array.dtype == np.int8]
    assert len(largest) == 4 * BLOCKS - 1
    assert 2 * 255 * max(largest) <= np.iinfo(np.int16).max


@given(st.integers(1, 512), st.integers(1, 512), st.integers(16, 1369))
def test_a_grid_uses_most_of_the_budget_and_keeps_the_shape(width, height, budget):
    rows, columns = grid_shape(width, height, budget)
    assert 0.75 * budget < rows * columns <= budget
    assert 0.5 <= columns / rows / np.clip(width / height, 1 / budget, budget) <= 2


@pytest.mark.parametrize("size", [(512, 512), (512, 384), (512, 341), (512, 288), (384, 512), (341, 512)])
def test_a_smaller_copy_of_a_usual_shape_gets_the_same_grid(size):
    budget = Dino.Options().patches
    copies = [(size[0] // factor, size[1] // factor) for factor in (2, 3, 4)]
    assert {grid_shape(*copy, budget) for copy in copies} == {grid_shape(*size, budget)}


@pytest.mark.parametrize(
    ("picture", "regions"),
    [
        (noise(1, 1), 1),
        (noise(20, 10), 2),
        (noise(512, 1), 6),
        (noise(1, 512), 6),
        (noise(512, 512), 6),
        (Image.new("RGB", (300, 200), "black"), 1),
        (Image.new("RGB", (300, 200), "teal"), 1),
    ],
)
def test_any_picture_gives_a_unit_vector_and_regions(load_dino, picture, regions):
    features = load_dino().extract(picture)
    assert features.vector.dtype == np.float32
    assert np.linalg.norm(features.vector) == pytest.approx(1)
    assert features.regions.vectors.shape == (regions, SIZE)
    assert np.isfinite(features.regions.vectors).all()


@given(st.integers(1, 600), st.integers(1, 600), st.lists(st.floats(0, 1), min_size=4, max_size=4, unique=True))
def test_any_box_is_shown_on_a_few_patches(width, height, edges):
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    patches = cut_surroundings(Image.new("RGB", (width, height), "teal"), (left, top, right, bottom))
    assert 15 < patches[1:-1, 1:-1, 0].size <= 20
    assert (patches.reshape(-1, 3) == (0, 128, 128)).all()


def test_a_part_fills_its_patches_within_a_margin_of_its_surroundings():
    picture = Image.new("RGB", (400, 200), "blue")
    picture.paste("red", (100, 0, 200, 80))
    reds = cut_surroundings(picture, (0.25, 0, 0.5, 0.4))[..., ::3].mean(axis=2) > 128
    assert reds.shape == (6, 7)
    assert reds[1:-1, 1:-1].all()
    assert not reds[1:, [0, -1]].any()
    assert not reds[-1].any()


def test_threads_get_exactly_the_features_of_lone_calls(load_dino):
    dino = load_dino()
    pictures = [noise(40 + 15 * seed, 100, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(dino.extract, pictures))
    for shared, alone in zip(together, map(dino.extract, pictures), strict=True):
        np.testing.assert_array_equal(shared.vector, alone.vector)
        np.testing.assert_array_equal(shared.regions.vectors, alone.regions.vectors)


def test_on_a_gpu_pictures_of_one_shape_share_a_run_and_keep_their_features(load_dino, monkeypatch):
    on_cpu = load_dino(patches=24)
    monkeypatch.setattr(runtime, "find_gpu", lambda: ("CPUExecutionProvider", {}))
    dino, runs, run = load_dino(patches=24), [], Network.run
    assert (on_cpu.batch_size, dino.batch_size) == (1, 16)
    pictures = [noise(60, 40), noise(40, 60), Image.new("RGB", (90, 60), "white"), noise(120, 80, 1), noise(40, 60, 2)]
    monkeypatch.setattr(Network, "run", lambda self, values: runs.append(len(values)) or run(self, values))
    together = dino.extract_batch(pictures)
    assert runs == [3, 2]
    for shared, picture in zip(together, pictures, strict=True):
        np.testing.assert_allclose(shared.vector, dino.extract(picture).vector, atol=1e-6)
        assert shared.vector @ on_cpu.extract(picture).vector > 0.999


def test_a_cached_model_needs_no_weights_at_any_budget(load_dino, monkeypatch):
    built = load_dino(patches=30).extract(noise(60, 40))
    monkeypatch.setattr(extractor, "fetch_weights", lambda: pytest.fail("fetched again"))
    np.testing.assert_array_equal(load_dino(patches=30).extract(noise(60, 40)).vector, built.vector)
    assert not np.array_equal(load_dino(patches=60).extract(noise(60, 40)).vector, built.vector)


def test_importing_the_extractor_loads_no_heavy_library():
    script = "import sys, lookalike_plugins.extractors.dino; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"onnx", "onnxruntime", "huggingface_hub", "torch"} & set(loaded)
