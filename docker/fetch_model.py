"""Puts the default preset's model in LOOKALIKE_CACHE, as creating a collection does."""

from tempfile import TemporaryDirectory

from lookalike_server import embedded

with TemporaryDirectory() as folder, embedded(folder) as client:
    client.create_collection("first")
