"""Loading, searching and restarting at one size, beside the peers."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks import cost, markdown
from benchmarks.cost import Cost, Costs
from benchmarks.peers import PEERS, Peer
from benchmarks.serving import Server
from benchmarks.timing import WARM_UP, Timings, measure
from benchmarks.workload import BY_CONTENT, CASES, HITS, UNFILTERED, Query, Workload, best
from lookalike import Client, Collection, Id, Vector
from tests.support.postgres import PostgresUnavailableError

COLLECTION = "vectors"
_SCANS = 30
# A peer's effort comes in steps; this keeps a near miss from costing it a whole step.
_RECALL_SLACK = 0.005

METHOD = (
    f"Synthetic vectors. Searches ask for {HITS} hits, one search at a time, and each has a filter of its own. "
    "Lookalike is timed from the SDK, and pays for a hop: gRPC over loopback. The scan is exact and unfiltered, in "
    "NumPy on one thread, with no hop. For each case a peer gets the least effort at which its recall, on other "
    f"queries, is within {_RECALL_SLACK} of Lookalike's or above it, or else its greatest. Memory is the peak of "
    "`RssAnon`, leaving out exact searches. A restart follows a clean stop, with a warm page cache. " + cost.METHOD
)


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, str]
    costs: dict[str, Cost]


def load(server: Server, workload: Workload) -> dict[str, str]:
    with Client(server.address) as client:
        collection = client.create_collection(COLLECTION, "vectors")
        started = time.perf_counter()
        collection.add(workload.items()).raise_for_failures()
        loaded = time.perf_counter()
        # Some background work is only started by a search.
        knn(collection, workload.tuning[UNFILTERED][0])
        collection.wait_until_ready()
    return {
        "Loading, vectors a second": f"{workload.size / (loaded - started):,.0f}",
        "Then until ready, s": f"{time.perf_counter() - loaded:.1f}",
    }


def knn(collection: Collection, query: Query) -> list[int]:
    hits = collection.search(like=Vector(query.vector), ranker="knn", where=query.where, limit=HITS)
    return [int(hit.id) for hit in hits]


def run(server: Server, workload: Workload, peers: Sequence[str]) -> Outcome:
    markdown.paragraph(f"### {workload.size:,} items")
    figures = load(server, workload)
    with Client(server.address) as client:
        collection = client.collection(COLLECTION)
        search = partial(knn, collection)
        tuning = {case: measure(search, workload.tuning[case]) for case in CASES}
        collection.wait_until_ready()
        ours = {case: measure(search, workload.timed[case]) for case in CASES}
        scan = _scan(workload)
        costs = Costs(collection, workload)
        peak_mb = server.peak_mb
        costs.check_against_exact()
    figures |= _restart(server, workload)
    figures["Peak memory, MB"] = f"{max(peak_mb, server.peak_mb):,.0f}"

    def cells(timings: Timings) -> list[object]:
        times = [f"{timings.median:.2f}", f"{timings.p99:.2f}"]
        return [*times, f"{timings.recall:.3f}", markdown.ratio(scan.median, timings.median), len(timings.milliseconds)]

    header = ["Median, ms", "99th percentile, ms", f"Recall@{HITS}", "Times as fast as the scan", "Searches"]
    named = {"NumPy scan": scan, **{f"`knn`, {case}": ours[case] for case in CASES}}
    markdown.table(["Search", *header], [[name, *cells(timings)] for name, timings in named.items()])
    costs.report()
    markdown.table(list(figures), [list(figures.values())])

    rows, notes = [], []
    for name in peers:
        started = time.perf_counter()
        try:
            with PEERS[name](workload) as peer:
                notes.append(f"- {name}: {peer.description}. Loaded in {time.perf_counter() - started:.1f} s.")
                for case in CASES:
                    effort, timings = _matched(peer, workload, case, tuning[case].recall)
                    ratio = markdown.ratio(timings.median, ours[case].median)
                    rows.append([name, case, f"`{peer.knob}` {effort}", *cells(timings), ratio])
        except ModuleNotFoundError as error:
            notes.append(f"- {name} was not measured: {error}. Install the `bench` extra.")
        except PostgresUnavailableError as error:
            notes.append(f"- {name} was not measured: {error}")
    if rows:
        markdown.table(["Peer", "Filter", "Effort", *header, "Median over Lookalike's"], rows)
    if notes:
        markdown.paragraph("\n".join(notes))
    return Outcome(figures, costs.costs)


def summarise(outcomes: Mapping[int, Outcome]) -> None:
    smallest = outcomes[min(outcomes)]
    rows = [[name, *(outcome.figures[name] for outcome in outcomes.values())] for name in smallest.figures]
    for name in smallest.costs:
        rows.append([f"{name}, empty calls", *(f"{each.costs[name].empty_calls:.1f}" for each in outcomes.values())])
    markdown.paragraph("### By size")
    markdown.table(["", *(f"{size:,}" for size in outcomes)], rows)


def _scan(workload: Workload) -> Timings:
    def search(query: Query) -> list[int]:
        return best(workload.vectors @ query.vector)

    with threadpool_limits(1):
        measure(search, workload.tuning[UNFILTERED][:WARM_UP])
        return measure(search, workload.timed[UNFILTERED][:_SCANS])


def _restart(server: Server, workload: Workload) -> dict[str, str]:
    server.stop()
    started = time.perf_counter()
    server.start()
    firsts = Timings()
    with Client(server.address) as client:
        collection = client.collection(COLLECTION)
        knn(collection, workload.timed[UNFILTERED][0])
        seconds = time.perf_counter() - started
        firsts.time(knn, collection, workload.timed[BY_CONTENT][0])
        firsts.time(collection.search, like=Id("0"))
        collection.wait_until_ready()
    filtered, auto = firsts.milliseconds
    return {
        "Restart to first answer, s": f"{seconds:.1f}",
        "Then the first filtered search, ms": f"{filtered:,.0f}",
        "Then the first `auto` search, ms": f"{auto:,.0f}",
    }


def _matched(peer: Peer, workload: Workload, case: str, recall: float) -> tuple[int, Timings]:
    for effort in peer.efforts:
        search = peer.searching(effort)
        if measure(search, workload.tuning[case]).recall >= recall - _RECALL_SLACK:
            break
    return effort, measure(search, workload.timed[case])
