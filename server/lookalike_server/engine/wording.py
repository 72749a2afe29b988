"""The refusals, and pieces of their messages, that several parts of the server share."""

from collections.abc import Iterator
from contextlib import contextmanager

from lookalike_server.api import Reason, RefusalError


def quoted(text: object) -> str:
    """A caller's text, short and without control characters."""
    shown = repr(text)
    return shown if len(shown) <= 200 else f"{shown[:80]}...{shown[-100:]}"


def invalid(message: str) -> RefusalError:
    return RefusalError(Reason.INVALID_ARGUMENT, message)


def replaced_meanwhile(collection: str) -> RefusalError:
    """UNAVAILABLE, so that the SDK sends its request again."""
    return RefusalError(Reason.UNAVAILABLE, f"'{collection}' was replaced during this call. Send it again.")


def no_such_item(item_id: str, collection: str, advice: str) -> RefusalError:
    return RefusalError(Reason.ITEM_NOT_FOUND, f"There is no item {quoted(item_id)} in '{collection}'. {advice}")


@contextmanager
def ignoring(*reasons: Reason) -> Iterator[None]:
    """As `contextlib.suppress`, for refusals with these reasons."""
    try:
        yield
    except RefusalError as refusal:
        if refusal.reason not in reasons:
            raise
