"""Runs checks, and words their failures."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from lookalike_server.api import RefusalError

S = TypeVar("S")
_OWN_MODULES = ("lookalike_server", "numpy", "scipy", "PIL", "pydantic", "concurrent", "contextlib")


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
    """The checks for one kind of subject. The first is basic: if it fails, the others would only repeat it."""

    def __init__(self) -> None:
        self.checks: list[tuple[Callable[[S], None], str, str]] = []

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
