"""The `siglip` extractor: SigLIP 2 on ONNX Runtime."""
