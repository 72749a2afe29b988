"""Indexing on a Dask cluster. It needs the `dask` extra."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from lookalike._ingest.folder_sync import Sender
from lookalike.errors import invalid


@contextmanager
def dask_workers(scheduler: str) -> Iterator[Sender]:
    """Gives the `send` with which `add_folder` has this scheduler's workers read and extract the files."""
    if find_spec("distributed") is None:
        raise invalid("Indexing on a cluster needs the `dask` extra. In a clone: pip install '.[dask]'.")
    from lookalike_server.cluster.sending import Cluster

    with closing(Cluster(scheduler)) as cluster:
        yield cluster.send
