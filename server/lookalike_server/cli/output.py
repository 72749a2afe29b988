"""Prints results to stdout, and notes and progress to stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """Escapes what would steer a terminal or break a line: ids and metadata are other people's text."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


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


def fields_text(metadata: dict[str, Any]) -> str:
    return json.dumps(metadata, ensure_ascii=False) if metadata else ""


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how many items are done, and of how many."""
    # In a log file each redraw is a line, so there they are rare.
    interval = 0.1 if sys.stderr.isatty() else 10
    with tqdm(desc=doing, unit=" items", mininterval=interval, smoothing=0.05) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
