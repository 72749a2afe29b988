"""The two ways to reach a server, behind one interface.

The SDK is written once, as coroutines. Over `BlockingTransport` they never suspend, so `Client` can run them
without an event loop.
"""

import asyncio
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

T = TypeVar("T")
Headers = tuple[tuple[str, str], ...]
Credentials = grpc.ChannelCredentials | None
Options = Sequence[tuple[str, Any]]


def _serialise(message: Message) -> bytes:
    return message.SerializeToString()


class Stream(ABC):
    @abstractmethod
    def send(self, request: Message) -> None:
        """Never waits: the sender bounds how much is unanswered."""

    @abstractmethod
    async def receive(self, timeout: float | None) -> bytes | None:
        """None once the server has ended the stream. Raises `TimeoutError`, after which the stream is of no use."""

    @abstractmethod
    def cancel(self) -> None: ...


class Transport(ABC):
    """Raises `grpc.RpcError`."""

    @abstractmethod
    def __init__(self, address: str, credentials: Credentials, options: Options, headers: Headers) -> None: ...

    @abstractmethod
    async def call(self, method: str, request: Message, timeout: float | None) -> bytes: ...

    @abstractmethod
    def stream(self, method: str) -> Stream: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, work: Callable[[], T]) -> T:
        """Runs work that blocks, such as reading files."""

    @abstractmethod
    async def close(self) -> None: ...


class _BlockingStream(Stream):
    def __init__(self, start: Callable[..., Any], headers: Headers) -> None:
        self._requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._call = start(iter(self._requests.get, None), metadata=headers)

    def send(self, request: Message) -> None:
        self._requests.put(request)

    async def receive(self, timeout: float | None) -> bytes | None:
        if timeout is None:
            return next(self._call, None)
        # gRPC has deadlines only for whole calls.
        watchdog = threading.Timer(timeout, self._call.cancel)
        watchdog.daemon = True
        watchdog.start()
        try:
            return next(self._call, None)
        except grpc.RpcError:
            if self._call.cancelled():
                raise TimeoutError from None
            raise
        finally:
            watchdog.cancel()

    def cancel(self) -> None:
        self._call.cancel()
        self._requests.put(None)


class BlockingTransport(Transport):
    def __init__(self, address: str, credentials: Credentials, options: Options, headers: Headers) -> None:
        self._channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self._headers = headers

    async def call(self, method: str, request: Message, timeout: float | None) -> bytes:
        response: bytes = self._channel.unary_unary(method, _serialise)(
            request, timeout=timeout, metadata=self._headers
        )
        return response

    def stream(self, method: str) -> Stream:
        return _BlockingStream(self._channel.stream_stream(method, _serialise), self._headers)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        self._channel.close()


class _AsyncioStream(Stream):
    def __init__(self, start: Callable[..., Any], headers: Headers) -> None:
        self._requests: asyncio.Queue[Message | None] = asyncio.Queue()
        self._call = start(self._drain(), metadata=headers)

    async def _drain(self) -> AsyncIterator[Message]:
        while (request := await self._requests.get()) is not None:
            yield request

    def send(self, request: Message) -> None:
        self._requests.put_nowait(request)

    async def receive(self, timeout: float | None) -> bytes | None:
        async with asyncio.timeout(timeout):
            response = await self._call.read()
        return response if isinstance(response, bytes) else None

    def cancel(self) -> None:
        self._call.cancel()
        self._requests.put_nowait(None)


class AsyncioTransport(Transport):
    def __init__(self, address: str, credentials: Credentials, options: Options, headers: Headers) -> None:
        self._target = address, credentials, options
        self._headers = headers
        self._opened: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def _channel(self) -> grpc.aio.Channel:
        # A channel belongs to the event loop it is made in, and a client may come before a loop or outlive it.
        if self._opened is None or self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            address, credentials, options = self._target
            self._opened = (
                grpc.aio.secure_channel(address, credentials, options)
                if credentials
                else grpc.aio.insecure_channel(address, options)
            )
        return self._opened

    async def call(self, method: str, request: Message, timeout: float | None) -> bytes:
        response: bytes = await self._channel.unary_unary(method, _serialise)(
            request, timeout=timeout, metadata=self._headers
        )
        return response

    def stream(self, method: str) -> Stream:
        return _AsyncioStream(self._channel.stream_stream(method, _serialise), self._headers)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self) -> None:
        if self._opened is not None:
            await self._opened.close(None)
