"""The Lookalike server. `embedded` runs it in this process; plugins import `lookalike_server.api`."""

from importlib import import_module
from typing import TYPE_CHECKING

from lookalike_server import telemetry

if TYPE_CHECKING:
    from lookalike_server.serving import embedded

__all__ = ["embedded"]

# Here, since every way into the server, a plugin or a Dask worker imports this package first.
telemetry.turn_off()


def __getattr__(name: str) -> object:
    # On demand, so that importing the plugin API does not import the whole server.
    if name == "embedded":
        return import_module("lookalike_server.serving").embedded
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
