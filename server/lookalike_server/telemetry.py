"""Stops dependencies from reporting to their makers. docs/settings.md lists what the server does contact."""

import os
import sys


def turn_off() -> None:
    """Each library reads its variable on import. One that is already imported is switched off from now on."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants).update(HF_HUB_DISABLE_TELEMETRY=True)
