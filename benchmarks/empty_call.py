"""The floor for a request: its bytes go to a bare `grpc.aio` server in another process, and come back."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc


@contextmanager
def echoing() -> Iterator[Callable[[bytes], bytes]]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            address = f"127.0.0.1:{int(server.stdout.readline())}"
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                yield channel.unary_unary("/bare/echo")
        finally:
            server.terminate()


async def _serve() -> None:
    async def echo(request: bytes, context: object) -> bytes:
        return request

    handler = grpc.method_handlers_generic_handler("bare", {"echo": grpc.unary_unary_rpc_method_handler(echo)})
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve())
