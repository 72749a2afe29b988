"""List the installed extractors, measures, rankers, presets and backends, with their options."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from lookalike import PluginInfo
from lookalike_server.cli.connect import add_server_flags, connected
from lookalike_server.cli.output import note, print_json, print_table

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON array, with each option's schema")
    add_server_flags(parser)


def run(arguments: argparse.Namespace) -> None:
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
        yield (
            "",
            "",
            f"  {name} = {json.dumps(schema.get('default'))}  ({_allowed(schema)})  {schema.get('description', '')}",
        )


def _allowed(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_allowed, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    return ", ".join(
        [
            schema.get("type", "any"),
            *(f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema),
        ]
    )
