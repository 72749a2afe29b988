import itertools
import os
from importlib.util import find_spec

import pytest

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
            return cursor.fetchall() if cursor.description else None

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
