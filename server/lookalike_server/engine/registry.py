"""Finds the installed plugins. One that is broken is named and skipped."""

import inspect
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

import pluggy
from pydantic import ValidationError

from lookalike_server.api import (
    Backend,
    Extractor,
    Measure,
    Part,
    Plugin,
    Preset,
    Ranker,
    Reason,
    RefusalError,
)
from lookalike_server.api.hooks import Hooks
from lookalike_server.blame import blaming, describe_invalid
from lookalike_server.engine.wording import quoted

_log = logging.getLogger(__name__)
_PATH = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[/\\][^'"(),:\n]+""")
T = TypeVar("T")
P = TypeVar("P", bound=Plugin)


class Shelf(Generic[T]):
    """The plugins of one kind, by name."""

    def __init__(self, kind: str, contract: type) -> None:
        self.kind = kind
        self.contract = contract
        self.plugins: dict[str, T] = {}
        self.sources: dict[str, str] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self.plugins:
            raise RefusalError(
                Reason.UNKNOWN_PLUGIN,
                f"There is no {self.kind} {quoted(name)}. Installed: {', '.join(sorted(self.plugins))}.",
            )
        return self.plugins[name]

    def add(self, plugin: Any, source: str) -> None:
        if self.contract is Preset:
            if not isinstance(plugin, Preset):
                raise TypeError(f"{plugin!r} is not a Preset")
        elif not (isinstance(plugin, type) and issubclass(plugin, self.contract)):
            raise TypeError(f"{plugin!r} is not a subclass of {self.contract.__name__}; hand over the class itself")
        elif inspect.isabstract(plugin):
            missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
            raise TypeError(f"{plugin.__name__} does not define {missing}")
        self._shelve(plugin, source)

    def _shelve(self, plugin: Any, source: str) -> None:
        name = getattr(plugin, "name", None)
        if not name or not isinstance(name, str):
            raise TypeError(f"{plugin!r} has no `name`")
        if name in self.plugins or name == "auto":
            raise ValueError(f"the {self.kind} name '{name}' is taken by {self.sources.get(name, 'the server')}")
        self.plugins[name], self.sources[name] = plugin, source


class Registry:
    """`extra` holds modules or objects with hooks, plugin classes and presets."""

    def __init__(self, extra: Sequence[object], presets: Mapping[str, Mapping[str, Any]]) -> None:
        self.extractors: Shelf[type[Extractor]] = Shelf("extractor", Extractor)
        self.measures: Shelf[type[Measure]] = Shelf("measure", Measure)
        self.rankers: Shelf[type[Ranker]] = Shelf("ranker", Ranker)
        self.presets: Shelf[Preset] = Shelf("preset", Preset)
        self.backends: Shelf[type[Backend]] = Shelf("backend", Backend)
        self.shelves: list[Shelf[Any]] = [
            self.extractors,
            self.measures,
            self.rankers,
            self.presets,
            self.backends,
        ]
        self.problems: list[str] = []

        # Built-ins go first, so that no other package can take one of their names.
        points = entry_points(group="lookalike")
        for point in sorted(points, key=lambda p: (getattr(p.dist, "name", "") != "lookalike", p.value)):
            with self._skipping(point.value):
                self._call_hooks(point.load(), point.value)
        for plugin in extra:
            source = getattr(plugin, "__name__", type(plugin).__name__)
            with self._skipping(source):
                self._add_given(plugin, source)
        for name, fields in presets.items():
            with self._skipping(f"presets.{name}"):
                self.presets.add(Preset.model_validate({**fields, "name": name}), "settings")
        for name, extractor in self.extractors.plugins.items():
            if name not in self.presets.plugins:
                alone = Preset(name=name, description=summary(extractor), parts=(Part(extractor=name),))
                self.presets.add(alone, self.extractors.sources[name])

    def _add_given(self, plugin: object, source: str) -> None:
        for shelf in self.shelves:
            if issubclass(plugin if isinstance(plugin, type) else type(plugin), shelf.contract):
                shelf.add(plugin, source)
                return
        self._call_hooks(plugin, source)

    def _call_hooks(self, plugin: object, source: str) -> None:
        # A manager for each, since pluggy stops at the first failure and does not say whose it was.
        manager = pluggy.PluginManager("lookalike")
        manager.add_hookspecs(Hooks)
        manager.register(plugin, source)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise TypeError("it has no function marked with @hookimpl")
        for shelf in self.shelves:
            for offered in getattr(manager.hook, f"lookalike_{shelf.kind}s")():
                for one in offered:
                    with self._skipping(source):
                        shelf.add(one, source)

    @contextmanager
    def _skipping(self, source: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            problem = f"Skipped a plugin of '{source}': {type(error).__name__}: {cause}"
            _log.warning("%s", problem)
            # Clients can list these.
            self.problems.append(_PATH.sub("<path>", problem))


def summary(plugin: type[Plugin]) -> str:
    return " ".join(inspect.cleandoc(plugin.__doc__ or "").split("\n\n")[0].split())


def instantiate(shelf: Shelf[type[P]], name: str, options: Mapping[str, Any]) -> P:
    plugin = shelf[name]
    try:
        checked = plugin.Options.model_validate(options)
    except ValidationError as error:
        known = ", ".join(plugin.Options.model_fields) or "none"
        raise RefusalError(
            Reason.INVALID_ARGUMENT,
            f"Invalid options for the {shelf.kind} '{name}': {describe_invalid(error)}. Its options: {known}.",
        ) from None
    with blaming(shelf.kind, name):
        return plugin(checked)
