"""List the installed plugins with their options, start a new one, or check them."""

import argparse
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lookalike import PluginInfo
from lookalike.errors import invalid
from lookalike_server.api import Extractor, Preset, Reason, RefusalError
from lookalike_server.cli.connect import add_server_flags, connected, settings_from
from lookalike_server.cli.output import note, plain, print_json, print_table
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.engine.wording import quoted
from lookalike_server.scaffold import KINDS, write_package

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON array, with each option's schema")
    add_server_flags(parser)
    actions = parser.add_subparsers(dest="action", title="instead of listing")
    about = "Write a package with a small working plugin, in a new folder NAME."
    new = actions.add_parser("new", help=about, description=about)
    new.add_argument("name", metavar="NAME", help="the plugin's name, such as my-ranker")
    new.add_argument("--kind", choices=KINDS, required=True)
    about = "Run the conformance checks on the plugins that are installed here."
    check = actions.add_parser("check", help=about, description=about)
    check.add_argument("names", metavar="NAME", nargs="*", help="default: all that need no large model")
    about = "a TOML file of settings, for its presets"
    check.add_argument("--config", type=Path, metavar="FILE", default=argparse.SUPPRESS, help=about)


def run(arguments: argparse.Namespace) -> int:
    if arguments.action and (arguments.server or arguments.json):
        raise invalid(f"`plugins {arguments.action}` works on this installation, and takes no --server or --json.")
    if arguments.action == "check":
        return _check(arguments)
    if arguments.action == "new":
        _new(arguments.name, arguments.kind)
    else:
        _list(arguments)
    return 0


def _new(name: str, kind: str) -> None:
    write_package(Path(name), name, kind, Registry((), {}))
    print(f"Wrote the {kind} '{name}' in {name}/. Next:\n  cd {name}\n  pip install -e '.[test]'\n  pytest")


def _list(arguments: argparse.Namespace) -> None:
    with connected(arguments, creating=True) as client:
        plugins = client.plugins()
    if arguments.json:
        print_json(map(asdict, plugins))
    else:
        print_table(("kind", "name", "description"), (row for plugin in plugins for row in _rows(plugin)))
    for problem in plugins.problems:
        note(problem)


def _rows(plugin: PluginInfo) -> Iterator[tuple[str, str, str]]:
    yield plugin.kind, plugin.name, plugin.description
    for name, schema in plugin.options.items():
        default = json.dumps(schema.get("default"))
        yield "", "", f"  {name} = {default}  ({_allowed(schema)})  {schema.get('description', '')}"


def _allowed(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_allowed, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    bounds = [f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema]
    return ", ".join([schema.get("type", "any"), *bounds])


def _check(arguments: argparse.Namespace) -> int:
    """Checks the plugins that are named or, given none, all that need no large model. Returns the exit status."""
    # Imported here, as other commands have no use for the checks.
    from lookalike_server.testing import find_failures

    # The log is silenced, since the report shows the same failures.
    logging.getLogger("lookalike_server").setLevel(logging.CRITICAL)
    names, registry = arguments.names, Registry((), settings_from(arguments).presets)
    for problem in registry.problems:
        print(plain(f"BROKEN   {problem}"))
    for name in names:
        if not any(name in table.plugins for table in registry.tables):
            raise RefusalError(
                Reason.UNKNOWN_PLUGIN,
                f"There is no plugin {quoted(name)}. Install its package here; `lookalike plugins` lists them.",
            )
    counts = {"passed": 0, "FAILED": 0, "skipped": 0}
    for table in registry.tables:
        for name, plugin in sorted(table.plugins.items()):
            if names and name not in names:
                continue
            failures = []
            if table is registry.backends:
                verdict, remark = "skipped", ": run lookalike_server.testing.backend.BackendContract under pytest"
            elif not names and _may_be_heavy(plugin, registry):
                verdict, remark = "skipped", ": it may load or download a large model; name it to check it"
            else:
                # A preset of the settings may amend an installed one, whose name is taken in the checks' own server.
                in_settings = table.sources[name] == "settings"
                failures = find_failures(
                    plugin.model_copy(update={"name": f"presets.{name}"}) if in_settings else plugin
                )
                verdict, remark = "FAILED" if failures else "passed", ""
            counts[verdict] += 1
            print(plain(f"{verdict:8} {table.kind} {name}{remark}"), flush=True)
            for failure in failures:
                print(*(f"  {plain(line)}" for line in str(failure).splitlines()), sep="\n")
    print(", ".join(f"{count} {verdict.lower()}" for verdict, count in counts.items()))
    return 1 if counts["FAILED"] or (registry.problems and not names) else 0


def _may_be_heavy(plugin: Any, registry: Registry) -> bool:
    if isinstance(plugin, Preset):
        parts = [registry.extractors.plugins.get(part.extractor) for part in plugin.parts]
        return any(_may_be_heavy(part, registry) for part in parts if part)
    return issubclass(plugin, Extractor) and plugin.load is not Extractor.load and not plugin.loads_quickly
