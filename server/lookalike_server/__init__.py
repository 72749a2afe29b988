"""The Lookalike server. `embedded` runs it in this process; plugins import `lookalike_server.api`."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lookalike_server.serving import embedded

__all__ = ["embedded"]

# Telemetry is turned off here, since every way into the server, a plugin or a Dask worker imports this package first.
# A library reads its variable on import, so one that is already imported is switched off directly.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
if _onnxruntime := sys.modules.get("onnxruntime"):
    _onnxruntime.disable_telemetry_events()
if _hub_constants := sys.modules.get("huggingface_hub.constants"):
    vars(_hub_constants).update(HF_HUB_DISABLE_TELEMETRY=True)


def __getattr__(name: str) -> object:
    # On demand, so that importing the plugin API does not import the whole server.
    if name == "embedded":
        return import_module("lookalike_server.serving").embedded
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
