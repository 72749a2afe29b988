"""The API over HTTP: `POST /v1/<Method>` by protobuf's JSON mapping, `GET /v1/thumbnail`, and their errors."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message
from grpc import StatusCode

from lookalike.v1.items_pb2 import GetItemsRequest, GetItemsResponse
from lookalike_server.api import Reason, RefusalError, over_limit
from lookalike_server.engine.wording import invalid, no_such_item, quoted
from lookalike_server.rpc.gate import Call, Gate
from lookalike_server.rpc.load import Load
from lookalike_server.rpc.methods import Method
from lookalike_server.rpc.status import status_of

T = TypeVar("T")

_INLINE_BYTES = 4096
# Protobuf parses JSON in Python and cannot be interrupted, so the number of values is bounded as well as the bytes.
_MAX_COMMAS = 1_000_000

_THUMBNAIL_CACHING = {"Cache-Control": "private, max-age=60", "Vary": "Authorization"}

_STATUS_BY_CODE = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNAVAILABLE: 503,
}
_STATUS_BY_REASON: dict[str, int] = {Reason.LIMIT_EXCEEDED: 413, Reason.STORAGE_FULL: 507}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def json_handler(gate: Gate, method: Method, request_bytes: int) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        # Against CSRF: a form cannot send this type, and another site's script needs a CORS preflight, which fails.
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
            return await _send(request, web.Response(body=body, content_type="application/json"), gate.stall_seconds)

    return handle


async def _receive(request: web.Request, method: Method, load: Load, limit: int) -> bytes:
    """Reads the JSON body, which meanwhile counts against `load`, and returns it as a serialised message."""

    def check(size: int) -> None:
        if size > limit:
            raise over_limit(f"The request has at least {size:,} bytes", "request_bytes", limit)
        load.check_room(size)

    check(request.content_length or 0)
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            # The body's own bytes are taken off during the check, or they would count twice.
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
    if body.count(b",") > _MAX_COMMAS:
        raise RefusalError(
            Reason.LIMIT_EXCEEDED, f"A JSON request may have {_MAX_COMMAS:,} commas. Split it, or use gRPC."
        )
    try:
        return json_format.Parse(body.decode("utf-8-sig") or "{}", message).SerializeToString()
    except (json_format.ParseError, UnicodeError) as error:
        # Protobuf's own words for a bare value in place of an object are "'float' object is not iterable".
        bare = "is not iterable" in str(error) or 'v1.Value" has no field' in str(error)
        hint = ' An option or a metadata value names its kind, as in {"number": 0.5}.' * bare
        raise invalid(f"The request is not a valid {message.DESCRIPTOR.name} in JSON. {error}{hint}") from None


def _to_json(message: Message) -> bytes:
    fields = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def thumbnail_handler(gate: Gate, get_items: Method) -> Handler:
    """Serves a working copy. It is a `GetItems` call, so it has the same keys and limits."""
    method = replace(get_items, name="Thumbnail")

    async def handle(request: web.Request) -> web.Response:
        collection, item_id = request.query.get("collection", ""), request.query.get("id", "")

        async def receive() -> bytes:
            return GetItemsRequest(collection=collection, ids=[item_id], with_copies=True).SerializeToString()

        def render(reply: Message) -> bytes:
            items = cast(GetItemsResponse, reply).items
            if not items:
                raise no_such_item(item_id, collection, "Its id must be percent-encoded in the URL.")
            if not items[0].working_copy:
                raise RefusalError(Reason.NO_WORKING_COPIES, f"No picture is kept for {quoted(item_id)}.")
            return items[0].working_copy

        with closing(Call(gate, method)) as call:
            jpeg = await call.answer(request.headers.get("Authorization", ""), receive, render)
            tag = hashlib.sha256(jpeg).hexdigest()[:32]
            if any(held.value == tag for held in request.if_none_match or ()):
                response = web.Response(status=304, headers=_THUMBNAIL_CACHING)
            else:
                response = web.Response(body=jpeg, content_type="image/jpeg", headers=_THUMBNAIL_CACHING)
            response.etag = tag
            return await _send(request, response, gate.stall_seconds)

    return handle


def failure(status: int, reason: str, message: str) -> web.Response:
    return web.json_response(
        {"reason": reason, "message": message}, status=status, headers=_HEADERS_BY_STATUS.get(status)
    )


def failure_for(error: Exception) -> web.Response:
    code, reason, message = status_of(error)
    return failure(_STATUS_BY_REASON.get(reason) or _STATUS_BY_CODE[code], reason, message)


async def _send(request: web.Request, response: web.Response, stall_seconds: float) -> web.Response:
    """Writes the response before its call closes, so that it counts against the limits while it is in memory."""
    try:
        with suppress(ConnectionError):
            async with asyncio.timeout(stall_seconds):
                await response.prepare(request)
                await response.write_eof()
    except TimeoutError:
        if request.transport:
            request.transport.abort()
    return response
