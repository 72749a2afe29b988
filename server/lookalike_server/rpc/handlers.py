"""Binds a method to gRPC."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc

from lookalike_server.rpc.gate import Call, Gate
from lookalike_server.rpc.methods import Method
from lookalike_server.rpc.status import REASON_TRAILER, status_of

Context = grpc.aio.ServicerContext[bytes, bytes]


def grpc_handler(gate: Gate, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
    """Every method reads as a stream does, so that a request is not taken into memory before it is admitted."""

    async def unary(_: object, context: Context) -> bytes | None:
        async with _serving(gate, method, context) as call:
            return await call.answer(
                _authorization(context), partial(_receive, context), lambda reply: reply.SerializeToString()
            )

    async def stream(_: object, context: Context) -> None:
        async with _serving(gate, method, context) as call:
            await call.stream(_authorization(context), partial(_receive, context), context.write)

    return (
        grpc.stream_stream_rpc_method_handler(stream) if method.streams else grpc.stream_unary_rpc_method_handler(unary)
    )


@asynccontextmanager
async def _serving(gate: Gate, method: Method, context: Context) -> AsyncIterator[Call]:
    call = Call(gate, method)
    context.add_done_callback(lambda _: call.close())  # type: ignore[arg-type]  # the stubs' type is not callable
    try:
        yield call
        return
    except Exception as error:
        code, reason, message = status_of(error)
    # Out here, the failure no longer keeps the request's bytes alive.
    call.close()
    await context.abort(code, message, ((REASON_TRAILER, str(reason)),))


def _authorization(context: Context) -> str:
    return next((str(value) for name, value in context.invocation_metadata() or () if name == "authorization"), "")


async def _receive(context: Context) -> bytes | None:
    message = await context.read()
    return message if isinstance(message, bytes) else None
