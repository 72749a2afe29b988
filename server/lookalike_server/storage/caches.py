"""What is kept in memory for one collection."""

from dataclasses import dataclass

from lookalike_server.storage.exact_index import ExactIndex
from lookalike_server.storage.filter_index import FilterIndex
from lookalike_server.storage.index_keeper import IndexKeeper


@dataclass
class Caches:
    """Views of any revision share them, from many threads. All can be made again from the store."""

    exact: ExactIndex
    approximate: IndexKeeper
    filters: FilterIndex
