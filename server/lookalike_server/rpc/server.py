"""The gRPC server, with health and reflection."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lookalike.v1 import collections_pb2_grpc, duplicates_pb2_grpc, items_pb2_grpc, search_pb2_grpc, server_pb2_grpc
from lookalike_server.api import Reason, RefusalError
from lookalike_server.engine.engine import Engine
from lookalike_server.rpc.about import ServerService
from lookalike_server.rpc.collections import CollectionService
from lookalike_server.rpc.duplicates import DuplicateService
from lookalike_server.rpc.guard import Guard
from lookalike_server.rpc.items import ItemService
from lookalike_server.rpc.search import SearchService

_SERVICES = [f"lookalike.v1.{name}Service" for name in ("Collection", "Duplicate", "Item", "Search", "Server")]
_GRACE_SECONDS = 5


@asynccontextmanager
async def listening(engine: Engine, address: str) -> AsyncIterator[int]:
    """Serves the engine at a gRPC address, and gives the port that was bound."""
    options = [
        ("grpc.max_receive_message_length", engine.limits.request_bytes),
        # Otherwise a second server would silently share the port.
        ("grpc.so_reuseport", 0),
    ]
    guard = Guard(engine.settings.api_key)
    server = grpc.aio.server(options=options, interceptors=[guard])
    # Some threads wait on the disk or a model, so there are more than cores.
    with ThreadPoolExecutor(2 * engine.settings.workers + 4, "lookalike-request") as pool:
        collections_pb2_grpc.add_CollectionServiceServicer_to_server(CollectionService(engine, pool), server)
        duplicates_pb2_grpc.add_DuplicateServiceServicer_to_server(DuplicateService(engine, pool), server)
        items_pb2_grpc.add_ItemServiceServicer_to_server(ItemService(engine, pool), server)
        search_pb2_grpc.add_SearchServiceServicer_to_server(SearchService(engine, pool), server)
        server_pb2_grpc.add_ServerServiceServicer_to_server(ServerService(engine, pool), server)
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise RefusalError(
                Reason.INVALID_ARGUMENT,
                f"Cannot listen on {address}. Stop what is using it, or choose another --port.",
            ) from None
        await server.start()
        for service in _SERVICES:
            await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
        try:
            yield port
        finally:
            engine.stopping.set()
            guard.end_streams()
            await checks.enter_graceful_shutdown()
            await server.stop(_GRACE_SECONDS)
