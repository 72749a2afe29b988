"""The built-in measures."""

from lookalike_plugins.measures.ufm import Ufm
from lookalike_plugins.measures.vectors import L1, L2, Cosine
from lookalike_server.api import Measure, hookimpl


@hookimpl
def lookalike_measures() -> list[type[Measure]]:
    return [Cosine, L1, L2, Ufm]
