"""Bounds how many calls are open, and the memory that their messages take."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from lookalike_server.api import Reason, RefusalError
from lookalike_server.rpc.memory import MemoryWatch
from lookalike_server.rpc.turns import Turns

T = TypeVar("T")

# Tells the call being served how many bytes it keeps between its messages. It raises if there is no room.
keep: ContextVar[Callable[[int], None]] = ContextVar("keep")

# Too small to matter, and so never refused for their size.
SMALL_BYTES = 64 * 1024
_READERS = 3
_TURN_SECONDS, _BRIEF_TURN_SECONDS = 0.5, 0.03
_MOST_WAIT_SECONDS = 2.0
# A call that has waited for less is not made to give up its place.
_IDLE_SECONDS = 0.1
# Any server's memory varies by this much.
_LEAST_GROWTH = 8 * 2**20


def overloaded(cause: str, setting: str) -> RefusalError:
    return RefusalError(Reason.OVERLOADED, f"The server is too busy: {cause} (limits.{setting}). Try again shortly.")


def _is_recent(moment: float) -> bool:
    return time.monotonic() - moment < _MOST_WAIT_SECONDS


class Load:
    """One kind of call. Each kind has its own, so that uploads cannot crowd out searches. Used on one event loop."""

    def __init__(self, setting: str, most_open: int, most_bytes: int) -> None:
        self.open = self.bytes = 0
        self._setting, self._most_open, self._most_bytes = setting, most_open, most_bytes
        self._turns = Turns(_READERS, _TURN_SECONDS, newest_first=False)
        # Newest first, so that a crowd of silent senders delays a new call by one brief turn at most.
        self._brief_turns = Turns(1, _BRIEF_TURN_SECONDS, newest_first=True)
        self._last_large = self._last_crowded = -math.inf
        self._freed = asyncio.Event()
        # The calls that only wait, and since when, the longest first.
        self._idle: dict[asyncio.Timeout, float] = {}
        self._unwatched = 0
        self._memory = MemoryWatch(max(most_bytes, _LEAST_GROWTH))

    def enter(self) -> None:
        if self.open >= self._most_open:
            longest = next(iter(self._idle), None)
            if longest is None or time.monotonic() - self._idle[longest] < _IDLE_SECONDS:
                raise self._full()
            del self._idle[longest]
            longest.reschedule(0)
        self.open += 1

    def leave(self) -> None:
        self.open -= 1

    @asynccontextmanager
    async def giving_way(self) -> AsyncIterator[None]:
        """For a call that only waits. If no place is free, a new call takes its place and it is refused."""
        try:
            async with asyncio.timeout(None) as place:
                self._idle[place] = time.monotonic()
                try:
                    yield
                finally:
                    self._idle.pop(place, None)
        except TimeoutError:
            if place.expired():
                raise self._full() from None
            raise

    def check_room(self, size: int) -> None:
        """One message alone always fits."""
        if size <= SMALL_BYTES:
            return
        self._last_large = time.monotonic()
        if self.bytes > SMALL_BYTES * self.open and self.bytes + size > self._most_bytes:
            raise self._crowded("large messages fill its memory")

    def charge(self, size: int) -> None:
        self.bytes += size
        if size < 0:
            self._freed.set()

    async def read(self, receive: Callable[[], Awaitable[T]], *, patient: bool) -> T:
        """A message's size is known only once it is in memory, so only a few have a turn to be read at a time.

        A patient reader waits for a turn, and for room. Others do not wait behind senders that may only be slow or
        silent: they take a brief turn instead, and are refused if memory then grows.
        """
        if patient:
            await self._turns.take()
            await self._until_room()
            with self._turns.used():
                return await receive()
        async with self.giving_way():
            turns = await self._take_turn()
            with turns.used() if turns else nullcontext():
                # A few are never refused, however slow, so that large messages always get through.
                if turns is self._turns and self._unwatched < _READERS:
                    self._unwatched += 1
                    try:
                        return await receive()
                    finally:
                        self._unwatched -= 1
                try:
                    async with self._memory.watching():
                        return await receive()
                except TimeoutError:
                    raise self._crowded("large messages are arriving") from None

    async def _until_room(self) -> None:
        try:
            while self.bytes >= self._most_bytes:
                self._freed.clear()
                await self._freed.wait()
        except asyncio.CancelledError:
            self._turns.pass_on()
            raise

    async def _take_turn(self) -> Turns | None:
        """There are no brief turns just after a refusal for memory. None if those ahead have sent nothing large."""
        try:
            async with asyncio.timeout(_MOST_WAIT_SECONDS):
                if not self._turns.free and not _is_recent(self._last_crowded):
                    await self._brief_turns.take()
                    if not _is_recent(self._last_crowded):
                        return self._brief_turns
                    self._brief_turns.pass_on()
                await self._turns.take()
                return self._turns
        except TimeoutError:
            if _is_recent(max(self._last_large, self._last_crowded)):
                raise self._crowded("large messages are arriving") from None
            return None

    def _full(self) -> RefusalError:
        return overloaded(f"{self._most_open:,} {self._setting} are open", self._setting)

    def _crowded(self, cause: str) -> RefusalError:
        self._last_crowded = time.monotonic()
        return overloaded(cause, "bytes_in_flight")
