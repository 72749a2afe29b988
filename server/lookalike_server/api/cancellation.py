"""Lets long work stop once nobody waits for it."""

import threading
from contextvars import ContextVar

from lookalike_server.api.errors import Reason, RefusalError

caller_gone: ContextVar[threading.Event | None] = ContextVar("caller_gone", default=None)


def checkpoint() -> None:
    """Raises if the call that this thread serves was cancelled, or passed its deadline. Call it in long loops."""
    if (gone := caller_gone.get()) and gone.is_set():
        raise RefusalError(Reason.UNAVAILABLE, "The call was cancelled.")
