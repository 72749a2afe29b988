"""Calls to one server: routing, errors, limits, and waiting out a restart."""

import re
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from lookalike.errors import LookalikeError, UnavailableError, error_for, invalid, over_limit
from lookalike.transports import Stream, Transport
from lookalike.v1 import collections_pb2, duplicates_pb2, items_pb2, search_pb2, server_pb2

R = TypeVar("R", bound=Message)

# Each method has a response type of its own, which thus names it.
_METHODS = {
    method.output_type.full_name: f"/{service.full_name}/{method.name}"
    for module in (collections_pb2, duplicates_pb2, items_pb2, search_pb2, server_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_LOCAL = re.compile(r"unix:|localhost:|127\.|\[::1\]")


class Connection:
    def __init__(self, transport: type[Transport], address: str, api_key: str | None, patience: float) -> None:
        if not isinstance(address, str) or address.startswith(("http://", "https://")):
            raise invalid(f"The address is a host and port, such as '127.0.0.1:50051', not {address!r}.")
        if api_key and not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
            raise invalid("An API key is a str of only printable ASCII characters. Look for a stray line break.")
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Otherwise a new client would inherit the failures of an earlier one for this address.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", int(not _LOCAL.match(address))),
        ]
        self.address = address
        self.transport = transport(address, options, (("authorization", f"Bearer {api_key}"),) if api_key else ())
        self._patience = patience
        self._has_answered = False
        self._closed = False
        self._limits: Mapping[str, int] | None = None

    async def limits(self) -> Mapping[str, int]:
        if self._limits is None:
            self._limits = dict((await self.call(server_pb2.GetLimitsRequest(), server_pb2.GetLimitsResponse)).limits)
        return self._limits

    async def call(self, request: Message, response: type[R], *, repeatable: bool = True) -> R:
        method, outage = self.method(response), Outage(self)
        await self.check_size(request)
        while True:
            try:
                answer = await self.transport.call(method, request)
            except grpc.RpcError as error:
                if not repeatable:
                    raise self.translate(error) from None
                await outage.wait_or_raise(self.translate(error))
            else:
                self._has_answered = True
                return response.FromString(answer)

    async def check_size(self, request: Message) -> None:
        """gRPC's own refusal would not name the setting."""
        size = request.ByteSize()
        if size > 1 << 16 and size > (limit := (await self.limits())["request_bytes"]):
            raise over_limit(f"The request has {size:,} bytes", "request_bytes", limit)

    def method(self, response: type[Message]) -> str:
        if self._closed:
            raise invalid("The client is closed. Use it inside its `with` block, or make a new one.", "CLIENT_CLOSED")
        return _METHODS[response.DESCRIPTOR.full_name]

    def translate(self, error: Any) -> LookalikeError:
        code, details = error.code(), error.details() or ""
        reason = dict(iter(error.trailing_metadata() or ())).get("lookalike-reason")
        if reason is None and code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return self.lost(details)
        return error_for(code, reason or code.name, details)

    def lost(self, cause: str) -> UnavailableError:
        return UnavailableError(
            "UNAVAILABLE",
            f"No Lookalike server answers at {self.address}. Start one with `lookalike serve`. ({cause})",
        )

    @property
    def patience(self) -> float:
        """A server that has never answered is more likely a wrong address than a restart."""
        return self._patience if self._has_answered and not self._closed else 0

    async def close(self) -> None:
        self._closed = True
        await self.transport.close()


class Outage:
    """Spaces out the tries of one call, until the connection's patience is spent."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._since: float | None = None
        self._pause = 0.025

    async def wait_or_raise(self, error: LookalikeError) -> None:
        self._since = self._since or time.monotonic()
        if error.reason != "UNAVAILABLE" or time.monotonic() - self._since >= self._connection.patience:
            raise error from None
        await self._connection.transport.sleep(self._pause)
        self._pause = min(2 * self._pause, 1.0)


class Pipe(Generic[R]):
    """A stream with one answer for each request. If it breaks, what is unanswered is sent again."""

    def __init__(self, connection: Connection, response: type[R]) -> None:
        self._connection = connection
        self._response = response
        self._stream: Stream | None = None
        self._unanswered: deque[Message] = deque()

    def send(self, request: Message) -> None:
        self._open().send(request)
        self._unanswered.append(request)

    async def receive(self) -> R:
        outage = Outage(self._connection)
        while True:
            try:
                return await self.receive_once()
            except LookalikeError as error:
                self.close()
                await outage.wait_or_raise(error)

    async def receive_once(self) -> R:
        """For a stream whose requests mean nothing without the earlier ones."""
        try:
            answer = await self._open().receive()
        except grpc.RpcError as error:
            raise self._connection.translate(error) from None
        if answer is None:
            raise self._connection.lost("the stream ended early")
        self._unanswered.popleft()
        return self._response.FromString(answer)

    def _open(self) -> Stream:
        if self._stream is None:
            self._stream = self._connection.transport.stream(self._connection.method(self._response))
            for request in self._unanswered:
                self._stream.send(request)
        return self._stream

    def close(self) -> None:
        if self._stream is not None:
            self._stream.cancel()
            self._stream = None
