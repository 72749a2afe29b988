"""Sends answers and failures."""

import asyncio
from contextlib import suppress

from aiohttp import web
from grpc import StatusCode

from lookalike_server.api import Reason
from lookalike_server.rpc.status import status_of

_STATUSES = {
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
_OWN_STATUSES: dict[str, int] = {Reason.LIMIT_EXCEEDED: 413, Reason.STORAGE_FULL: 507}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def failure(status: int, reason: str, message: str) -> web.Response:
    return web.json_response({"reason": reason, "message": message}, status=status, headers=_HEADERS.get(status))


def failure_for(error: Exception) -> web.Response:
    code, reason, message = status_of(error)
    return failure(_OWN_STATUSES.get(reason) or _STATUSES[code], reason, message)


async def sent(request: web.Request, response: web.Response, stall_seconds: float) -> web.Response:
    """Writes it now, so that its call can count against the limits for as long as it is in memory."""
    try:
        with suppress(ConnectionError):
            async with asyncio.timeout(stall_seconds):
                await response.prepare(request)
                await response.write_eof()
    except TimeoutError:
        if request.transport:
            request.transport.abort()
    return response
