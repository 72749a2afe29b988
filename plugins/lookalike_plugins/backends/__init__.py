"""Backends besides the embedded one."""

from lookalike_plugins.backends.postgres import PostgresBackend, PostgresqlBackend
from lookalike_server.api import Backend, hookimpl


@hookimpl
def lookalike_backends() -> list[type[Backend]]:
    return [PostgresBackend, PostgresqlBackend]
