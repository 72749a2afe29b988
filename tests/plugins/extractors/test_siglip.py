"""The extractor on small random weights from a stand-in hub, against a literal SigLIP."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import sentencepiece
from PIL import Image
from safetensors.numpy import save
from scipy.special import softmax

from lookalike import Id, Item, Text
from lookalike_plugins.extractors import siglip as extractor
from lookalike_plugins.extractors.siglip import Siglip, graph, text
from lookalike_plugins.extractors.vit import runtime
from lookalike_plugins.extractors.vit.runtime import Network
from lookalike_server import embedded
from lookalike_server.api import Reason, RefusalError, unit
from tests.support.hub import Reply, stand_in_hub
from tests.support.making import refused

SIZE, HEADS, BLOCKS, WORDS, LENGTH = 128, 2, 2, 300, 16
TABLE = "text_model.embeddings.token_embedding.weight"


@pytest.fixture(scope="module")
def weights():
    head, square = "vision_model.head", (SIZE, SIZE)
    layers = {
        "vision_model.embeddings.patch_embedding": (SIZE, 3, 16, 16),
        "vision_model.post_layernorm": (SIZE,),
        "text_model.final_layer_norm": (SIZE,),
        "text_model.head": square,
        f"{head}.attention.out_proj": square,
        f"{head}.layernorm": (SIZE,),
    }
    blocks = [f"{tower}_model.encoder.layers.{index}" for tower in ("vision", "text") for index in range(BLOCKS)]
    for block in blocks:
        layers |= {f"{block}.self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
        layers |= {f"{block}.layer_norm{half}": (SIZE,) for half in (1, 2)}
    for block in *blocks, head:
        layers |= {f"{block}.mlp.fc1": (4 * SIZE, SIZE), f"{block}.mlp.fc2": (SIZE, 4 * SIZE)}
    shapes = {
        "vision_model.embeddings.position_embedding.weight": (196, SIZE),
        "text_model.embeddings.position_embedding.weight": (LENGTH, SIZE),
        TABLE: (WORDS, SIZE),
        f"{head}.probe": (1, 1, SIZE),
        f"{head}.attention.in_proj_weight": (3 * SIZE, SIZE),
        f"{head}.attention.in_proj_bias": (3 * SIZE,),
    }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, np.prod(shape[1:]) ** -0.5 if "weight" in name else 0.1, shape).astype("f4")
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="module")
def vocabulary():
    sentences = iter(["a red door", "a blue sea", "two green trees by the sea", "the door is open"] * 5)
    special = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "eos_piece": "<eos>"}
    as_typed = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences,
        model_writer=(file := io.BytesIO()),
        model_type="bpe",
        vocab_size=WORDS,
        minloglevel=2,
        **special,
        **as_typed,
    )
    return file.getvalue()


@pytest.fixture
def hub(weights, vocabulary, tmp_path, monkeypatch):
    """It has the weights in the publisher's order: the text's embeddings, its tower, then the picture's."""
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.files = {"model": (file := save(weights)), "words": vocabulary}
        header = 8 + int.from_bytes(file[:8], "little")
        starts = {name: header + entry["data_offsets"][0] for name, entry in json.loads(file[8:header]).items()}
        tower, pictures = (min(at for name, at in starts.items() if name >= first) for first in ("text_model.en", "v"))
        hub.parts = {
            "HEADER": hub.part("model", 0, header),
            "PICTURE_TOWER": hub.part("model", pictures),
            "TOKEN_TABLE": hub.part("model", header, tower),
            "TEXT_TOWER": hub.part("model", tower, pictures),
            "VOCABULARY": hub.part("words"),
        }
        for module in extractor, text:
            for name in hub.parts.keys() & vars(module).keys():
                hub.parts[name] = replace(hub.parts[name], first_use=vars(module)[name].first_use)
                monkeypatch.setattr(module, name, hub.parts[name])
        yield hub


def loaded(**options):
    siglip = Siglip(Siglip.Options(**options))
    siglip.load()
    siglip.load_text()
    return siglip


def noise(width, height, seed=0):
    cells = np.random.default_rng(seed).integers(256, size=(5, 5, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((width, height))


class Literal:
    def __init__(self, weights):
        self.weights = weights

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, *queries_keys_values):
        heads = zip(*(np.hsplit(each, HEADS) for each in queries_keys_values), strict=True)
        return np.hstack([softmax(q @ k.T / 8, axis=1) @ v for q, k, v in heads])

    def feed_forward(self, x, block, norm):
        hidden = self.dense(self.norm(x, f"{block}.{norm}"), f"{block}.mlp.fc1")
        hidden = hidden * (1 + np.tanh(np.sqrt(2 / np.pi) * (hidden + 0.044715 * hidden**3))) / 2
        return x + self.dense(hidden, f"{block}.mlp.fc2")

    def encode(self, x, tower):
        x = x + self.weights[f"{tower}.embeddings.position_embedding.weight"]
        for block in (f"{tower}.encoder.layers.{index}" for index in range(BLOCKS)):
            normal = self.norm(x, f"{block}.layer_norm1")
            attended = self.attend(*(self.dense(normal, f"{block}.self_attn.{name}_proj") for name in "qkv"))
            x = self.feed_forward(x + self.dense(attended, f"{block}.self_attn.out_proj"), block, "layer_norm2")
        return x

    def tokens(self, picture):
        pixels = (np.asarray(picture.resize((224, 224), Image.Resampling.BILINEAR)) / 127.5 - 1).transpose(2, 0, 1)
        patches = np.array([pixels[:, 16 * r :, 16 * c :][:, :16, :16].ravel() for r, c in np.ndindex(14, 14)])
        x = self.encode(self.dense(patches, "vision_model.embeddings.patch_embedding"), "vision_model")
        return self.norm(x, "vision_model.post_layernorm")

    def pool(self, tokens):
        head = "vision_model.head"
        matrices, biases = (np.split(self.weights[f"{head}.attention.in_proj_{n}"], 3) for n in ("weight", "bias"))
        inputs = self.weights[f"{head}.probe"][0], tokens, tokens
        attended = self.attend(*(x @ m.T + b for x, m, b in zip(inputs, matrices, biases, strict=True)))
        return self.feed_forward(self.dense(attended, f"{head}.attention.out_proj"), head, "layernorm")[0]

    def text(self, ids):
        x = self.norm(self.encode(self.weights[TABLE][ids], "text_model"), "text_model.final_layer_norm")
        return self.dense(x[-1], "text_model.head")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(runtime, "find_gpu", lambda: ("CPUExecutionProvider", {}))


def test_the_float_picture_tower_is_the_literal_one(hub, weights, as_on_a_gpu):
    literal, picture = Literal(weights), noise(300, 170)
    np.testing.assert_allclose(loaded().extract(picture).vector, unit(literal.pool(literal.tokens(picture))), atol=1e-5)


def test_a_region_is_its_mean_token_pooled_alone(hub, weights, as_on_a_gpu):
    literal, flat = Literal(weights), Image.new("RGB", (90, 60), "teal")
    (region,) = loaded().extract(flat).regions.vectors
    np.testing.assert_allclose(region, literal.pool(literal.tokens(flat).mean(axis=0)[None]), atol=1e-4)
    with_regions, without = (loaded(regions=regions).extract(noise(90, 60)) for regions in (True, False))
    assert (with_regions.regions.vectors.shape, without.regions) == ((6, SIZE), None)
    np.testing.assert_allclose(with_regions.vector, without.vector, atol=1e-6)


def test_the_float_text_tower_is_the_literal_one(weights):
    ids = np.arange(LENGTH) * 7
    embeddings = weights[TABLE][ids] + weights["text_model.embeddings.position_embedding.weight"]
    vector = Network(graph.text_model(weights, int8=False)).run(embeddings[None])[0, 0]
    np.testing.assert_allclose(vector, Literal(weights).text(ids), atol=1e-4)


def test_the_int8_towers_are_close_to_the_literal_ones(hub, weights, vocabulary):
    literal, siglip = Literal(weights), loaded()
    ids = [*sentencepiece.SentencePieceProcessor(model_proto=vocabulary).encode("a red door"), 1, *[0] * LENGTH]
    assert siglip.extract_text("a red door").vector @ unit(literal.text(ids[:LENGTH])) > 0.999
    assert siglip.extract(noise(50, 80)).vector @ unit(literal.pool(literal.tokens(noise(50, 80)))) > 0.999


def test_one_token_with_huge_activations_leaves_the_others_their_precision(weights):
    embeddings = np.random.default_rng(0).normal(size=(1, LENGTH, SIZE)).astype("f4")
    # The first token alone fires one neuron, whose output is ignored.
    embeddings[0, :, :2], embeddings[0, 0, :2] = 0, (100, -100)
    block, huge = "text_model.encoder.layers.0", {name: array.copy() for name, array in weights.items()}
    huge[f"{block}.layer_norm2.weight"][:] = 1
    huge[f"{block}.mlp.fc1.weight"][0], huge[f"{block}.mlp.fc1.weight"][0, :2] = 0, (200, -200)
    huge[f"{block}.mlp.fc1.bias"][0], huge[f"{block}.mlp.fc2.weight"][:, 0] = -1000, 0
    exact, rounded = (Network(graph.text_model(huge, int8=int8)).run(embeddings)[0, 0] for int8 in (False, True))
    assert unit(exact) @ unit(rounded) > 0.9995


@pytest.mark.parametrize("build", [graph.picture_model, graph.text_model])
def test_int8_weights_cannot_overflow_a_processor_without_vnni(weights, build):
    constants = map(onnx.numpy_helper.to_array, onnx.load_from_string(build(weights)).graph.initializer)
    largest = [np.abs(array.astype(int)).max() for array in constants if array.dtype == np.int8]
    assert len(largest) >= 4 * BLOCKS - 1
    assert 2 * 255 * max(largest) <= np.iinfo(np.int16).max


def test_case_and_spacing_change_nothing_and_special_tokens_stay_text(hub):
    siglip = loaded()
    np.testing.assert_array_equal(*(siglip.extract_text(each).vector for each in ("a red door", " A\tRED \n door\xa0")))
    assert text.TextEncoder("words").token_ids("a <eos>").count(1) == 1
    with pytest.raises(RefusalError, match=f"at most {LENGTH - 1} tokens") as refusal:
        siglip.extract_text("door " * LENGTH)
    assert refusal.value.reason == Reason.LIMIT_EXCEEDED


@pytest.mark.parametrize("gpu", [False, True])
def test_features_do_not_depend_on_the_batch_or_on_other_threads(hub, request, gpu):
    if gpu:
        request.getfixturevalue("as_on_a_gpu")
    siglip, pictures = loaded(), [Image.new("RGB", (1, 1), "white"), *(noise(40 + n, 99, n) for n in range(5))]
    assert siglip.batch_size == (16 if gpu else 1)
    with ThreadPoolExecutor(3) as pool:
        batches = pool.map(siglip.extract_batch, [pictures, pictures[::-1]])
        alone = list(pool.map(siglip.extract, pictures))
    for batch, expected in zip(batches, [alone, alone[::-1]], strict=True):
        for shared, own in zip(batch, expected, strict=True):
            np.testing.assert_allclose(shared.vector, own.vector, atol=1e-6 * gpu)


def test_a_gpu_that_cannot_run_the_model_gives_way_to_the_cpu(hub, as_on_a_gpu, monkeypatch, caplog):
    run = Network.run

    def short_of_memory(self, values):
        if self.batch_size > 1:
            raise RuntimeError("out of memory")
        return run(self, values)

    monkeypatch.setattr(Network, "run", short_of_memory)
    assert (siglip := loaded()).batch_size == 1
    assert siglip.extract(noise(9, 9)).vector.shape == (SIZE,)
    assert "out of memory" in caplog.text


def test_the_server_fills_a_gpus_batches(hub, as_on_a_gpu, tmp_path, monkeypatch):
    runs, run = [], Network.run
    monkeypatch.setattr(Network, "run", lambda self, values: runs.append(len(values)) or run(self, values))
    with embedded(tmp_path / "data", workers=2) as client:
        photos = client.create_collection("photos", "siglip")
        runs.clear()
        photos.add([Item(str(n), noise(30, 20, n)) for n in range(32)]).raise_for_failures()
    assert sum(runs) >= 32
    assert max(runs) == 16


def downloaded(hub):
    names = {f"{part.start}-{part.start + part.size - 1}": name for name, part in hub.parts.items()}
    return sorted(names[each] for each in hub.ranges)


def filled(client):
    photos = client.create_collection("photos", "siglip", exist_ok=True)
    photos.add([Item(str(n), noise(30, 20, n)) for n in range(3)]).raise_for_failures()
    return photos


def test_the_text_model_is_downloaded_for_the_first_text_and_each_part_once(hub, tmp_path):
    with embedded(tmp_path / "data") as client, ThreadPoolExecutor(3) as pool:
        photos = filled(client)
        assert photos.search(like=noise(30, 20, 1))[0].id == "1"
        assert downloaded(hub) == ["HEADER", "PICTURE_TOWER"]
        first, *others = pool.map(lambda _: photos.search(like=Text("a door")), range(3))
        assert others == [first, first]
    with embedded(tmp_path / "data") as client:
        assert filled(client).search(like=Text("a door")) == first
    assert downloaded(hub) == sorted(hub.parts)


def test_a_failed_text_download_says_what_to_do_spoils_nothing_and_is_tried_again(hub, tmp_path):
    with embedded(tmp_path / "data") as client:
        photos, hub.usual = filled(client), Reply(status=503)
        with refused("MODEL_UNAVAILABLE", "do a text search once on a connected machine"):
            photos.search(like=Text("a door"))
        assert len(photos.search(like=[Id("0"), noise(9, 9)])) == 2
        hub.usual = Reply()
        assert len(photos.search(like=Text("a door"))) == 3


def test_importing_the_extractor_loads_no_heavy_library():
    script = "import sys, lookalike_plugins.extractors.siglip; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"onnx", "onnxruntime", "huggingface_hub", "sentencepiece", "torch"} & set(modules)
