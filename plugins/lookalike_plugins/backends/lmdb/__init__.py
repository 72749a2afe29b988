"""The embedded backend: collections in one LMDB file."""

from collections.abc import Iterable

from lookalike_plugins.backends.lmdb.backend import LmdbBackend
from lookalike_server.api import Backend, hookimpl

__all__ = ["LmdbBackend"]


@hookimpl
def lookalike_backends() -> Iterable[type[Backend]]:
    return [LmdbBackend]
