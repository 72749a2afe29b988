import lookalike_palette
import pytest
from lookalike_palette import PALETTE, Colourway, MainColours, PaletteMatch, RareColours
from PIL import Image

from lookalike_server.testing import check_plugin

PLUGINS = [MainColours, PaletteMatch, RareColours, Colourway, PALETTE]


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda plugin: plugin.name)
def test_it_conforms(plugin):
    check_plugin(plugin, plugins=[lookalike_palette])


def test_each_colour_has_its_share_and_its_box():
    flag = Image.new("RGB", (96, 96), "red")
    flag.paste("blue", (72, 0, 96, 96))
    regions = MainColours().extract(flag).regions
    assert regions.vectors.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert regions.weights.tolist() == [0.75, 0.25]
    assert regions.boxes.tolist() == [[0, 0, 0.75, 1], [0.75, 0, 1, 1]]
