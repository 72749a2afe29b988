"""Bounds how many calls are open, and the memory that their messages take."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TypeVar

from lookalike_server.api import Reason, RefusalError
from lookalike_server.rpc.memory import MemoryWatch
from lookalike_server.rpc.queues import Queues, refusable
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
        self.queues = Queues(self._full)
        # The calls that wait, the longest first: since when, and the requests that each has yet to answer.
        self._waiting: dict[asyncio.Timeout, tuple[float, Sized]] = {}
        self._unwatched = 0
        self._memory = MemoryWatch(max(most_bytes, _LEAST_GROWTH))

    def enter(self) -> None:
        """At the limit, the larger crowd loses a place: the longest queue for threads, or the calls that only wait."""
        if self.open >= self._most_open and not (
            self.queues.shorten_longest(len(self._waiting)) or self._refuse_idlest() or self.queues.shorten_longest()
        ):
            raise self._full()
        self.open += 1

    def leave(self) -> None:
        self.open -= 1

    @asynccontextmanager
    async def giving_way(self, unanswered: Sized = ()) -> AsyncIterator[None]:
        """For a call that waits. While it has nothing `unanswered`, it can be refused to make room for a new call."""
        async with refusable(self._full) as place:
            self._waiting[place] = time.monotonic(), unanswered
            try:
                yield
            finally:
                self._waiting.pop(place, None)

    def _refuse_idlest(self) -> bool:
        for place, (since, unanswered) in self._waiting.items():
            if not unanswered and time.monotonic() - since >= _IDLE_SECONDS:
                del self._waiting[place]
                place.reschedule(0)
                return True
        return False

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

    async def read(self, receive: Callable[[], Awaitable[T]], *, patient: bool, unanswered: Sized = ()) -> T:
        """A message's size is known only once it is in memory, so only a few have a turn to be read at a time.

        No reader waits behind senders that may only be slow or silent: it takes a brief turn instead, and is refused
        if memory then grows. When memory is short, a patient reader waits for a full turn and for room.
        """
        async with self.giving_way(unanswered):
            turns = await (self._wait_for_turn() if patient else self._take_turn())
            with turns.used() if turns else nullcontext():
                if turns is self._turns and patient:
                    return await receive()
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

    async def _wait_for_turn(self) -> Turns:
        with suppress(TimeoutError):
            async with asyncio.timeout(_MOST_WAIT_SECONDS):
                if await self._take_brief_turn(needs_room=True):
                    return self._brief_turns
        await self._turns.take()
        try:
            while self.bytes >= self._most_bytes:
                self._freed.clear()
                await self._freed.wait()
        except asyncio.CancelledError:
            self._turns.pass_on()
            raise
        return self._turns

    async def _take_brief_turn(self, *, needs_room: bool) -> bool:
        """There is none while a full turn is free, or just after a refusal for memory."""

        def is_allowed() -> bool:
            return not _is_recent(self._last_crowded) and not (needs_room and self.bytes >= self._most_bytes)

        if not self._turns.free and is_allowed():
            await self._brief_turns.take()
            if is_allowed():
                return True
            self._brief_turns.pass_on()
        return False

    async def _take_turn(self) -> Turns | None:
        """None if those ahead have sent nothing large."""
        try:
            async with asyncio.timeout(_MOST_WAIT_SECONDS):
                if await self._take_brief_turn(needs_room=False):
                    return self._brief_turns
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
