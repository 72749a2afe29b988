"""Runs checks, compares what a plugin gives from one call to the next, and words the failures."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import RefusalError

S = TypeVar("S")
_OWN_MODULES = ("lookalike_server", "numpy", "scipy", "PIL", "pydantic", "concurrent", "contextlib")
# As a share of the largest value. Sums in float32 differ by far less when their order changes.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Failure:
    check: str
    expected: str
    found: str
    fix: str

    def __str__(self) -> str:
        return f"{self.check}\n  Expected: {self.expected}\n  Found: {self.found}\n  Fix: {self.fix}"


class UnmetError(Exception):
    """Says what a check found."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnmetError(otherwise)


@contextmanager
def given(case: str) -> Iterator[None]:
    """Names the input in any failure."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UnmetError(f"With {case}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """Tells the author what the server keeps from its clients: the exception's text and the line that raised it."""
    if isinstance(error, RefusalError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, UnmetError | RefusalError):
        return str(error)
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OWN_MODULES
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


class Checklist(Generic[S]):
    """The checks for one kind of subject. If the first fails, the rest would too, and are skipped."""

    def __init__(self, shared: "Checklist[Any] | None" = None) -> None:
        self.checks: list[tuple[Callable[[S], None], str, str]] = list(shared.checks) if shared else []

    def check(self, expected: str, fix: str) -> Callable[[Callable[[S], None]], Callable[[S], None]]:
        def add(function: Callable[[S], None]) -> Callable[[S], None]:
            self.checks.append((function, expected, fix))
            return function

        return add

    def failures(self, subject: S) -> Iterator[Failure]:
        for number, (function, expected, fix) in enumerate(self.checks):
            try:
                function(subject)
            except (Exception, SystemExit) as error:
                yield Failure(function.__name__, expected, describe(error), fix)
                if number == 0:
                    return


def require_same(first: object, second: object, what: str) -> None:
    """For arrays, and for dataclasses, mappings and lists of them."""
    ours, theirs = list(_arrays(first)), list(_arrays(second))
    require([one.shape for one in ours] == [one.shape for one in theirs], f"{what} differ in shape.")
    for one, other in zip(ours, theirs, strict=True):
        gap = np.abs(one.astype(float) - other).max(initial=0)
        require(gap <= _ROUNDING * np.abs(one).max(initial=0), f"{what} differ by up to {gap:.3g}.")


@contextmanager
def unchanged(inputs: object, who: str) -> Iterator[None]:
    before = [array.tobytes() for array in _arrays(inputs)]
    yield
    require(before == [array.tobytes() for array in _arrays(inputs)], f"{who} changed what it was given.")


def require_same_from_threads(function: Callable[[S], object], inputs: Sequence[S]) -> None:
    alone = [function(one) for one in inputs]
    interval = sys.getswitchinterval()
    # At the usual 5 ms, a quick call ends before another thread has a turn.
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(function, [*inputs] * 3))
    finally:
        sys.setswitchinterval(interval)
    require_same(alone * 3, together, "The results from one thread and from four")


def _arrays(value: object) -> Iterator[NDArray[Any]]:
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for part in value:
            yield from _arrays(part)
    elif isinstance(value, np.ndarray | np.number | float | int):
        yield np.asarray(value)
