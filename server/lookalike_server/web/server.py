"""The HTTP server."""

import asyncio
import errno
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from lookalike_server.api import Reason, RefusalError
from lookalike_server.rpc.server import Api
from lookalike_server.settings import Settings


def application(api: Api) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        return web.Response(status=503, text="stopping\n") if api.gate.stopping else web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        try:
            key = api.gate.keyring.identify(request.headers.get("Authorization", ""))
        except RefusalError as refusal:
            return web.Response(status=401, text=refusal.message)
        if key.collections is not None:
            return web.Response(status=403, text="Metrics name every collection, so a confined key cannot read them.")
        return web.Response(
            body=await asyncio.to_thread(api.gate.metrics.text), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    return app


@asynccontextmanager
async def serving_http(api: Api, settings: Settings) -> AsyncIterator[int]:
    """Gives the port that was bound. Unless one was asked for by name, a taken port gives way to a free one."""
    tls = None
    if settings.tls_cert and settings.tls_key:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(settings.tls_cert, settings.tls_key)
    chosen = "http_port" in settings.model_fields_set
    ports = [settings.http_port] if chosen else [settings.http_port, 0] if settings.port else [0]
    runner = web.AppRunner(
        application(api), access_log=None, handler_cancellation=True, shutdown_timeout=settings.grace_seconds
    )
    await runner.setup()
    try:
        for port in ports:
            try:
                await web.TCPSite(runner, settings.host, port, ssl_context=tls).start()
                break
            except OSError as error:
                if port == ports[-1] or error.errno != errno.EADDRINUSE:
                    message = f"Cannot listen on {settings.host}:{port}. Free it, or choose another --http-port."
                    raise RefusalError(Reason.INVALID_ARGUMENT, message) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
