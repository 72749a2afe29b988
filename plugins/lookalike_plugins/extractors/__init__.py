"""The built-in extractors."""

from lookalike_plugins.extractors.classic import CLASSIC_EXTRACTORS
from lookalike_plugins.extractors.dino import Dino
from lookalike_plugins.extractors.huggingface import Transformers
from lookalike_plugins.extractors.siglip import Siglip
from lookalike_server.api import Extractor, hookimpl


@hookimpl
def lookalike_extractors() -> list[type[Extractor]]:
    return [Dino, Siglip, Transformers, *CLASSIC_EXTRACTORS]
