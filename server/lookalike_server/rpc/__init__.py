"""gRPC: translates protobuf to the engine and back, and nothing more."""
