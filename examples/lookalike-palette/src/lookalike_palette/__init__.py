"""Search by main colours."""

from lookalike_palette.extractor import MainColours
from lookalike_palette.measure import PaletteMatch
from lookalike_palette.ranker import RareColours
from lookalike_palette.reranker import Colourway
from lookalike_server.api import Part, Preset, hookimpl

PALETTE = Preset(
    name="palette",
    description="A picture's main colours, wherever they lie.",
    parts=(Part(extractor=MainColours.name),),
    measure=PaletteMatch.name,
    like_ranker="knn",
    all_of_ranker="knn",
)


@hookimpl
def lookalike_extractors():
    return [MainColours]


@hookimpl
def lookalike_measures():
    return [PaletteMatch]


@hookimpl
def lookalike_rankers():
    return [RareColours]


@hookimpl
def lookalike_rerankers():
    return [Colourway]


@hookimpl
def lookalike_presets():
    return [PALETTE]
