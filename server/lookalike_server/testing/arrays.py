"""The checks for the named arrays of extractors and rerankers."""

from collections.abc import Callable
from functools import cached_property, partial

from lookalike_server.api import Arrays, ArraySource
from lookalike_server.extraction.arrays import extract_arrays
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import Checklist, given, require_same, require_same_from_threads


class ArraySubject:
    """`restart` makes the instance that another server would store the arrays with."""

    def __init__(self, source: ArraySource, restart: Callable[[], ArraySource]) -> None:
        self.extract = partial(extract_arrays, source)
        self.restart = restart
        self.pictures = samples.ordinary_pictures()

    @cached_property
    def arrays(self) -> list[Arrays]:
        return [self.extract(picture) for picture in self.pictures]


CHECKS: Checklist[ArraySubject] = Checklist()


@CHECKS.check(
    "`extract_arrays` gives just the arrays of `gives_arrays`, of finite numbers, also for flat and tiny pictures.",
    "Return a dict of NumPy arrays. Where a picture has nothing to describe, give an empty array.",
)
def valid_arrays(subject: ArraySubject) -> None:
    for case, picture in {"an ordinary picture": subject.pictures[0], **samples.odd_pictures()}.items():
        with given(case):
            subject.extract(picture)


@CHECKS.check(
    "A picture gives the same arrays each time, in any order, after a restart and whatever a reranker's options.",
    "Seed whatever is random, and keep nothing between calls. A reranker's stored arrays serve every search.",
)
def arrays_repeatable(subject: ArraySubject) -> None:
    restarted = subject.restart()
    backwards = [extract_arrays(restarted, picture) for picture in reversed(subject.pictures)]
    require_same(subject.arrays, backwards[::-1], "One picture's arrays")


@CHECKS.check(
    "Threads that share the plugin get the same arrays as one thread does.",
    "Keep the work of `extract_arrays` in local variables, not on `self`, or hold a lock around it.",
)
def arrays_thread_safe(subject: ArraySubject) -> None:
    require_same_from_threads(subject.extract, subject.pictures[:4])
