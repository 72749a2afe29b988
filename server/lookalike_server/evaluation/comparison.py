"""Runs several methods on the same queries."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lookalike import Collection, Failure, Item, LookalikeError
from lookalike.errors import error_for, invalid
from lookalike_server.api import Extractor, Mode, Reason, RefusalError
from lookalike_server.engine.plugins.registry import Registry, instantiate
from lookalike_server.engine.search.plan import plan_for
from lookalike_server.engine.search.request import Example, Search
from lookalike_server.engine.validation import unpack_vector
from lookalike_server.engine.wording import ignoring
from lookalike_server.evaluation import workspace
from lookalike_server.evaluation.datasets import Dataset, read_dataset
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.protocols import SHORT_TEXT, Captions, Crops, Examples, Protocol, Queries, protocol_for
from lookalike_server.evaluation.report import Report, Result
from lookalike_server.evaluation.workspace import Say, Workspace
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.rpc.status import CODES
from lookalike_server.settings import Limits, Settings

_LEAST = {"queries": 2, "rounds": 0, "min_shared": 1, "seed": 0, "subset": 2}
# These errors stop only the method that raised them.
_METHOD_FAULTS = Reason.UNSUPPORTED_QUERY, Reason.PLUGIN_FAILED, Reason.INVALID_ARGUMENT, "BUILD_FAILED"


def evaluate(
    dataset: str | os.PathLike[str],
    rankers: str | Sequence[str | Method] = "auto",
    *,
    preset: str | None = None,
    baselines: bool = True,
    reference: str | Method | None = None,
    protocol: str | None = None,
    queries: int | None = None,
    rounds: int | None = None,
    min_shared: int = 20,
    seed: int = 0,
    subset: int | None = None,
    exact: bool = False,
    encoding: str = "utf-8",
    cache: str | os.PathLike[str] | None = None,
    config: Path | None = None,
    plugins: Sequence[object] = (),
    say: Say | None = None,
) -> Report:
    """What `lookalike eval` does; docs/evaluation.md describes the arguments.

    `plugins` is as for `embedded`. `say` is given any messages, and turns on progress bars.
    """
    counts = {"queries": queries, "rounds": rounds, "min_shared": min_shared, "seed": seed, "subset": subset}
    for argument, value in counts.items():
        if value is not None and value < _LEAST[argument]:
            raise invalid(f"`{argument}` must be at least {_LEAST[argument]}, not {value}.")
    data = read_dataset(dataset, encoding, captions=None if protocol is None else protocol == Captions.name)
    if protocol == Crops.name:
        data = data.with_boxes(encoding)
    part = (subset, seed) if subset and subset < len(data.items) else None
    data = data.subset(*part) if part else data
    kind = protocol_for(protocol, data, min_shared)

    def plan(labelled: Dataset) -> tuple[Protocol, list[Examples]]:
        planned = kind(labelled, kind.default_rounds if rounds is None else rounds, min_shared, exact, seed)
        return planned, planned.draw(queries or kind.default_queries, np.random.default_rng(seed))

    # Whatever can be refused is refused before the extraction, which may take hours.
    procedure, drawn = plan(data)
    specs = [*([rankers] if isinstance(rankers, str) else rankers), *(procedure.baselines() if baselines else ())]
    methods = {str(method): method for method in map(Method.of, [*specs, *([reference] if reference else ())])}
    try:
        settings = Settings.load(config)
        registry = Registry(plugins, settings.presets)
        preset = _checked_preset(registry, preset or kind.default_preset, settings, data)
        if kind is Captions and not _may_read_text(registry, preset):
            raise _reads_no_text(preset)
        _check_methods(registry, preset, kind.mode, list(methods.values()))
        name = workspace.collection_name(registry, preset, data)
    except RefusalError as refusal:
        raise error_for(CODES[refusal.reason], refusal.reason, refusal.message) from None

    folder = workspace.folder_for(cache, data.path, preset, part)
    tell = say or (lambda message: None)
    with workspace.locked(folder, tell), Workspace(folder, name, preset, settings, plugins, tell) as served:
        if kind is Captions:
            _check_reads_text(served.collection(), preset)
        with _bar("Adding", len(data.items), "items", say) as bar:
            failed = workspace.fill(served.collection(), data, bar)
        if failed:
            data = data.only(data.items.keys() - {failure.id for failure in failed})
            if not data.items:
                raise invalid(f"No item could be added. {failed[0].id}: {failed[0].reason}")
            procedure, drawn = plan(data)
        if kind is Queries:
            unreadable = {
                each.id: each for (i,) in drawn if (each := _unreadable(data.queries[i].item, settings.limits))
            }
            failed, drawn = [*failed, *unreadable.values()], [query for query in drawn if query[0] not in unreadable]
            if len(drawn) < 2:
                raise invalid(f"Fewer than two queries can be read. {failed[-1].id}: {failed[-1].reason}")
        results, clusters = {}, [cluster for query in drawn if (cluster := procedure.cluster(query))]
        for spec, method in methods.items():
            collection = served.collection(workspace.rerankers_to_store(registry, preset, method.rerank or ()))
            results[spec] = _run(procedure, collection, method, drawn, clusters, say)

    ran = [spec for spec, result in results.items() if not result.problem]
    base = results[str(Method.of(reference)) if reference else next(iter(ran or results))]
    return Report(
        dataset=data.path.parent.name if data.path.name.lower() == "labels.csv" else data.path.name,
        preset=preset,
        protocol=kind.name,
        items=len(data.items),
        unlabelled=sum(not labels for labels in data.labels.values()),
        labels=len({label for labels in data.labels.values() for label in labels}),
        seed=seed,
        exact=exact,
        reference=base.method,
        results={
            spec: result if result is base else result.against(base, clusters) for spec, result in results.items()
        },
        failed=[*data.failed, *failed],
        queries=drawn,
    )


def _checked_preset(registry: Registry, name: str | None, settings: Settings, data: Dataset) -> str:
    name = name or ("vectors" if data.dimensions else settings.default_preset)
    if bool(registry.presets[name].parts) == bool(data.dimensions):
        held = "vectors" if data.dimensions else "pictures"
        raise invalid(f"{data.path} holds {held}, which the preset '{name}' does not take. Choose another, or none.")
    return name


def _may_read_text(registry: Registry, preset: str) -> bool:
    """Spares loading, or downloading, a model whose extractor has no way to read text."""
    extractors = (registry.extractors[part.extractor] for part in registry.presets[preset].parts)
    return any(extractor.extract_text is not Extractor.extract_text for extractor in extractors)


def _check_reads_text(collection: Collection, preset: str) -> None:
    """Some extractors know only once their model is loaded."""
    try:
        collection.search(like=SHORT_TEXT, ranker="knn", rerank=[], limit=1)
    except LookalikeError as error:
        if error.reason != Reason.UNSUPPORTED_QUERY:
            raise
        raise _reads_no_text(preset) from None


def _reads_no_text(preset: str) -> LookalikeError:
    return invalid(
        f"The protocol captions searches by text, which the preset '{preset}' cannot read. "
        "The presets 'siglip' and 'full' read text: name one with --preset."
    )


def _check_methods(registry: Registry, preset: str, mode: Mode, methods: Sequence[Method]) -> None:
    if not methods:
        raise invalid("There is nothing to evaluate. Name a ranker.")
    all_of = [Example()] if mode == "all_of" else []
    for method in methods:
        search = Search("", ranker=method.ranker, rerank=method.rerank, options=method.options, all_of=all_of)
        # A method that does not serve the protocol gets a row that says so.
        with ignoring(Reason.UNSUPPORTED_QUERY):
            plan_for(search, registry.presets[preset], registry)
        if method.measure:
            instantiate(registry.measures, method.measure, {})


def _unreadable(query: Item, limits: Limits) -> Failure | None:
    """One damaged query should not end a run."""
    try:
        if query.vector is None:
            Decoder(limits.image_bytes, limits.pixels, limits.pixels_in_flight).decode(
                Path(str(query.image)).read_bytes()
            )
        else:
            unpack_vector(np.asarray(query.vector, "<f4").tobytes(), limits)
    except OSError as error:
        return Failure(query.id, str(error), Reason.INVALID_ARGUMENT)
    except RefusalError as refusal:
        return Failure(query.id, refusal.message, refusal.reason)
    return None


def _run(
    protocol: Protocol,
    collection: Collection,
    method: Method,
    drawn: list[Examples],
    clusters: list[str],
    say: Say | None,
) -> Result:
    trials = []
    with _bar(str(method), len(drawn), "queries", say) as bar:
        try:
            # A warm-up that is not counted: the first query pays for imports, and starts the fitting of models.
            protocol.trial(collection, method, drawn[0])
            collection.wait_until_ready()
            for examples in drawn:
                trials.append(protocol.trial(collection, method, examples))
                bar.update()
        except LookalikeError as error:
            if error.reason not in _METHOD_FAULTS:
                raise
            return Result(str(method), problem=error.message, reason=error.reason)
    return Result.of(str(method), trials, protocol, clusters)


def _bar(title: str, total: int, unit: str, say: Say | None) -> "tqdm[Any]":
    # In a log file each redraw is a line, so there they are rare.
    pause = 0.1 if sys.stderr.isatty() else 10
    return tqdm(desc=title, total=total, unit=f" {unit}", mininterval=pause, delay=pause, leave=False, disable=not say)
