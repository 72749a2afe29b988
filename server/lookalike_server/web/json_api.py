"""Binds a method to `POST /v1/<Method>`, by protobuf's JSON mapping."""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message

from lookalike_server.api import Reason, RefusalError, over_limit
from lookalike_server.engine.wording import invalid
from lookalike_server.rpc.gate import Call, Gate
from lookalike_server.rpc.load import Load
from lookalike_server.rpc.methods import Method
from lookalike_server.web.replies import failure, sent

T = TypeVar("T")

_INLINE_BYTES = 4096
# The mapping runs in Python and cannot be interrupted, so its work is bounded apart from the body's size.
_MOST_COMMAS = 1_000_000


def json_handler(gate: Gate, method: Method, request_bytes: int) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        # A form on another site cannot send this type, and a script there must first ask, and is not answered.
        if request.content_type != "application/json":
            return failure(415, Reason.INVALID_ARGUMENT, "Send the header 'Content-Type: application/json'.")
        replies: list[Message] = []

        def keep(reply: Message) -> bytes:
            replies.append(reply)
            return reply.SerializeToString()

        receive = partial(_receive, request, method, gate.loads[method.lane], request_bytes)
        with closing(Call(gate, method)) as call:
            size = len(await call.answer(request.headers.get("Authorization", ""), receive, keep))
            body = await _off_loop_if_large(size, lambda: _to_json(replies.pop()))
            return await sent(request, web.Response(body=body, content_type="application/json"), gate.stall_seconds)

    return handle


async def _receive(request: web.Request, method: Method, load: Load, limit: int) -> bytes:
    """The body as protobuf's bytes. Until it is those, it is charged to the load here."""

    def check(size: int) -> None:
        if size > limit:
            raise over_limit(f"The request has at least {size:,} bytes", "request_bytes", limit)
        load.check_room(size)

    check(request.content_length or 0)
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            # A body must not be refused for the room that it takes itself.
            load.charge(-len(body))
            body += chunk
            try:
                check(len(body))
            finally:
                load.charge(len(body))
        return await _off_loop_if_large(len(body), lambda: _from_json(body, method.request()))
    except web.RequestPayloadError:
        raise invalid("The request's body is damaged or cut short.") from None
    finally:
        load.charge(-len(body))


async def _off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    return work() if size <= _INLINE_BYTES else await asyncio.to_thread(work)


def _from_json(body: bytearray, message: Message) -> bytes:
    if body.count(b",") > _MOST_COMMAS:
        raise RefusalError(
            Reason.LIMIT_EXCEEDED, f"A JSON request may have {_MOST_COMMAS:,} commas. Split it, or use gRPC."
        )
    try:
        return json_format.Parse(body.decode("utf-8-sig") or "{}", message).SerializeToString()
    except (json_format.ParseError, UnicodeError) as error:
        raise invalid(f"The request is not a valid {message.DESCRIPTOR.name} in JSON. {error}") from None


def _to_json(message: Message) -> bytes:
    fields = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
