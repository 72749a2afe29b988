"""Compares what a plugin gives from one call to the next."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lookalike_server.testing.checklist import require

T = TypeVar("T")
# As a share of the largest value. Sums in float32 differ by far less when their order changes.
_ROUNDING = 1e-4


def require_same(first: object, second: object, what: str) -> None:
    """For arrays, and for dataclasses, mappings and lists of them."""
    ours, theirs = list(_arrays(first)), list(_arrays(second))
    require([one.shape for one in ours] == [one.shape for one in theirs], f"{what} differ in shape.")
    for one, other in zip(ours, theirs, strict=True):
        gap = np.abs(one.astype(float) - other).max(initial=0)
        require(gap <= _ROUNDING * np.abs(one).max(initial=0), f"{what} differ by up to {gap:.3g}.")


@contextmanager
def unchanged(inputs: object, method: str) -> Iterator[None]:
    before = [array.tobytes() for array in _arrays(inputs)]
    yield
    require(before == [array.tobytes() for array in _arrays(inputs)], f"`{method}` changed what it was given.")


def require_same_from_threads(function: Callable[[T], object], inputs: Sequence[T]) -> None:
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
