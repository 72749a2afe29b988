"""Lets scikit-learn's fits be cancelled."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lookalike_server.api import checkpoint


@contextmanager
def interruptible() -> Iterator[None]:
    """Puts a checkpoint before each NumPy function that scikit-learn calls on this thread, as each iteration does.

    Its estimators take no callback, and fitting one iteration at a time would round differently and take longer.
    """
    sys.setprofile(_before_numpy)
    try:
        yield
    finally:
        sys.setprofile(None)


def _before_numpy(frame: FrameType, event: str, _: object) -> None:
    # Raising in `__exit__` would skip its clean-up.
    is_function = event == "call" and not frame.f_code.co_name.startswith("__")
    if is_function and _is_in(frame, "numpy.") and _is_in(frame.f_back, "sklearn."):
        checkpoint()


def _is_in(frame: FrameType | None, package: str) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith(package)
