import itertools
import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from lookalike_plugins.backends.postgres import PostgresBackend
from tests.support.postgres import PROGRAMS, postgres_server

_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres():
    if not ((PROGRAMS / "postgres").exists() and all(map(find_spec, ["psycopg", "psycopg_pool", "pgvector"]))):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Needs the `postgres` extra and scripts/install_postgres.sh")
    with postgres_server(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def sql(postgres):
    """Runs statements as the superuser, and gives the rows."""
    import psycopg

    def run(statement, url=postgres.url):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description is not None else None

    return run


@pytest.fixture
def database(sql):
    """The name of a new database."""
    name = f"test{next(_numbers)}"
    sql(f"CREATE DATABASE {name}")
    yield name
    sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def url(postgres, sql):
    """A database without Lookalike's schema, which is quicker to have than a new one."""
    sql("DROP SCHEMA IF EXISTS lookalike CASCADE")
    return postgres.url


@pytest.fixture
def opened(url):
    with ExitStack() as stack:

        def open_one(url=url, **options):
            backend = PostgresBackend(PostgresBackend.Options(**options))
            backend.open(url)
            stack.callback(backend.close)
            return backend

        yield open_one
