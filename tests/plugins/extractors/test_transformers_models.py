"""The `transformers` extractor with real models, against their publishers' recipes."""

import csv

import numpy as np
import pytest
from PIL import Image

from lookalike_plugins.extractors.dino import weights as dino
from lookalike_plugins.extractors.huggingface import SIGLIP, Transformers
from lookalike_server.api import unit

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

RESNET = {"model": "microsoft/resnet-50", "revision": "34c2154c194f829b11125337b98c8f5f9965ff19"}
VIT = {"model": "google/vit-base-patch16-224", "revision": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"}
DINO = {"model": dino.REPOSITORY, "revision": dino.REVISION}
SCENES = ["desert", "mountains", "sea", "sunset", "trees"]


def loaded(options):
    extractor = Transformers(Transformers.Options(**options))
    extractor.load()
    return extractor


def pretrained(kind, options):
    return kind.from_pretrained(options["model"], revision=options["revision"])


def drawing():
    """A red block on blue, in the top right corner."""
    picture = Image.new("RGB", (448, 224), "skyblue")
    picture.paste(Image.effect_mandelbrot((224, 112), (-2, -1, 1, 1), 30).convert("RGB"), (0, 112))
    picture.paste("red", (256, 0, 448, 96))
    return picture


@pytest.fixture(scope="module")
def siglip():
    return loaded(SIGLIP)


def test_siglip_matches_its_published_recipe(siglip):
    model, processor = pretrained(transformers.AutoModel, SIGLIP), pretrained(transformers.AutoProcessor, SIGLIP)
    inputs = processor(text=["a red flag"], images=drawing(), padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        expected = model(**inputs)
    assert siglip.extract(drawing()).vector @ expected.image_embeds[0].numpy() > 0.9999
    assert siglip.extract_text("A Red Flag").vector @ expected.text_embeds[0].numpy() > 0.9999


def test_siglip_regions_answer_to_text(siglip):
    regions = siglip.extract(drawing()).regions
    red, blue = (
        regions.boxes[(unit(regions.vectors) @ siglip.extract_text(text).vector).argmax()] for text in ("red", "blue")
    )
    assert np.abs(red - [256 / 448, 0, 1, 96 / 224]).max() < 0.15
    assert not np.array_equal(red, blue)


def test_siglip_names_scenes(siglip, datasets):
    with (datasets / "miml" / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    texts = np.stack([siglip.extract_text(f"a photo of {scene}").vector for scene in SCENES])
    right = 0
    for scene in SCENES:
        for row in [row for row in rows if row["labels"] == scene][:2]:
            with Image.open(datasets / "miml" / row["path"]) as photo:
                right += SCENES[(texts @ siglip.extract(photo.convert("RGB")).vector).argmax()] == scene
    assert right >= 8


@pytest.mark.parametrize(
    ("options", "mean", "spread"),
    [
        (DINO, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        (RESNET, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        (VIT, 0.5, 0.5),
    ],
    ids=["dino", "resnet", "vit"],
)
def test_vision_models_see_the_whole_picture(options, mean, spread):
    resampling = Image.Resampling.BILINEAR if options is VIT else Image.Resampling.BICUBIC
    pixels = (np.asarray(drawing().resize((224, 224), resampling)) / 255 - mean) / spread
    with torch.no_grad():
        output = pretrained(transformers.AutoModel, options)(torch.tensor(pixels).float().permute(2, 0, 1)[None])
    hidden = output.last_hidden_state[0].numpy()
    expected = hidden.mean(axis=(1, 2)) if options is RESNET else hidden[0]
    patches = expected if options is RESNET else hidden[1:].mean(axis=0)

    features = loaded(options).extract(drawing())
    assert features.vector @ unit(expected) > 0.9999
    assert unit(features.regions.weights @ features.regions.vectors) @ unit(patches) > 0.9999


def test_a_region_lies_where_its_object_does():
    boxes = loaded(DINO).extract(drawing()).regions.boxes
    assert np.abs(boxes - [256 / 448, 0, 1, 96 / 224]).max(axis=1).min() < 0.15
