"""Locks for the caches that views share."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from lookalike_server.api.cancellation import wait_for


class Turn:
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


class SharedLock:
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
