"""Puts a plugin through the checks for its kind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from lookalike_server.api import Extractor, Measure, Preset, Ranker, RefusalError
from lookalike_server.engine.plugins.registry import instantiate
from lookalike_server.engine.search.models import models_of
from lookalike_server.testing import extractors, measures, models, presets, rankers
from lookalike_server.testing.bench import Bench, bench_with
from lookalike_server.testing.checklist import Failure, describe

Checkable = type[Extractor] | type[Measure] | type[Ranker] | Preset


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
            bench = stack.enter_context(bench_with([*plugins, plugin]))
            return list(_failures(bench, plugin, options or {}))
        except RefusalError as refusal:
            expected = "The server can list the plugin under a name of its own, and make it with these options."
            fix = "Hand over a complete class with a new `name`. Give options defaults, and keep `__init__` simple."
            return [Failure("accepted", expected, describe(refusal), fix)]


def _failures(bench: Bench, plugin: Checkable, options: Mapping[str, Any]) -> Iterator[Failure]:
    registry = bench.engine.registry
    if isinstance(plugin, Preset):
        yield from presets.CHECKS.failures(presets.PresetTrial(bench, plugin))
    elif isinstance(plugin, type) and issubclass(plugin, Extractor):
        make_extractor = partial(instantiate, registry.extractors, plugin.name, options)
        make_extractor()
        yield from extractors.CHECKS.failures(extractors.ExtractorTrial(make_extractor))
    elif isinstance(plugin, type) and issubclass(plugin, Measure):
        make_measure = partial(instantiate, registry.measures, plugin.name, options)
        make_measure()
        yield from measures.CHECKS.failures(measures.MeasureTrial(make_measure))
    elif isinstance(plugin, type) and issubclass(plugin, Ranker):
        for model in models_of(instantiate(registry.rankers, plugin.name, options)):
            yield from models.CHECKS.failures(model)
        yield from rankers.CHECKS.failures(rankers.RankerTrial(bench, plugin, options))
    else:
        raise TypeError(f"{plugin!r} is not an extractor, measure, ranker or preset. Backends have BackendContract.")
