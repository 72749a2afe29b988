"""Standard health and reflection. They need no key, so what they may hold is small and fixed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from lookalike_server.api import RefusalError
from lookalike_server.engine.wording import invalid
from lookalike_server.rpc.handlers import Context, receive_from
from lookalike_server.rpc.load import Load
from lookalike_server.rpc.readiness import Readiness
from lookalike_server.rpc.reflection import SERVICE_NAMES, reflection_servicer
from lookalike_server.rpc.status import status_of

_MOST_OPEN = 1024
_MOST_BYTES = 4096
_SILENT_SECONDS = 60
_POLL_SECONDS = 1
_SERVING, _NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING


class Probes:
    def __init__(self, services: Sequence[str], readiness: Readiness) -> None:
        self._services = "", *services
        self._readiness = readiness
        self._checks = health.aio.HealthServicer()
        self._is_ready = False
        self._reflection = reflection_servicer([*services, health.SERVICE_NAME])
        # Apart, so that open watches cannot make the server look unhealthy.
        self._loads = {name: Load("streams", _MOST_OPEN, _MOST_BYTES) for name in ("Check", "Watch", "Reflect")}

    def add_to(self, server: grpc.aio.Server) -> None:
        checks = {"Check": self._handler("Check", self._check), "Watch": self._handler("Watch", self._watch)}
        reflecting = {"ServerReflectionInfo": self._handler("Reflect", self._reflect)}
        server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(health.SERVICE_NAME, checks),
                *(grpc.method_handlers_generic_handler(name, reflecting) for name in SERVICE_NAMES),
            ]
        )

    async def start(self) -> None:
        await self._set(is_ready=True)
        self._polling = asyncio.create_task(self._poll())

    async def stop(self) -> None:
        self._polling.cancel()
        await self._checks.enter_graceful_shutdown()

    async def _poll(self) -> None:
        """The store is asked only while someone watches, so that an idle database can sleep."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._loads["Watch"].open:
                await self._update()

    async def _update(self) -> None:
        await self._set(is_ready=await self._readiness.is_ready())

    async def _set(self, *, is_ready: bool) -> None:
        if is_ready != self._is_ready:
            self._is_ready = is_ready
            for service in self._services:
                await self._checks.set(service, _SERVING if is_ready else _NOT_SERVING)

    async def _check(self, load: Load, context: Any) -> None:
        request = await anext(_requests(load, context, health_pb2.HealthCheckRequest), health_pb2.HealthCheckRequest())
        await self._update()
        await context.write(await self._checks.Check(request, context))

    async def _watch(self, load: Load, context: Any) -> None:
        request = await anext(_requests(load, context, health_pb2.HealthCheckRequest), health_pb2.HealthCheckRequest())
        await self._update()
        await self._checks.Watch(request, context)

    async def _reflect(self, load: Load, context: Any) -> None:
        requests = _requests(load, context, reflection_pb2.ServerReflectionRequest)
        async for response in self._reflection.ServerReflectionInfo(requests, context):
            await context.write(response)

    def _handler(self, name: str, serve: Callable[[Load, Any], Awaitable[None]]) -> "grpc.RpcMethodHandler[Any, Any]":
        load = self._loads[name]

        async def handle(_: object, context: Context) -> None:
            try:
                load.enter()
                try:
                    await serve(load, context)
                    return
                finally:
                    load.leave()
            except RefusalError as refusal:
                code, _, message = status_of(refusal)
                refusal.__traceback__ = None
            await context.abort(code, message)

        return grpc.stream_stream_rpc_method_handler(
            handle, response_serializer=lambda reply: reply.SerializeToString()
        )


async def _requests(load: Load, context: Context, kind: type[Message]) -> AsyncIterator[Any]:
    try:
        while True:
            async with asyncio.timeout(_SILENT_SECONDS):
                data = await load.read(partial(receive_from, context), patient=False)
            if data is None:
                return
            load.check_room(size := len(data))
            if size > _MOST_BYTES:
                del data
                raise invalid(f"A health or reflection request has at most {_MOST_BYTES} bytes.")
            yield kind.FromString(data)
    except (DecodeError, TimeoutError):
        raise invalid("No valid request came.") from None
