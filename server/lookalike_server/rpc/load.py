"""Bounds how many calls are open, and the memory that their messages take."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeVar

from lookalike_server.api import Reason, RefusalError

T = TypeVar("T")

# Tells the call being served how many bytes it keeps between its messages. It raises if there is no room.
keep: ContextVar[Callable[[int], None]] = ContextVar("keep")

# Too small to matter, and so never refused for their size.
SMALL_BYTES = 64 * 1024
_READERS = 3
# A sender that is slow, or silent, gives up its turn but goes on being read.
_TURN_SECONDS = 0.5
_MOST_WAIT_SECONDS = 2.0


def overloaded(cause: str, setting: str) -> RefusalError:
    return RefusalError(Reason.OVERLOADED, f"The server is too busy: {cause} (limits.{setting}). Try again shortly.")


class Load:
    """One kind of call. Each kind has its own, so that uploads cannot crowd out searches. Used on one event loop."""

    def __init__(self, setting: str, most_open: int, most_bytes: int) -> None:
        self.open = self.bytes = 0
        self._setting, self._most_open, self._most_bytes = setting, most_open, most_bytes
        self._turns = asyncio.Semaphore(_READERS)
        self._last_large = -math.inf
        self._freed = asyncio.Event()

    def enter(self) -> None:
        if self.open >= self._most_open:
            raise overloaded(f"{self.open:,} {self._setting} are open", self._setting)
        self.open += 1

    def leave(self) -> None:
        self.open -= 1

    def check_room(self, size: int) -> None:
        """One message alone always fits."""
        if size <= SMALL_BYTES:
            return
        self._last_large = time.monotonic()
        if self.bytes > SMALL_BYTES * self.open and self.bytes + size > self._most_bytes:
            raise overloaded("large messages fill its memory", "bytes_in_flight")

    def charge(self, size: int) -> None:
        self.bytes += size
        if size < 0:
            self._freed.set()

    async def read(self, receive: Callable[[], Awaitable[T]], *, patient: bool) -> T:
        """A message's size is known only once it is in memory, so only a few are let in at a time.

        A patient reader waits for room. Others are refused if they cannot start soon.
        """
        try:
            async with asyncio.timeout(None if patient else _MOST_WAIT_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            if time.monotonic() - self._last_large < _MOST_WAIT_SECONDS:
                raise overloaded("large messages are arriving", "bytes_in_flight") from None
            # Those ahead are only silent.
            return await receive()
        turn = [self._turns]
        timer = None

        def end_turn() -> None:
            if turn:
                turn.pop().release()

        try:
            while patient and self.bytes >= self._most_bytes:
                self._freed.clear()
                await self._freed.wait()
            timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, end_turn)
            return await receive()
        finally:
            if timer:
                timer.cancel()
            end_turn()
