"""A bound on the pixels that all threads decode at once."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lookalike_server.api import checkpoint


class PixelBudget:
    """Admits threads in order of arrival, so that small pictures cannot starve a large one."""

    def __init__(self, pixels: int) -> None:
        self._capacity = pixels
        self._in_use = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        """How many threads are waiting for room."""
        with self._changed:
            return len(self._queue)

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Wait for room and hold it. A picture larger than the whole budget runs alone."""
        if pixels == 0:
            yield
            return
        self._acquire(pixels)
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= pixels
                self._changed.notify_all()

    def _acquire(self, pixels: int) -> None:
        ticket = object()
        with self._changed:
            self._queue.append(ticket)
            try:
                while not self._changed.wait_for(lambda: self._queue[0] is ticket and self._has_room(pixels), 0.1):
                    checkpoint()
                self._in_use += pixels
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def _has_room(self, pixels: int) -> bool:
        return self._in_use == 0 or self._in_use + pixels <= self._capacity
