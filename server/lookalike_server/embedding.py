"""Runs the server in this process, on a thread of its own."""

import asyncio
import ipaddress
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from lookalike import Client
from lookalike.errors import error_for
from lookalike_server.api import Reason, RefusalError
from lookalike_server.engine.engine import Engine
from lookalike_server.rpc.server import listening
from lookalike_server.rpc.status import CODES
from lookalike_server.settings import Settings

ADDRESS_FILE = "lookalike.address"


@contextmanager
def embedded(data: str | os.PathLike[str], plugins: Sequence[object] = (), **settings: Any) -> Iterator[Client]:
    """Starts the real server on the folder `data`, at a private address, and gives a client for it.

    `plugins` holds modules or objects with hooks, plugin classes and presets. Any setting can be passed by name.
    """
    with _as_sdk_errors():
        loaded = Settings.load(data=Path(data), **settings)
    with running(loaded, plugins, private=True) as address, client_for(address, loaded) as client:
        yield client


def client_for(address: str, settings: Settings, **options: float) -> Client:
    return Client(address, api_key=settings.api_key.get_secret_value() if settings.api_key else None, **options)


@contextmanager
def running(settings: Settings, plugins: Sequence[object] = (), *, private: bool) -> Iterator[str]:
    """Gives the server's address: a socket that only this user can reach, or the host and port in `settings`."""
    with ExitStack() as stack:
        with _as_sdk_errors():
            address = f"unix:{stack.enter_context(_socket_folder())}/grpc" if private else _public_address(settings)
            engine = stack.enter_context(closing(Engine(settings, plugins)))
            port = stack.enter_context(_on_thread(engine, address))
        if not private:
            address = f"{_reachable_host(settings.host)}:{port}"
        if settings.backend is None:
            # Tells commands that find the folder locked where its owner is.
            (settings.data / ADDRESS_FILE).write_text(address)
            stack.callback((settings.data / ADDRESS_FILE).unlink, missing_ok=True)
        yield address


def _socket_folder() -> tempfile.TemporaryDirectory[str]:
    # A socket's path may have only about 100 bytes.
    short = len(os.fsencode(tempfile.gettempdir())) < 70
    return tempfile.TemporaryDirectory(prefix="lookalike-", dir=None if short else "/tmp")


def _public_address(settings: Settings) -> str:
    host = settings.host.strip("[]")
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not loopback and not settings.api_key:
        raise RefusalError(
            Reason.INVALID_ARGUMENT,
            f"Listening on {host} would open your pictures to the network. Set LOOKALIKE_API_KEY first.",
        )
    return f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"


def _reachable_host(host: str) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host.strip("[]"), host.strip("[]"))
    return f"[{host}]" if ":" in host else host


@contextmanager
def _on_thread(engine: Engine, address: str) -> Iterator[int]:
    started: Future[int] = Future()
    stopping: Future[None] = Future()

    async def serve() -> None:
        try:
            async with listening(engine, address) as port:
                started.set_result(port)
                await asyncio.wrap_future(stopping)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="lookalike-server", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stopping.set_result(None)
        thread.join()


@contextmanager
def _as_sdk_errors() -> Iterator[None]:
    try:
        yield
    except RefusalError as refusal:
        raise error_for(CODES[refusal.reason], refusal.reason, refusal.message) from None
