"""The published model, against `transformers` and on photos."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lookalike_plugins.extractors.dino import Dino, cut_patches
from lookalike_plugins.extractors.dino.graph import build_model
from lookalike_plugins.extractors.dino.weights import REPOSITORY, REVISION, fetch_weights
from lookalike_plugins.extractors.vit.runtime import Network
from lookalike_server.api import unit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cosines_to_transformers():
    torch = pytest.importorskip("torch")
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(REPOSITORY, revision=REVISION)
    networks = {int8: Network(build_model(fetch_weights(), int8=int8)) for int8 in (False, True)}

    def cosines(picture, int8):
        """One for each token, the class token first. The picture's sides are multiples of 14."""
        pixels = (np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.inference_mode():
            expected = model(torch.tensor(pixels).permute(2, 0, 1)[None].float()).last_hidden_state[0].numpy()
        (tokens,) = networks[int8].tokens([cut_patches(picture, len(expected) - 1)])
        return (unit(tokens) * unit(expected)).sum(axis=1)

    return cosines


@pytest.fixture(scope="module")
def dino():
    extractor = Dino()
    extractor.load()
    return extractor


@pytest.fixture(scope="module")
def photos(datasets):
    return [Image.open(path).convert("RGB") for path in sorted(datasets.glob("corel1k/*/*"))[::25]]


def drawing(size):
    picture = Image.new("RGB", (300, 200), "skyblue")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((220, 20, 270, 70), "yellow")
    draw.polygon([(0, 160), (100, 40), (200, 160)], "grey")
    draw.rectangle((0, 160, 300, 200), "green")
    return picture.resize(size)


@pytest.mark.parametrize("size", [(196, 126), (140, 168), (224, 224), (14 * 126, 14)])
def test_tokens_of_a_drawing_match_transformers(cosines_to_transformers, size):
    assert cosines_to_transformers(drawing(size), int8=False).min() > 0.9999
    quantised = cosines_to_transformers(drawing(size), int8=True)
    assert quantised[0] > 0.97
    assert quantised[1:].mean() > 0.97


def test_int8_tokens_of_photos_match_transformers(cosines_to_transformers, photos):
    cosines = np.array([cosines_to_transformers(photo.resize((224, 154)), int8=True) for photo in photos])
    assert cosines[:, 0].min() > 0.97
    assert cosines[:, 0].mean() > 0.99
    assert cosines[:, 1:].mean() > 0.985


def test_a_photo_saved_again_keeps_nearly_the_same_vector(dino, photos):
    cosines = []
    for photo in photos:
        file = io.BytesIO()
        photo.save(file, "JPEG", quality=85)
        cosines.append(dino.extract(photo).vector @ dino.extract(Image.open(file)).vector)
    assert min(cosines) > 0.97
    assert np.mean(cosines) > 0.99
