"""Binds a method to gRPC."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

import grpc

from lookalike_server.rpc.gate import Call, Gate
from lookalike_server.rpc.methods import Method
from lookalike_server.rpc.status import REASON_TRAILER, status_of

Context = grpc.aio.ServicerContext[bytes, bytes]
T = TypeVar("T")


def grpc_handler(gate: Gate, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
    """Unary methods are registered as client streams too, so that no request is read before it is admitted."""

    async def unary(_: object, context: Context) -> bytes | None:
        call = Call(gate, method)
        answer = call.answer(
            _authorization(context), partial(receive_from, context), lambda reply: reply.SerializeToString()
        )
        return await _serve(call, context, answer)

    async def stream(_: object, context: Context) -> None:
        call = Call(gate, method)
        answers = call.stream(_authorization(context), partial(receive_from, context), partial(_send, context))
        await _serve(call, context, answers)

    return (
        grpc.stream_stream_rpc_method_handler(stream) if method.streams else grpc.stream_unary_rpc_method_handler(unary)
    )


async def _serve(call: Call, context: Context, work: Awaitable[T]) -> T:
    context.add_done_callback(lambda _: call.close())  # type: ignore[arg-type]  # the stubs' type is not callable
    try:
        return await work
    except Exception as error:
        code, reason, message = status_of(error)
        # Its frames hold the request, and a cycle would keep them until the next full collection of garbage.
        error.__traceback__ = None
    # gRPC keeps the exception that `abort` raises. Outside `except`, it does not chain to the error and its frames.
    call.close()
    return await context.abort(code, message, ((REASON_TRAILER, str(reason)),))


def _authorization(context: Context) -> str:
    return next((str(value) for name, value in context.invocation_metadata() or () if name == "authorization"), "")


async def receive_from(context: Context) -> bytes | None:
    message = await context.read()
    return message if isinstance(message, bytes) else None


async def _send(context: Context, reply: bytes) -> None:
    try:
        await context.write(reply)
    except grpc.aio.InternalError:
        # The client has gone, and gRPC has not yet cancelled its call. That is no failure of the server's.
        raise asyncio.CancelledError from None


def is_worth_logging(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback whenever a client goes before it has read its reply."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, grpc.aio.InternalError) and str(error).startswith('Failed "execute_batch"'))
