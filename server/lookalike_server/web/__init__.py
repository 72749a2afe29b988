"""HTTP, on the same handlers as gRPC."""
