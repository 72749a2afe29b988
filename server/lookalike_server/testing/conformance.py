"""Puts a plugin through the checks for its kind."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from lookalike_server.api import ArraySource, Extractor, Measure, Part, Preset, Ranker, RefusalError, Reranker
from lookalike_server.engine.plugins.registry import instantiate
from lookalike_server.engine.search.models import models_of
from lookalike_server.testing import extractors, measures, presets, rankers, rerankers, samples
from lookalike_server.testing.checklist import Failure, describe
from lookalike_server.testing.sandbox import Sandbox, sandbox_with
from lookalike_server.testing.searches import SearchSubject

Checkable = type[Extractor] | type[Measure] | type[Ranker] | type[Reranker] | Preset


class ConformanceError(AssertionError):
    def __init__(self, name: str, failures: Sequence[Failure]) -> None:
        super().__init__("\n\n".join([f"'{name}' does not conform.", *map(str, failures)]))
        self.failures = failures


def check_plugin(plugin: Checkable, options: Mapping[str, Any] | None = None, plugins: Sequence[object] = ()) -> None:
    """Raises ConformanceError, which lists every check that the plugin fails.

    `options` are the plugin's. `plugins` is as for `embedded`, and holds any that it needs and are not installed.
    """
    __tracebackhide__ = True
    if failures := find_failures(plugin, options, plugins):
        raise ConformanceError(getattr(plugin, "name", repr(plugin)), failures)


def find_failures(
    plugin: Checkable, options: Mapping[str, Any] | None = None, plugins: Sequence[object] = ()
) -> list[Failure]:
    """As `check_plugin`, but returns the failures."""
    with ExitStack() as stack:
        try:
            sandbox = stack.enter_context(sandbox_with([*plugins, plugin]))
            return list(_failures(sandbox, plugin, options or {}))
        except RefusalError as refusal:
            expected = "The server can list the plugin under a name of its own, and make it with these options."
            fix = "Hand over a complete class with a new `name`. Give options defaults, and keep `__init__` simple."
            return [Failure("accepted", expected, describe(refusal), fix)]


def _failures(sandbox: Sandbox, plugin: Checkable, options: Mapping[str, Any]) -> Iterator[Failure]:
    registry = sandbox.engine.registry
    if isinstance(plugin, Preset):
        yield from presets.CHECKS.failures(presets.PresetSubject(sandbox, plugin))
    elif not (isinstance(plugin, type) and issubclass(plugin, Extractor | Measure | Ranker | Reranker)):
        raise TypeError(f"{plugin!r} is not a plugin class or a preset to check. Backends have BackendContract.")
    elif issubclass(plugin, Extractor):
        instantiate(registry.extractors, plugin.name, options)
        subject = extractors.ExtractorSubject(partial(instantiate, registry.extractors, plugin.name), options)
        yield from (failures := list(extractors.CHECKS.failures(subject)))
        # By default `extract_arrays` is `extract`, whose faults it would only repeat.
        if not failures and plugin.extract_arrays is not Extractor.extract_arrays:
            yield from _array_failures(subject.shared.extractor, lambda: subject.fresh().extractor)
    elif issubclass(plugin, Measure):
        make_measure = partial(instantiate, registry.measures, plugin.name, options)
        make_measure()
        yield from measures.CHECKS.failures(measures.MeasureSubject(make_measure))
    elif issubclass(plugin, Ranker):
        for model in models_of(instantiate(registry.rankers, plugin.name, options)):
            yield from rankers.MODEL_CHECKS.failures(model)
        yield from rankers.CHECKS.failures(SearchSubject(sandbox, plugin, {"ranker": plugin.name, "options": options}))
    else:
        make_reranker = partial(instantiate, registry.rerankers, plugin.name)
        yield from _array_failures(make_reranker(options), lambda: make_reranker({}))
        storing = Preset(name="conformance", parts=(Part(extractor=samples.Stripes.name),), rerankers=(plugin.name,))
        registry.presets.add(storing, "the checks")
        prefixed = {f"{plugin.name}.{name}": value for name, value in options.items()}
        choice = {"ranker": "knn", "rerank": [plugin.name], "options": prefixed}
        yield from rerankers.CHECKS.failures(SearchSubject(sandbox, plugin, choice, storing.name))


def _array_failures(source: ArraySource, restart: Callable[[], ArraySource]) -> Iterator[Failure]:
    if source.gives_arrays:
        yield from extractors.ARRAY_CHECKS.failures(extractors.ArraySubject(source, restart))
