"""Lets a few messages be read at a time."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A sender that is slow, or silent, loses its turn after `seconds` but goes on being read."""

    def __init__(self, count: int, seconds: float, *, newest_first: bool) -> None:
        self.free = count
        self._seconds = seconds
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._next = self._waiting.pop if newest_first else self._waiting.popleft

    async def take(self) -> None:
        """Follow it with `used` or `pass_on`."""
        if self.free:
            self.free -= 1
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.pass_on()
            raise

    @contextmanager
    def used(self) -> Iterator[None]:
        def end() -> None:
            if not timer.cancelled():
                timer.cancel()
                self.pass_on()

        timer = asyncio.get_running_loop().call_later(self._seconds, end)
        try:
            yield
        finally:
            end()

    def pass_on(self) -> None:
        while self._waiting:
            if not (turn := self._next()).cancelled():
                turn.set_result(None)
                return
        self.free += 1
