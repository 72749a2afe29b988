"""Prints results to stdout, and notes and progress to stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from lookalike import AddReport, StoredItem, TableReport

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """Escapes control characters, so that untrusted ids and metadata cannot steer the terminal or break a line."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


def note_problems(report: AddReport | TableReport, max_rows: int | None = None) -> None:
    """Lists the rows of a table that matched nothing, and the items that failed."""
    shown = report.unmatched[:max_rows]
    for row in shown:
        note(f"unmatched: line {row.line}, {row.key!r}: {row.reason}")
    if more := len(report.unmatched) - len(shown):
        note(f"... and {more:,} more. `lookalike items COLLECTION --metadata FILE` lists them all.")
    for failure in report.failed:
        note(f"failed: {failure.id}: {failure.reason}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[plain(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_json(values: Iterable[Any]) -> None:
    """One JSON array, a value to a line, written as the values come."""
    opening = "["
    for value in values:
        print(opening, json.dumps(value), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def item_json(item: StoredItem) -> dict[str, Any]:
    return {name: value for name, value in asdict(item).items() if name not in ("vector", "working_copy")}


def fields_text(metadata: dict[str, Any]) -> str:
    return json.dumps(metadata, ensure_ascii=False) if metadata else ""


@contextmanager
def progress_bar(doing: str, unit: str = "items", *, hidden: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how many items are done, and of how many."""
    # In a log file each redraw is a line, so there they are rare.
    interval = 0.1 if sys.stderr.isatty() else 10
    with tqdm(desc=doing, unit=f" {unit}", mininterval=interval, smoothing=0.05, disable=hidden) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
