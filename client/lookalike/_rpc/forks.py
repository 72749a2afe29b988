"""Keeps a forked process from using or freeing the gRPC state that it inherits.

The child has lost gRPC's threads, and shares sockets and a poller with the parent. Using it, or even freeing it, can
hang or crash either process. So a child of a process that has used gRPC makes its calls through `relay`.
"""

import ctypes
import os
import threading
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")

_first_user: int | None = None
_poller_owner: int | None = None
_in_use: WeakSet[object] = WeakSet()


def owned(holder: T) -> T:
    """Notes that this object holds a part of this process's gRPC."""
    global _first_user
    _first_user = _first_user or os.getpid()
    _in_use.add(holder)
    return holder


def inherited_grpc() -> bool:
    return _first_user not in (None, os.getpid()) or inherited_asyncio_grpc()


def inherited_asyncio_grpc() -> bool:
    """Whether `grpc.aio`, as `embedded` and `AsyncClient` use it, was running at the fork. It cannot run again."""
    return _poller_owner not in (None, os.getpid())


def never_free(inherited: object) -> None:
    """Not even at exit, when Python drops every reference that it knows of."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _before_fork() -> None:
    global _poller_owner
    if not inherited_asyncio_grpc():
        polling = any("_poll_wrapper" in thread.name for thread in threading.enumerate())
        _poller_owner = os.getpid() if polling else None


def _in_child() -> None:
    for holder in _in_use:
        never_free(holder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
