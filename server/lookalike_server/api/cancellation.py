"""Lets long work stop once nobody waits for it, and lets a call wait without holding a thread."""

import threading
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

from lookalike_server.api.errors import Reason, RefusalError

T = TypeVar("T")

caller_gone: ContextVar[threading.Event | None] = ContextVar("caller_gone", default=None)
# Whether the work on this thread is run again after it raises NotReadyError.
can_restart: ContextVar[bool] = ContextVar("can_restart", default=False)


class NotReadyError(BaseException):
    """Asks for the work to be run again once `future` is done. It is no failure, so `except Exception` lets it by."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future


def checkpoint() -> None:
    """Raises if the call that this thread serves was cancelled, or passed its deadline. Call it in long loops."""
    if (gone := caller_gone.get()) and gone.is_set():
        raise RefusalError(Reason.UNAVAILABLE, "The call was cancelled.")


def server_stopping() -> RefusalError:
    return RefusalError(Reason.UNAVAILABLE, "The server is stopping.")


def wait_for(future: Future[T], stopping: threading.Event | None = None) -> T:
    """The result of work on another thread.

    A request gives its worker back meanwhile and then starts again, so it must have committed nothing so far.
    """
    if not future.done() and can_restart.get():
        raise NotReadyError(future)
    while not future.done():
        checkpoint()
        if stopping is not None and stopping.is_set():
            raise server_stopping()
        wait([future], timeout=0.1)
    return future.result()
