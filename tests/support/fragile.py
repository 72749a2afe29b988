"""An extractor that tells where it was loaded, has the version it is told to, and ends its process on one picture."""

import os
from pathlib import Path

from threadpoolctl import threadpool_info

from lookalike_server.api import hookimpl
from tests.support.swatch import Swatch

FATAL_SIZE = (13, 13)


class Fragile(Swatch):
    name = "fragile"
    version = os.environ.get("FRAGILE_VERSION", Swatch.version)

    def load(self):
        if log := os.environ.get("FRAGILE_LOADS"):
            with Path(log).open("a") as file:
                print(os.getpid(), file=file)

    def extract(self, picture):
        if picture.size == FATAL_SIZE:
            os._exit(1)
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}
        return super().extract(picture)


@hookimpl
def lookalike_extractors():
    return [Fragile]
