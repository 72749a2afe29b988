"""The flags that name a table of metadata and say how to read it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lookalike import MetadataTable, UnmatchedRow
from lookalike.errors import invalid
from lookalike_server.cli.output import note

_ROWS_SHOWN = 20


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("metadata from a table")
    group.add_argument("--metadata", metavar="FILE.csv", type=Path, help="a table whose columns become fields")
    group.add_argument("--key", metavar="COLUMN", help="the column that names each row's file or item")
    group.add_argument("--encoding", metavar="NAME", help="the table's encoding, such as cp1252 (default: utf-8)")
    group.add_argument(
        "--text-columns", metavar="COLUMN", nargs="+", action="extend", default=[], help="columns that stay text"
    )
    group.add_argument("--decimal", metavar="MARK", choices=[".", ","], help="the decimal mark, '.' or ','")
    group.add_argument("--empty", choices=["clear", "keep"], help="what an empty cell does to a stored value")


def table_from(arguments: argparse.Namespace) -> MetadataTable | None:
    flags = {"key": "key", "encoding": "encoding", "text": "text_columns", "decimal": "decimal", "empty": "empty"}
    given = {option: value for option, flag in flags.items() if (value := getattr(arguments, flag))}
    if arguments.metadata is None and given:
        raise invalid(f"--{flags[next(iter(given))].replace('_', '-')} describes a table. Name it with --metadata.")
    return None if arguments.metadata is None else MetadataTable(arguments.metadata, **given)


def note_unmatched(rows: Sequence[UnmatchedRow], limit: int | None = _ROWS_SHOWN) -> None:
    shown = rows[:limit]
    for row in shown:
        note(f"unmatched: line {row.line}, {row.key!r}: {row.reason}")
    if len(rows) > len(shown):
        note(f"... and {len(rows) - len(shown):,} more. `lookalike items COLLECTION --metadata FILE` lists them all.")
