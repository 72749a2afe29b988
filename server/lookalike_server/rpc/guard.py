"""Stands before every call: checks the key, and turns exceptions into statuses."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import grpc
from pydantic import SecretStr

from lookalike_server.api import Reason, RefusalError
from lookalike_server.rpc.status import REASON_TRAILER, status_of

Context = grpc.aio.ServicerContext[Any, Any]


class Guard(grpc.aio.ServerInterceptor):
    def __init__(self, api_key: SecretStr | None) -> None:
        self._expected = f"Bearer {api_key.get_secret_value()}".encode() if api_key else None
        self._stopping = False
        self._reading: set[asyncio.Timeout] = set()

    def end_streams(self) -> None:
        """Streams answer what they have read, then end as UNAVAILABLE, on which the SDK tries again."""
        self._stopping = True
        for waiting in self._reading:
            waiting.reschedule(0)

    async def _until_stopping(self, requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
        with suppress(TimeoutError):
            while not self._stopping:
                async with asyncio.timeout(None) as waiting:
                    self._reading.add(waiting)
                    try:
                        received = [await anext(requests, None)]
                    finally:
                        self._reading.discard(waiting)
                if received[0] is None:
                    return
                # Popped, so that an idle stream does not keep its last request alive.
                yield received.pop()
        raise RefusalError(Reason.UNAVAILABLE, "The server is stopping.")

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        # Health and reflection tell nothing of the data, and need no key.
        if handler is None or not handler_call_details.method.startswith("/lookalike."):
            return handler
        if not self._admits(handler_call_details):
            return grpc.stream_stream_rpc_method_handler(_refuse)

        async def unary(request: Any, context: Context) -> Any:
            async with _translating(context):
                return await handler.unary_unary(request, context)

        async def stream(requests: Any, context: Context) -> AsyncIterator[Any]:
            method = handler.stream_stream or handler.unary_stream
            if handler.stream_stream:
                requests = self._until_stopping(aiter(requests))
            async with _translating(context), aclosing(method(requests, context)) as responses:
                async for response in responses:
                    yield response

        kind = "unary_unary" if handler.unary_unary else "unary_stream" if handler.unary_stream else "stream_stream"
        return handler._replace(**{kind: unary if handler.unary_unary else stream})

    def _admits(self, call: grpc.HandlerCallDetails) -> bool:
        if self._expected is None:
            return True
        offered = dict(call.invocation_metadata or ()).get("authorization", "")
        return hmac.compare_digest(str(offered).encode(), self._expected)


async def _refuse(requests: Any, context: Context) -> None:
    """Answers without reading the request."""
    async with _translating(context):
        raise RefusalError(
            Reason.UNAUTHENTICATED,
            "This server needs its API key. Pass api_key= to the client, set LOOKALIKE_API_KEY for the command line, "
            "or send the header 'authorization: Bearer KEY'.",
        )


@asynccontextmanager
async def _translating(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        code, reason, message = status_of(error)
        await context.abort(code, message, ((REASON_TRAILER, str(reason)),))
