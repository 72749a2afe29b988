"""Finds the installed plugins. One that is broken is named and skipped."""

import inspect
import json
import logging
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar, get_args

import pluggy
from pydantic import ValidationError

from lookalike_server.api import (
    ArraySource,
    Backend,
    Extractor,
    Measure,
    Metric,
    Mode,
    Part,
    Plugin,
    Preset,
    Ranker,
    Reason,
    RefusalError,
    Reranker,
)
from lookalike_server.api.hooks import Hooks
from lookalike_server.engine.wording import invalid, quoted
from lookalike_server.plugin_errors import blaming, describe_invalid, plugin_fault

_log = logging.getLogger(__name__)
_PATH = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[/\\][^'"(),:\n]+""")
T = TypeVar("T")
P = TypeVar("P", bound=Plugin)


class PluginTable(Generic[T]):
    """The plugins of one kind, by name."""

    def __init__(self, kind: str, contract: type, problems: Sequence[str], rerankers: Container[str] = ()) -> None:
        self._problems = problems
        self._rerankers = rerankers
        self.kind = kind
        self.contract = contract
        self.plugins: dict[str, T] = {}
        self.sources: dict[str, str] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self.plugins:
            skipped = " Some plugins were skipped; `lookalike plugins` says why." if self._problems else ""
            hint = f"Installed: {', '.join(sorted(self.plugins))}.{skipped}"
            if name in self._rerankers:
                hint = f"That is a reranker: name it in `rerank`, or as auto:rerank={name} in an evaluation."
            raise RefusalError(Reason.UNKNOWN_PLUGIN, f"There is no {self.kind} {quoted(name)}. {hint}")
        return self.plugins[name]

    def add(self, plugin: Any, source: str) -> None:
        if self.contract is Preset:
            if not isinstance(plugin, Preset):
                raise TypeError(f"{plugin!r} is not a Preset")
        elif not (isinstance(plugin, type) and issubclass(plugin, self.contract)):
            if isinstance(plugin, self.contract):
                raise TypeError(f"it is an instance; hand over the class {type(plugin).__name__}, without parentheses")
            raise TypeError(f"{plugin!r} is not a subclass of {self.contract.__name__}")
        elif inspect.isabstract(plugin):
            missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
            raise TypeError(f"{plugin.__name__} does not define {missing}")
        name = getattr(plugin, "name", None)
        if not name or not isinstance(name, str) or not name.isprintable():
            raise TypeError(f"{plugin!r} has no `name`")
        if self.contract is not Preset:
            _check_declarations(plugin)
        if self.plugins.get(name) == plugin:
            return
        if name in self.plugins or name == "auto":
            raise ValueError(f"the {self.kind} name '{name}' is taken by {self.sources.get(name, 'the server')}")
        self.plugins[name], self.sources[name] = plugin, source


class Registry:
    """`extra` holds modules or objects with hooks, plugin classes and presets.

    A fault in one of those is raised, not skipped: its author could otherwise measure another of the same name.
    """

    def __init__(self, extra: Sequence[object], presets: Mapping[str, Mapping[str, Any]]) -> None:
        self.problems: list[str] = []
        self.extractors: PluginTable[type[Extractor]] = PluginTable("extractor", Extractor, self.problems)
        self.measures: PluginTable[type[Measure]] = PluginTable("measure", Measure, self.problems)
        self.rerankers: PluginTable[type[Reranker]] = PluginTable("reranker", Reranker, self.problems)
        self.rankers: PluginTable[type[Ranker]] = PluginTable("ranker", Ranker, self.problems, self.rerankers.plugins)
        self.presets: PluginTable[Preset] = PluginTable("preset", Preset, self.problems)
        self.backends: PluginTable[type[Backend]] = PluginTable("backend", Backend, self.problems)
        self.tables: list[PluginTable[Any]] = [
            self.extractors,
            self.measures,
            self.rankers,
            self.rerankers,
            self.presets,
            self.backends,
        ]

        # Built-ins go first, so that no other package can take one of their names.
        points = entry_points(group="lookalike")
        for point in sorted(points, key=lambda p: (getattr(p.dist, "name", "") != "lookalike", p.value)):
            with self._skipping(point.value):
                for table, plugin in self._offered_by_hooks(point.load()):
                    with self._skipping(point.value):
                        table.add(plugin, point.value)
        if isinstance(extra, str) or not isinstance(extra, Iterable):
            raise invalid("`plugins` takes a list, such as plugins=[MyRanker].")
        for plugin in extra:
            self._add_given(plugin)
        for name, fields in presets.items():
            with self._skipping(f"presets.{name}"):
                # Rerankers have no part in the fingerprint, so an installed preset and its collections can gain them.
                if fields.keys() == {"rerankers"}:
                    if not (installed := self._installed_preset(name)):
                        raise ValueError("no installed preset has this name. A new one needs `parts`, [] for vectors")
                    self.presets.plugins[name] = Preset.model_validate({**dict(installed), **fields})
                    self.presets.sources[name] = "settings"
                else:
                    self.presets.add(Preset.model_validate({**fields, "name": name}), "settings")
        for name, source in self.extractors.sources.items():
            self.presets.add(self._installed_preset(name), source)

    def _installed_preset(self, name: str) -> Preset | None:
        """An extractor is a preset too, unless a preset has its name."""
        if name in self.presets.plugins or not (extractor := self.extractors.plugins.get(name)):
            return self.presets.plugins.get(name)
        return Preset(name=name, description=summary(extractor), parts=(Part(extractor=name),))

    def _add_given(self, given: object) -> None:
        source = getattr(given, "__name__", type(given).__name__)
        kind = given if isinstance(given, type) else type(given)
        try:
            itself = [(table, given) for table in self.tables if issubclass(kind, table.contract)]
            for table, plugin in itself or self._offered_by_hooks(given):
                table.add(plugin, source)
        except (Exception, SystemExit) as error:
            raise invalid(f"Cannot use '{source}' of `plugins`: {_cause(error)}.") from error

    def _offered_by_hooks(self, holder: object) -> Iterator[tuple[PluginTable[Any], object]]:
        # Each holder has its own manager, since pluggy stops at the first failure and does not say whose it was.
        manager = pluggy.PluginManager("lookalike")
        manager.add_hookspecs(Hooks)
        manager.register(holder, getattr(holder, "__name__", type(holder).__name__))
        manager.check_pending()
        if not manager.get_hookcallers(holder):
            raise TypeError(
                "it is not a plugin class, a Preset, or a module or object that has functions marked with @hookimpl"
            )
        for table in self.tables:
            hook = f"lookalike_{table.kind}s"
            answers = getattr(manager.hook, hook)()
            if hasattr(holder, hook) and not (answers and isinstance(answers[0], Iterable)):
                raise TypeError(f"{hook} must be marked with @hookimpl and return a list")
            for offered in answers:
                yield from ((table, plugin) for plugin in offered)

    @contextmanager
    def _skipping(self, source: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            problem = f"Skipped a plugin of '{source}': {_cause(error)}"
            _log.warning("%s", problem)
            # Clients can list the problems, so paths are left out.
            self.problems.append(_PATH.sub("<path>", problem))


def _cause(error: BaseException) -> str:
    text = describe_invalid(error) if isinstance(error, ValidationError) else str(error)
    return f"{type(error).__name__}: {text.encode(errors='backslashreplace').decode()}"


def _check_declarations(plugin: type[Any]) -> None:
    """Checks class attributes early, since a mistake in one plugin's would fail every call that lists plugins."""
    who = plugin.__name__
    if not (isinstance(plugin.Options, type) and issubclass(plugin.Options, Plugin.Options)):
        raise TypeError(f"{who}.Options must be a subclass of its base class's Options")
    try:
        options = option_schemas(plugin)
    except Exception as error:
        raise TypeError(f"{who}.Options cannot be described in JSON: {error}") from error
    if issubclass(plugin, Extractor):
        if not isinstance(plugin.version, str):
            raise TypeError(f'{who}.version must be a string, such as "2"')
        if not all(name in plugin.Options.model_fields for name in plugin.weights_options):
            raise TypeError(f'{who}.weights_options must be a tuple of names of its options, such as ("model",)')
    if issubclass(plugin, Measure) and plugin.metric not in get_args(Metric):
        raise TypeError(f"{who}.metric must be one of {get_args(Metric)}")
    if issubclass(plugin, Ranker | Reranker):
        if not (plugin.serves and all(mode in get_args(Mode) for mode in plugin.serves)):
            raise TypeError(f"{who}.serves must be a tuple of one or both of {get_args(Mode)}")
        if any("." in name for name in options):
            raise TypeError(f"{who}.Options cannot have a dot in a name: NAME.OPTION is a reranker's option")
    if issubclass(plugin, ArraySource):
        arrays = plugin.gives_arrays
        if not (isinstance(arrays, Mapping) and all(isinstance(s, str) and s for s in [*arrays, *arrays.values()])):
            raise TypeError(f'{who}.gives_arrays must map each name to a version, such as {{"edges": "1"}}')
        if arrays and plugin.extract_arrays is ArraySource.extract_arrays:
            raise TypeError(f"{who} has `gives_arrays`, so it must define extract_arrays")
    if issubclass(plugin, Reranker):
        # The name stands in NAME.OPTION, and in lists on the command line, where `none` is the empty one.
        if not re.fullmatch(r"[\w-]+", plugin.name) or plugin.name == "none":
            raise TypeError(f"{who}.name must be letters, digits, hyphens and underscores, and not 'none'")
        if not (plugin.depth is None or (isinstance(plugin.depth, int) and plugin.depth > 0)):
            raise TypeError(f"{who}.depth must be a whole number above 0, or None")


def option_schemas(plugin: type[Plugin]) -> dict[str, str]:
    """Each option's JSON schema."""
    return {name: json.dumps(schema) for name, schema in plugin.Options.model_json_schema()["properties"].items()}


def summary(plugin: type[Plugin]) -> str:
    return " ".join(inspect.cleandoc(plugin.__doc__ or "").split("\n\n")[0].split())


def instantiate(table: PluginTable[type[P]], name: str, options: Mapping[str, Any]) -> P:
    plugin = table[name]
    with blaming(table.kind, name):
        try:
            checked = plugin.Options.model_validate(options)
        except ValidationError as error:
            known = ", ".join(plugin.Options.model_fields) or "none"
            raise invalid(
                f"Invalid options for the {table.kind} '{name}': {describe_invalid(error)}. Its options: {known}."
            ) from None
        made = plugin(checked)
    if not hasattr(made, "options"):
        raise plugin_fault(table.kind, name, "must call `super().__init__(options)`")
    return made
