"""The approximate index: a table of half-precision vectors under pgvector's IVFFlat.

It is a table of its own so that a new one can be built beside it, while writes and older snapshots go on.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from pgvector import HalfVector

from lookalike_plugins.backends.postgres.cache import Cache
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.session import Row, Session, Statement, key_list
from lookalike_server.api import Floats, Indices, Metric, unit
from lookalike_server.api.codec import pack_arrays

MOST_DIMENSIONS = 4000
_LARGEST_HALF = 65_504
# A search reads this many items for each that it wants, on top of its share of the lists.
_READ_PER_WANTED, _LEAST_READ = 8, 2000
_FILTERED_FACTOR, _FILTERED_EXTRA = 2, 400
_FOLDED_FACTOR = 4


@dataclass(frozen=True, eq=False)
class Projection:
    """Brings vectors into the range and the length that pgvector indexes. centre, scales: (dimensions,)."""

    centre: Floats
    scales: Floats

    @classmethod
    def fit(cls, metric: Metric, sample: Floats) -> Self:
        dimensions = sample.shape[1]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], dimensions) if dimensions > MOST_DIMENSIONS else 1
        if metric == "cosine":
            return cls(np.zeros(dimensions), np.ones(dimensions) * signs)
        centre = np.median(sample, axis=0).astype(np.float64)
        distances = np.linalg.norm(sample - centre, axis=1)
        spread = np.median(distances[distances > 0]) if distances.any() else 1
        return cls(centre, np.full(dimensions, 1 / spread) * signs)

    @property
    def nbytes(self) -> int:
        return self.centre.nbytes + self.scales.nbytes

    @property
    def folds(self) -> int:
        return math.ceil(len(self.centre) / MOST_DIMENSIONS)

    @property
    def dimensions(self) -> int:
        """pgvector compares no fewer than 2 by inner product."""
        return max(2, math.ceil(len(self.centre) / self.folds))

    def apply(self, metric: Metric, vectors: Floats) -> list[HalfVector]:
        """Longer vectors are cut in parts and summed, with random signs: a count sketch, which keeps distances."""
        scaled = ((unit(vectors) if metric == "cosine" else vectors) - self.centre) * self.scales
        if self.dimensions != len(self.centre):
            padded = np.pad(scaled, [(0, 0), (0, self.folds * self.dimensions - len(self.centre))])
            scaled = padded.reshape(len(vectors), self.folds, -1).sum(axis=1)
        return [HalfVector(row) for row in scaled.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)]


@dataclass(frozen=True)
class Index:
    session: Session
    number: int
    lists: int
    metric: Metric
    projection: Projection

    @classmethod
    def of(cls, session: Session, header: Header, cache: Cache) -> Self:
        assert header.index is not None
        number = header.index.number

        def read() -> Projection:
            ((content,),) = session.run("SELECT content FROM arrays WHERE owner = %s", number)
            return Projection(**safetensors.numpy.load(content))

        projection = cache.memo((header.uid, "projection"), number, read)
        return cls(session, number, header.index.lists, header.spec.metric, projection)

    def create_table(self) -> None:
        self.session.script(f"""
            CREATE TABLE index_{self.number} (key bigint NOT NULL, point halfvec({self.projection.dimensions}));
            ALTER TABLE index_{self.number} ALTER point SET STORAGE PLAIN
        """)
        self.session.run("INSERT INTO arrays VALUES (%s, '', %b)", self.number, pack_arrays(vars(self.projection)))

    def train(self, memory_bytes: int) -> None:
        operators = "halfvec_ip_ops" if self.metric == "cosine" else "halfvec_l2_ops"
        self.session.script(f"""
            SET LOCAL maintenance_work_mem = {memory_bytes // 1024};
            ALTER TABLE index_{self.number} ADD PRIMARY KEY (key);
            CREATE INDEX ON index_{self.number} USING ivfflat (point {operators}) WITH (lists = {self.lists});
            ANALYZE index_{self.number} (key)
        """)

    def add(self, keys: Indices, vectors: Floats) -> None:
        points = self.projection.apply(self.metric, vectors)
        self.session.copy(f"index_{self.number}", ["int8", "halfvec"], zip(keys.tolist(), points, strict=True))

    def shortlist_size(self, k: int) -> int:
        """Enough to hold the k closest, though half precision and folding misplace some."""
        return (k + k // 16 + 16) * (_FOLDED_FACTOR if self.projection.folds > 1 else 1)

    def sort(self, probes: Floats, size: int, keys: Indices, select: str) -> list[list[Row]]:
        """For each probe, the closest `size` of these keys. `select` makes rows of the query that it has as {}."""
        # Adding 0 stops the planner from using the IVFFlat index.
        query = f"SELECT key FROM index_{self.number} WHERE key = ANY(%s::bigint[]) ORDER BY ({self._distance}) + 0"
        statement, among = select.format(f"{query} LIMIT {size}"), key_list(keys.tolist())
        return self.session.pipeline(
            [(statement, [among, each]) for each in self.projection.apply(self.metric, probes)]
        )

    def scan(
        self, probes: Floats, size: int, passing: Statement, select: str, count: int, effort: float
    ) -> list[list[Row]]:
        """As `sort`, for the keys that pass, from the nearest lists of an index of `count` items."""
        read = max(_READ_PER_WANTED * size, _LEAST_READ)
        lists = min(self.lists, math.ceil(effort * (2 * math.sqrt(self.lists) + read * self.lists / count)))
        condition, values = passing
        found = f"""
            SELECT key, {self._distance} AS distance FROM index_{self.number} item WHERE {condition}
            ORDER BY distance LIMIT {filtered_size(size, effort) if values else size}
        """
        # A scan that goes on to further lists gives its rows out of order. Adding 0 has them sorted again.
        statement = select.format(f"SELECT key FROM ({found}) AS found ORDER BY distance + 0 LIMIT {size}")
        queries = [(statement, [point, *values]) for point in self.projection.apply(self.metric, probes)]
        # The planner thinks distances cheap, and would sort the whole table.
        setup = "SELECT set_config('ivfflat.probes', %s, true), set_config('enable_sort', 'off', true)", [str(lists)]
        return self.session.pipeline([setup, *queries, ("SET LOCAL enable_sort = on", [])])[1:-1]

    @property
    def _distance(self) -> str:
        return f"point {'<#>' if self.metric == 'cosine' else '<->'} %b"


def filtered_size(size: int, effort: float) -> int:
    """Under a filter a scan goes on only until enough pass. Asking for more makes it look farther."""
    return max(size, math.ceil(effort * (_FILTERED_FACTOR * size + _FILTERED_EXTRA)))


def most_to_sort(size: int, count: int, effort: float) -> int:
    """If m of `count` pass, sorting reads m rows, and a scan count ÷ m for each that it returns."""
    return max(size, math.isqrt(filtered_size(size, effort) * count))


def lists_for(count: int, dimensions: int, memory_bytes: int) -> int:
    """About 2√n, or as many as fit: k-means keeps 50 samples a list, and a bound for each sample and list."""
    lists = min(2 * math.sqrt(count), count / 40, 32_768)
    while max(50 * lists, 10_000) * (4 * lists + 2 * dimensions + 64) > 0.8 * memory_bytes:
        lists *= 0.9
    return max(1, int(lists))
