"""Hugging Face vision and image-text models on PyTorch."""

from lookalike_plugins.extractors.huggingface.extractor import SIGLIP, Transformers

__all__ = ["SIGLIP", "Transformers"]
