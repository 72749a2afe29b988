"""DINOv2-small on ONNX Runtime."""

from lookalike_plugins.extractors.dino.extractor import Dino

__all__ = ["Dino"]
