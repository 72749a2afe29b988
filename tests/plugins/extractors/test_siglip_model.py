"""The published model, against `transformers` and on photos."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lookalike_plugins.extractors.siglip import Siglip, graph
from lookalike_plugins.extractors.siglip.weights import HEADER, REPOSITORY, REVISION, TEXT_TOWER
from lookalike_plugins.extractors.vit import runtime
from lookalike_plugins.extractors.vit.tensors import fetch_tensors
from lookalike_server.api import unit

pytestmark = pytest.mark.slow

TEXTS = [
    "dog",
    "a red bus in the rain.",
    "ein hund am straßenrand",
    "赤いドア 🚪",
    "model x-200, £1,299 (50% off!)",
    "?",
]


@pytest.fixture(scope="module")
def siglip():
    extractor = Siglip()
    extractor.load()
    extractor.load_text()
    return extractor


@pytest.fixture(scope="module")
def peer():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained(REPOSITORY, revision=REVISION)
    processor = transformers.AutoProcessor.from_pretrained(REPOSITORY, revision=REVISION)

    class Peer:
        def ids(self, texts):
            return processor(text=texts, padding="max_length", max_length=64, return_tensors="pt")["input_ids"]

        @torch.inference_mode()
        def embeddings(self, texts):
            return model.text_model.embeddings(self.ids(texts)).numpy()

        @torch.inference_mode()
        def texts(self, texts):
            return unit(model.get_text_features(self.ids(texts)).pooler_output.numpy())

        @torch.inference_mode()
        def pictures(self, pictures):
            inputs = processor(images=pictures, return_tensors="pt")
            return unit(model.get_image_features(**inputs).pooler_output.numpy())

    return Peer()


def drawing():
    picture = Image.new("RGB", (448, 224), "skyblue")
    picture.paste(Image.effect_mandelbrot((224, 112), (-2, -1, 1, 1), 30).convert("RGB"), (0, 112))
    ImageDraw.Draw(picture).rectangle((256, 0, 448, 96), "red")
    return picture


def test_the_float_towers_match_transformers(peer, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "find_gpu", lambda: ("CPUExecutionProvider", {}))
    monkeypatch.setattr(runtime, "cached", lambda name, build: build())
    (batched := Siglip()).load()
    pictures = [drawing(), Image.new("RGB", (9, 30), "white")]
    vectors = np.array([features.vector for features in batched.extract_batch(pictures)])
    assert np.vecdot(vectors, peer.pictures(pictures)).min() > 0.9999
    tower = runtime.Network(graph.text_model(fetch_tensors(HEADER, TEXT_TOWER)[0], int8=False))
    vectors = unit(np.array([tower.run(embeddings[None])[0, 0] for embeddings in peer.embeddings(TEXTS)]))
    assert np.vecdot(vectors, peer.texts(TEXTS)).min() > 0.9999


def test_int8_texts_and_drawings_match_transformers(siglip, peer):
    assert np.vecdot(np.array([siglip.extract_text(text).vector for text in TEXTS]), peer.texts(TEXTS)).min() > 0.997
    pictures = [drawing(), Image.new("RGB", (9, 30), "white")]
    assert np.vecdot(np.array([siglip.extract(each).vector for each in pictures]), peer.pictures(pictures)).min() > 0.98


def test_int8_photos_and_the_tokens_of_captions_match_transformers(siglip, peer, datasets):
    photos = [Image.open(path).convert("RGB") for path in sorted(datasets.glob("coco/images/*"))[::10]]
    cosines = np.vecdot(np.array([siglip.extract(photo).vector for photo in photos]), peer.pictures(photos))
    assert cosines.min() > 0.985
    assert cosines.mean() > 0.995
    with (datasets / "coco/captions.csv").open(encoding="utf-8", newline="") as file:
        texts = [*(" ".join(row["caption"].lower().split()) for row in csv.DictReader(file)), *TEXTS]
    assert list(map(siglip._texts.token_ids, texts)) == peer.ids(texts).tolist()


def test_regions_answer_to_text(siglip):
    regions = siglip.extract(drawing()).regions
    red = regions.boxes[(unit(regions.vectors) @ siglip.extract_text("red").vector).argmax()]
    assert np.abs(red - [256 / 448, 0, 1, 96 / 224]).max() < 0.15
