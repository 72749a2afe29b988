"""What the caches in memory are built from: arrays that grow, and locks."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import Indices
from lookalike_server.api.cancellation import wait_for

_Number = TypeVar("_Number", bound=np.generic)


def capacity_for(size: int) -> int:
    """Room to grow costs nothing until it is written."""
    return size + size // 2 + 1


def with_room(array: NDArray[_Number], size: int) -> NDArray[_Number]:
    """The array, or else a longer copy that ends in zeros."""
    if size <= len(array):
        return array
    longer = np.zeros(capacity_for(size), array.dtype)
    longer[: len(array)] = array
    return longer


def rows_of(held: Indices, keys: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """Each key's row among one or more ascending keys, and whether it is there at all."""
    # Until an item is removed, a row needs no search.
    rows = keys - held[0] if held[-1] - held[0] < len(held) else held.searchsorted(keys)
    found = held.take(rows, mode="clip") == keys
    return rows * found, found


class RestartingLock:
    """A lock around long work. A request that waits for it holds no worker, and starts again once it is free."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._released: Future[None] | None = None

    @contextmanager
    def taken(self) -> Iterator[None]:
        own: Future[None] = Future()
        while True:
            with self._lock:
                released = self._released = self._released or own
            if released is own:
                break
            wait_for(released)
        try:
            yield
        finally:
            with self._lock:
                self._released = None
            own.set_result(None)


class ReadWriteLock:
    """A waiting writer goes before readers that come later."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._changed = threading.Condition()
        self._readers = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._door, self._changed:
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._door:
            with self._changed:
                self._changed.wait_for(lambda: not self._readers)
            yield
