"""Collections, adding and searching. Knows no gRPC, HTTP or LMDB."""
