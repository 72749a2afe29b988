"""What the vision transformers on ONNX Runtime share: downloads, the graph builder and the runtime."""
