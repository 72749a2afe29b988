"""The embedded backend: collections in one LMDB file."""

from collections.abc import Iterable

from lookalike_server.api import Backend, hookimpl
from lookalike_server.storage.backend import LmdbBackend

__all__ = ["LmdbBackend"]


@hookimpl
def lookalike_backends() -> Iterable[type[Backend]]:
    return [LmdbBackend]
