"""A schema of format 1 must always open, whole. Never make its dump again: a new format gets a new one.

It holds the collections of `collections.backup`, and for the vectors an index and a fitted `emr` model.
"""

import lzma
from concurrent.futures import ThreadPoolExecutor

import pytest

from lookalike_server import embedded
from tests.engine.transfer.test_format_1 import FIXTURES, test_the_pictures_are_whole, test_the_vectors_are_whole  # noqa: F401
from tests.support.postgres import psql
from tests.support.records import Strip

pytestmark = pytest.mark.slow


@pytest.fixture
def old_url(postgres, database, sql):
    """The schema belongs to a user with no other privileges."""
    owner = f"owner_of_{database}"
    sql(f"CREATE ROLE {owner} LOGIN")
    sql(f"CREATE EXTENSION vector; CREATE SCHEMA lookalike AUTHORIZATION {owner}", postgres.url_of(database))
    dump = lzma.decompress((FIXTURES / "postgres.sql.xz").read_bytes()).decode()
    psql(postgres.url_of(database, owner), dump.replace("CREATE SCHEMA lookalike;", ""))
    return postgres.url_of(database, owner)


@pytest.fixture
def old(old_url, tmp_path):
    with embedded(tmp_path, [Strip], backend=old_url) as client:
        yield client


def test_servers_that_start_together_migrate_it_once(opened, old_url, sql):
    assert sql("SELECT version FROM lookalike.format", old_url) == [(1,)]
    with ThreadPoolExecutor(6) as pool:
        backends = list(pool.map(opened, [old_url] * 6))
    assert sql("SELECT version FROM lookalike.format", old_url) == [(2,)]
    for backend in backends:
        with backend.view("vectors") as view:
            assert view.header.index
            assert [bool(view.model(name)) for name in view.info.models] == [True]
            assert view.scan_pruned(None, 1) == []
            assert view.lacking("codes", "1", 0, 2).tolist() == view.matching(None)[:2].tolist()
