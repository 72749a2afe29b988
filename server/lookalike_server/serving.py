"""Runs the server in this process, on a thread of its own."""

import asyncio
import ipaddress
import json
import logging
import os
import re
import shutil
import ssl
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from lookalike import Client, FailedPreconditionError
from lookalike._rpc import forks
from lookalike.errors import error_for
from lookalike_server.api import RefusalError
from lookalike_server.engine.engine import Engine
from lookalike_server.engine.wording import invalid
from lookalike_server.rpc.server import Api, listening
from lookalike_server.rpc.status import CODES
from lookalike_server.settings import Settings

_log = logging.getLogger(__name__)

ADDRESS_FILE = "lookalike.address"


def embedded(
    data: str | os.PathLike[str], plugins: Sequence[object] = (), **settings: Any
) -> AbstractContextManager[Client]:
    """In a `with`, starts the real server on the folder `data`, at a private address, and gives a client for it.

    `plugins` holds modules or objects with hooks, plugin classes and presets. Any setting can be passed by name.
    """
    return _NotYetEntered(_embedded(data, plugins, settings))


class _NotYetEntered(AbstractContextManager[Client]):
    """Wraps the context manager, to explain the mistake of using it as the client, which is easy in a notebook."""

    def __init__(self, context: AbstractContextManager[Client]) -> None:
        self._context = context

    def __enter__(self) -> Client:
        return self._context.__enter__()

    def __exit__(self, *failure: Any) -> bool | None:
        return self._context.__exit__(*failure)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"`{name}` is not here, as the server has not started. Write `with embedded(...) as client:`, or across "
            "cells `stack = contextlib.ExitStack(); client = stack.enter_context(embedded(...))`, then `stack.close()`."
        )


@contextmanager
def _embedded(data: str | os.PathLike[str], plugins: Sequence[object], settings: dict[str, Any]) -> Iterator[Client]:
    with _as_sdk_errors():
        loaded = Settings.load(data=Path(data), **settings)
    with running(loaded, plugins, private=True) as addresses, client_for(addresses.local, loaded) as client:
        yield client


@dataclass(frozen=True)
class Addresses:
    """A client on this machine reaches `local` without TLS. A private server has no `grpc` or `http` address."""

    local: str
    grpc: str | None = None
    http: str | None = None


def client_for(address: str, settings: Settings, **options: Any) -> Client:
    return Client(address, api_key=settings.own_key, **options)


@contextmanager
def running(settings: Settings, plugins: Sequence[object] = (), *, private: bool) -> Iterator[Addresses]:
    """Serves at a socket that only this user can reach, or at the host and ports in `settings`."""
    if forks.inherited_asyncio_grpc():
        raise FailedPreconditionError(
            "FORKED",
            "No server can start in this process: its parent had used `embedded` or an `AsyncClient` before the fork. "
            "Use the parent's client here, or start workers with multiprocessing's 'spawn' or 'forkserver'.",
        )
    with _closed_by_this_process() as stack:
        with _as_sdk_errors():
            public = None if private else _public_address(settings)
            socket = f"unix:{stack.enter_context(_socket_folder())}/grpc" if private or settings.tls_cert else None
            if private and settings.keys and not settings.own_key:
                # A private server needs no key: only the user who owns the data can reach its socket.
                settings = settings.model_copy(update={"api_keys": ()})
            if settings.backend is None:
                _make_private_if_empty(settings.data)
            engine = stack.enter_context(closing(Engine(settings, plugins)))
            port, http_port = stack.enter_context(_on_thread(engine, socket, public))
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        grpc, http = _address(host, port), f"{'https' if settings.tls_cert else 'http'}://{_address(host, http_port)}"
        addresses = Addresses(socket or grpc, grpc, http) if public else Addresses(socket or grpc)
        if settings.backend is None:
            _write_addresses(settings.data / ADDRESS_FILE, addresses)
            stack.callback((settings.data / ADDRESS_FILE).unlink, missing_ok=True)
        yield addresses


@contextmanager
def _closed_by_this_process() -> Iterator[ExitStack]:
    """A forked child that leaves the block, or exits, must leave its parent's server, socket and store alone."""
    owner = os.getpid()
    with forks.owned(ExitStack()) as stack:
        try:
            yield stack
        finally:
            if os.getpid() != owner:
                forks.never_free(stack.pop_all())


def _make_private_if_empty(folder: Path) -> None:
    """An empty folder was made for the data. One with other files in it keeps its permissions."""
    with suppress(OSError):
        if not any(folder.iterdir()):
            folder.chmod(0o700)


def _write_addresses(file: Path, addresses: Addresses) -> None:
    """Lets commands that find the folder locked reach this server. A full disk does not stop it from starting."""
    with suppress(OSError):
        file.touch(0o600)
        file.write_text(json.dumps(asdict(addresses)))


@contextmanager
def _socket_folder() -> Iterator[str]:
    """Not a `TemporaryDirectory`, which a forked child would remove at its exit."""
    # A socket's path may have only about 100 bytes.
    short = len(os.fsencode(tempfile.gettempdir())) < 70
    folder = tempfile.mkdtemp(prefix="lookalike-", dir=None if short else "/tmp")
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _public_address(settings: Settings) -> str:
    host = settings.host
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not loopback and not settings.keys:
        raise invalid(f"Listening on {host} would open your pictures to the network. Set LOOKALIKE_API_KEY first.")
    if settings.tls_cert:
        _check_certificate(settings.tls_cert, settings.tls_key)
    elif not loopback:
        _log.warning("Keys and pictures cross the network unencrypted. Set tls_cert and tls_key, or use a TLS proxy.")
    return _address(host, settings.port)


def _check_certificate(chain: Path, key: Path | None) -> None:
    # Imported here, as only a server with TLS needs it.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509 import PublicKeyAlgorithmOID, load_pem_x509_certificate

    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(chain, key, "")
        certificate = load_pem_x509_certificate(chain.read_bytes())
        public = certificate.public_key()
    except (OSError, ValueError, UnsupportedAlgorithm) as error:
        raise invalid(
            f"tls_cert and tls_key must be a PEM certificate and its key, with no password: {error}"
        ) from None
    if isinstance(public, ec.EllipticCurvePublicKey):
        kind = re.sub(r"secp(\d+)r1", r"P-\1", public.curve.name)
    elif certificate.public_key_algorithm_oid == PublicKeyAlgorithmOID.RSASSA_PSS:
        kind = "RSA-PSS"
    else:
        kind = type(public).__name__.removesuffix("PublicKey")
    if kind not in ("RSA", "P-256", "P-384"):
        raise invalid(
            f"The key of the certificate in tls_cert is {kind}, which gRPC's TLS cannot use, so no client could "
            "connect. Get a certificate with an RSA, ECDSA P-256 or ECDSA P-384 key."
        )


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def _on_thread(engine: Engine, socket: str | None, public: str | None) -> Iterator[tuple[int, int]]:
    """Runs the servers on a thread of their own, and gives the ports of gRPC and HTTP."""
    started: Future[tuple[int, int]] = Future()
    stopping: Future[None] = Future()

    async def serve() -> None:
        try:
            async with AsyncExitStack() as stack:
                api = stack.enter_context(closing(Api(engine)))
                http_port = 0
                if public:
                    # Imported here, as other commands have no use for it and it is slow to load.
                    from lookalike_server.web.server import serving_http

                    http_port = await stack.enter_async_context(serving_http(api, engine.settings))
                started.set_result((await stack.enter_async_context(listening(api, socket, public)), http_port))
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
