"""Other vector indexes. Each is loaded by a context manager, which gives a `Peer`."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice

import numpy as np

from benchmarks.workload import HITS, Query, Workload
from tests.support.postgres import running_postgres

# pgvector's defaults, for both graphs.
_LINKS, _BUILD_EFFORT = 16, 64
_GRAPH = f"HNSW with m = {_LINKS} and ef_construction = {_BUILD_EFFORT}"
_GRAPH_EFFORTS = (20, 28, 40, 56, 80, 120, 180, 270, 400, 640, 1000)


@dataclass(frozen=True)
class Peer:
    """`searching` gives the search at one of the `efforts`: rising values of the setting named `knob`."""

    description: str
    knob: str
    efforts: Sequence[int]
    searching: Callable[[int], Callable[[Query], list[int]]]


@contextmanager
def faiss_alone(workload: Workload) -> Iterator[Peer]:
    import faiss

    lists = 2 ** round(np.log2(workload.size) / 2)
    recipe = f"IVF{lists},SQ8,RFlat"
    index = faiss.index_factory(workload.vectors.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(workload.vectors[: 64 * lists])
    index.add(workload.vectors)

    def searching(effort: int) -> Callable[[Query], list[int]]:
        def search(query: Query) -> list[int]:
            passing = workload.passing(query)
            selector = None if passing is None else faiss.IDSelectorBitmap(np.packbits(passing, bitorder="little"))
            probing = faiss.SearchParametersIVF(nprobe=effort, sel=selector)
            refining = faiss.IndexRefineSearchParameters(k_factor=2, base_index_params=probing)
            return index.search(query.vector[None], HITS, params=refining)[1][0].tolist()

        return search

    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        efforts = np.unique(np.geomspace(1, lists, 16).round().astype(int)).tolist()
        description = f"{faiss.__version__}, `{recipe}`, filtered by a NumPy bitmap. No hop; stores nothing"
        yield Peer(description, "nprobe", efforts, searching)
    finally:
        faiss.omp_set_num_threads(threads)


@contextmanager
def qdrant_edge(workload: Workload) -> Iterator[Peer]:
    import qdrant_edge as edge

    config = edge.EdgeConfig(
        edge.EdgeVectorParams(workload.vectors.shape[1], edge.Distance.Cosine),
        hnsw_config=edge.HnswIndexConfig(_LINKS, _BUILD_EFFORT, full_scan_threshold=10_000),
        optimizers=edge.EdgeOptimizersConfig(default_segment_number=1),
    )
    with tempfile.TemporaryDirectory() as folder, closing(edge.EdgeShard.create(folder, config)) as shard:
        for name in "draw", "category":
            shard.update(edge.UpdateOperation.create_field_index(name, edge.PayloadSchemaType.Integer))
        points = (
            edge.Point(number, vector.tolist(), {"draw": draw, "category": category})
            for number, vector, draw, category in workload.rows()
        )
        while batch := list(islice(points, 1024)):
            shard.update(edge.UpdateOperation.upsert_points(batch))
        shard.optimize()
        shard.flush()

        def filter_of(query: Query) -> "edge.Filter | None":
            if query.draws:
                bounds = edge.RangeFloat(gte=query.draws.start, lt=query.draws.stop)
                return edge.Filter([edge.FieldCondition("draw", range=bounds)])
            if query.categories:
                return edge.Filter([edge.FieldCondition("category", edge.MatchAny(query.categories))])
            return None

        def searching(effort: int) -> Callable[[Query], list[int]]:
            def search(query: Query) -> list[int]:
                nearest, params = edge.Query.Nearest(query.vector.tolist()), edge.SearchParams(hnsw_ef=effort)
                request = edge.QueryRequest(HITS, query=nearest, filter=filter_of(query), params=params)
                return [point.id for point in shard.query(request)]

            return search

        graph = f"{_GRAPH} over {shard.info().indexed_vectors_count:,} items"
        description = f"`qdrant-edge-py` {version('qdrant-edge-py')}, {graph}, both fields indexed. No hop"
        yield Peer(description, "hnsw_ef", _GRAPH_EFFORTS, searching)


@contextmanager
def pgvector(workload: Workload) -> Iterator[Peer]:
    import psycopg
    from pgvector.psycopg import register_vector

    # Room for the table and the graph, which is built far more slowly once it spills.
    memory = f"{128 + workload.size // 200}MB"
    settings = {"shared_buffers": memory, "maintenance_work_mem": memory, "work_mem": "64MB", "max_wal_size": "4GB"}
    with (
        running_postgres(**settings, jit="off", random_page_cost=1.1, plan_cache_mode="force_custom_plan") as url,
        psycopg.connect(url, autocommit=True) as database,
    ):
        database.execute("CREATE EXTENSION vector")
        register_vector(database)
        database.execute(f"CREATE TABLE items (id int, v vector({workload.vectors.shape[1]}), draw int, category int)")
        with database.cursor().copy("COPY items FROM STDIN WITH (FORMAT BINARY)") as copy:
            copy.set_types(["int4", "vector", "int4", "int4"])
            for row in workload.rows():
                copy.write_row(row)
        for statement in (
            f"CREATE INDEX ON items USING hnsw (v vector_ip_ops) WITH (m={_LINKS}, ef_construction={_BUILD_EFFORT})",
            "CREATE INDEX ON items (draw)",
            "CREATE INDEX ON items (category)",
            "VACUUM ANALYZE items",
            "CHECKPOINT",
            # Otherwise a filter leaves too few rows.
            "SET hnsw.iterative_scan = relaxed_order",
        ):
            database.execute(statement)

        def search(query: Query) -> list[int]:
            condition, values = "true", []
            if query.draws:
                condition, values = "draw >= %s AND draw < %s", [query.draws.start, query.draws.stop]
            elif query.categories:
                condition, values = "category = ANY(%s::int[])", [query.categories]
            statement = f"SELECT id FROM items WHERE {condition} ORDER BY v <#> %b LIMIT {HITS}"
            return [number for (number,) in database.execute(statement, [*values, query.vector])]

        def searching(effort: int) -> Callable[[Query], list[int]]:
            database.execute(f"SET hnsw.ef_search = {effort}")
            return search

        (release,) = database.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchone()
        description = (
            f"{release} on PostgreSQL {database.info.parameter_status('server_version')}, {_GRAPH}, iterative scans, "
            "both fields indexed. Pays for a hop, over a Unix socket"
        )
        yield Peer(description, "ef_search", _GRAPH_EFFORTS, searching)


PEERS = {"faiss": faiss_alone, "Qdrant": qdrant_edge, "pgvector": pgvector}
GRAPH_PEERS = ("Qdrant", "pgvector")
